"""Small agents and tools that these tests share."""

import asyncio
import json
import threading

from longturn import Agent, ToolContext, tool


def agent(*tools, name="agent", **options):
    return Agent(name=name, instructions="Help.", tools=list(tools), **options)


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def charging(**options):
    """A write, and the ledger that it appends to."""
    ledger = []

    @tool(**options)
    def charge(amount: int, card: str = "visa") -> str:
        """Charge a card."""
        ledger.append(amount)
        if amount == 13:
            raise ConnectionError("the line dropped")
        return f"Charged {amount}."

    return charge, ledger


class Gate:
    """A tool that runs until the test opens the gate."""

    def __init__(self, name="slow", **options):
        self.entered = []
        self.open = threading.Event()

        @tool(name=name, **{"effect": "read", **options})
        async def slow(ctx: ToolContext) -> str:
            """Take a while."""
            self.entered.append(ctx)
            while not self.open.is_set():
                await asyncio.sleep(0.01)
            return "finished"

        self.tool = slow


async def frames(response):
    """The server-sent events of a response, as (id, event, data)."""
    fields, pending = {}, b""
    async for chunk in response.content.iter_any():
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            if line:
                name, _, value = line.decode().partition(": ")
                fields[name] = value
                continue
            if "data" in fields:
                yield fields.get("id"), fields["event"], json.loads(fields["data"])
            fields = {}
