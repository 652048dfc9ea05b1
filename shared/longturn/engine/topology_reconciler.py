"""Recreates streams and consumers that NATS has lost, and has their calls sent again."""

import asyncio
import logging

from longturn.bus.connection import Bus
from longturn.bus.database_mark import AnotherDatabase
from longturn.bus.topology import Topology
from longturn.engine import database_check
from longturn.service.errors import Unavailable
from longturn.service.settings import Settings
from longturn.service.tasks import Wakeup, first_of
from longturn.store import Store

log = logging.getLogger(__name__)

CHECK_SECONDS = 5.0
RETRY_SECONDS = 0.5
THOROUGH_SECONDS = 30.0  # until then, the same count of streams and consumers is proof enough


class TopologyReconciler:
    """Checks the topology every few seconds, and after each reconnection.

    A service must take nothing from the bus until `streams_are_ours` is set.
    """

    def __init__(self, settings: Settings, store: Store, bus: Bus) -> None:
        self.topology = Topology(bus, settings)
        self.streams_are_ours = asyncio.Event()
        self._foreign: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._settings = settings
        self._store = store
        self._bus = bus
        self._problem: Unavailable | None = Unavailable("NATS", "its streams are not checked yet")
        self._settings_applied = False
        self._calls_sent_to: str | None = None  # the creation time of the stream that has them all
        self._counted: tuple[int, int] | None = None  # at the last thorough check
        self._counted_at = 0.0
        self._wakeup = Wakeup()
        bus.on_connect.append(self._on_connect)

    async def ready(self) -> None:
        """Raises `Unavailable` unless the latest check succeeded."""
        if self._problem:
            raise self._problem.with_traceback(None)

    async def usable_until(self, stop: asyncio.Event) -> None:
        """Wait for `stop`, but raise as soon as the database or the streams prove unusable."""
        await first_of(self._store.database.usable_until(stop), asyncio.shield(self._foreign))

    async def run(self) -> None:
        failures, logged = 0, ""
        while True:
            await self._bus.until_connected()
            try:
                await self._check()
                self._problem, failures, logged = None, 0, ""
            except AnotherDatabase as refusal:
                return self._foreign.set_exception(refusal)
            except Unavailable as problem:
                self._problem, failures = problem, failures + 1
                # One failure is no news: NATS may ignore a question about a stream being created.
                if failures > 1 and str(problem) != logged:
                    log.warning("streams_not_ready", extra={"cause": (logged := str(problem))})
            await self._wakeup.wait(RETRY_SECONDS if self._problem else CHECK_SECONDS)

    def _on_connect(self) -> None:
        self._calls_sent_to = self._counted = None
        self._wakeup.set()

    async def _check(self) -> None:
        now, counted = asyncio.get_running_loop().time(), await self.topology.count()
        is_same = (counted, self.topology.tools_created) == (self._counted, self._calls_sent_to)
        if self._problem or not is_same or now > self._counted_at + THOROUGH_SECONDS:
            await self._reconcile()
            # A count that has changed meanwhile may be that of a broken topology.
            self._counted = counted if counted == await self.topology.count() else None
            self._counted_at = now

    async def _reconcile(self) -> None:
        store, topology = self._store, self.topology
        if self._problem:
            # Jobs can be published while Postgres is down, so the streams do not wait for it.
            await topology.ensure()
        await database_check.establish(store, topology)
        self.streams_are_ours.set()
        await topology.ensure(await store.definitions.pools(), update=not self._settings_applied)
        self._settings_applied = True
        if self._calls_sent_to != topology.tools_created:
            # The delay lets executors report the calls that they are running, which are not resent.
            await store.work_queue.resend_calls(within=self._settings.heartbeat_seconds)
            self._calls_sent_to = topology.tools_created
