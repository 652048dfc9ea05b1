"""The writes that may have taken effect. A commit stores them along with their events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import asyncpg
import msgspec
import sqlalchemy as sa

from longturn.core import limits
from longturn.core.model.state import Job
from longturn.core.model.values import decode, encode
from longturn.core.model.writes import Changes, UncertainWrite, Verdict
from longturn.store import changes
from longturn.store.database import Database
from longturn.store.query import (
    NOW,
    Query,
    Statement,
    among,
    as_columns,
    epoch,
    for_each,
    param,
    unlocked,
    unnest,
)
from longturn.store.schema import jobs
from longturn.store.schema import uncertain_writes as writes


class Attempt(NamedTuple):
    """One executor's run of a call."""

    job: str
    call_id: str
    claim: str


# A row whose job has been deleted must not be taken for one of a new job with the same id.
JOB_EXISTS = sa.exists().where(jobs.c.id == writes.c.job, jobs.c.nonce == writes.c.nonce)
UNSETTLED = writes.c.verdict.is_(None)
_TIMES = ("since", "running_at")
OLDEST_FIRST = (writes.c.since, writes.c.nonce, writes.c.call_id)

_size = sa.func.length(writes.c.input)
_columns = (
    *(c for c in writes.c if c.name not in (*_TIMES, "input", "cleared", "ctid")),
    *(epoch(writes.c[name]).label(name) for name in _TIMES),
)
_whole = sa.select(*_columns, writes.c.input)
# A list leaves a large input to the write's `tool.uncertain` event.
LISTED = sa.select(
    *_columns, sa.case((_size <= limits.LISTED_INPUT_BYTES, writes.c.input)).label("input")
)

_OF_CALL = Query(
    _whole.where(writes.c.job == param("job"), writes.c.call_id == param("call_id")).order_by(
        writes.c.since
    )
)
_JOBS = unnest("given", id=sa.Text, root=sa.Text)
_OF_JOBS = Query(
    for_each(
        _JOBS,
        LISTED.where(writes.c.root == _JOBS.c.root, UNSETTLED, JOB_EXISTS)
        .where((_JOBS.c.id == _JOBS.c.root) | (writes.c.job == _JOBS.c.id))
        .order_by(*OLDEST_FIRST)
        .limit(limits.UNSETTLED_SHOWN),
    ).add_columns(_JOBS.c.id.label("listed_by"))
)


def _argument_names(identity: Any) -> Any:
    """An identity is `<argument names>:<hash of their values>`."""
    return sa.func.split_part(sa.func.encode(identity, "escape"), ":", 1)


_identity = param("identity", sa.LargeBinary)
_LIKE = Query(
    LISTED.where(writes.c.root == param("root"), writes.c.tool == param("tool"))
    .where(UNSETTLED, ~writes.c.cleared, JOB_EXISTS)
    # Identities over different arguments cannot be compared, and so may be the same.
    .where(
        (writes.c.identity == _identity)
        | (_argument_names(writes.c.identity) != _argument_names(_identity))
    )
    .order_by(writes.c.since, writes.c.job, writes.c.seq)
)
_RUNNING = unnest("running", job=sa.Text, call_id=sa.Text, claim=sa.Text)
_w = writes.alias("w")
_is_running = (_w.c[name] == _RUNNING.c[name] for name in Attempt._fields)
_NOTE_RUNNING = Query(
    writes.update()
    .where(among(writes.c.ctid, for_each(_RUNNING, unlocked(_w, *_is_running))))
    .values(running_at=NOW)
)

_BACKFILL = Statement.of(f"WITH allowed AS (SELECT), {changes.OTHERS} SELECT")
_SETTLE = Statement.of(f"""
WITH allowed AS MATERIALIZED (
    SELECT FROM longturn.uncertain_writes
    WHERE job = $job AND call_id = $call_id AND nonce = $nonce
        AND verdict IS NOT DISTINCT FROM $verdict::bytea FOR UPDATE
), {changes.OTHERS} SELECT FROM allowed""")


def decoded(row: asyncpg.Record) -> UncertainWrite:
    fields = {name: row[name] for name in UncertainWrite.__struct_fields__}
    fields |= {name: row[name].decode() for name in ("identity", "why")}
    fields["input"] = row["input"] and decode(row["input"])
    fields["verdict"] = row["verdict"] and msgspec.json.decode(row["verdict"], type=Verdict)
    return UncertainWrite(**fields)


class UncertainWrites:
    """The table of uncertain writes.

    Read it after loading the job that a decision is about. It is then at least as new as that
    state, and if it is newer, the decision's commit fails and is made again.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    async def like(self, root: str, tool: str, identity: str) -> tuple[UncertainWrite, ...]:
        """The unsettled ones in a job tree that this call may repeat, less the accepted ones."""
        rows = await self._database.run(_LIKE, root=root, tool=tool, identity=identity.encode())
        return tuple(map(decoded, rows))

    async def of_call(self, job_id: str, call_id: str) -> list[UncertainWrite]:
        """Oldest first. There are several only if a job's id was used again after retention."""
        return list(map(decoded, await self._database.run(_OF_CALL, job=job_id, call_id=call_id)))

    async def unsettled(self, of: Sequence[Job]) -> dict[str, list[UncertainWrite]]:
        """The oldest of each job's, by its id. A root has its subagents' too."""
        found: dict[str, list[UncertainWrite]] = {job.id: [] for job in of}
        if given := [(job.id, job.root) for job in of if job.may_have_unsettled]:
            for row in await self._database.run(_OF_JOBS, **as_columns(_JOBS, given)):
                found[row["listed_by"]].append(decoded(row))
        return found

    async def note_running(self, attempts: Sequence[Attempt]) -> None:
        if attempts:
            await self._database.run(_NOTE_RUNNING, **as_columns(_RUNNING, attempts))

    async def settle_without_job(self, write: UncertainWrite, changed: Changes) -> bool:
        """False, and nothing stored, if the write has got another verdict since it was read."""
        values = changes.values_of(write.job, write.nonce, changed)
        values |= {"call_id": write.call_id, "verdict": write.verdict and encode(write.verdict)}
        try:
            return bool(await self._database.fetch(_SETTLE.sql, *_SETTLE.arguments(values)))
        except asyncpg.UniqueViolationError:
            return False

    async def backfill(self, replayed: Sequence[tuple[Job, Changes]]) -> None:
        """Store changes that release 0.1 left only in logs. Safe to repeat."""
        # A statement cannot update a row that it adds, or update one twice.
        steps = [
            *((job, Changes(added=each.added)) for job, each in replayed),
            *((job, Changes(concluded=each.concluded)) for job, each in replayed),
            *((job, Changes(cleared=each.cleared)) for job, each in replayed),
        ]
        for job, step in steps:
            if step:
                values = changes.values_of(job.id, job.nonce, step)
                await self._database.fetch(_BACKFILL.sql, *_BACKFILL.arguments(values))
