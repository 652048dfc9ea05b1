"""The manual's backup and restore, onto an empty NATS."""

import re
import shlex
from pathlib import Path
from string import Template

import pytest

from longturn import ToolContext, tool
from longturn_simulator import Call, Reply
from tests.release import databases
from tests.services.agents import add, agent
from tests.support.stack import Stack

MANUAL = Path(__file__).parents[2] / "docs" / "operating.md"
SCRIPT = [Reply(Call("charge")), "Charged."]


def as_in_the_manual(program, url):
    (line,) = re.findall(rf"^{program} .*", MANUAL.read_text(), re.MULTILINE)
    databases.client(*shlex.split(Template(line).substitute(LONGTURN_DATABASE_URL=url)))


class Shop:
    """A system outside longturn, which no restore takes back."""

    def __init__(self):
        self.charges = []

        @tool(approval=False, pool="payments")
        def charge(ctx: ToolContext) -> str:
            """Charge the card."""
            self.charges.append(ctx.idempotency_key)
            return "Charged."

        self.agent = agent(add, charge)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def restored(own_postgres, shop, nats_url, tmp_path, monkeypatch):
    """Only a gateway, on a backup from when the job `early` had its write queued.

    After the backup that write ran, and the job `late` was submitted.
    """
    monkeypatch.chdir(tmp_path)
    with own_postgres.database() as url, databases.empty_nats() as lost_nats:
        async with Stack(url, lost_nats) as stack:
            stack.model.script = SCRIPT
            await stack.add_gateway()
            await stack.add_runner()
            await stack.add_executor(shop.agent, pools=["agent"])
            await stack.seen(await stack.submit(id="early"), "tool.requested")
            as_in_the_manual("pg_dump", url)
            await stack.add_executor(shop.agent, pools=["payments"])
            await stack.at_rest("early")
            await stack.run(id="late")
    with own_postgres.database() as url:
        as_in_the_manual("pg_restore", url)
        async with Stack(url, nats_url) as stack:
            stack.model.script = SCRIPT
            await stack.add_gateway()
            yield stack


async def test_a_write_that_ran_after_the_backup_runs_again_under_the_same_key(restored, shop):
    early, late = shop.charges
    await restored.add_runner()
    await restored.add_executor(shop.agent)

    assert (await restored.at_rest("early"))["output"] == "Charged."
    assert shop.charges == [early, late, early]
    assert [job["id"] for job in (await restored.get("/v1/jobs"))["jobs"]] == ["early"]


async def test_a_job_cancelled_before_the_executors_return_repeats_nothing(restored, shop):
    early, _ = shop.charges
    await restored.post("/v1/jobs/early/cancel")
    await restored.add_runner()
    await restored.add_executor(shop.agent)

    await restored.run()

    assert (len(shop.charges), shop.charges.count(early)) == (3, 1)
