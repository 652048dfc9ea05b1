"""One job in each state that release 0.2 adds, and what finishing those jobs must show.

Stored databases name these cases, tools and turns, so add to them and change none.
"""

import base64
from datetime import UTC, datetime, timedelta
from pathlib import Path

from longturn import Agent, Pending, ToolContext, tool
from longturn_simulator import Call
from tests.support.waiting import until

KEY = base64.b64encode(b"a key that protects no secret...").decode()
SKILL = Path(__file__).parents[2] / "examples/skills/tidy-csv"
ASK = Call("ask_user", {"question": "Go on?"})
NOTE = {"path": "/memories/note.md"}
CALLS = {
    "sleeping": [Call("sleep", {"seconds": 300 * 86_400, "reason": "to be stored"})],
    "pending": [Call("build")],
    "background": [Call("wire")],
    "paused": [Call("refund", {"order": 13})],
    "identity": [Call("refund", {"order": 1}), ASK, Call("refund", {"order": 1})],
    "owned": [
        Call("memory", {"command": "create", "file_text": "Likes tea.", **NOTE}),
        Call("load_skill", {"name": "tidy-csv"}),
        ASK,
        Call("log_in"),
        Call("memory", {"command": "view", **NOTE}),
    ],
    "dry": [Call("refund", {"order": 2})],
    "forked": [Call("log_in"), ASK],
    "starts-later": [],
    "scheduled": [],
}
STATUSES = {
    **dict.fromkeys(("sleeping", "pending"), "running"),
    **dict.fromkeys(("background", "paused", "identity", "owned", "forked"), "waiting"),
    "dry": "completed",
    "starts-later": "queued",
}
WRITTEN = [-1]  # by `wire`. Each refund had started, or was dry.


def steward(instructions, write):
    @tool(effect="read")
    def build() -> Pending:
        """Start a build."""
        return Pending(key="build")

    @tool(background=True)
    async def wire() -> str:
        """Wire money."""
        await write(-1)
        return "Wired."

    @tool(approval=False, identity=["order"], once=True, on_uncertain="pause")
    async def refund(order: int) -> str:
        """Refund an order."""
        await write(order)
        return f"Refunded {order}."

    @tool(effect="read", secrets=["password"])
    def log_in(ctx: ToolContext) -> str:
        """Log in."""
        return f"{ctx.owner} is in: {ctx.secrets['password'] == 'swordfish'}."

    tools, options = [build, wire, refund, log_in], {"sleep": True, "memory": True}
    return Agent(name="steward", instructions=instructions, tools=tools, skills=[SKILL], **options)


async def arrange(stack):
    async def submit(case, **options):
        return await stack.submit("steward", f"Case {case}.", **{"id": case, **options})

    for case in ("sleeping", "pending"):
        await stack.seen(await submit(case), "tool.parked")
    await stack.seen(await submit("background"), "job.replied")
    await stack.at_rest(await submit("paused"), "waiting")
    await stack.at_rest(await submit("identity"), "waiting")
    await stack.call("PUT", "/v1/owners/ada", {"monthly_budget_usd": 100, "max_running": 1})
    own = {"owner": "ada", "instructions": "Be brief.", "secrets": {"password": "swordfish"}}
    await stack.at_rest(await submit("owned", **own), "waiting")
    await stack.at_rest(await submit("dry", dry_run=True))
    await stack.at_rest(await submit("forked", id="original"), "waiting")
    await stack.post("/v1/jobs/original/fork", id="forked", turn=2, dry_run=False)
    await stack.at_rest("forked", "waiting")
    await submit("starts-later", start_at=(datetime.now(UTC) + timedelta(days=300)).isoformat())
    job = {"agent": "steward", "input": "Case scheduled."}
    schedule = {"cron": "@daily", "timezone": "UTC", "paused": True, "job": job}
    assert (await stack.call("PUT", "/v1/schedules/daily", schedule))[0] < 300


async def urge(stack):
    """End the waits that no approval or answer ends."""
    await stack.post("/v1/jobs/sleeping/wake")
    await stack.post("/v1/jobs/starts-later/wake")
    await stack.post("/v1/signals/build", result="Built.")
    (write,) = (await stack.job("paused"))["uncertain"]
    resolve = f"/v1/jobs/paused/calls/{write['call_id']}/resolve"
    await stack.post(resolve, happened=True, result="Refunded 13.")


async def check(stack):
    async def results(case):
        return [str(each["content"]) for each in await stack.events(case, "tool.completed")]

    *_, logged_in, viewed = await results("owned")
    assert logged_in == "ada is in: True."
    assert "Likes tea." in viewed
    assert "Refunded 1." in (await results("identity"))[-1]
    assert (await stack.get("/v1/owners/ada"))["max_running"] == 1
    await stack.post("/v1/schedules/daily/run")
    await until(lambda: any("Case scheduled." in r.first_text for r in stack.model.requests))
