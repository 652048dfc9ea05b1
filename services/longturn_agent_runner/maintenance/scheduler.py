"""Polls the work queue, and passes each due item to the duty that handles its kind."""

import contextlib

from longturn.bus.connection import Bus
from longturn.core.model import work
from longturn.core.model.work import Kind, WorkItem
from longturn.engine import stalls
from longturn.engine.apply import Engine, NoSuchJob
from longturn.service.errors import Unavailable
from longturn.service.settings import Settings
from longturn.service.tasks import Tasks, Wakeup
from longturn.store.stalls import Subject
from longturn_agent_runner.maintenance import outbox_relay, parked_calls, subagents
from longturn_agent_runner.maintenance.built_ins import BuiltIns
from longturn_agent_runner.maintenance.cache_refresher import CacheRefresher
from longturn_agent_runner.maintenance.reaper import Reaper
from longturn_agent_runner.maintenance.timers import Timers
from longturn_agent_runner.turns.worker import TurnWorker

POLL_SECONDS = 0.5
BATCH = 100
RETRY_SECONDS = 3.0

_KINDS_NEEDING_BUS: tuple[Kind, ...] = ("call", "publish")
_OTHER_KINDS: tuple[Kind, ...] = (
    "turn",
    "parked",
    "recall",
    "expiry",
    "checkin",
    "refresh",
    "link",
)
_DOING: dict[Kind, str] = {
    "turn": "take over a turn",
    "call": "queue or take over a call",
    "publish": "publish events",
    "parked": "resume a call",
    "recall": "answer a call of a built-in tool",
    "link": "start, report or cancel a subagent",
    "expiry": "fire a timer",
    "checkin": "check in",
    "refresh": "refresh the prompt cache",
}


class Scheduler:
    """Runs due work items side by side. One poll serves every duty, to keep an idle runner idle."""

    def __init__(
        self, settings: Settings, engine: Engine, bus: Bus, turns: TurnWorker, schedules: Wakeup
    ) -> None:
        self.wakeup = Wakeup()
        self.tasks = Tasks()
        self.reaper = Reaper(bus, turns, settings.lease_seconds, POLL_SECONDS)
        self._engine = engine
        self._bus = bus
        self._turns = turns
        self._schedules = schedules
        self._timers = Timers(engine, turns)
        self._built_ins = BuiltIns(engine, turns)
        self._refresher = CacheRefresher(engine, turns, self.tasks)
        self._running: set[WorkItem] = set()
        self._cut_off = False

    async def poll(self) -> None:
        if len(self._running) > BATCH:
            return
        try:
            items = await self._take_due()
        except Unavailable:
            self.reaper.restart_grace()
            raise
        for item in items:
            if item not in self._running:
                self._running.add(item)
                self.tasks.spawn(self._run(item, more=len(items) >= BATCH))

    async def check_bus(self) -> None:
        """While NATS is down no call is resent, so the runner itself reports the stall."""
        store, me = self._engine.store, [Subject.runner(self._turns.name, "bus")]
        try:
            await self.reaper.check_bus()
        except Unavailable:
            self._cut_off = True
            detail = "A runner cannot reach NATS, so it can neither queue calls nor take results."
            await stalls.report(store, me, "nats_unavailable", detail)
        else:
            if self._cut_off:
                await store.stalls.clear(me)
                self._cut_off = False

    async def _take_due(self) -> list[WorkItem]:
        queue = self._engine.store.work_queue
        kinds = _OTHER_KINDS + (_KINDS_NEEDING_BUS if self._bus.connected else ())
        if self._engine.store.database.health.fault:
            self.reaper.restart_grace()  # The poll below is a read, but renewing a lease is not.
        grace_elapsed, status = self.reaper.grace_elapsed(), await queue.status(kinds)
        if status.due_schedules:
            self._schedules.set()
        if status.waiting_turns:
            self._turns.wakeup.set()
        if leases := grace_elapsed and status.expired_leases:
            # Before a takeover, prove that NATS answers now. Postgres has just done so.
            await self._bus.ping()
            leases = self.reaper.grace_elapsed()
        if not (leases or status.due):
            return []
        return await queue.take_due(kinds, BATCH, RETRY_SECONDS, leases=leases)

    async def _run(self, item: WorkItem, more: bool) -> None:
        store = self._engine.store
        try:
            async with stalls.reporting_errors(store, Subject.of(item), _DOING[item.kind]):
                with contextlib.suppress(NoSuchJob):
                    await self._handle(item)
        finally:
            self._running.discard(item)
            if more and not self._running:
                self.wakeup.set()

    async def _handle(self, item: WorkItem) -> None:
        engine = self._engine
        match item:
            case work.TurnWork():
                await self.reaper.take_over_turn(item)
            case work.CallWork() if item.holder:
                await self.reaper.take_over_call(item)
            case work.CallWork():
                await outbox_relay.resend_call(engine, self._turns, item)
            case work.PublishWork():
                await outbox_relay.republish_events(engine, item)
            case work.ParkedWork():
                await parked_calls.check(engine, item)
            case work.BuiltInWork():
                await self._built_ins.answer(item)
            case work.SubagentWork():
                await subagents.sync(engine, item)
            case work.ExpiryWork():
                await self._timers.expire(item)
            case work.CheckInWork():
                await self._timers.check_in(item)
            case work.RefreshWork():
                await self._refresher.check(item)
