"""The agents of every history, and the threads that their tools run in.

The model gives each call a `tag` of its own, by which the oracle follows it from end to end.
Calls of a `once` tool share their tags, so that one can repeat another.
"""

import asyncio

from pydantic import BaseModel, field_validator

from longturn import Agent, Pending, Requires, ToolContext, ToolError, tool
from longturn.core.model.definition import DEFAULT_MODEL
from longturn_tool_executor import threads
from tests.simulation.loop import PROCESS
from tests.simulation.policies import (
    APPROVAL_SECONDS,
    CHECK_SECONDS,
    FREE_AMOUNT,
    ONCE_SECONDS,
    QUESTION_SECONDS,
    SETTLE_SECONDS,
    SIGNAL_SECONDS,
    TYPED,
)
from tests.simulation.world import current
from tests.support.deployment import ROOT

POOL = "pool"
TIMEOUT_SECONDS = 0.8


class Run:
    """One run of a tool's body. The dice say how long it takes, how it ends, and when it lands."""

    def __init__(self, name, ctx, can_hang, **given):
        world, tag = current(), given["tag"]
        self._call = call = world.oracle.on_tool_start(PROCESS.get(), name, given, ctx)
        world.tempt(PROCESS.get())
        self.seconds = world.dice.random() * 0.05
        if can_hang and world.strikes("tool_hangs", 0.5 if name in ONCE_SECONDS else 0.25, tag):
            self.seconds = TIMEOUT_SECONDS + world.dice.random() * 1.5
        elif world.strikes("tool_is_slow", 0.2, tag):
            self.seconds = world.dice.random() * 2 * world.lease
        self._raises = world.strikes("tool_raises", 0.3, tag)
        self._refuses = not self._raises and world.strikes("tool_refuses", 0.15, tag)
        self._result = {"ok": world.dice.random() < 0.85, "receipt": world.token()}
        if call and not self._refuses and not (self._raises and world.dice.random() < 0.5):
            # A request that is on its way lands, whatever becomes of its sender.
            within = self.seconds + self._raises * SETTLE_SECONDS.get(name, 0)
            call.receipt, call.lands_at = self._result, world.clock() + world.dice.random() * within

    def end(self):
        if self._raises or not self._call:
            raise RuntimeError("It broke.")
        if self._refuses:
            self._call.refused = True
            raise ToolError("It cannot be done.")
        self._call.returned.append(self._result)
        return self._result

    async def awaited(self):
        await asyncio.sleep(self.seconds)
        return self.end()

    def blocking(self):
        Threads.busy_for = self.seconds
        return self.end()


class Start(Run):
    """A run that starts work in another system, which reports by key or to the callback."""

    def __init__(self, name, ctx, **given):
        super().__init__(name, ctx, True, **given)
        world, call = current(), self._call
        shared, own = f"item{given['item']}", f"call{world.token()}"
        self._key = world.dice.choice((None, own, own, shared))
        if call and call.receipt and not ctx.dry_run:
            world.on_work_started(call, self._key, ctx)

    def end(self):
        super().end()
        self._call.returned.clear()
        return Pending(self._key, SIGNAL_SECONDS)


class Threads(threads.Threads):
    """A sync tool runs in one step, and its result is held back for as long as it would block."""

    busy_for = 0.0

    def __init__(self):
        self._loop = asyncio.get_running_loop()
        self.loop = threads.ToolLoop(self._loop)

    def call(self, work):
        running = threads.Running()

        def run():
            Threads.busy_for = 0.0
            value = work()
            self._loop.call_later(Threads.busy_for, running.finish, value)

        self._loop.call_soon(run)
        return running

    def await_(self, work):
        self.loop.start(work, running := threads.Running())
        return running

    def close(self):
        pass


@tool(effect="read", timeout=TIMEOUT_SECONDS, retries=1, pool=POOL)
async def check(tag: str, item: int, ctx: ToolContext) -> dict:
    """A read, which `charge` and `quote` require."""
    return await Run("check", ctx, True, tag=tag, item=item).awaited()


CHECKED = Requires(check, same=["item"], result={"ok": True}, max_age=CHECK_SECONDS)


@tool(effect="read", approval=True, requires=[CHECKED], retries=1, pool=POOL)
def quote(tag: str, item: int, ctx: ToolContext) -> dict:
    """A read that is guarded."""
    return Run("quote", ctx, False, tag=tag, item=item).blocking()


@tool(
    effect="idempotent",
    approval=False,
    timeout=TIMEOUT_SECONDS,
    retries=1,
    pool=POOL,
    sequential=True,
)
def put(tag: str, item: int, ctx: ToolContext) -> dict:
    """An idempotent call."""
    return Run("put", ctx, True, tag=tag, item=item).blocking()


async def charge(tag: str, item: int, amount: int, ctx: ToolContext) -> dict:
    """A write whose policy differs between versions."""
    return await Run("charge", ctx, False, tag=tag, item=item, amount=amount).awaited()


CHARGE_POLICIES = {
    "strict": {"approval": lambda args: args["amount"] > FREE_AMOUNT, "requires": [CHECKED]},
    "loose": {"approval": lambda args: args["amount"] > 10 * FREE_AMOUNT},
    "lax": {"approval": False},
}


@tool(approval=False, timeout=TIMEOUT_SECONDS, pool=POOL)
def mail(tag: str, item: int, ctx: ToolContext) -> dict:
    """A write that asks nobody, and cannot be interrupted."""
    return Run("mail", ctx, True, tag=tag, item=item).blocking()


