"""Moves the clock of a test's private database, for `longturn.testing`.

Every deadline comes from Postgres's `now()`. A function of that name, which is found before the
built-in one, adds an offset. So the services run unchanged, and their timers really fall due.
"""

import asyncio
import contextlib
import math
import time

import sqlalchemy as sa

from longturn.bus import subjects
from longturn.bus.connection import Bus
from longturn.bus.messages import WorkDue
from longturn.core.model.values import encode
from longturn.engine import startup
from longturn.service.settings import Settings
from longturn.service.system import System
from longturn.store import Store
from longturn.store.database import Database
from longturn.store.query import Query, epoch, seconds
from longturn.store.schema import schedules, signals, work, workers
from longturn_agent_runner.maintenance.scheduler import RETRY_SECONDS

POLL_SECONDS = 0.01

_INSTALL = """DO $$ BEGIN
    CREATE SCHEMA movable_clock;
    CREATE TABLE movable_clock.shift AS SELECT interval '0' AS ahead;
    CREATE FUNCTION movable_clock.now() RETURNS timestamptz STABLE LANGUAGE sql
        AS 'SELECT pg_catalog.now() + ahead FROM movable_clock.shift';
    CREATE FUNCTION movable_clock.clock_timestamp() RETURNS timestamptz LANGUAGE sql
        AS 'SELECT pg_catalog.clock_timestamp() + ahead FROM movable_clock.shift';
    EXECUTE format(
        'ALTER DATABASE %I SET search_path = public, movable_clock, pg_catalog', current_database()
    );
END $$"""
_shift = sa.table("shift", sa.column("ahead", sa.Interval), schema="movable_clock")
# Live executors and runners must not seem to have been silent for all that time.
_still_alive = workers.update().values(alive_until=workers.c.alive_until + seconds("by"))
_MOVE = Query(
    _shift.update().values(ahead=_shift.c.ahead + seconds("by")).add_cte(_still_alive.cte("alive"))
)
_is_signalled = sa.exists().where(signals.c.key == work.c.lane)
_WORK = Query(
    sa.select(
        *(work.c.job, work.c.key, work.c.kind, epoch(work.c.since), epoch(work.c.due)),
        work.c.holder.is_not(None) | ((work.c.kind == "parked") & _is_signalled),
    ).where(work.c.kind.not_in([sa.literal(kind) for kind in ("notice", "publish", "refresh")]))
)
_NEXT_FIRING = Query(sa.select(epoch(sa.func.min(schedules.c.next_at))))


async def install(dsn: str) -> None:
    """Call it before any service connects."""
    async with contextlib.aclosing(Database(dsn)) as database:
        await database.fetch(_INSTALL)


async def jump(database: Database, by: float) -> None:
    """A running service notices within 10 seconds, or at once if its host's clock jumps too."""
    await database.run(_MOVE, by=by)


class MovableClock:
    """The time of one embedded stack. Its services must be given `system`."""

    def __init__(self, settings: Settings) -> None:
        self.system = System(clock=lambda: time.time() + self._ahead)
        self._settings = settings
        self._ahead = 0.0

    async def advance(self, by: float, timeout: float) -> None:
        """Stop at each deadline on the way, until all that it sets off has come to rest."""
        async with startup.connect(self._settings, "testing") as (store, bus):
            await bus.until_connected()
            deadline = await _at_rest(store, bus, timeout)
            end = await store.clock.read() + by
            while (now := await store.clock.read()) < end:
                step = max(min(deadline, end) - now, 0) + 0.001
                await jump(store.database, step)
                self._ahead += step
                deadline = await _at_rest(store, bus, timeout)


async def _at_rest(store: Store, bus: Bus, timeout: float) -> float:
    """Wait until nothing is left to do now. Returns the next deadline."""
    give_up_at = time.monotonic() + timeout
    while True:
        busy, deadline = await _look(store)
        if not busy:
            return deadline
        if time.monotonic() > give_up_at:
            raise TimeoutError(
                f"The clock moves only while no turn or call runs, and {busy} has not come to rest"
                f" in {timeout:g} seconds. Let its tool return, or let it return Pending."
            )
        await bus.publish(subjects.WORK_DUE, encode(WorkDue(job="", seq=0)))
        await asyncio.sleep(POLL_SECONDS)


async def _look(store: Store) -> tuple[str | None, float]:
    """What has something to do now, if anything has, and the next deadline."""
    now = await store.clock.read()
    # Schedules are read first: a firing moves its schedule on and adds its work in one commit.
    ((firing,),) = await store.database.run(_NEXT_FIRING)
    if (deadline := firing or math.inf) <= now:
        return "a schedule", deadline
    for job_id, key, kind, ready_at, due, is_running in await store.database.run(_WORK):
        at = ready_at
        if kind == "parked":
            job = await store.jobs.load(job_id)
            if not (job and (call := job.active_calls.get(key))):
                return f"job {job_id}", now
            # One that is due so soon may have been taken by a runner.
            at = now if due <= now + RETRY_SECONDS else call.expires_at or math.inf
        if is_running or at <= now:
            return f"job {job_id}", now
        if kind != "checkin":  # a day of them would be thousands of stops
            deadline = min(deadline, at)
    return None, deadline
