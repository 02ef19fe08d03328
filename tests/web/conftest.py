import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"]
PATIENCE_MS = 90_000
NO_ANSWER = {"none": "net::ERR_"}


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET)]
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser, server):
    """The open page. A test that expects refusals lists their statuses in `page.refusals`."""
    with browser.new_context(viewport={"width": 1366, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page, errors = context.new_page(), []
        page.refusals, page.sent, page.origin = [], [], server.url
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        context.on("request", lambda request: page.sent.append((request.method, request.url)))
        page.goto(server.url)
        yield page
    expected = [NO_ANSWER.get(status, f"with a status of {status}") for status in page.refusals]
    assert [error for error in errors if not any(part in error for part in expected)] == []
    ours = server.url, page.origin, "blob:", "data:"
    assert [url for _, url in page.sent if not url.startswith(ours)] == []


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=120) as session:
        yield session
