"""One job in each state that a release can leave behind, and how each gets there.

Stored databases name these cases, tools and turns, so add to them and change none.
"""

import asyncio
import re
import threading

from longturn import Agent, tool
from longturn_simulator import Call, Pause, Reply, Thinking
from tests.notifier.steps import add_notifier, deliveries
from tests.release import cases_0_2
from tests.support.waiting import until

LOOK = Call("look", {"page": 0})
ASK = Call("ask_user", {"question": "Which one?", "options": ["This", "That"]})
CALLS = {
    "completed": [LOOK],
    "failed": [LOOK],
    "cancelled": [LOOK, ASK],
    "approval": [LOOK, Call("pay", {"amount": 500})],
    "question": [LOOK, ASK],
    "uncertain-hold": [Call("pay", {"amount": 13}), Call("pay", {"amount": 14})],
    "compacted": [*(Call("look", {"page": page}) for page in range(1, 7)), ASK],
    "subagent-waiting": [Call("delegate", {"agent": "helper", "task": "Case child."})],
    "child": [ASK],
    "delivery": [LOOK],
    "call-queued": [LOOK, Call("ship", {"amount": 2})],
    "write-started": [LOOK, Call("pay", {"amount": 3})],
    "mid-turn": [LOOK, Call("pay", {"amount": 4})],
    "queued": [Call("pay", {"amount": 5})],
    **cases_0_2.CALLS,
}


def case_of(request):
    return re.search(r"Case ([\w-]+)\.", request.summary or request.first_text)[1]


def script(request):
    """Every turn has signed thinking, which the simulator refuses after a changed prefix."""
    case = case_of(request)
    if request.compacting:
        return f"Case {case}. Some pages were read."
    return Reply(Thinking(f"Turn {request.turn}."), [*CALLS[case], *["Done."] * 2][request.turn])


def clerk(instructions, write):
    """The agent. Its writes pass their amount to the coroutine function `write`."""

    @tool(effect="read")
    def look(page: int) -> dict:
        """Read a page."""
        return {"z": "Zoë \0 🙂", "a": 2**64, "text": f"page {page} " * (300 if page else 1)}

    @tool(approval=lambda args: args["amount"] > 100)
    async def pay(amount: int) -> str:
        """Pay an amount."""
        await write(amount)
        return f"Paid {amount}."

    @tool(approval=False, pool="warehouse")
    async def ship(amount: int) -> str:
        """Ship an amount."""
        await write(amount)
        return f"Shipped {amount}."

    helper = Agent(name="helper", instructions=instructions)
    return Agent(
        name="clerk", instructions=instructions, tools=[look, pay, ship], subagents=[helper]
    )


async def arrange(stack, receiver):
    """Bring every case to its state, in which it stays for as long as the stack runs."""
    writing = threading.Event()

    async def write(amount):
        if amount == 13:
            raise ConnectionError("The line dropped.")
        if amount != 1:
            writing.set()
            await asyncio.Event().wait()

    def stalling(request):
        stalls = (case_of(request), request.turn) == ("mid-turn", 1)
        return Reply("Let me", Pause(asyncio.Event(), pings=True)) if stalls else script(request)

    stack.model.script = stalling
    stack.settings["secret_key"] = cases_0_2.KEY
    await stack.add_gateway()
    await stack.add_executor(cases_0_2.steward("Keep the house.", write))
    newer = await stack.add_runner()
    await cases_0_2.arrange(stack)
    await newer.stop()
    stack.services.remove(newer)
    # One slot, so that the turn which never ends keeps the last job queued.
    await stack.add_runner(concurrency=1, compact_at_tokens=3_000)
    await stack.add_executor(clerk("Keep the books.", write), pools=["clerk"])
    targets = {"ops": receiver.url("/hook", 503)}
    await add_notifier(stack, notify_targets=targets, notify_retry_seconds=[600])
    await _arrange_those_at_rest(stack)

    await _submit(stack, "call-queued")
    await until(lambda: _has_requested(stack, "call-queued", "ship"))
    await _submit(stack, "write-started")
    await until(writing.is_set)
    await _submit(stack, "mid-turn")
    await until(lambda: [case_of(r) for r in stack.model.requests].count("mid-turn") == 2)
    await _submit(stack, "queued")


async def _arrange_those_at_rest(stack):
    await stack.at_rest(await _submit(stack, "completed"))
    await stack.at_rest(await _submit(stack, "failed", max_turns=1), "failed")
    for case in ("cancelled", "approval", "question", "uncertain-hold", "subagent-waiting"):
        await stack.at_rest(await _submit(stack, case), "waiting")
    await stack.post("/v1/jobs/cancelled/cancel")
    await stack.at_rest(await _submit(stack, "compacted"), "waiting")
    assert await stack.events("compacted", "context.compacted")
    await stack.at_rest(await _submit(stack, "delivery", notify=["ops"]))

    async def refused_once():
        return [each["attempts"] for each in await deliveries(stack, "delivery")] == [1]

    await until(refused_once)


async def _submit(stack, case, **options):
    return await stack.submit("clerk", f"Case {case}.", id=case, **options)


async def _has_requested(stack, case, name):
    return name in [call["tool"] for call in await stack.events(case, "tool.requested")]
