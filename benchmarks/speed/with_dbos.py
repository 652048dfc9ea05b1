"""The same loop as a DBOS workflow, with the model and each tool as a step."""

import contextlib
from collections.abc import AsyncIterator

from dbos import DBOS, SetWorkflowID

from benchmarks.speed import with_nothing

ask = DBOS.step()(with_nothing.ask)
use = DBOS.step()(with_nothing.use)


@DBOS.workflow()
async def converse(task: str) -> None:
    await with_nothing.converse(task, ask, use)


async def run(job_id: str, task: str, resume: bool) -> None:
    if resume:  # DBOS recovers its workflows at launch
        handle = await DBOS.retrieve_workflow_async(job_id)
        return await handle.get_result()
    with SetWorkflowID(job_id):
        return await converse(task)


@contextlib.asynccontextmanager
async def started(database_url: str) -> AsyncIterator[with_nothing.Run]:
    DBOS(config={"name": "bench", "system_database_url": database_url, "log_level": "ERROR"})
    DBOS.launch()
    yield run
