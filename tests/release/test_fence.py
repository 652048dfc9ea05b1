"""Release 0.1 runs beside this one until the upgrade is finished, and never on anything new."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys

import asyncpg
import pytest

from longturn import Pending, tool
from longturn.core import features
from longturn.service.errors import Misconfigured
from longturn.store import Store
from longturn.store.database import Database
from longturn_cli.demo import model, shop
from longturn_cli.demo.refunds import refunds
from longturn_simulator import Call, Reply
from tests.notifier.steps import query
from tests.release import databases
from tests.services.agents import agent, charging
from tests.support import releases
from tests.support.deployment import Deployment
from tests.support.waiting import until

pytestmark = pytest.mark.unmigrated

RELEASE = databases.STORED / "0.1.0.json.gz"


@pytest.fixture
async def upgraded(database_url):
    """A database that 0.1 left behind, with a job in every state."""
    await databases.load(databases.read(RELEASE), database_url)
    with contextlib.closing(Database(database_url)) as database:
        await database.prepare()
        yield Store(database)


@pytest.fixture
async def old(stack, tmp_path):
    """Starts a service of release 0.1, as a process."""
    if not releases.has(releases.RELEASE_0_1):
        pytest.skip("release 0.1 is not in this checkout's git history")
    source = releases.export(releases.RELEASE_0_1, tmp_path / "0.1")
    urls = stack.settings["database_url"], stack.settings["nats_url"], stack.model.url
    async with Deployment(tmp_path, *urls, proxied=False) as deployment:
        yield lambda *command, **options: deployment.add(*command, source=source, **options)


async def migrate(stack, *options):
    env = os.environ | {
        f"LONGTURN_{name.upper()}": stack.settings[name] for name in ("database_url", "nats_url")
    }
    command = (sys.executable, "-m", "longturn_cli", "migrate", *options)
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdout=asyncio.subprocess.PIPE
    )
    printed, _ = await process.communicate()
    assert process.returncode == 0
    return printed.decode()


async def test_a_new_database_starts_finished(database_url):
    with contextlib.closing(Database(database_url)) as database:
        assert await Store(database).fence.is_finished()


async def test_once_finished_postgres_rejects_0_1s_writes_to_every_table(upgraded, database_url):
    as_0_1 = await asyncpg.connect(database_url, server_settings={"application_name": "longturn"})
    known = set(re.findall(r"CREATE TABLE longturn\.(\w+)", databases.read(RELEASE)["sql"])) - {
        "format",
        "alembic_version",
    }
    writes = [f"DELETE FROM longturn.{table} WHERE false" for table in known]
    assert len(writes) == 12
    for write in writes:
        await as_0_1.execute(write)

    await upgraded.finish_upgrade()

    for write in writes:
        with pytest.raises(asyncpg.ReadOnlySQLTransactionError, match="migrate --finish"):
            await as_0_1.execute(write)
    await as_0_1.close()


async def test_finishing_moves_0_1s_uncertain_writes_to_their_table(upgraded):
    await upgraded.finish_upgrade()

    (write,) = await upgraded.uncertain_writes.like("uncertain-hold", "pay", "")
    assert (await upgraded.log.entry(write.job, write.seq)).type == "tool.uncertain"


async def test_a_new_feature_is_refused_with_its_cure_until_the_upgrade_is_finished(
    upgraded, stack
):
    sequential = agent(charging(sequential=True)[0])
    await stack.add_gateway()

    with pytest.raises(Misconfigured, match=r"`sequential`.*`longturn migrate --finish`"):
        await stack.add_executor(sequential)
    stack.services.pop()

    await upgraded.finish_upgrade()
    await stack.add_executor(sequential)


async def test_0_1s_uncertain_writes_are_listed_at_once_and_settled_after_the_finish(
    upgraded, stack
):
    await stack.add_gateway()
    listed = {write["job"]: write for write in (await stack.get("/v1/uncertain"))["items"]}
    write = listed["uncertain-hold"]
    path = f"/v1/jobs/{write['job']}/calls/{write['call_id']}/resolve"
    assert (await stack.job(write["job"]))["uncertain"] == [write]

    _, refusal = await stack.call("POST", path, {"happened": True})
    await upgraded.finish_upgrade()

    assert refusal["code"] == "upgrade_not_finished"
    assert (await stack.post(path, happened=True))["uncertain"] == []


async def test_a_schedule_is_refused_until_the_upgrade_is_finished(stack, upgraded):
    await stack.start(agent())
    body = {"cron": "@yearly", "timezone": "UTC", "job": {"agent": "agent", "input": "Go."}}

    status, refusal = await stack.call("PUT", "/v1/schedules/report", body)
    await upgraded.finish_upgrade()

    assert (status, refusal["code"]) == (409, "upgrade_not_finished")
    assert (await stack.call("PUT", "/v1/schedules/report", body))[0] == 200


async def test_signals_start_at_and_pending_wait_for_the_finish(stack, upgraded):
    @tool(effect="read", retries=0)
    def track() -> Pending:
        """Wait for a parcel."""
        return Pending("parcel")

    await stack.start(
        agent(track), lambda r: r.results[0].text if r.results else Reply(Call("track"))
    )
    later = {"agent": "agent", "input": "Go.", "start_at": "2020-01-01T00:00Z"}

    for path, body in {"/v1/signals/parcel": {"result": "Here."}, "/v1/jobs": later}.items():
        assert (await stack.call("POST", path, body))[1]["code"] == "upgrade_not_finished"
    assert "`longturn migrate --finish`" in (await stack.run())["output"]


@pytest.mark.parametrize("option", [{"sleep": True}, {"ask_user": False}, {"question_timeout": 5}])
def test_each_way_of_waiting_is_behind_the_fence(option):
    spec = agent(charging(background=True)[0], **option).spec()

    assert features.used_by([spec]) == {"background", *option}
    assert features.without_features(spec) == agent(charging()[0]).spec()


@pytest.mark.parametrize(
    "policy", [{"once": True}, {"reconcile": lambda: "Found."}, {"on_uncertain": "pause"}]
)
def test_each_policy_for_uncertain_writes_is_behind_the_fence(policy):
    spec = agent(charging(identity="card", **policy)[0]).spec()

    assert features.used_by([spec]) == set(policy)
    assert features.without_features(spec) == agent(charging(identity="card")[0]).spec()


async def test_an_output_type_has_only_its_schema_checked_until_the_finish(upgraded, stack):
    stack.settings["lease_seconds"] = 2
    await stack.add_runner()
    await stack.add_executor(agent(output=list[int]))

    async def has_validator():
        definitions = upgraded.definitions
        return (await definitions.get(await definitions.current("agent"))).agent.validator_pool

    assert not await has_validator()
    await upgraded.finish_upgrade()
    await until(has_validator)


async def test_beta_headers_are_refused_until_the_upgrade_is_finished(upgraded, stack):
    await stack.add_gateway()

    with pytest.raises(Misconfigured, match=r"`betas`.*`longturn migrate --finish`"):
        await stack.add_executor(agent(subagents=[agent(name="sub", betas="some-beta")]))
    stack.services.pop()


async def test_a_feature_that_an_app_did_not_ask_for_waits_for_the_finish(upgraded, stack):
    charge, _ = charging(sequential=True)
    charge.optional_features = frozenset({"sequential"})  # as the sandbox's tools have
    stack.settings["lease_seconds"] = 2
    await stack.add_runner()
    await stack.add_executor(agent(charge))

    async def is_sequential():
        definitions = upgraded.definitions
        return (await definitions.get(await definitions.current("agent"))).tool("charge").sequential

    assert not await is_sequential()
    await upgraded.finish_upgrade()
    await until(is_sequential)


async def test_the_demos_agent_refunds_before_the_finish(upgraded, stack, monkeypatch, tmp_path):
    monkeypatch.setenv("LONGTURN_DEMO_STORE", str(tmp_path / "orders.db"))
    await stack.start(refunds, model.script)

    await stack.decide(job := await stack.run("refunds", "Refund A-1001.", "waiting"))

    await stack.at_rest(job["id"])
    assert len(shop.ledger()) == 1
    assert not await upgraded.fence.is_finished()


async def test_aliases_wait_for_the_finish_and_do_not_stop_an_app(upgraded, stack, caplog):
    @tool
    def order(größe: int): ...

    stack.settings["lease_seconds"] = 2
    await stack.add_runner()
    await stack.add_executor(agent(order))

    async def shown():
        definition = await upgraded.definitions.get(await upgraded.definitions.current("agent"))
        return list(definition.offered("order")["input_schema"]["properties"])

    async def has_alias():
        return await shown() == ["grosse"]

    assert await shown() == ["größe"]
    assert "aliases_wait_for_upgrade" in caplog.messages
    await upgraded.finish_upgrade()
    await until(has_alias)


async def test_an_upgrade_from_running_0_1_services(stack, old):
    stack.model.script = [Reply(*(Call("charge", {"amount": n}) for n in (5, 5_000)))]
    gateway = await old("gateway")
    await old("executor", "tests.release.old_app")
    stack.url = gateway.url
    await stack.add_runner()
    await stack.run()
    assert [result.text for result in stack.results] == [
        f"The old executor charged {n}." for n in (5, 5_000)
    ]
    assert "longturn migrate --finish" in await migrate(stack)

    assert "is finished" in await migrate(stack, "--finish")

    status, _ = await stack.call("POST", "/v1/jobs", {"agent": "agent", "input": "Go."})
    assert status == 503
    await gateway.kill()
    await gateway.start()
    assert await gateway.exited() == 2
    assert len(await query(stack, "SELECT FROM longturn.jobs")) == 1

    await stack.add_gateway()
    await stack.run()  # 0.1's executor still works,
    strict, ledger = charging(approval=lambda args: args["amount"] > 100)
    await stack.add_executor(agent(strict))
    for _ in range(6):  # but does not get round a newer policy.
        job = await stack.run(status="waiting")
        assert [wait["input"]["amount"] for wait in job["waiting_on"]] == [5_000]
    await until(lambda: ledger == [5] * 6)


async def test_a_client_and_the_command_of_0_1_work(stack, old, tmp_path):
    charge, ledger = charging(approval=True)
    await stack.start(agent(charge), [Reply(Call("charge", {"amount": 5})), "Done.", "No more."])
    env = os.environ | releases.environment(tmp_path / "0.1") | {"LONGTURN_URL": stack.url}

    async def run(*command):
        options = {"env": env, "cwd": releases.ROOT, "text": True}
        return await asyncio.to_thread(
            subprocess.check_output, [sys.executable, "-m", *command], **options
        )

    answer, events, listed = (await run("tests.release.old_client", stack.url)).splitlines()
    (job,) = (await stack.get("/v1/jobs"))["jobs"]

    assert (answer, listed, ledger) == ("No more.", "completed agent", [5])
    assert {event["type"] for event in await stack.events(job["id"])} <= set(events.split())
    assert "No more." in await run("longturn_cli", "watch", job["id"])
