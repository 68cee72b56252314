"""A page in a real Chromium. Import `browser_page` and `chromium` into a test module, and mark it `chromium`."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


class Watch:
    """Collects console errors, and stops requests to anything but the page's own file or loopback server."""

    def __init__(self, page):
        self.problems = []
        self._home = None
        page.on("console", self._note_message)
        page.on("pageerror", lambda error: self.problems.append(f"uncaught: {error}"))
        page.on("dialog", self._note_dialog)
        page.on("request", self._note_request)
        page.route(lambda url: not _is_local(url), lambda route: route.abort())

    def _note_message(self, message):
        if message.type == "error":
            self.problems.append(f"console: {message.text}")

    def _note_dialog(self, dialog):
        self.problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def _note_request(self, request):
        url = urlsplit(request.url)
        place = url.path if url.scheme == "file" else (url.hostname, url.port)
        if request.is_navigation_request():
            self._home = place
        if place != self._home or not _is_local(request.url):
            self.problems.append(f"request: {request.url}")


def _is_local(url):
    parts = urlsplit(url)
    return parts.scheme == "file" or parts.hostname in ("127.0.0.1", "::1", "localhost")


# For a module only: while Playwright is started, its event loop keeps `asyncio.run` from working in this thread.
@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), headless=True, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def browser_page(chromium):
    """Playwright's page. A test that causes console errors on purpose adds their text to `page.expected_errors`."""
    context = chromium.new_context(viewport={"width": 1440, "height": 900})
    page = context.new_page()
    watch = Watch(page)
    page.expected_errors = []
    yield page
    context.close()
    assert [each for each in watch.problems if not any(text in each for text in page.expected_errors)] == []
