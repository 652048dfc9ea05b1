"""The streams and consumers. Any of them can vanish, and is made again from this description."""

import asyncio
import logging
from collections.abc import Iterable
from typing import Any

from longturn.bus import stream_sizes, subjects
from longturn.bus.connection import Bus
from longturn.bus.consumer import NANO
from longturn.core.limits import MIB
from longturn.service.errors import Unavailable
from longturn.service.settings import Settings

log = logging.getLogger(__name__)

DAY = 86_400 * NANO
NOT_FOUND = 404
NAME_IN_USE = 10058
SUBJECTS_IN_USE = 10065
# What JetStream may say when another service is making the same streams, and how often to try.
RACE_CODES = (NAME_IN_USE, SUBJECTS_IN_USE, *stream_sizes.TOO_LARGE)
RACES = 3
REJECTIONS_KEPT = 100_000
WAKEUPS_KEPT = 100_000

# For the limits of a server or an account, by JetStream's error code.
CURES = {
    **dict.fromkeys(
        stream_sizes.TOO_LARGE, "Give JetStream more storage, or lower LONGTURN_NATS_MEGABYTES"
    ),
    10026: "Let the account have 4 consumers, and one more for each pool",
    10027: "Let the account have 6 streams for longturn",
    10074: "Set LONGTURN_NATS_REPLICAS to 1, or use a cluster",
    10113: "The account has no room for a size: give it 2 MiB of file storage or more",
    10120: "Set LONGTURN_NATS_REPLICAS to a number of replicas that the account has storage for",
}

Found = dict[str, Any] | None  # what JetStream says of a stream, if it exists


class Refused(Unavailable):
    """JetStream answered a request with an error. `code` is its `err_code`."""

    def __init__(self, operation: str, error: dict[str, Any]) -> None:
        self.code = error.get("err_code")
        cause = f"JetStream refused {operation}: {error.get('description')}"
        if self.code in CURES:
            cause += f". {CURES[self.code]}"
        super().__init__("NATS", cause)


