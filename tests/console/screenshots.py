"""Takes docs/console.png, and pictures of the other pages to look over after a change.

The suite does not collect this file. Run: pytest tests/console/screenshots.py --basetemp DIRECTORY
"""

import asyncio
from pathlib import Path

import pytest
from playwright.async_api import expect

from longturn import Agent, tool
from longturn_simulator import Call, Pause, Reply, Thinking
from tests.console.shop import button

pytestmark = pytest.mark.asyncio(loop_scope="package")

DOCS = Path(__file__).parents[2] / "docs"
DESKTOP, PHONE = {"width": 1280, "height": 830}, {"width": 390, "height": 844}
ORDER = {"order_id": "ORD-20417"}
TASK = "The espresso machine in order ORD-20417 arrived with a cracked boiler. Please refund it."


@tool(effect="read")
async def get_order(order_id: str) -> dict:
    """Look an order up."""
    await asyncio.sleep(0.2)
    return {"item": "Espresso machine", "total": 349.99, "age_days": 6}


@tool(effect="read")
async def check_refund_policy(order_id: str, reason: str) -> dict:
    """Say whether an order can be refunded."""
    await asyncio.sleep(0.4)
    return {"eligible": True}


@tool
def process_refund(order_id: str, amount: float, reason: str) -> str:
    """Refund an eligible order."""
    return "Refunded."


def script(request):
    if request.first_text != TASK:
        return Reply(Call("get_order", ORDER)) if request.turn == 0 else "It is on its way."
    if request.turn == 0:
        return Reply(
            Thinking("I need the order and the policy's verdict before any money moves."),
            Pause(1.2),
            Call("get_order", ORDER),
            Call("check_refund_policy", ORDER | {"reason": "damaged"}),
        )
    return Reply(
        "The order came 6 days ago, inside the 30-day window, and damage in transit is covered."
        " I'll refund the full **$349.99** to the original card.",
        Pause(1.6),
        Call("process_refund", ORDER | {"amount": 349.99, "reason": "Arrived damaged"}),
    )


async def test_take_screenshots(page, stack, tmp_path):
    tools = [get_order, check_refund_policy, process_refund]
    instructions = "Handle refund requests. Check the policy before you refund."
    await stack.start(Agent(name="refunds", instructions=instructions, tools=tools), script)
    await stack.run("refunds", "Where is my order?")
    await stack.run("refunds", "And mine?", "failed", id="status-19852", max_turns=1)
    options = {"id": "refund-20417", "budget_usd": 0.5, "metadata": {"ticket": "SUP-8841"}}
    await stack.run("refunds", TASK, "waiting", **options)

    async def shoot(name, route, ready, tab=None):
        await page.goto(f"{stack.url}/#/{route}")
        if tab:
            await button(page, tab).click()
        await expect(page.locator(ready).first).to_be_visible()
        for size, scheme in [(PHONE, "light"), (DESKTOP, "dark"), (DESKTOP, "light")]:
            await page.set_viewport_size(size)
            await page.emulate_media(color_scheme=scheme)
            await page.screenshot(path=tmp_path / f"{name}-{scheme}-{size['width']}.png")

    await shoot("jobs", "jobs", "tbody tr")
    await shoot("inbox", "inbox", ".decision")
    await shoot("new", "new", "textarea")
    await shoot("failed", "jobs/status-19852", ".entry")
    await shoot("job", "jobs/refund-20417", ".decision")
    await page.screenshot(path=DOCS / "console.png")
    await shoot("timeline", "jobs/refund-20417", ".track", "Timeline")
    await shoot("events", "jobs/refund-20417", ".event", "Events")
