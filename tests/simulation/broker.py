"""NATS in memory, behind a stand-in for nats-py's client, so that the real `Bus` runs on top.

`test_broker.py` holds it to the real server. The `network` decides what becomes of each message.
"""

import asyncio
import contextvars
import functools
import itertools
import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import nats.errors
from msgspec.json import decode, encode
from nats.aio.client import ServerVersion

from longturn.bus.consumer import NANO
from tests.simulation.loop import OUTSIDE

NO_RESPONDERS = {"Status": "503"}
NOT_FOUND = {"error": {"code": 404}}


class Message(NamedTuple):
    subject: str
    data: bytes = b""
    reply: str = ""
    headers: dict | None = None


@functools.lru_cache(256)
def matcher(pattern):
    wild = {"*": r"[^.]+", ">": ".+"}
    return re.compile(r"\.".join(wild.get(t) or re.escape(t) for t in pattern.split("."))).fullmatch


@dataclass
class Queued:
    message: Message
    deliveries: int = 0
    timer: object = None  # while it is in somebody's hands


@dataclass
class Stream:
    config: dict
    created: str
    seq: int = 0
    queue: dict = field(default_factory=dict)
    consumers: dict = field(default_factory=dict)


@dataclass(eq=False)
class Pull:
    reply: str
    left: int


class Consumer:
    def __init__(self, broker, stream, config):
        self._broker = broker
        self._stream = stream
        self._ack_prefix = f"$JS.ACK.{stream.config['name']}.{config['durable_name']}"
        self._wants = matcher(config["filter_subject"])
        self._ack_wait = config["ack_wait"] / NANO
        self._pulls = []

    def pull(self, reply, batch, expires):
        self._pulls.append(pull := Pull(reply, batch))
        self._broker.later(expires / NANO, self._expire, pull)
        self.offer()

    def offer(self):
        for seq, queued in self._stream.queue.items():
            if not queued.timer and self._wants(queued.message.subject):
                self._pulls = [p for p in self._pulls if p.left and self._broker.listeners(p.reply)]
                if not self._pulls:
                    return
                self._hand_over(seq, queued, self._pulls.pop(0))

    def acknowledge(self, seq, verdict):
        if (queued := self._stream.queue.get(seq)) is None:
            return
        if verdict == b"+WPI":
            self._hold(queued, self._ack_wait)
        elif verdict.startswith(b"-NAK"):
            self._hold(queued, decode(verdict[4:] or b"{}").get("delay", 0) / NANO)
        else:
            del self._stream.queue[seq]

    def _hand_over(self, seq, queued, pull):
        pull.left -= 1
        self._pulls.append(pull)
        queued.deliveries += 1
        self._hold(queued, self._ack_wait)
        ack = f"{self._ack_prefix}.{queued.deliveries}.{seq}.0.{self._stream.created}.0"
        self._broker.route(queued.message._replace(reply=ack), to=pull.reply)

    def _hold(self, queued, seconds):
        if queued.timer:
            queued.timer.cancel()
        queued.timer = self._broker.later(seconds, self._release, queued)

    def _release(self, queued):
        queued.timer = None
        self.offer()

    def _expire(self, pull):
        if pull in self._pulls:
            self._pulls.remove(pull)
            if pull.left:
                self._broker.route(Message(pull.reply, headers={"Status": "408"}))

    def restart(self):
        self._pulls = []


class Broker:
    def __init__(self, network, on_stored=lambda message: None):
        self.network = network
        self.streams = {}
        self.subscriptions = {}  # by the first two tokens of their subjects
        self.numbers = itertools.count(1)
        self.later = functools.partial(asyncio.get_running_loop().call_later, context=OUTSIDE)
        self._on_stored = on_stored

    def restart(self, *, empty):
        for stream in self.streams.values():
            for consumer in stream.consumers.values():
                consumer.restart()
        if empty:
            self.streams = {}

    def listeners(self, subject):
        near = self.subscriptions.get(_branch(subject), ())
        return [each for each in near if each.matches(subject) and each.client.is_connected]

    def receive(self, message, repeated=False):
        subject = message.subject
        if subject.startswith("$JS."):
            heard = self._jetstream(message)
        else:
            heard = self._store(message, repeated) or self.route(message)
        if message.reply and not heard and not repeated:
            self.route(Message(message.reply, headers=NO_RESPONDERS))

    def route(self, message, to=None):
        groups = {}
        for each in self.listeners(to or message.subject):
            groups.setdefault(each.queue or each, []).append(each)
        for members in groups.values():
            chosen = self.network.pick(members)
            self.network.carry(chosen.client, chosen.take, message)
        return bool(groups)

    def api(self, operation, body):
        if operation == "INFO":
            consumers = sum(len(stream.consumers) for stream in self.streams.values())
            return {"streams": len(self.streams), "consumers": consumers}
        kind, verb, *names = operation.replace("DURABLE.", "").split(".")
        if (kind, verb) == ("STREAM", "CREATE"):
            self.streams.setdefault(names[0], Stream(body, str(next(self.numbers))))
        if (stream := self.streams.get(names[0])) is None:
            return NOT_FOUND
        if (kind, verb) == ("CONSUMER", "NAMES"):
            return {"consumers": list(stream.consumers)}
        if (kind, verb) == ("CONSUMER", "INFO"):
            # This broker never loses track of a message, so all that it holds is counted.
            floor = {"stream_seq": 0}
            return {"num_pending": len(stream.queue), "num_ack_pending": 0, "ack_floor": floor}
        if (kind, verb) == ("CONSUMER", "CREATE"):
            stream.consumers.setdefault(names[1], Consumer(self, stream, body["config"]))
        elif (kind, verb) == ("STREAM", "PURGE"):
            gone = matcher(body["filter"])
            stream.queue = {n: q for n, q in stream.queue.items() if not gone(q.message.subject)}
        elif (kind, verb) == ("STREAM", "UPDATE"):
            stream.config = body
        elif kind != "STREAM" or verb not in ("CREATE", "INFO"):
            raise NotImplementedError(operation)
        return {
            "config": stream.config,
            "created": stream.created,
            "state": {"messages": len(stream.queue), "bytes": 0},
        }

    def _jetstream(self, message):
        tokens = message.subject.split(".")
        stream, name = tokens[2:4] if tokens[1] == "ACK" else tokens[-2:]
        if stream not in self.streams or name not in self.streams[stream].consumers:
            return False
        consumer = self.streams[stream].consumers[name]
        if tokens[1] == "ACK":
            consumer.acknowledge(int(tokens[5]), message.data)
        else:
            consumer.pull(message.reply, **decode(message.data))
        return True

    def _store(self, message, repeated):
        for stream in self.streams.values():
            if any(matcher(each)(message.subject) for each in stream.config["subjects"]):
                answer = self._append(stream, message)
                # One publication gets one answer, as from the real server.
                if message.reply and not repeated:
                    self.route(Message(message.reply, answer))
                return True
        return False

    def _append(self, stream, message):
        waiting = (queued.message.subject for queued in stream.queue.values())
        if stream.config.get("discard_new_per_subject") and message.subject in waiting:
            return b'{"error":{"description":"maximum messages per subject exceeded"}}'
        stream.seq += 1
        self._on_stored(message)
        if stream.config.get("retention") == "workqueue":
            stream.queue[stream.seq] = Queued(message)
            for consumer in stream.consumers.values():
                consumer.offer()
        return b'{"seq":%d}' % stream.seq


