"""An agent's memory in the console."""

import pytest
from playwright.async_api import expect

from tests.console.shop import button
from tests.knowledge.test_memory import AGENT, FILES, Reply, do

pytestmark = pytest.mark.asyncio(loop_scope="package")

MARKUP = "<img src=x onerror=alert(1)>"


async def test_a_person_reads_corrects_and_deletes_what_a_job_remembered(page, stack):
    await page.set_viewport_size({"width": 320, "height": 740})
    await stack.start(AGENT, [Reply(do("create", "/memories/a/b?.md", file_text=MARKUP))])
    job, file = await stack.run(owner="ada+1"), f"{FILES}/a/b%3F.md?owner=ada%2B1"
    await page.goto(f"{stack.url}/#/memory")
    await page.get_by_label("Owner").fill("ada+1")
    await button(page, "Show").click()
    await page.get_by_text("Text, 28 bytes").click()
    await expect(page.locator(".memory")).to_contain_text(job["id"])
    await expect(page.locator(".memory pre")).to_have_text(MARKUP)
    assert await page.evaluate("document.documentElement.scrollWidth") == 320

    await button(page, "Edit").click()
    await page.locator("textarea").fill("Mine.")
    await stack.call("PUT", file, {"text": "Theirs."})
    await button(page, "Save").click()
    await expect(page.locator("dialog .error")).to_contain_text("has changed meanwhile")
    await button(page, "Go back").click()
    await button(page, "Edit").click()
    await page.locator("textarea").fill("Ours.")
    await button(page, "Save").click()
    await expect(page.locator(".memory pre")).to_have_text("Ours.")

    await button(page, "Delete").click()
    await button(page, "Delete file").click()
    await expect(page.get_by_text("Nothing is remembered for ada+1")).to_be_visible()
    await expect(page.locator(".changes tbody tr")).to_have_count(4)
