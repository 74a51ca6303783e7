"""The dashboard in headless Chromium, against a real server."""

import pytest
from playwright.sync_api import expect

from support.browser import chromium
from support.web import running_cloud

expect.set_options(timeout=60_000)


@pytest.fixture
def cloud(tmp_path):
    with running_cloud(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails the test on a script error, an alert, or a request to anywhere but the cloud.

    It says yes to every question, and keeps them in `page.questions`.
    """
    faults = []

    def answer(box):
        (page.questions if box.type == "confirm" else faults).append(box.message)
        box.accept()

    size = {"width": 1280, "height": 900}
    with browser.new_context(viewport=size, reduced_motion="reduce", has_touch=True) as context:
        page = context.new_page()
        page.questions = []
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("dialog", answer)
        page.on(
            "request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent)
        )
        yield page
    assert faults == []