def _branch(subject):
    return tuple(subject.split(".", 2)[:2])


class Subscription:
    """Hands its messages to the handler one at a time, in the subscriber's process."""

    def __init__(self, client, subject, queue, handler):
        self.client = client
        self.queue = queue
        prefix = subject.rstrip("*>")
        plain = "*" not in prefix and ">" not in prefix
        # Inboxes are new in every history, and compiling a pattern for each would be slow.
        self.matches = (lambda given: given.startswith(prefix)) if plain else matcher(subject)
        self._handler = handler
        self._context = contextvars.copy_context()
        self._inbox = deque()
        self._peers = client.broker.subscriptions.setdefault(_branch(subject), [])
        self._peers.append(self)

    def take(self, message, repeated=False):
        self._inbox.append(message)
        if len(self._inbox) == 1:
            asyncio.get_running_loop().create_task(self._work(), context=self._context)

    async def _work(self):
        while self._inbox:
            try:
                await self._handler(self._inbox[0])
            except Exception as error:  # noqa: BLE001 - as nats-py does
                await self.client.callbacks["error_cb"](error)
            self._inbox.popleft()

    async def unsubscribe(self):
        if self in self._peers:
            self._peers.remove(self)

    drain = unsubscribe


class Replies(Subscription):
    """The answers to a client's own requests."""

    def __init__(self, client):
        self.prefix = f"_INBOX.reply-{next(client.broker.numbers)}."
        self.waiting = {}
        super().__init__(client, f"{self.prefix}*", "", None)

    def take(self, message, repeated=False):
        if (answer := self.waiting.pop(message.subject, None)) and not answer.done():
            answer.set_result(message)


class Client:
    max_payload = 1024 * 1024
    connected_server_version = ServerVersion("2.9.10")  # so that the workarounds run too

    def __init__(self, broker):
        self.broker = broker
        self.is_connected = self.is_reconnecting = self.is_closed = False
        self.callbacks = {}
        self.process = None

    async def connect(self, servers, **options):
        self.callbacks, self._context = options, contextvars.copy_context()
        self._replies = Replies(self)
        await self.broker.network.admit(self)
        self.is_connected = True

    def set_connected(self, connected):
        if self.is_closed or connected != self.is_reconnecting:
            return
        self.is_connected, self.is_reconnecting = connected, not connected
        callback = self.callbacks["reconnected_cb" if connected else "disconnected_cb"]
        asyncio.get_running_loop().create_task(callback(), context=self._context)

    async def close(self):
        self.is_connected, self.is_closed = False, True

    async def subscribe(self, subject, queue, handler):
        return Subscription(self, subject, queue, handler)

    async def publish(self, subject, payload, reply, headers):
        message = Message(subject, payload, reply, headers)
        self.broker.network.send(self, self.broker.receive, message)

    async def flush(self, timeout):
        await self.broker.network.round_trip(self, timeout)

    async def request(self, subject, payload, timeout, headers=None):
        if subject.startswith("$JS.API."):
            await self.broker.network.round_trip(self, timeout)
            answer = self.broker.api(subject.removeprefix("$JS.API."), payload and decode(payload))
            return Message("", encode(answer))
        reply = f"{self._replies.prefix}{next(self.broker.numbers)}"
        self._replies.waiting[reply] = answer = asyncio.get_running_loop().create_future()
        await self.publish(subject, payload, reply, headers)
        timer = asyncio.get_running_loop().call_later(timeout, _time_out, answer)
        message = await answer
        timer.cancel()
        if message.headers == NO_RESPONDERS:
            raise nats.errors.NoRespondersError
        return message


def _time_out(answer):
    if not answer.done():
        answer.set_exception(nats.errors.TimeoutError())
