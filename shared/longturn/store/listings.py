"""Puts jobs into the search index, and their spending into the usage.

A commit does both. The jobs that release 0.1 stored are added later, each with all that it has
spent so far. Until then, its commits add no charges, so that nothing is counted twice.
"""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from longturn.core.model.charges import Charge
from longturn.core.model.state import Job
from longturn.core.search import Listing
from longturn.store import usage
from longturn.store.database import Database
from longturn.store.query import Query, Statement, any_of, param
from longturn.store.schema import jobs, listings

# `heads` has the rows of the jobs that the statement has changed.
LIST_AND_CHARGE = f"""new_listings AS (
    SELECT id, created_at, title, terms::bigint[]
    FROM unnest($listed::text[], $titles::bytea[], $terms::text[]) AS l(id, title, terms)
    JOIN heads USING (id)
), listed AS (
    INSERT INTO longturn.listings (job, title, terms) SELECT id, title, terms FROM new_listings
), inverted AS (
    INSERT INTO longturn.terms (term, created_at, job)
    SELECT unnest(terms), created_at, id FROM new_listings ON CONFLICT DO NOTHING
), charged AS (
    INSERT INTO longturn.charges ({", ".join(usage.COLUMNS)})
    SELECT coalesce(owner, ''), (updated_at AT TIME ZONE 'UTC')::date, agent,
        {", ".join(Charge._fields)}
    FROM unnest(
        $charged::text[], $model::text[], $turns::int[], $input_tokens::bigint[],
        $output_tokens::bigint[], $cache_creation_input_tokens::bigint[],
        $cache_read_input_tokens::bigint[], $cost_usd::float8[]
    ) AS c(id, {", ".join(Charge._fields)})
    JOIN heads USING (id) WHERE indexed
)"""
HEAD_COLUMNS = "id, owner, agent, created_at, updated_at, indexed"

# It skips a job that has changed since it was read, or that a commit has locked.
_ADD = Statement.of(f"""WITH unchanged AS MATERIALIZED (
    SELECT found.id, asking
    FROM unnest($listed::text[], $nonces::text[], $seqs::int[], $asking::int[])
        AS g(id, nonce, seq, asking),
    LATERAL (
        SELECT id FROM longturn.jobs j
        WHERE j.id = g.id AND j.nonce = g.nonce AND j.seq = g.seq AND j.indexed IS NOT true
        FOR UPDATE SKIP LOCKED
    ) found
), heads AS (
    UPDATE longturn.jobs j
    SET indexed = true, questions = (SELECT asking FROM unchanged u WHERE u.id = j.id)
    WHERE id = ANY(ARRAY(SELECT id FROM unchanged))
    RETURNING {HEAD_COLUMNS}
), {LIST_AND_CHARGE} SELECT count(*) FROM heads""")
_UNINDEXED = Query(
    sa.select(jobs.c.id)
    .where(~jobs.c.indexed)
    .order_by(jobs.c.created_at.desc())
    .limit(param("limit", sa.Integer))
)
_TITLES = Query(sa.select(listings.c.job, listings.c.title).where(listings.c.job == any_of("ids")))


def values_of(
    listed: Sequence[tuple[str, Listing]], charged: Sequence[tuple[str, Charge]]
) -> dict[str, Any]:
    """The parameters of `LIST_AND_CHARGE`. Each item has its job's id."""
    return {
        "listed": [job_id for job_id, _ in listed],
        "titles": [each.title.encode() for _, each in listed],
        "terms": ["{" + ",".join(map(str, each.terms)) + "}" for _, each in listed],
        "charged": [job_id for job_id, _ in charged],
        **{name: [each[n] for _, each in charged] for n, name in enumerate(Charge._fields)},
    }


class Listings:
    """The table of listings."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def unindexed(self, limit: int) -> list[str]:
        """The newest jobs that have no listing."""
        return [job_id for (job_id,) in await self._database.run(_UNINDEXED, limit=limit)]

    async def add(self, found: Sequence[tuple[Job, Listing, Charge | None]]) -> int:
        """Returns how many were added."""
        values = values_of(
            [(job.id, listing) for job, listing, _ in found],
            [(job.id, charge) for job, _, charge in found if charge],
        )
        values |= {"nonces": [j.nonce for j, *_ in found], "seqs": [j.seq for j, *_ in found]}
        values["asking"] = [job.calls_at("question") for job, *_ in found]
        ((added,),) = await self._database.fetch(_ADD.sql, *_ADD.arguments(values))
        return int(added)

    async def titles(self, ids: Collection[str]) -> dict[str, str]:
        rows = await self._database.run(_TITLES, ids=list(ids))
        return {job_id: title.decode() for job_id, title in rows}
