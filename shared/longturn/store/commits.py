"""Stores decisions. One statement writes a job's row, its events and its work items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import asyncpg

from longturn.core.limits import KIB, MIB
from longturn.core.model.charges import Charge
from longturn.core.model.state import STATE_VERSION, Job
from longturn.core.model.values import Sealed, encode
from longturn.core.model.work import WorkItem
from longturn.core.model.writes import Changes
from longturn.core.search import Listing
from longturn.store import changes, listings, memories, schedules, work_rows
from longturn.store.batching import BATCH_BYTES, Batcher
from longturn.store.database import TIMEOUT_SECONDS, Database
from longturn.store.query import Statement
from longturn.store.states import READABLE

BATCH_JOBS = 128
ROW_BYTES = 64 * KIB  # for the many events that a fork begins with, since a row is read whole
SLOWEST_BYTES_PER_SECOND = 2 * MIB

# A job's row changes only if its `seq` is still the `base` that the decision was made on. Its log
# and work change only if its row did. Rows are locked in order of id, so batches cannot deadlock.
_JOBS_LOG_AND_WORK = f"""given AS (
    SELECT * FROM unnest(
        $1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::int[], $7::int[],
        $8::float8[], $9::bool[], $10::float8[], $11::float8[], $12::float8[], $13::int[],
        $14::bytea[], $15::bytea[], $16::text[], $17::int[], $18::text[], $19::int[]
    ) AS g(
        id, nonce, agent, root, status, base, seq, cost_usd, has_holds, created_at, at,
        waiting_since, approvals, state, events, owner, place, secrets, questions
    ) WHERE {{condition}}
), heads AS (
    INSERT INTO longturn.jobs AS head (
        id, nonce, agent, root, status, seq, cost_usd, has_holds, created_at, updated_at,
        waiting_since, approvals, state_version, state, owner, place, secrets, questions, indexed
    )
    SELECT id, nonce, agent, root, status, seq, cost_usd, has_holds, to_timestamp(created_at),
        to_timestamp(at), to_timestamp(waiting_since), approvals, {STATE_VERSION}, state, owner,
        place, secrets::jsonb, questions, true
    FROM given g
    WHERE base = 0 OR EXISTS (
        SELECT FROM longturn.jobs j
        WHERE j.id = g.id AND j.nonce = g.nonce AND j.seq = g.base FOR UPDATE
    )
    ON CONFLICT (id) DO UPDATE SET
        status = excluded.status, seq = excluded.seq, cost_usd = excluded.cost_usd,
        has_holds = excluded.has_holds, updated_at = excluded.updated_at,
        waiting_since = excluded.waiting_since, approvals = excluded.approvals,
        place = excluded.place, questions = excluded.questions,
        secrets = coalesce(head.secrets || excluded.secrets, head.secrets, excluded.secrets),
        state_version = CASE WHEN excluded.state = '' AND head.state_version NOT IN {READABLE}
            THEN head.state_version ELSE excluded.state_version END,
        state = CASE WHEN excluded.state = '' THEN head.state ELSE excluded.state END
    WHERE head.nonce = excluded.nonce AND head.seq < excluded.seq
    RETURNING {listings.HEAD_COLUMNS}
), {listings.LIST_AND_CHARGE}, won AS MATERIALIZED (
    SELECT coalesce(array_agg(id), ARRAY[]::text[]) AS ids FROM heads
), logged AS (
    INSERT INTO longturn.log (job, seq, at, events)
    SELECT id, seq, to_timestamp(at), events FROM given, won WHERE id = ANY(ids)
), added AS (
    INSERT INTO longturn.work (job, key, kind, token, lane, agent, holder, since, due)
    SELECT job, key, kind, token, lane, agent, holder,
        now() + ready_in * interval '1s', now() + due_in * interval '1s'
    FROM won, unnest(
        $20::text[], $21::text[], $22::text[], $23::int[], $24::text[], $25::text[], $26::text[],
        $27::float8[], $28::float8[]
    ) AS a(job, key, kind, token, lane, agent, holder, ready_in, due_in)
    WHERE job = ANY(ids)
    ON CONFLICT (job, key) DO UPDATE SET
        kind = excluded.kind, token = excluded.token, lane = excluded.lane, agent = excluded.agent,
        holder = excluded.holder, since = excluded.since, due = excluded.due
), removed AS (
    DELETE FROM longturn.work w USING won, unnest($29::text[], $30::text[]) AS r(job, key)
    WHERE w.job = ANY($29) AND w.job = r.job AND w.key = r.key AND r.job = ANY(ids)
)"""
_COMMIT = Statement.of(f"WITH {_JOBS_LOG_AND_WORK.format(condition='true')} SELECT ids FROM won")
# Few commits have changes, so each goes alone, and the others do not pay for them. Its job's row is
# locked first, so once `allowed` has a row, only a rival for what it takes can still stop it.
_ALLOWED = """allowed AS MATERIALIZED (
    SELECT FROM longturn.jobs WHERE id = $job AND nonce = $nonce AND seq = $base FOR UPDATE
)"""
_WITH_CHANGES = Statement.of(
    f"WITH {_ALLOWED}, {_JOBS_LOG_AND_WORK.format(condition='EXISTS (SELECT FROM allowed)')},"
    f" {changes.OTHERS} SELECT ids FROM won"
)


def _if_taken(taking: str) -> Statement:
    """A commit that is stored only if it takes what rivals may want: `taking` defines `taken`."""
    return Statement.of(
        f"WITH {_ALLOWED}, {taking},"
        f" {_JOBS_LOG_AND_WORK.format(condition='EXISTS (SELECT FROM taken)')},"
        f" {changes.OTHERS.replace('FROM allowed', 'FROM taken')} SELECT ids FROM won"
    )


_WITH_IDENTITY = _if_taken(changes.TAKE_IDENTITY)
_WITH_MEMORY = _if_taken(memories.EDIT)
_WITH_SCHEDULE = Statement.of(
    f"WITH {schedules.LOCK}, {_JOBS_LOG_AND_WORK.format(condition='EXISTS (SELECT FROM allowed)')},"
    f" {schedules.FIRE} SELECT ids FROM won"
)
_WITH_HISTORY = Statement.of(
    f"""WITH {_JOBS_LOG_AND_WORK.format(condition="true")}, history AS (
        INSERT INTO longturn.log (job, seq, at, events)
        SELECT id, h.seq, to_timestamp(at), h.events
        FROM given, won, unnest($seqs::int[], $rows::bytea[]) AS h(seq, events) WHERE id = ANY(ids)
    ) SELECT ids FROM won"""
)


@dataclass(slots=True, eq=False)
class Commit:
    """One decision, ready to be stored."""

    job: Job
    state: bytes  # `job`, encoded; or empty, to keep the stored snapshot
    lines: Sequence[bytes]  # the events that led to it
    added: Sequence[tuple[WorkItem, float]]  # each with the seconds until its row is due
    removed: Sequence[WorkItem]
    changes: Changes | None = None
    fired: schedules.ScheduleChange | None = None  # the schedule that starts this new job
    listing: Listing | None = None  # of a new job
    charge: Charge | None = None
    secrets: Sealed | None = None
    takes_place: bool = False
    in_earlier_rows: int = 0  # how many of `lines`

    @property
    def size(self) -> int:
        return len(self.state) + sum(map(len, self.lines))


class Commits:
    """Batches commits, so that those which arrive together share one `fsync`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._batcher: Batcher[Commit, bool] = Batcher(
            self._write, max_items=BATCH_JOBS, key=lambda c: c.job.id, size=lambda c: c.size
        )

    async def add(self, commit: Commit) -> bool:
        job = commit.job
        if commit.fired:
            return await self._write_alone(commit, _WITH_SCHEDULE, commit.fired.values())
        if job.forked_from and job.seq == len(commit.lines) > 1:
            commit.in_earlier_rows = job.seq - 1
            rows = dict(_rows(commit.lines[:-1]))
            values: dict[str, Any] = {"seqs": list(rows), "rows": list(rows.values())}
            return await self._write_alone(commit, _WITH_HISTORY, values)
        if changed := commit.changes:
            values = changes.values_of(job.id, job.nonce, changed)
            values["base"] = job.seq - len(commit.lines)
            if changed.memory:
                values |= memories.values_of(changed.memory)
                return await self._write_alone(commit, _WITH_MEMORY, values)
            return await self._write_alone(
                commit, _WITH_IDENTITY if changed.taken else _WITH_CHANGES, values
            )
        # Alone, so that it neither fails nor delays the others.
        if commit.takes_place or commit.size > BATCH_BYTES // 4:
            return await self._write_alone(commit, _COMMIT, {})
        return bool(await self._batcher.submit(commit))

    async def _write_alone(
        self, commit: Commit, statement: Statement, values: dict[str, Any]
    ) -> bool:
        try:
            return (await self._write([commit], statement, values))[commit]
        except asyncpg.UniqueViolationError:
            return False  # another job has just taken that place, or that identity

    async def _write(
        self,
        commits: list[Commit],
        statement: Statement = _COMMIT,
        values: dict[str, Any] | None = None,
    ) -> dict[Commit, bool]:
        commits.sort(key=lambda commit: commit.job.id)
        jobs = [_job_row(commit) for commit in commits]
        added = [_work_row(c.job, item, due_in) for c in commits for item, due_in in c.added]
        removed = [(item.job, item.key) for commit in commits for item in commit.removed]
        named = listings.values_of(
            [(c.job.id, c.listing) for c in commits if c.listing],
            [(c.job.id, c.charge) for c in commits if c.charge],
        )
        columns = [*_columns(jobs, 19), *_columns(added, 9), *_columns(removed, 2)]
        columns += statement.arguments(named | (values or {}))
        timeout = TIMEOUT_SECONDS + sum(c.size for c in commits) / SLOWEST_BYTES_PER_SECOND
        (row,) = await self._database.fetch(statement.sql, *columns, timeout=timeout)
        won = set(row["ids"])
        return {commit: commit.job.id in won for commit in commits}


