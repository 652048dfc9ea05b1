"""Erasing an owner."""

import asyncio
import contextlib

from longturn import File, tool
from longturn.engine import erasure
from longturn.store import Store
from longturn.store.database import Database
from longturn_gateway.routes import owners
from longturn_gateway.submit import Submitter
from longturn_simulator import Call, Pause, Reply
from tests.notifier.receivers import Receiver
from tests.notifier.steps import add_notifier, query
from tests.owners.steps import KEY, by_task, calling, found, limit, tables_with, token
from tests.services.agents import Gate, agent, charging
from tests.support.waiting import until

OWNER = "zelda"


@tool(effect="read")
def report() -> File:
    """Make a file."""
    return File(f"{OWNER}.txt", OWNER)


async def erase(stack, owner=OWNER):
    return (await stack.call("DELETE", f"/v1/owners/{owner}"))[0]


async def stored_events(stack):
    """The jobs that have events in the stream."""
    stream = (
        await (await stack.nats()).jetstream().stream_info("LONGTURN_EVENTS", "longturn.events.>")
    )
    return {subject.split(".")[2] for subject in stream.state.subjects or ()}


async def test_nothing_that_is_left_names_the_owner_and_the_totals_stay(stack):
    gate, (charge, ledger) = Gate(), charging(approval=False, identity="card", once=True)
    remember = Call("memory", {"command": "create", "path": "/memories/a", "file_text": OWNER})
    script = by_task(
        File=[Reply(Call("report"), Call("charge", {"amount": 1, "card": OWNER}), remember)],
        Lost=[calling("charge", amount=13, card=f"{OWNER}2")],
        Ask=[calling("ask_user", question=OWNER)],
        Think=[Reply(Pause(asyncio.Event()))],
        Tree=[calling("delegate", agent="helper", task="slow")],
        slow=[calling("slow")],
    )
    lead = agent(report, charge, subagents=[agent(gate.tool, name="helper")], memory=True)
    await stack.start(lead, script, secret_key=KEY, notify_allow="127.0.0.1")
    await add_notifier(stack)
    own = {
        "owner": OWNER,
        "metadata": {"who": OWNER},
        "instructions": OWNER,
        "secrets": {OWNER: "x-y-z"},
    }
    others = await stack.run(owner=f"{OWNER[:-1]}e")
    await limit(stack, OWNER, monthly_budget_usd=100)
    theirs = await token(stack, OWNER)
    async with Receiver() as receiver:
        await stack.run(input=f"File {OWNER}", notify=[receiver.url(f"/{OWNER}")], **own)
        await until(lambda: receiver.requests)
    expired = await stack.run(input="Lost.", id=f"{OWNER}-old", **own)
    with contextlib.closing(Database(stack.settings["database_url"])) as database:
        await Store(database).jobs.delete([expired["id"]], keep_uncertain_writes=True)
        await Store(database).usage.merge()
    await (
        (await stack.nats())
        .jetstream()
        .purge_stream("LONGTURN_EVENTS", subject=f"longturn.events.{expired['id']}.>")
    )
    await stack.run(input="Ask.", status="waiting", **own)
    await stack.seen(await stack.submit(input="Think.", **own), "turn.started")
    await stack.submit(input="Tree.", **own)
    await until(lambda: gate.entered)
    await stack.post("/v1/signals/early", result=OWNER, owner=OWNER)
    schedule = {
        "cron": "0 7 * * *",
        "timezone": "UTC",
        "job": {"agent": "agent", "input": "Go.", "owner": OWNER},
    }
    await stack.call("PUT", "/v1/schedules/daily", schedule)
    spent = await stack.get("/v1/usage?group_by=agent,model")
    assert await tables_with(stack, OWNER) >= {
        *("jobs", "log", "listings", "owners", "usage", "deliveries"),
        *("identities", "uncertain_writes", "signals", "schedules", "memory_files"),
        "memory_changes",
    }

    assert await erase(stack) == 204

    assert await tables_with(stack, OWNER) == set()
    assert {row["job"] for row in await query(stack, "TABLE longturn.terms")} == {others["id"]}
    assert await found(stack) == [others["id"]]
    assert await stored_events(stack) == {others["id"]}
    assert await stack.get("/v1/usage?group_by=agent,model") == spent
    assert (await stack.call("GET", "/v1/jobs", headers=theirs))[0] == 401
    await until(lambda: gate.entered[0].cancelled)

    # The name can be used again, its identities are free, and the old tokens stay revoked.
    await stack.run(input="File.", owner=OWNER)
    assert (ledger, len(await found(stack, headers=await token(stack, OWNER)))) == ([1, 13, 1], 1)
    assert (await stack.call("GET", "/v1/jobs", headers=theirs))[0] == 401


async def test_an_erasure_that_is_cut_short_refuses_new_work_and_a_runner_finishes_it(
    stack, monkeypatch
):
    monkeypatch.setattr(owners, "ERASURE_SECONDS", 0)
    await stack.add_gateway(secret_key=KEY)
    await stack.add_executor(agent())
    await asyncio.gather(*(stack.submit(owner=OWNER) for _ in range(erasure.PAGE_JOBS + 5)))
    theirs = await token(stack, OWNER)

    assert await erase(stack) == 202

    refused = [
        ("POST", "/v1/jobs", {"agent": "agent", "input": "Go.", "owner": OWNER}),
        ("POST", "/v1/tokens", {"owner": OWNER, "scopes": ["read"], "expires_in": 9}),
        ("PUT", f"/v1/owners/{OWNER}", {}),
    ]
    assert {(await stack.call(*each))[1]["code"] for each in refused} == {"owner_erasing"}
    assert (await stack.call("GET", "/v1/jobs", headers=theirs))[0] == 401
    await stack.add_runner()

    async def is_gone():
        return not await tables_with(stack, OWNER)

    await until(is_gone)


async def test_a_job_that_a_token_submits_during_the_erasure_does_not_stay(stack, monkeypatch):
    await stack.start(agent(), secret_key=KEY)
    theirs, check = await token(stack, OWNER), Submitter.check

    async def erased_meanwhile(*given):
        request = await check(*given)
        assert await erase(stack) == 204
        return request

    monkeypatch.setattr(Submitter, "check", erased_meanwhile)
    await stack.runner.stop()

    status, _ = await stack.call(
        "POST", "/v1/jobs", {"agent": "agent", "input": "Go."}, headers=theirs
    )

    assert (status, await tables_with(stack, OWNER)) == (401, set())
