"""The inspector in one real Chromium, against a real server."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.browser import Site

PATIENCE_MS = 60_000


@pytest.fixture(scope="package")  # While Playwright is open, no other test can start an event loop.
def browser():
    path = shutil.which("chromium")
    if path is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    assert path, "CI needs chromium on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def site(make_agent):  # Named so that the server stops before its agents close.
    site = Site()
    yield site
    site.stop()


@pytest.fixture
def page(browser, site):
    """Fails the test on a script error, an alert, a breach of the page's policy or a request to elsewhere."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE_MS)
    page.asked, faults = [], []
    page.on("request", lambda request: page.asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []
    own = (site.url, f"blob:{site.url}", "file:", "data:")
    assert [url for url in page.asked if not url.startswith(own) or "stolen" in url] == []
