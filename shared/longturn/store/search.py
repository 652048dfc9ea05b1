"""Finds jobs, newest first. A page costs about the same however many jobs there are."""

import functools
import math
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import ARRAY

from longturn.core import limits, search
from longturn.core.model.state import Job, Status, StatusFilter, child_id
from longturn.store.database import Database
from longturn.store.query import NOW, Expression, Query, among, epoch, for_each, param, unnest
from longturn.store.schema import jobs, listings, terms, work
from longturn.store.states import COLUMNS, States

COUNTED_JOBS = 200  # of each term, to choose the one to go by

LAST_ID = "z" * 128

Position = tuple[float, str]  # a job's creation time, and its id


class JobFilter(NamedTuple):
    """What a job must match."""

    # As it is shown: a job waits while one of its subagents does. `stuck` finds those that may be.
    status: StatusFilter | None = None
    own_status: Status | None = None
    agent: str | None = None
    root: str | None = None
    owner: str | None = None
    terms: tuple[int, ...] = ()
    since: float = -math.inf
    until: float = math.inf

    @property
    def given(self) -> frozenset[str]:
        """The names of those that `conditions` is to check."""
        names = ("own_status", "agent", "root", "owner", "terms")
        return frozenset(name for name in names if getattr(self, name))


class Found(NamedTuple):
    """A page. `more` is where the next one begins. A hard search may fill a page only in part."""

    jobs: list[Job]
    more: Position | None


def _children(of: sa.FromClause, among_jobs: sa.FromClause) -> Expression:
    before, after = child_id("|").split("|")
    return sa.func.starts_with(among_jobs.c.id, sa.func.concat(before, of.c.nonce, after))


_below, _middle = jobs.alias("below"), jobs.alias("middle")
_IS_WAITING = (_below.c.status == "waiting") & _below.c.root.is_not(None)
# The same rule as `Job.is_above`.
_via_middle = sa.exists().where(
    _middle.c.root == jobs.c.root, _children(jobs, _middle), _children(_middle, _below)
)
_WAITS_BELOW = (
    sa.select(sa.true())
    .where(_IS_WAITING, _below.c.root == sa.func.coalesce(jobs.c.root, jobs.c.id))
    .where(jobs.c.root.is_(None) | _children(jobs, _below) | _via_middle.correlate_except(_middle))
    .correlate_except(_below)
    .limit(1)
    .scalar_subquery()
    .is_not(None)
)
# Appending "" keeps the planner off the index of statuses.
_IS_LIFTED = (jobs.c.status + "" == "running") & _WAITS_BELOW
_waiting_trees = sa.select(_below.c.root).where(_IS_WAITING).distinct()

_UNFINISHED = ("queued", "running")
# This leaves out the jobs that only wait for a time or a signal, of which there may be millions.
_is_timer = work.c.kind.in_(
    [sa.literal(kind) for kind in ("parked", "expiry", "checkin", "refresh")]
)
_has_work = sa.select(sa.true()).where(work.c.job == jobs.c.id, ~_is_timer | (work.c.due < NOW))
_is_parent = sa.select(sa.true()).where(_below.c.root == jobs.c.id)
_NEEDS_WORKER = sa.func.coalesce(
    _has_work.correlate_except(work).limit(1).scalar_subquery(),
    _is_parent.correlate_except(_below).limit(1).scalar_subquery(),
    jobs.c.root.is_not(None),
)

_LIMIT, _TERM = param("limit", sa.Integer), param("term", sa.BigInteger)
_HAS_TERMS = (
    sa.select(listings.c.terms.contains(param("terms", ARRAY(sa.BigInteger))))
    .where(listings.c.job == jobs.c.id)
    .scalar_subquery()
)
_rows: sa.Select[*tuple[Any, ...]] = sa.select(*COLUMNS, jobs.c.state, jobs.c.created_at)


def _in_period(created_at: Expression, job_id: Expression) -> Expression:
    before = sa.tuple_(sa.func.to_timestamp(param("before", sa.Double)), param("before_id"))
    since = sa.func.to_timestamp(param("since", sa.Double))
    return (sa.tuple_(created_at, job_id) < before) & (created_at >= since)


def _with_term(term: Expression) -> sa.Select[Any]:
    found = sa.select(terms.c.created_at, terms.c.job).correlate_except(terms)
    found = found.where(terms.c.term == term, _in_period(terms.c.created_at, terms.c.job))
    return found.order_by(terms.c.created_at.desc(), terms.c.job.desc())


def _newest_of(rows: sa.FromClause) -> sa.Select[Any]:
    return sa.select(rows).order_by(rows.c.created_at.desc(), rows.c.id.desc()).limit(_LIMIT)


