"""The agents under chaos. A write takes effect early and returns late, so that faults catch it."""

import asyncio
import time

from longturn import Agent, Requires, ToolContext, tool
from tests.chaos import ledger

POOL = "shop"
TOOL_SECONDS = 0.4


@tool(effect="read", pool=POOL)
async def check(ref: str, eligible: bool) -> dict[str, bool]:
    """Say whether an order can be refunded."""
    await asyncio.sleep(TOOL_SECONDS)
    return {"eligible": eligible}


@tool(effect="idempotent", approval=False, pool=POOL)
async def reserve(ref: str, ctx: ToolContext) -> str:
    """Reserve stock."""
    ledger.record(ctx, "reserve", ref)
    await asyncio.sleep(TOOL_SECONDS)
    return "Reserved."


@tool(approval=False, pool=POOL)
def charge(ref: str, ctx: ToolContext) -> str:
    """Charge a card."""
    ledger.record(ctx, "charge", ref)
    time.sleep(TOOL_SECONDS)
    return "Charged."


@tool(requires=[Requires(check, same=["ref"], result={"eligible": True})], pool=POOL)
async def refund(ref: str, ctx: ToolContext) -> str:
    """Refund an eligible order, once a person has approved."""
    ledger.record(ctx, "refund", ref)
    await asyncio.sleep(TOOL_SECONDS)
    return "Refunded."


TOOLS = [check, reserve, charge, refund]
clerk = Agent(name="clerk", instructions="Handle part of an order.", tools=TOOLS)
shop = Agent(name="shop", instructions="Handle the order.", tools=TOOLS, subagents=[clerk])
