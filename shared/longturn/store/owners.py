"""Owners: their limits, what their tokens are checked against, and their erasure."""

from collections.abc import Collection
from datetime import UTC, date, datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from longturn.core.model.inputs import OwnerStanding
from longturn.core.model.work import signal_key
from longturn.store import usage
from longturn.store.batching import Batcher
from longturn.store.database import Database
from longturn.store.log import READ_SECONDS
from longturn.store.query import Expression, Query, any_of, param
from longturn.store.schema import (
    identities,
    jobs,
    memory_changes,
    memory_files,
    owners,
    schedules,
    signals,
    uncertain_writes,
)
from longturn.store.work_rows import NEEDS_PLACE


class Limits(NamedTuple):
    monthly_budget_usd: float | None
    max_running: int | None


_owner = param("of_owner")
_NAMED, _ANY_NAMED = owners.c.name == _owner, owners.c.name == any_of("names")
_places = sa.select(jobs.c.place).where(jobs.c.owner == owners.c.name, jobs.c.place.is_not(None))
_places = _places.correlate(owners)


def free_places(share: Expression) -> Expression:
    """How many more jobs of a share of the turn queue may start. NULL if there is no limit."""
    taken = _places.with_only_columns(sa.func.count()).scalar_subquery()
    free = sa.select(owners.c.max_running - taken).correlate_except(owners)
    free = free.where(owners.c.name == sa.func.substr(share, 2), owners.c.max_running.is_not(None))
    return sa.case((sa.func.starts_with(share, NEEDS_PLACE), free.scalar_subquery()))


_spent = usage.spent_by(owners.c.name, param("month", sa.Date))
_STANDINGS = Query(
    sa.select(
        *owners.c["name", "monthly_budget_usd", "max_running", "erasing"],
        sa.case((owners.c.monthly_budget_usd.is_not(None), _spent), else_=0.0),
        sa.case((owners.c.max_running.is_not(None), sa.func.array(_places.scalar_subquery()))),
    ).where(_ANY_NAMED)
)
_EPOCHS = Query(sa.select(owners.c.name, owners.c.epoch).where(_ANY_NAMED, ~owners.c.erasing))


def _upsert(**columns: Expression) -> Query:
    """It selects the owner's epoch, or changes and selects nothing while they are being erased."""
    new = insert(owners).values(name=_owner, epoch=param("new_epoch"), **columns)
    changed = {name: new.excluded[name] for name in columns} or {"epoch": owners.c.epoch}
    return Query(
        new.on_conflict_do_update(
            index_elements=["name"], set_=changed, where=~owners.c.erasing
        ).returning(owners.c.epoch)
    )


_ENSURE = _upsert()
_SET_LIMITS = _upsert(
    monthly_budget_usd=param("budget", sa.Double), max_running=param("most", sa.Integer)
)
_BEGIN_ERASURE = _upsert(erasing=sa.true())
_BEING_ERASED = Query(sa.select(owners.c.name).where(owners.c.erasing).order_by(owners.c.name))
_DELETE_SCHEDULES = Query(schedules.delete().where(schedules.c.owner == _owner))
_first_key = param("first_key")
_DELETE_RECORDS = Query(
    identities.delete()
    .where(identities.c.owner == _owner, identities.c.owner != "")
    .returning(identities.c.id)
    .add_cte(
        *(
            table.delete().where(table.c.owner == _owner).cte(f"no_{table.name}")
            for table in (uncertain_writes, memory_files, memory_changes)
        ),
        signals.delete().where(signals.c.key.between(_first_key, _first_key + "~")).cte("keys"),
    )
)
_END_ERASURE = Query(owners.delete().where(_NAMED, owners.c.erasing))


def month_of(at: float) -> date:
    """The first day of the month, in UTC."""
    return datetime.fromtimestamp(at, UTC).date().replace(day=1)


class Owners:
    """The table of owners. An owner with no row has no limits and no valid token."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._epochs = Batcher(self._read_epochs)

    async def standing(self, owner: str, now: float) -> OwnerStanding:
        return (await self.standings([owner], now)).get(owner, OwnerStanding())

    async def standings(self, names: Collection[str], now: float) -> dict[str, OwnerStanding]:
        rows = await self._database.run(_STANDINGS, names=list(names), month=month_of(now))
        return {
            name: OwnerStanding(
                monthly_budget_usd=budget,
                spent_usd=round(spent, 9),
                max_running=most,
                places=tuple(sorted(places or ())),
                erasing=erasing,
            )
            for name, budget, most, erasing, spent, places in rows
        }

    async def epoch(self, owner: str) -> str | None:
        """What a valid token of this owner has. None from the moment that an erasure begins."""
        return await self._epochs.submit(owner)

    async def ensure(self, owner: str, new_epoch: str) -> str | None:
        """The owner's epoch, which is `new_epoch` if they had no row. None during an erasure."""
        rows = await self._database.run(_ENSURE, of_owner=owner, new_epoch=new_epoch)
        return rows[0]["epoch"] if rows else None

    async def set_limits(self, owner: str, limits: Limits, new_epoch: str) -> bool:
        """False during an erasure."""
        budget, most = limits
        return bool(
            await self._database.run(
                _SET_LIMITS, of_owner=owner, new_epoch=new_epoch, budget=budget, most=most
            )
        )

    async def begin_erasure(self, owner: str) -> None:
        """From now on, nothing new starts for the owner."""
        await self._database.run(_BEGIN_ERASURE, of_owner=owner, new_epoch="")

    async def being_erased(self) -> list[str]:
        return [name for (name,) in await self._database.run(_BEING_ERASED)]

    async def delete_schedules(self, owner: str) -> None:
        await self._database.run(_DELETE_SCHEDULES, of_owner=owner)

    async def delete_records(self, owner: str) -> list[str]:
        """Delete what outlives their jobs. Returns the ids of the identities that this frees."""
        values = {"of_owner": owner, "first_key": signal_key(owner, "")}
        return [
            row["id"] for row in await self._database.run(_DELETE_RECORDS, READ_SECONDS, **values)
        ]

    async def end_erasure(self, owner: str) -> None:
        await self._database.run(_END_ERASURE, of_owner=owner)

    async def _read_epochs(self, names: list[str]) -> dict[str, str]:
        return dict(map(tuple, await self._database.run(_EPOCHS, names=names)))
