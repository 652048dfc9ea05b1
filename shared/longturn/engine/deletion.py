"""Removes an ended job and its subagents, from Postgres and from the bus."""

from longturn.bus import subjects
from longturn.engine.backend import Backend


async def delete(backend: Backend, root: str) -> bool:
    """False, and nothing removed, if one of them has not ended."""
    jobs = backend.store.jobs
    if any(not job.ending for job in (await jobs.family(root)).relevant.values()):
        return False
    ids = await jobs.tree_ids(root)
    # The bus first: should this stop halfway, the job is still there to be deleted again.
    for job_id in ids:
        await backend.topology.purge(subjects.EVENTS_STREAM, subjects.event(job_id, ">"))
    return await jobs.delete(ids)
