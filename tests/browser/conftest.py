"""The inspector in one real Chromium, against a real server."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support.browser import PATIENCE_MS, Site, watched_page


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
    with watched_page(browser, site) as page:
        yield page
