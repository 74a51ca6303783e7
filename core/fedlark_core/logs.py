"""The services' logs: readable lines, or one JSON object a line."""

import json
import logging
from datetime import UTC, datetime


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging(json_lines: bool = False) -> None:
    """To standard error: fedlark's own lines from INFO up, and other libraries' from WARNING up."""
    handler = logging.StreamHandler()
    readable = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")
    handler.setFormatter(_JsonLines() if json_lines else readable)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in (
        "fedlark",
        "fedlark_cloud",
        "fedlark_core",
        "fedlark_edge",
        "fedlark_methods",
        "fedlark_optimizer",
    ):
        logging.getLogger(package).setLevel(logging.INFO)
