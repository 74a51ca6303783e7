"""Headless Chromium, from PATH."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from support import program

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


def charted(canvas):
    """The label and the number of points of each series in this locator's chart."""
    return canvas.evaluate("on => Chart.getChart(on).data.datasets.map(one => [one.label, one.data.length])")