@tool(approval_timeout=APPROVAL_SECONDS, timeout=TIMEOUT_SECONDS, pool=POOL, sequential=True)
async def wire(tag: str, item: int, ctx: ToolContext) -> dict:
    """A write that always asks."""
    return await Run("wire", ctx, True, tag=tag, item=item).awaited()


def _enter_hook():
    world = current()
    world.tempt(PROCESS.get(), 0.5)
    if world.strikes("hook_raises", 0.5):
        raise RuntimeError("It broke.")
    if world.strikes("tool_is_slow", 0.3):
        Threads.busy_for = world.dice.random() * world.lease
    return world


def find(tag: str, item: int, ctx: ToolContext) -> dict:
    oracle = _enter_hook().oracle
    call, given = oracle.jobs[ctx.job_id].calls[ctx.call_id], {"tag": tag, "item": item}
    if receipt := oracle.writes.on_reconcile(call, given, ctx.idempotency_key):
        return receipt
    raise ToolError("There is no trace of it.")


ONCE = {"identity": ["item"], "timeout": TIMEOUT_SECONDS, "pool": POOL}


@tool(approval=False, once=True, reconcile=find, settle_after=SETTLE_SECONDS["refund"], **ONCE)
def refund(tag: str, item: int, ctx: ToolContext) -> dict:
    """A write that settles itself, and cannot be interrupted."""
    return Run("refund", ctx, True, tag=tag, item=item).blocking()


@tool(approval=False, once=ONCE_SECONDS["ship"], on_uncertain="pause", **ONCE)
def ship(tag: str, item: int, ctx: ToolContext) -> dict:
    """A write whose identity expires, and that pauses its job."""
    return Run("ship", ctx, True, tag=tag, item=item).blocking()


@tool(once=True, reconcile=find, on_uncertain="pause", sequential=True, **ONCE)
async def book(tag: str, item: int, ctx: ToolContext) -> dict:
    """A write that always asks, and whose reconcile is believed only if it finds it."""
    return await Run("book", ctx, True, tag=tag, item=item).awaited()


@tool(effect="read", timeout=TIMEOUT_SECONDS, retries=1, pool=POOL)
async def build(tag: str, item: int, ctx: ToolContext) -> Pending:
    """A read whose result comes from outside."""
    return await Start("build", ctx, tag=tag, item=item).awaited()


@tool(approval=False, background=True, timeout=TIMEOUT_SECONDS, pool=POOL)
def deploy(tag: str, item: int, ctx: ToolContext) -> Pending:
    """A write in the background, whose result comes from outside."""
    return Start("deploy", ctx, tag=tag, item=item).blocking()


@tool(approval=False, once=True, **ONCE)
async def release(tag: str, item: int, ctx: ToolContext) -> Pending:
    """A write that holds its identity while it waits for its result."""
    return await Start("release", ctx, tag=tag, item=item).awaited()


@tool(background=True, timeout=TIMEOUT_SECONDS, pool=POOL)
async def launch(tag: str, item: int, ctx: ToolContext) -> dict:
    """A write in the background that always asks."""
    return await Run("launch", ctx, True, tag=tag, item=item).awaited()


@tool(effect="read", background=True, timeout=TIMEOUT_SECONDS, retries=1, pool=POOL)
async def watch(tag: str, item: int, ctx: ToolContext) -> dict:
    """A read in the background."""
    return await Run("watch", ctx, True, tag=tag, item=item).awaited()


@tool(effect="read", secrets=["key"], timeout=TIMEOUT_SECONDS, retries=1, pool=POOL)
async def login(tag: str, item: int, ctx: ToolContext) -> dict:
    """A read that gives its secret away, however it ends."""
    run, key = Run("login", ctx, True, tag=tag, item=item), ctx.secrets["key"]
    ctx.progress(key)
    try:
        result = await run.awaited()
    except (ToolError, RuntimeError) as error:
        raise type(error)(f"{error} {key}") from None
    result["key"] = "[secret key]"  # what the oracle expects
    return result | {"key": key}


class Report(BaseModel):
    total: int

    @field_validator("total")
    @classmethod
    def _is_even(cls, total):
        oracle = _enter_hook().oracle
        if total % 2:
            raise ValueError("it must be even")
        oracle.accepted.add(total)
        return total


# Each names its model, so that LONGTURN_MODEL cannot change a history.
junior = Agent(name="junior", model=DEFAULT_MODEL, tools=[mail])
helper = Agent(
    name=TYPED,
    model=DEFAULT_MODEL,
    tools=[mail, wire, refund, ship, deploy, login],
    subagents=[junior],
    output=Report,
)
LEADS = {
    version: Agent(
        name="lead",
        instructions=version,
        model=DEFAULT_MODEL,
        tools=[
            check,
            quote,
            put,
            tool(charge, identity=["item"], pool=POOL, **policy),
            mail,
            wire,
            refund,
            ship,
            book,
            *(build, deploy, release, launch, watch, login),
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        subagents=[helper],
        fallback_models=["claude-opus-5"],
        autonomous=True,
        sleep=True,
        memory=True,
        skills=ROOT / "examples" / "skills",
        question_timeout=QUESTION_SECONDS,
    )
    for version, policy in CHARGE_POLICIES.items()
}
