"""The streams and consumers. Any of them can vanish, and is made again from this description."""

import logging
from collections.abc import Iterable
from typing import Any

from longturn.bus import subjects
from longturn.bus.connection import Bus
from longturn.bus.queue import NANO
from longturn.service.errors import Unavailable
from longturn.service.settings import Settings

log = logging.getLogger(__name__)

DAY = 86_400 * NANO
NOT_FOUND = 404
REJECTIONS_KEPT = 100_000
LONGEST_QUEUE_LISTED = 2_000


class Topology:
    def __init__(self, bus: Bus, settings: Settings) -> None:
        self._bus = bus
        self._settings = settings
        self._pools: set[str] = set()
        self._queued: dict[str, set[str]] = {}  # by pool: its subjects at the last look
        self.tools_created: str | None = None  # changes when the queue of calls has been lost

    async def ensure(self, pools: Iterable[str] = (), *, update: bool = False) -> None:
        """Create whatever is missing. With `update`, also apply the settings to what exists."""
        for name, config in self._streams().items():
            config |= {"name": name, "storage": "file"}
            config["num_replicas"] = self._settings.nats_replicas
            found = await self._ask(f"STREAM.INFO.{name}")
            if found is None:
                found = await self._ask(f"STREAM.CREATE.{name}", config)
            elif update:
                await self._ask(f"STREAM.UPDATE.{name}", found["config"] | config)
            if name == subjects.TOOLS_STREAM and found:
                self.tools_created = found["created"]
        gateway = {subjects.SUBMISSIONS_CONSUMER: subjects.SUBMIT}
        await self._consumers(subjects.SUBMISSIONS_STREAM, gateway, update)
        self._pools.update(pools)
        queues = {pool: subjects.call(pool, ">") for pool in sorted(self._pools)}
        await self._consumers(subjects.TOOLS_STREAM, queues, update)

    async def free_stranded_calls(self) -> None:
        """Remake any consumer that has lost track of calls which its stream still holds.

        NATS 2.9 does that after a crash. Sending such a call again changes nothing, as it counts
        as queued; but a new consumer starts from the first message. Claims stop any repeats.
        """
        stream = subjects.TOOLS_STREAM
        seen, self._queued = self._queued, {}
        whole = await self._ask(f"STREAM.INFO.{stream}")
        for pool in sorted(self._pools) if whole and whole["state"]["messages"] else ():
            consumer = await self._ask(f"CONSUMER.INFO.{stream}.{pool}")
            if consumer is None or consumer["num_pending"] > LONGEST_QUEUE_LISTED:
                continue
            listing = {"subjects_filter": subjects.call(pool, ">")}
            if (found := await self._ask(f"STREAM.INFO.{stream}", listing)) is None:
                return
            self._queued[pool] = set(found["state"].get("subjects") or ())
            # What was stored both before and after the consumer's count must be in that count.
            lasting = len(self._queued[pool] & seen.get(pool, set()))
            if lasting > consumer["num_pending"] + consumer["num_ack_pending"]:
                log.warning("stranded_calls_freed", extra={"pool": pool})
                await self._ask(f"CONSUMER.DELETE.{stream}.{pool}")
                await self.ensure()

    async def purge(self, stream: str, subject: str) -> None:
        await self._ask(f"STREAM.PURGE.{stream}", {"filter": subject})

    def _streams(self) -> dict[str, dict[str, Any]]:
        kept = {"max_age": int(self._settings.events_days * DAY)}
        return {
            subjects.EVENTS_STREAM: {"subjects": [subjects.event("*", ">")], **kept},
            subjects.REJECTED_STREAM: {
                "subjects": [subjects.REJECTED],
                "max_msgs": REJECTIONS_KEPT,
                **kept,
            },
            subjects.SUBMISSIONS_STREAM: {"subjects": [subjects.SUBMIT], "retention": "workqueue"},
            # One subject a call, one message a subject: sending a queued call again does nothing.
            subjects.TOOLS_STREAM: {
                "subjects": [subjects.call("*", ">")],
                "retention": "workqueue",
                "discard": "new",
                "discard_new_per_subject": True,
                "max_msgs_per_subject": 1,
            },
        }

    async def _consumers(self, stream: str, filters: dict[str, str], update: bool) -> None:
        listed = await self._ask(f"CONSUMER.NAMES.{stream}") or {}
        existing = set() if update else set(listed.get("consumers") or ())
        for name, subject in filters.items():
            if name not in existing:
                config = {
                    "durable_name": name,
                    "filter_subject": subject,
                    "deliver_policy": "all",
                    "ack_policy": "explicit",
                    "ack_wait": int(self._settings.lease_seconds * NANO),
                    "max_ack_pending": -1,
                    "max_waiting": 16_384,
                }
                body = {"stream_name": stream, "config": config}
                await self._ask(f"CONSUMER.DURABLE.CREATE.{stream}.{name}", body)

    async def _ask(self, operation: str, body: Any = None) -> dict[str, Any] | None:
        answer = await self._bus.jetstream(operation, body)
        if (error := answer.get("error")) is None:
            return answer
        if error.get("code") == NOT_FOUND:
            return None
        raise Unavailable("NATS", f"JetStream refused {operation}: {error.get('description')}")
