"""What the notifier's tests do again and again."""

import asyncpg
from prometheus_client.parser import text_string_to_metric_families

from longturn import Agent
from longturn_notifier import service
from longturn_notifier.settings import NotifierSettings
from longturn_simulator import Call, Reply
from tests.notifier.receivers import SECRET
from tests.support.waiting import until


def agent(*tools, **options):
    return Agent(name="agent", instructions="Help.", tools=list(tools), **options)


def says(*texts):
    """A script that sends these messages and finishes."""
    return [Reply(*(Call("send_to_user", {"text": text}) for text in texts)), "Done."]


async def add_notifier(stack, **settings):
    settings = {"webhook_secret": SECRET, "notify_retry_seconds": [0.01] * 3} | settings
    return await stack.add(service.serve, settings, own=stack.own(NotifierSettings, settings))


async def start(stack, script=("Done.",), tools=(), **settings):
    """Start every service, and return the notifier."""
    await stack.start(agent(*tools), script)
    return await add_notifier(stack, **settings)


async def deliveries(stack, job_id):
    return (await stack.get(f"/v1/jobs/{job_id}/deliveries?limit=500"))["deliveries"]


async def settled(stack, job_id):
    """The job's deliveries, once the notifier has nothing left to do for it."""
    owed = """
        SELECT FROM longturn.work WHERE job = $1 AND kind = 'notice'
        UNION ALL SELECT FROM longturn.deliveries WHERE job = $1 AND status = 'pending'
    """

    async def nothing_owed():
        return not await query(stack, owed, job_id)

    await until(nothing_owed)
    return await deliveries(stack, job_id)


async def query(stack, statement, *arguments):
    connection = await asyncpg.connect(stack.settings["database_url"], ssl=False)
    try:
        return await connection.fetch(statement, *arguments)
    finally:
        await connection.close()


async def metrics(stack, notifier):
    """Each sample, by its name and then the values of its labels."""
    async with stack.http.get(f"{notifier.url}/metrics") as reply:
        families = text_string_to_metric_families(await reply.text())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
