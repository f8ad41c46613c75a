import shutil

import pytest

from gemmcheck.report.document import Report
from gemmcheck.report.html import write_html

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _QUIET)]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report or its file. The test fails if the page logs an error or requests anything."""
    context, trouble = browser.new_context(offline=True), []
    context.set_default_timeout(120_000)  # a busy machine is no failure

    def visit(report, width=1280):
        if isinstance(report, Report):
            write_html(report, tmp_path / "report.html")
            report = tmp_path / "report.html"
        url, page = report.resolve().as_uri(), context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda r: r.url == url or r.url.startswith("data:") or trouble.append(r.url))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(url)
        page.locator("#no-script").wait_for(state="hidden")
        return page

    yield visit
    context.close()
    assert trouble == []
