"""Schedules. A row changes only if it still has the revision that the change began from."""

from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from longturn.core.model.schedules import Schedule
from longturn.core.model.values import encode
from longturn.store.database import Database
from longturn.store.query import NOW, Query, among, epoch, param, seconds, unlocked
from longturn.store.schema import schedules


class ScheduleChange(NamedTuple):
    """A schedule to store over the revision `base`. With no `base`, it is new."""

    schedule: Schedule
    base: str | None

    def values(self) -> dict[str, Any]:
        new = self.schedule
        return {
            "schedule": new.name,
            "base": self.base,
            "new_revision": new.revision,
            "new_status": new.status,
            "new_at": new.next_at,
            "new_body": encode(new),
            "new_owner": new.job.get("owner"),
        }


# The parts of a commit that starts a schedule's job. Both are stored, or neither is.
LOCK = """allowed AS MATERIALIZED (
    SELECT FROM longturn.schedules WHERE name = $schedule AND revision = $base FOR UPDATE
)"""
FIRE = """fired AS (
    UPDATE longturn.schedules SET revision = $new_revision, status = $new_status, body = $new_body,
        next_at = to_timestamp($new_at), due = to_timestamp($new_at)
    FROM won WHERE name = $schedule AND cardinality(ids) > 0
)"""

_s = schedules.alias("s")
_NAMED = schedules.c.name == param("schedule")
_NEW_AT = sa.func.to_timestamp(param("new_at", sa.Double))
_NEW = {
    "revision": param("new_revision"),
    "status": param("new_status"),
    "next_at": _NEW_AT,
    "due": _NEW_AT,
    "body": param("new_body", sa.LargeBinary),
    "owner": param("new_owner"),
}
# A slow writer must not bring back an instant that has passed, since it may have fired meanwhile.
_AHEAD = sa.func.coalesce(_NEW_AT > NOW, sa.true())
_CREATE = Query(
    insert(schedules)
    .from_select(["name", *_NEW], sa.select(param("schedule"), *_NEW.values()).where(_AHEAD))
    .on_conflict_do_nothing()
    .returning(schedules.c.name)
)
_UPDATE = Query(
    schedules.update()
    .where(_NAMED, schedules.c.revision == param("base"))
    .values(_NEW)
    .returning(schedules.c.name)
)
_DELETE = Query(schedules.delete().where(_NAMED).returning(schedules.c.name))
_GET = Query(sa.select(schedules.c.body).where(_NAMED))
_LIMIT = param("limit", sa.Integer)
_PAGE = Query(
    sa.select(_s.c.body).where(_s.c.name > param("after")).order_by(_s.c.name).limit(_LIMIT)
)
_oldest_due = unlocked(_s, _s.c.due <= NOW).order_by(_s.c.due).limit(_LIMIT)
_TAKE_DUE = Query(
    schedules.update()
    .where(among(schedules.c.ctid, _oldest_due))
    .values(due=NOW + seconds("retry_in"))
    .returning(schedules.c.body, epoch(NOW))
)
_overdue = sa.func.greatest(epoch(NOW - sa.func.min(_s.c.next_at)), 0)
_COUNTS = Query(sa.select(_s.c.status, sa.func.count(), _overdue).group_by(_s.c.status))

# For the one query that an idle runner polls with.
ANY_DUE = sa.select(sa.true()).where(_s.c.due <= NOW).order_by(_s.c.due).limit(1).scalar_subquery()

_decode = msgspec.json.Decoder(Schedule).decode


class Schedules:
    """The table of schedules."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, name: str) -> Schedule | None:
        rows = await self._database.run(_GET, schedule=name)
        return _decode(rows[0]["body"]) if rows else None

    async def page(self, after: str, limit: int) -> list[Schedule]:
        """In order of name."""
        return [_decode(b) for (b,) in await self._database.run(_PAGE, after=after, limit=limit)]

    async def save(self, change: ScheduleChange) -> bool:
        """False if the row has changed, or if the first instant of a new one has passed."""
        query = _CREATE if change.base is None else _UPDATE
        return bool(await self._database.run(query, **change.values()))

    async def delete(self, name: str) -> bool:
        return bool(await self._database.run(_DELETE, schedule=name))

    async def take_due(self, limit: int, retry_in: float) -> list[tuple[Schedule, float]]:
        """Each with the time now. Unless it is saved, it is due again in `retry_in` seconds."""
        rows = await self._database.run(_TAKE_DUE, limit=limit, retry_in=retry_in)
        return [(_decode(body), now) for body, now in rows]

    async def counts(self) -> tuple[dict[str, int], float]:
        """How many have each status, and for how many seconds the most overdue one has been."""
        rows = await self._database.run(_COUNTS)
        return {row[0]: row[1] for row in rows}, max((row[2] for row in rows), default=0.0)
