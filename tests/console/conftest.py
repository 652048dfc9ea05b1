"""The tests share one browser window, and so one event loop: a window costs more than a test."""

import os
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support.stack import Stack

BROWSERS = (
    "chromium",
    "google-chrome",
    "chromium-browser",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
PATIENCE_MILLIS = 60_000

expect.set_options(timeout=PATIENCE_MILLIS)


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def window():
    installed = next(filter(None, map(shutil.which, BROWSERS)), None)
    path = os.environ.get("LONGTURN_TEST_BROWSER") or installed
    if not path:
        pytest.skip("No Chromium or Chrome is on PATH or in LONGTURN_TEST_BROWSER.")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=path) as browser,
    ):
        permissions = ["clipboard-read", "clipboard-write"]
        # Without a GPU, an animation keeps a core busy.
        context = await browser.new_context(permissions=permissions, reduced_motion="reduce")
        context.set_default_timeout(PATIENCE_MILLIS)
        await context.new_page()  # keeps the window open between tests
        yield context


@pytest_asyncio.fixture(loop_scope="package")
async def stack(database_url, nats_url):
    """The usual one, on the browser's loop."""
    async with Stack(database_url, nats_url) as running:
        yield running


@pytest_asyncio.fixture(loop_scope="package")
async def page(window, stack):
    """A fresh tab. An uncaught error in it, or a breach of the page's policy, fails the test."""
    problems = []

    def on_message(message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            problems.append(message.text)

    async with await window.new_page() as tab:
        tab.on("pageerror", lambda error: problems.append(error.stack))
        tab.on("console", on_message)
        yield tab
        if tab.url.startswith("http") and not tab.is_closed():
            await tab.evaluate("localStorage.clear()")  # a later test may get the same port
    assert not problems