def conditions(filters: frozenset[str]) -> list[Expression]:
    """All but the period, and the status that is shown."""
    columns = {"own_status": jobs.c.status, **dict(jobs.c["agent", "root", "owner"].items())}
    given = [column == param(name) for name, column in columns.items() if name in filters]
    return [*given, *([_HAS_TERMS] if "terms" in filters else [])]


def _has_status(status: StatusFilter | None) -> Expression:
    if status is None:
        return sa.true()
    if status == "stuck":
        return jobs.c.status.in_([sa.literal(each) for each in _UNFINISHED]) & _NEEDS_WORKER
    own = jobs.c.status == status
    return {"waiting": own | _IS_LIFTED, "running": own & ~_WAITS_BELOW}.get(status, own)


@functools.cache
def _by_age(filters: frozenset[str], status: StatusFilter | None) -> Query:
    rows = _rows.where(*conditions(filters), _in_period(jobs.c.created_at, jobs.c.id))
    if status == "stuck":
        each = (rows.where(jobs.c.status == own, _NEEDS_WORKER).subquery() for own in _UNFINISHED)
        return Query(_newest_of(sa.union_all(*map(_newest_of, each)).subquery()))
    if status != "waiting":
        return Query(_newest_of(rows.where(_has_status(status)).subquery()))
    # Starting from the subagents that wait costs less than asking it of every running job.
    trees = among(jobs.c.id, _waiting_trees), among(jobs.c.root, _waiting_trees)
    lifted = (rows.where(tree, _IS_LIFTED).offset(0) for tree in trees)
    own = _newest_of(rows.where(jobs.c.status == "waiting").subquery())
    return Query(_newest_of(own.union_all(*lifted).subquery()))


@functools.cache
def _by_term(filters: frozenset[str], status: StatusFilter | None) -> Query:
    scan = _with_term(_TERM).limit(param("searched", sa.Integer)).subquery("scan")
    same = (jobs.c.id == scan.c.job, epoch(jobs.c.created_at) == epoch(scan.c.created_at))
    job = _rows.where(*conditions(filters), *same, _has_status(status)).limit(1)
    in_order = for_each(scan, job).order_by(scan.c.created_at.desc(), scan.c.job.desc())
    return Query(in_order.limit(_LIMIT))


_LAST_SEARCHED = Query(_with_term(_TERM).offset(param("searched", sa.Integer) - 1).limit(1))
_given = unnest("given", term=sa.BigInteger)
_newest = _with_term(_given.c.term).limit(COUNTED_JOBS).lateral()
# The term with the fewest jobs, or else the one whose newest jobs are spread over the longest time.
_RAREST = Query(
    sa.select(_given.c.term)
    .select_from(_given.outerjoin(_newest, sa.true()))
    .group_by(_given.c.term)
    .order_by(sa.func.count(_newest.c.job), sa.func.min(_newest.c.created_at))
    .limit(1)
)


class Search:
    """Lists and searches the table of jobs."""

    def __init__(self, database: Database, states: States) -> None:
        self._database = database
        self._states = states

    async def page(self, wanted: JobFilter, limit: int, before: Position | None = None) -> Found:
        before_at, before_id = min(before or (math.inf, ""), (wanted.until, ""))
        values: dict[str, Any] = wanted._asdict() | {"before": before_at, "before_id": before_id}
        values |= {"limit": limit + 1, "searched": limits.SEARCHED_JOBS}
        term = values["term"] = await self._term_to_go_by(wanted, values)
        query = _by_age if term is None else _by_term
        rows, more = await self._database.run(query(wanted.given, wanted.status), **values), None
        if len(rows) > limit:
            rows, last = rows[:limit], rows[limit - 1]
            more = (last["created_at"].timestamp(), last["id"])
        elif term is not None and (end := await self._database.run(_LAST_SEARCHED, **values)):
            # That job may be another owner's, so the next page begins with all of its instant.
            ((at, _),) = end
            rows, more = [row for row in rows if row["created_at"] > at], (at.timestamp(), LAST_ID)
        return Found(await self._states.all_of(rows), more)

    async def _term_to_go_by(self, wanted: JobFilter, values: dict[str, Any]) -> int | None:
        """None if the table of jobs has a better index of its own."""
        if wanted.root or (not wanted.terms and (wanted.status or wanted.own_status)):
            return None
        candidates = [*wanted.terms, *search.terms(owner=wanted.owner)]
        if len(candidates) < 2:
            return next(iter(candidates), None)
        ((rarest,),) = await self._database.run(_RAREST, **values, given_term=candidates)
        return int(rarest)
