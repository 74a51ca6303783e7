import os

import pytest
from hypothesis import settings

from fedlark.plugins import load_plugins

load_plugins(())
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs everything, so a skip there is a hole in the checks."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"tests may not skip in CI: {report.longrepr}"
    return report
