"""Runs the agent-runner."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg

from longturn.bus import subjects
from longturn.bus.connection import Bus
from longturn.bus.consumer_watchdog import ConsumerWatchdog
from longturn.bus.wakeups import WakeupConsumer
from longturn.core.limits import MIB
from longturn.engine.apply import Engine
from longturn.engine.metrics import EventMetrics
from longturn.engine.prices import Prices
from longturn.engine.registration import Registrar
from longturn.engine.rpc_server import ExecutorRpcServer
from longturn.engine.schedules import Schedules
from longturn.engine.stalls import reporting_errors
from longturn.engine.startup import connect, running_engine
from longturn.engine.submissions import Submissions
from longturn.engine.topology_reconciler import TopologyReconciler
from longturn.service import tracing
from longturn.service.probes import Probes
from longturn.service.settings import Settings
from longturn.service.system import REAL_SYSTEM, System
from longturn.service.tasks import Tasks, happens
from longturn.store.stalls import Subject
from longturn_agent_runner.executor_rpc import CallHandlers
from longturn_agent_runner.maintenance.retention import Retention
from longturn_agent_runner.maintenance.scheduler import POLL_SECONDS, Scheduler
from longturn_agent_runner.maintenance.schedules import DueSchedules
from longturn_agent_runner.metrics import Metrics
from longturn_agent_runner.model import providers
from longturn_agent_runner.model.catalog import Catalog
from longturn_agent_runner.model.client import ModelClient
from longturn_agent_runner.model.providers.anthropic import ClaudeApi
from longturn_agent_runner.result_reader import ResultReader
from longturn_agent_runner.settings import RunnerSettings
from longturn_agent_runner.turns.attempt import ModelApi
from longturn_agent_runner.turns.worker import TurnWorker

DEFAULT_CONCURRENCY = 1_000
STATE_CACHE_BYTES = 32 * MIB
DATABASE_CHECK_SECONDS = 2.0  # at start; turns can run without NATS, so they wait no longer
TURN_POLL_SECONDS = 5.0  # fallback poll interval for the turn queue


async def serve(
    settings: Settings,
    stop: asyncio.Event,
    listener: socket.socket | None = None,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    own: RunnerSettings | None = None,
    api_key: str | None = None,
    base_url: str | None = None,
    system: System = REAL_SYSTEM,
) -> None:
    """Run turns until `stop` is set, and then finish those that are running."""
    own = own or RunnerSettings.load()
    probes = Probes(stop)
    async with contextlib.AsyncExitStack() as stack:
        provider = (
            ClaudeApi.simulated(api_key, base_url, concurrency)
            if api_key
            else providers.from_settings(own, concurrency)
        )
        client = ModelClient(provider, own.stall_seconds)
        stack.push_async_callback(client.close)
        spans = await stack.enter_async_context(tracing.from_environment("runner"))
        catalog = Catalog(settings.model_aliases, (*provider.unsupported, *own.unsupported))
        api = ModelApi(client, Prices.load(settings.prices, settings.model_aliases), spans, catalog)
        store, bus = await stack.enter_async_context(connect(settings, "runner"))
        engine = await stack.enter_async_context(
            running_engine(settings, store, bus, system, STATE_CACHE_BYTES)
        )
        EventMetrics(probes.registry).listen_to(engine)
        runner = Runner(settings, own, engine, bus, api, Metrics(probes.registry), concurrency)
        probes.checks += [store.database.ping, bus.ping, runner.reconciler.ready]
        await stack.enter_async_context(probes.served(listener))
        await stack.enter_async_context(catalog.kept_fresh(client.list_models))
        await runner.run(stop)


class Runner:
    """The runner's parts, wired together. `serve` gives it real servers; the simulation, fakes."""

    def __init__(
        self,
        settings: Settings,
        own: RunnerSettings,
        engine: Engine,
        bus: Bus,
        api: ModelApi,
        metrics: Metrics,
        slots: int,
    ) -> None:
        self.reconciler = TopologyReconciler(settings, engine.store, bus)
        self._settings = settings
        self._engine = engine
        self._bus = bus
        self._tasks = Tasks()
        self._turns = TurnWorker(settings, own, engine, bus, api, metrics, slots)
        schedules = Schedules(engine, Submissions(engine, settings.model, api.prices), api.tracing)
        self._schedules = DueSchedules(engine.store, schedules, metrics.schedules)
        self._scheduler = Scheduler(settings, engine, bus, self._turns, self._schedules.wakeup)
        self._retention = Retention(engine, own.retention_days)
        self._rpc = ExecutorRpcServer(bus, engine.store.uploads, metrics.rejections, engine.budget)
        self._results = ResultReader(engine, bus, metrics.rejections, settings.lease_seconds)
        metrics.watch_budgets(engine.budget, self._turns.contexts)

    async def run(self, stop: asyncio.Event) -> None:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._turns.close)
            stack.push_async_callback(self._rpc.close)
            stack.push_async_callback(self._scheduler.tasks.cancel)
            await stack.enter_async_context(self._tasks)
            await self._subscribe()
            self._tasks.spawn(self.reconciler.run())
            self._tasks.spawn(self._start_duties())
            await self.reconciler.usable_until(stop)
            await self._turns.drain(self._settings.grace_seconds)

    async def _subscribe(self) -> None:
        bus, turns = self._bus, self._turns

        async def on_change(message: Msg) -> None:
            self._tasks.spawn(turns.recheck(message.data.decode()))

        async def on_limits_changed(_: Msg) -> None:
            self._tasks.spawn(turns.admission.refresh())

        await bus.subscribe(subjects.MODEL_LIMITS_CHANGED, on_limits_changed)
        await bus.subscribe(subjects.runner(turns.name, "changed"), on_change)
        await bus.subscribe(subjects.runner(turns.name, "snapshot"), turns.live.on_snapshot_request)

    async def _serve_executors(self) -> None:
        settings, engine, bus, turns = self._settings, self._engine, self._bus, self._turns
        await self.reconciler.streams_are_ours.wait()
        await self._rpc.open(Registrar(settings, engine, self.reconciler.topology))
        grace_elapsed = self._scheduler.reaper.grace_elapsed
        handlers = CallHandlers(settings, engine, bus, turns, self._tasks, grace_elapsed)
        await handlers.add_to(self._rpc, self._results)

    async def _start_duties(self) -> None:
        await happens(self.reconciler.streams_are_ours, within=DATABASE_CHECK_SECONDS)
        tasks, turns, scheduler = self._tasks, self._turns, self._scheduler
        heartbeat = self._settings.heartbeat_seconds
        due_turns = WakeupConsumer(
            self._bus, subjects.TURN_READY, turns.wakeup, has_room=lambda: turns.has_room
        )
        due_work = WakeupConsumer(self._bus, subjects.WORK_DUE, scheduler.wakeup)
        tasks.spawn(self._serve_executors())
        tasks.spawn(self._consume(due_turns))
        tasks.spawn(self._consume(due_work))
        tasks.spawn(turns.live.run())
        tasks.every(heartbeat, turns.heartbeat)
        tasks.every(heartbeat, turns.live.publish_heartbeats)
        tasks.every(heartbeat, turns.admission.refresh)
        tasks.every(heartbeat, scheduler.check_bus)
        tasks.every(2 * heartbeat, ConsumerWatchdog(self._bus, self.reconciler.topology).check)
        tasks.every(TURN_POLL_SECONDS, lambda: self._take(due_turns, turns.take), turns.wakeup)
        tasks.every(POLL_SECONDS, lambda: self._take(due_work, scheduler.poll), scheduler.wakeup)
        tasks.every(heartbeat, self._engine.store.definitions.follow_live_executors)
        tasks.every(None, self._schedules.fire, self._schedules.wakeup)
        tasks.every(self._retention.interval, self._retention.run)

    async def _take(self, consumer: WakeupConsumer, take: Callable[[], Awaitable[None]]) -> None:
        subject = Subject.runner(self._turns.name, take.__name__)
        async with reporting_errors(self._engine.store, subject, "read the work queue"):
            await consumer.process(take)

    async def _consume(self, consumer: WakeupConsumer) -> None:
        # NATS 2.9 ignores a pull that arrives before its consumer exists.
        await self.reconciler.streams_are_ours.wait()
        await consumer.run()
