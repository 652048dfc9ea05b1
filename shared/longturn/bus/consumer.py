"""Takes messages from a durable JetStream consumer, never more than there is room for."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg

from longturn.bus.connection import Bus
from longturn.service.tasks import Tasks, Wakeup, until_next_tick

PULL_SECONDS = 2.0
LARGEST_PULL = 256
MISSING_CONSUMER_SECONDS = 0.25
NANO = 10**9


class StreamMessage:
    """A message from a stream. JetStream sends it again unless it is acknowledged."""

    def __init__(self, bus: Bus, message: Msg) -> None:
        self._bus = bus
        self._message = message
        self.subject = message.subject
        self.data = message.data
        self.headers = message.headers or {}
        # $JS.ACK.[domain.account.]stream.consumer.num_delivered.seq.consumer_seq.time.pending
        tokens = message.reply.split(".")
        num_delivered, seq, _, stored_at = tokens[4:8] if len(tokens) == 9 else tokens[6:10]
        self.num_delivered = int(num_delivered)
        self.id = f"{seq}.{stored_at}"  # the same each time that this message is sent
        self.age = time.time() - int(stored_at) / NANO

    def may_be_repeat(self, ack_wait: float) -> bool:
        """NATS 2.9 does not count a repeat that had to wait for a pull, so there age counts."""
        if self.num_delivered > 1:
            return True
        return self.age > ack_wait / 2 and self._bus.has_unreliable_consumers

    async def ack(self) -> None:
        await self._bus.respond(self._message, b"")

    async def in_progress(self) -> None:
        await self._bus.respond(self._message, b"+WPI")

    async def nak(self, delay: float = 0) -> None:
        after = b' {"delay":%d}' % (delay * NANO) if delay else b""
        await self._bus.respond(self._message, b"-NAK" + after)


class PullConsumer:
    """Keeps one pull open for the free slots. Fetching ahead would starve other replicas."""

    def __init__(
        self,
        bus: Bus,
        stream: str,
        consumer: str,
        slots: Callable[[], int],
        handle: Callable[[StreamMessage], Awaitable[None]],
    ) -> None:
        self._bus = bus
        self._next = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self._slots = slots
        self._handle = handle
        self._inbox = bus.new_inbox()
        self._pulls = 0
        self._expected = 0
        self._changed = Wakeup()
        self._refused = False
        self._answered = False
        self._open = False
        self.handlers = Tasks()
        bus.on_connect.append(self._end_pull)

    @property
    def up(self) -> bool:
        """Whether JetStream answered the latest pull, with a message or with "none yet"."""
        return self._answered and self._bus.connected

    async def run(self) -> None:
        """Take messages until cancelled. Those already taken go on running, in `handlers`."""
        subscription = await self._bus.subscribe(f"{self._inbox}.*", self._on_message)
        self._open = True
        try:
            while True:
                await self._pull()
        finally:
            self._open = False
            await self._bus.unsubscribe(subscription, drain=True)

    async def _pull(self) -> None:
        await self._bus.until_connected()
        while (free := self._slots() - len(self.handlers)) <= 0:
            await self._changed.wait(PULL_SECONDS)
        self._pulls += 1
        batch = min(free, LARGEST_PULL)
        self._expected, self._refused = batch, False
        seconds = until_next_tick(PULL_SECONDS)
        request = b'{"batch":%d,"expires":%d}' % (batch, seconds * NANO)
        await self._bus.publish(self._next, request, f"{self._inbox}.{self._pulls}")
        # A server that has lost the consumer may never answer, so the pull also times out here.
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds + 0.5
        while self._expected > 0 and (left := deadline - clock()) > 0:
            await self._changed.wait(left)
        if self._expected == batch:
            self._answered = False
        if self._refused:
            await asyncio.sleep(MISSING_CONSUMER_SECONDS)

    def _end_pull(self) -> None:
        self._expected = 0
        self._changed.set()

    async def _on_message(self, received: Msg) -> None:
        if not received.reply.startswith("$JS.ACK."):
            if received.subject == f"{self._inbox}.{self._pulls}":
                self._answered = (received.headers or {}).get("Status") == "408"
                self._refused = not self._answered
                self._end_pull()
            return
        message = StreamMessage(self._bus, received)
        self._answered = True
        self._expected -= 1
        if self._expected <= 0:
            self._changed.set()
        if self._open and len(self.handlers) < self._slots():
            self.handlers.spawn(self._run_handler(message))
        else:
            await message.nak()

    async def _run_handler(self, message: StreamMessage) -> None:
        try:
            await self._handle(message)
        finally:
            if self._expected <= 0:
                # Deferred, because this task occupies its slot until it has returned.
                asyncio.get_running_loop().call_later(0, self._changed.set)
