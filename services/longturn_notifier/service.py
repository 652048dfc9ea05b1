"""Runs the notifier. NATS makes it quick, but it needs only Postgres in order to deliver."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Collection

from longturn.bus import subjects
from longturn.bus.connection import Bus
from longturn.service import budget, ids
from longturn.service.errors import Misconfigured, Unavailable
from longturn.service.probes import Probes
from longturn.service.settings import Settings
from longturn.service.tasks import Tasks, first_of, retry_while_unavailable
from longturn.store import Store
from longturn.store.database import Database
from longturn_notifier.attempt import Attempts
from longturn_notifier.channels import webhook
from longturn_notifier.database_check import DatabaseCheck
from longturn_notifier.delivery_worker import DeliveryWorker
from longturn_notifier.fan_out import FanOut
from longturn_notifier.jetstream_consumer import NotificationConsumer
from longturn_notifier.metrics import Metrics
from longturn_notifier.settings import NotifierSettings
from longturn_notifier.targets import Targets

log = logging.getLogger(__name__)

RETRY_POLL_SECONDS = 2.0  # for deliveries whose retry is due, or whose lease has expired
RECORD_SECONDS = 5.0  # after an attempt, to store how it ended


async def serve(
    settings: Settings,
    stop: asyncio.Event,
    listener: socket.socket | None = None,
    own: NotifierSettings | None = None,
) -> None:
    """Deliver until `stop` is set, and then finish the attempts that have begun."""
    own = own or NotifierSettings.load()
    store, probes = Store(Database(settings.dsn, settings.database_connections)), Probes(stop)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(store.database.aclose)
        http = await stack.enter_async_context(webhook.session(own.notify_timeout_seconds))
        targets = stack.enter_context(contextlib.closing(Targets(own, http)))
        if own.webhook_secret is None:
            log.warning("webhooks_unsigned", extra={"cure": "set LONGTURN_WEBHOOK_SECRET"})
        bus = await _connect(settings, stack)
        metrics = Metrics(probes, store.deliveries)
        in_flight = budget.Budget(settings.in_flight_bytes)
        budget.export(probes.registry, in_flight=in_flight)
        gaps = own.notify_retry_seconds
        attempts = Attempts(store, targets, metrics, gaps, ids.token(), in_flight)
        worker = DeliveryWorker(attempts, settings.lease_seconds, stop)
        fan_out = FanOut(store, targets, worker.wakeup, in_flight)
        consumer = NotificationConsumer(bus, fan_out, targets)
        metrics.consumer_up.set_function(lambda: consumer.up)
        await stack.enter_async_context(worker.running)
        duties = await stack.enter_async_context(Tasks())
        _register_names(store, own.notify_targets, duties, probes)
        check = DatabaseCheck(settings, store, bus)
        taking = duties.spawn(consumer.run(check.passed))
        duties.every(RETRY_POLL_SECONDS, worker.take, worker.wakeup)
        duties.every(settings.heartbeat_seconds, worker.renew)
        await stack.enter_async_context(probes.served(listener))
        await first_of(store.database.usable_until(stop), check.run())
        taking.cancel()
        await worker.drain(min(settings.grace_seconds, own.notify_timeout_seconds + RECORD_SECONDS))


async def _connect(settings: Settings, stack: contextlib.AsyncExitStack) -> Bus | None:
    """None if NATS's credentials cannot be read. A notifier of release 0.1 was given none."""
    try:
        bus = Bus(settings, "notifier", subjects.inbox("notifier"))
    except Misconfigured as error:
        log.warning("nats_not_used", extra={"cause": str(error)})
        return None
    return await stack.enter_async_context(bus)


def _register_names(store: Store, names: Collection[str], duties: Tasks, probes: Probes) -> None:
    """Store the target names, which gateways check jobs against. Until then, it is not ready."""
    storing = duties.spawn(retry_while_unavailable(lambda: store.deliveries.add_names(names)))

    async def ready() -> None:
        await store.database.ping()
        if not storing.done():
            raise Unavailable("Postgres", "it has not been told the targets' names yet")

    probes.checks.append(ready)
