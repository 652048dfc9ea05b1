"""This release opens what earlier ones left behind, and knows what later ones have made of it."""

import asyncio
import json
from importlib.metadata import version

import pytest

from longturn.service.errors import Misconfigured
from longturn.store.database import SCHEMA_VERSION
from tests.notifier.receivers import Receiver
from tests.notifier.steps import add_notifier, query, settled
from tests.release import cases, cases_0_2, databases
from tests.release.test_migrations import fetch
from tests.services.agents import agent

pytestmark = pytest.mark.unmigrated

STORED = sorted(databases.STORED.glob("*.json.gz"))
AS_LEFT = {
    "completed": ["completed", "delivery"],
    "failed": ["failed"],
    "cancelled": ["cancelled"],
    "waiting": ["approval", "question", "uncertain-hold", "compacted", "subagent-waiting"],
    "running": ["call-queued", "write-started", "mid-turn"],
    "queued": ["queued"],
}
STATUSES = {case: status for status, names in AS_LEFT.items() for case in names}


async def finish(stack, recorded):
    """Take every job to its end, and check that nothing was lost, reworded or done twice."""
    written = []

    async def write(amount):
        written.append(amount)

    is_newer = "owned" in recorded["requests"]
    statuses = STATUSES | (cases_0_2.STATUSES if is_newer else {})
    stack.settings["secret_key"] = cases_0_2.KEY
    await stack.add_gateway()
    jobs = {case: await stack.job(case) for case in statuses}
    assert {case: job["status"] for case, job in jobs.items()} == statuses
    assert "may have taken effect" in jobs["uncertain-hold"]["waiting_on"][0]["reason"]
    logs = {case: await stack.events(case) for case in jobs}

    stack.model.script = cases.script
    stack.settings["lease_seconds"] = 3
    await stack.add_runner()
    await stack.add_executor(cases.clerk("These instructions have changed since.", write))
    if is_newer:
        await stack.add_executor(cases_0_2.steward("So have these.", write))
        await cases_0_2.urge(stack)
    await asyncio.gather(*(urge(stack, job) for job in jobs.values()))

    for case, log in logs.items():
        assert (await stack.at_rest(case))["output"] == "Done."
        assert (await stack.events(case))[: len(log)] == log
    # Neither 3 nor 13, which had started.
    assert sorted(written) == [*(cases_0_2.WRITTEN * is_newer), 2, 4, 5, 14, 500]
    assert await stack.events("write-started", "tool.uncertain")
    assert set(recorded["requests"]) == {*statuses, "child"} - {"queued", "starts-later"}
    assert_prefixes_kept(recorded["requests"], stack.model.requests, lifetime_may_change=is_newer)
    await assert_delivered(stack, logs["delivery"][-1])
    if is_newer:
        await cases_0_2.check(stack)


async def urge(stack, job):
    """Do what a person would, to get this job going."""
    if job["status"] == "failed":
        await stack.post(f"/v1/jobs/{job['id']}/retry", max_turns=10)
    elif job["status"] in ("completed", "cancelled"):
        await stack.post(f"/v1/jobs/{job['id']}/messages", text="Go on.")
    elif [wait["kind"] for wait in job["waiting_on"]] == ["question"]:
        await stack.decide(job, "answer", text="This")
    elif job["waiting_on"]:
        await stack.decide(job, "approve")


def assert_prefixes_kept(last_sent, requests, lifetime_may_change):
    def prefix(body, length):  # As text, in which the order of keys counts.
        text = json.dumps([body["tools"], body["system"], body["messages"][:length]], indent=1)
        return text.replace('"ttl": "1h"', '"ttl": "5m"') if lifetime_may_change else text

    for case, before in last_sent.items():
        after = next(request.body for request in requests if cases.case_of(request) == case)
        length = len(before["messages"])
        assert prefix(after, length) == prefix(before, length), case


async def assert_delivered(stack, event):
    async with Receiver() as receiver:
        await add_notifier(stack, notify_targets={"ops": receiver.url()})
        pending, *_ = await settled(stack, "delivery")
    assert (pending["status"], pending["attempts"]) == ("delivered", 2)
    assert [each.verified() for each in receiver.requests if each.id == pending["id"]] == [event]


@pytest.mark.parametrize("states", ["cached", "refolded"])
@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
async def test_a_stored_database_opens_and_its_jobs_finish(stack, database_url, path, states):
    await databases.load(recorded := databases.read(path), database_url)
    if states == "refolded":
        spoil = "UPDATE longturn.jobs SET state_version = 0, state = 'of another shape'"
        await databases.execute(database_url, spoil)

    await finish(stack, recorded)


async def test_a_dump_of_running_services_can_be_stored_and_finished(
    own_postgres, database_url, stack, tmp_path
):
    databases.save(await databases.record(own_postgres), tmp_path / "new.json.gz")
    await databases.load(recorded := databases.read(tmp_path / "new.json.gz"), database_url)

    await finish(stack, recorded)


def test_this_version_has_a_stored_database():
    assert f"{version('longturn')}.json.gz" in [path.name for path in STORED]


async def migrate_past_this_release(url, oldest_reader):
    await fetch(url, "SELECT 1")
    await databases.execute(
        url,
        f"""
        ALTER TABLE longturn.jobs ADD COLUMN priority integer NOT NULL DEFAULT 0;
        UPDATE longturn.alembic_version SET version_num = 'later';
        UPDATE longturn.format SET version = {SCHEMA_VERSION + 1}, oldest_reader = {oldest_reader}
        """,
    )


@pytest.mark.parametrize("service", ["gateway", "runner", "notifier"])
async def test_a_service_refuses_a_schema_that_is_too_new(stack, database_url, service):
    await migrate_past_this_release(database_url, oldest_reader=SCHEMA_VERSION + 1)
    add = getattr(stack, f"add_{service}", lambda: add_notifier(stack))

    with pytest.raises(Misconfigured, match=r"too new for this release.*Upgrade longturn"):
        await add()

    stack.services.clear()  # It has stopped, as it should.


async def test_services_use_a_newer_schema_that_allows_it_and_leave_it_alone(stack, database_url):
    await migrate_past_this_release(database_url, oldest_reader=SCHEMA_VERSION)
    await stack.start(agent(), ["Hello."])
    await add_notifier(stack)

    assert (await stack.run())["output"] == "Hello."
    ((found,),) = await query(stack, "SELECT version FROM longturn.format")
    assert found == SCHEMA_VERSION + 1