def _rows(lines: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each with its last `seq`. The first event is alone, as readers of `job.submitted` expect."""
    start = size = 0
    for seq, line in enumerate(lines, 1):
        size += len(line)
        if size >= ROW_BYTES or seq in (1, len(lines)):
            yield seq, b"\n".join(lines[start:seq])
            start, size = seq, 0


def _columns(rows: Sequence[tuple[Any, ...]], width: int) -> list[tuple[Any, ...]]:
    return list(zip(*rows, strict=True)) or [()] * width


def _job_row(commit: Commit) -> tuple[Any, ...]:
    job = commit.job
    waiting = [call for call in job.calls.values() if call.stage in ("approval", "question")]
    return (
        job.id,
        job.nonce,
        job.agent,
        job.parent.root if job.parent else None,
        job.status,
        job.seq - len(commit.lines),
        job.seq,
        job.cost_usd,
        job.has_uncertain_writes,
        job.created_at,
        job.updated_at,
        min((call.since for call in waiting), default=None),
        job.calls_at("approval"),
        commit.state,
        b"\n".join(commit.lines[commit.in_earlier_rows :]),
        job.owner,
        job.place,
        encode(commit.secrets).decode() if commit.secrets else None,
        job.calls_at("question"),
    )


def _work_row(job: Job, item: WorkItem, due_in: float) -> tuple[Any, ...]:
    token, lane = work_rows.token_and_lane(item)
    ready_in = max(item.not_before - job.updated_at, 0.0)
    share = work_rows.share(job)
    return job.id, item.key, item.kind, token, lane, share, item.holder, ready_in, due_in