class Topology:
    """Creates the streams and consumers, and remembers which pools need one."""

    def __init__(self, bus: Bus, settings: Settings) -> None:
        self._bus = bus
        self._settings = settings
        self.pools: set[str] = set()
        self._adding = asyncio.Lock()
        self.tools_created: str | None = None  # changes when the queue of calls has been lost
        self._warned_of_no_room = False

    async def ensure(self, pools: Iterable[str] = (), *, update: bool = False) -> None:
        """Create whatever is missing. With `update`, also apply the settings to what exists."""
        for left in reversed(range(RACES)):
            try:
                await self._ensure_streams(update)
                break
            except Refused as refusal:
                if not left or refusal.code not in RACE_CODES:
                    raise
        gateway = {subjects.SUBMISSIONS_CONSUMER: subjects.SUBMIT}
        await self._consumers(subjects.SUBMISSIONS_STREAM, gateway, update)
        wakeups = {name: subject for subject, name in subjects.WAKEUP_CONSUMERS.items()}
        await self._consumers(subjects.WAKEUPS_STREAM, wakeups, update)
        self.pools.update(pools)
        queues = {pool: subjects.call(pool, ">") for pool in sorted(self.pools)}
        await self._consumers(subjects.TOOLS_STREAM, queues, update)

    async def add_pools(self, pools: set[str]) -> None:
        """Like `ensure`, but a pool whose consumer exists costs only one request."""
        async with self._adding:
            for pool in sorted(pools):
                if not await self.request(f"CONSUMER.INFO.{subjects.TOOLS_STREAM}.{pool}"):
                    await self.ensure(pools)
                    break
            self.pools |= pools

    async def count(self) -> tuple[int, int]:
        """How many streams and consumers the account has."""
        account = await self.request("INFO") or {}
        return account.get("streams", 0), account.get("consumers", 0)

    async def purge(self, stream: str, subject: str) -> None:
        await self.request(f"STREAM.PURGE.{stream}", {"filter": subject})

    async def create(self, name: str, config: dict[str, Any]) -> Found:
        return await self.request(f"STREAM.CREATE.{name}", config | self._storage(name))

    def _storage(self, name: str) -> dict[str, Any]:
        return {"name": name, "storage": "file", "num_replicas": self._settings.nats_replicas}

    async def _ensure_streams(self, update: bool) -> None:
        configs, total = self._streams(), await self._total_bytes(update)
        resize = update and self._settings.nats_megabytes is not None
        for name in stream_sizes.SHARES:
            found = await self.request(f"STREAM.INFO.{name}")
            size = _new_size(name, found, total, resize)
            if found is None:
                found = await self.create(name, configs[name] | size)
            elif update or size:
                wanted = configs[name] | self._storage(name) if update else {}
                await self.request(f"STREAM.UPDATE.{name}", found["config"] | wanted | size)
            if name == subjects.TOOLS_STREAM and found:
                self.tools_created = found["created"]

    async def _total_bytes(self, update: bool) -> int | None:
        """What the streams share. Once the stream of calls has a size, that size records it."""
        megabytes = self._settings.nats_megabytes
        if not (megabytes and update) and (recorded := await self._recorded_total()):
            return recorded
        if megabytes:
            return megabytes * MIB
        measured = await self._measure_total()
        return await self._recorded_total() or measured  # another service may have been quicker

    async def _recorded_total(self) -> int:
        size = _size(await self.request(f"STREAM.INFO.{subjects.TOOLS_STREAM}"))
        return stream_sizes.total_from(subjects.TOOLS_STREAM, size)

    async def _measure_total(self) -> int | None:
        """At most half of what JetStream can reserve. None if it can reserve next to nothing.

        No request tells a client the server's limit, so this asks for less and less. It asks on
        the wakeups stream, which nobody else sizes, and which is given its own share next.
        """
        name = subjects.WAKEUPS_STREAM
        found = await self.request(f"STREAM.INFO.{name}")
        config = (found["config"] if found else self._streams()[name]) | self._storage(name)
        for total in stream_sizes.totals():
            try:
                operation = f"STREAM.{'UPDATE' if found else 'CREATE'}.{name}"
                await self.request(operation, config | {"max_bytes": 2 * total})
                return total
            except Refused as refusal:
                if refusal.code not in stream_sizes.TOO_LARGE:
                    raise
        if _size(await self.request(f"STREAM.INFO.{name}")) != _size(found):
            return await self._measure_total()  # Another service had the room, to measure it.
        if not self._warned_of_no_room:
            self._warned_of_no_room = True
            log.warning("streams_not_sized", extra={"cure": "give JetStream more storage"})
        return None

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
            # The limits apply while a service is not running. Postgres keeps the work itself.
            subjects.WAKEUPS_STREAM: {
                "subjects": list(subjects.WAKEUP_CONSUMERS),
                "retention": "workqueue",
                "max_msgs": WAKEUPS_KEPT,
                "max_age": DAY // 24,
            },
            # Each call has its own subject, which stores one message. So a resent call that is
            # still queued is not queued twice.
            subjects.TOOLS_STREAM: {
                "subjects": [subjects.call("*", ">")],
                "retention": "workqueue",
                "discard": "new",
                "discard_new_per_subject": True,
                "max_msgs_per_subject": 1,
            },
        }

    async def _consumers(self, stream: str, filters: dict[str, str], update: bool) -> None:
        listed = await self.request(f"CONSUMER.NAMES.{stream}") or {}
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
                await self.request(f"CONSUMER.DURABLE.CREATE.{stream}.{name}", body)

    async def request(self, operation: str, body: Any = None) -> dict[str, Any] | None:
        """Call the JetStream API. None if there is no such thing."""
        answer = await self._bus.jetstream(operation, body)
        if (error := answer.get("error")) is None:
            return answer
        if error.get("code") == NOT_FOUND:
            return None
        raise Refused(operation, error)


def _size(found: Found) -> int:
    return max(int(found["config"].get("max_bytes", 0)), 0) if found else 0


def _new_size(name: str, found: Found, total: int | None, resize: bool) -> dict[str, Any]:
    """The change to a stream's size, if any. Only `resize` replaces one that an operator set."""
    if total is None or (size := stream_sizes.share(name, total)) == _size(found):
        return {}
    if _size(found) and not resize and name != subjects.WAKEUPS_STREAM:
        return {}
    if name != subjects.SUBMISSIONS_STREAM:
        return {"max_bytes": size}
    # It has the only copy of its jobs. So it refuses new ones when it is full, and it is not made
    # smaller until gateways have taken most of them.
    shrinks = not 0 < _size(found) < size
    if found and shrinks and found["state"]["bytes"] > size // 2:
        return {}
    return {"max_bytes": size, "discard": "new"}
