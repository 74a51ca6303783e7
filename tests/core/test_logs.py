import json
import subprocess
import sys

SCRIPT = """
import logging, sys
from fedlark_core.logs import configure_logging
configure_logging(sys.argv[1] == "json")
logging.getLogger("httpx").info("noise")
logging.getLogger("fedlark_cloud.run").info("round %d\\nof two", 1)
logging.getLogger("fedlark_edge").error("broke", exc_info=ValueError("why"))
"""


def logged(form):
    return subprocess.run([sys.executable, "-c", SCRIPT, form], capture_output=True, text=True).stderr


def test_json_logs_are_one_object_a_line():
    first, second = map(json.loads, logged("json").splitlines())
    assert (first["level"], first["logger"], first["message"]) == (
        "info",
        "fedlark_cloud.run",
        "round 1\nof two",
    )
    assert "ValueError: why" in second["exception"]


def test_readable_logs_leave_out_other_libraries():
    assert logged("text").split()[1:4] == ["INFO", "round", "1"]
