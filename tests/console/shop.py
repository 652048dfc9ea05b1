"""The agent that the console's tests watch, and ways to find things on its pages."""

from longturn import Agent, tool
from longturn_simulator import Call, Reply


@tool(effect="read")
def look_up(order: str) -> str:
    """Find an order."""
    return f"Found {order}"


@tool
def refund(order: int, amount: int, note: str = "") -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}"


def agent(*more, name="agent", **options):
    return Agent(name=name, instructions="Help.", tools=[look_up, refund, *more], **options)


def refunding(**arguments):
    return Reply(Call("refund", {"order": 7, "amount": 100} | arguments))


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def status(page):
    return page.get_by_role("status")


async def open_job(page, stack, **body):
    job_id = await stack.submit(**body)
    await page.goto(f"{stack.url}/#/jobs/{job_id}")
    return job_id
