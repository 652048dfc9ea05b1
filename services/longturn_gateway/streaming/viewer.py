"""One viewer's event stream: the log from where they left off, and between events, live progress.

Events always come from Postgres; the bus only says when to read. Deltas are passed on for the turn
that the viewer knows to be running, with no gap and no overlap. A viewer who falls behind loses
buffered deltas and is caught up from the runner's snapshot, so a slow viewer delays nobody.
"""

import asyncio
import contextlib
from collections import deque

import msgspec
from aiohttp import web
from nats.aio.msg import Msg

from longturn.bus import subjects
from longturn.core.model.log import cloud_event_pieces
from longturn.core.model.state import Job
from longturn.core.model.values import encode
from longturn.engine.apply import NoSuchJob
from longturn.live import Delta, Pulse, ToolProgress
from longturn.service.errors import Unavailable
from longturn.service.tasks import OUTAGE_RETRY_SECONDS, Wakeup, together
from longturn_gateway.http import transfer
from longturn_gateway.http.routing import RequestContext
from longturn_gateway.streaming.event_stream import EventStream
from longturn_gateway.streaming.heartbeats import HEARTBEAT_SECONDS, Heartbeats

BUFFERED_MESSAGES = 256

_decode_live = msgspec.json.Decoder(Delta | ToolProgress | Pulse).decode


async def serve(ctx: RequestContext, after: int, follow: bool) -> web.StreamResponse:
    """If the job is slow to load, a heartbeat opens the stream. Any refusal then only closes it."""
    gateway, job_id = ctx.gateway, ctx.job_id
    stream, done = EventStream(ctx.request), asyncio.Event()
    heartbeats = Heartbeats(gateway, stream, job_id)

    async def view(wakeup: Wakeup) -> None:
        heartbeats.job = job = await _load(ctx, stream, heartbeats)
        await Viewer(ctx, stream, heartbeats, wakeup, job, after, follow).serve()
        done.set()

    try:
        with gateway.open_requests.watching(job_id) as wakeup:
            await together(view(wakeup), heartbeats.send_when_late(until=done))
    except (ConnectionError, TimeoutError, NoSuchJob, Unavailable):
        if not stream.opened:
            raise
    # A 204 tells an EventSource not to come back.
    return stream.response if stream.opened else web.Response(status=204)


async def _load(ctx: RequestContext, stream: EventStream, heartbeats: Heartbeats) -> Job:
    while True:
        try:
            return await heartbeats.from_postgres(ctx.job())
        except Unavailable as outage:
            # Loads share a statement, so one can time out when it has only just begun.
            slow = stream.opened or isinstance(outage.__cause__, TimeoutError)
            if not slow or ctx.gateway.stop.is_set():
                raise
        await asyncio.sleep(OUTAGE_RETRY_SECONDS)


class Viewer:
    """One open event stream, and how far into the log and the running turn it has got."""

    def __init__(
        self,
        ctx: RequestContext,
        stream: EventStream,
        heartbeats: Heartbeats,
        wakeup: Wakeup,
        job: Job,
        after: int,
        follow: bool,
    ) -> None:
        self._ctx = ctx
        self._gateway = ctx.gateway
        self._write = stream.write
        self._heartbeats = heartbeats
        self._wakeup = wakeup
        self._job = job
        self._seq = after
        self._follow = follow
        self._live: deque[bytes] = deque(maxlen=BUFFERED_MESSAGES)
        self._log_grew = True
        self._missed_deltas = True
        self._offsets: dict[int, int] = {}  # by block of the running attempt

    async def serve(self) -> None:
        if self._finished:
            return
        bus, job_id = self._gateway.bus, self._job.id
        async with contextlib.AsyncExitStack() as stack:
            handlers = {
                subjects.event(job_id, ">", dry=self._job.dry_run): self._on_event,
                subjects.live(job_id): self._on_live,
            }
            for subject, handler in handlers.items():
                subscription = await self._heartbeats.from_nats(bus.subscribe(subject, handler))
                stack.push_async_callback(bus.unsubscribe, subscription)
            await self._write()
            await self._run()

    @property
    def _finished(self) -> bool:
        return bool(self._job.ending) and self._seq >= self._job.seq and not self._follow

    async def _on_event(self, _: Msg) -> None:
        self._log_grew = True
        self._wakeup.set()

    async def _on_live(self, message: Msg) -> None:
        self._missed_deltas |= len(self._live) == BUFFERED_MESSAGES
        self._live.append(message.data)
        self._wakeup.set()

    async def _run(self) -> None:
        clock = asyncio.get_running_loop().time
        beat_at = clock()
        while not self._gateway.stop.is_set() and self._ctx.seconds_left > 0:
            if beating := clock() >= beat_at:
                beat_at = clock() + HEARTBEAT_SECONDS
            with contextlib.suppress(Unavailable):  # The next late heartbeat says so.
                await self._send_live()
                if beating or self._log_grew:
                    await self._send_events()
                if self._finished:
                    return
                if self._missed_deltas:
                    await self._send_snapshot()
                if beating:
                    await self._send_heartbeat()
            await self._wakeup.wait(min(beat_at - clock(), self._ctx.seconds_left))

    async def _send_heartbeat(self) -> None:
        """It reads Postgres, which is slow in a burst of jobs, so deltas go on meanwhile."""
        sent = asyncio.Event()

        async def send() -> None:
            await self._heartbeats.send(self._job)
            sent.set()
            self._wakeup.set()

        async def relay() -> None:
            while not sent.is_set():
                await self._wakeup.wait(None)
                await self._send_live()

        try:
            await together(send(), relay())
        finally:
            self._wakeup.set()  # An event or a shutdown may have set it too.

    async def _send_events(self) -> None:
        self._log_grew = False
        from_postgres = self._heartbeats.from_postgres
        job = await from_postgres(self._gateway.engine.load(self._job.id, self._job.nonce))
        while self._seq < job.seq:
            await self._send_page(job)
        if job.attempts != self._job.attempts:
            self._offsets = {}
        self._job = self._heartbeats.job = job

    async def _send_page(self, job: Job) -> None:
        # It waits only briefly and then asks again, so that it notices a shutdown.
        with self._gateway.engine.budget.share(HEARTBEAT_SECONDS) as share:
            reading = self._gateway.store.log.read(job.id, self._seq, share=share)
            self._heartbeats.share = share
            page = await self._heartbeats.from_postgres(reading)
            if not (entries := [entry for entry in page if entry.seq <= job.seq]):
                raise NoSuchJob(job.id)
            pieces: list[transfer.Piece] = []
            for entry in map(self._ctx.shown, entries):
                head = b"id: %d\nevent: %b\ndata: " % (entry.seq, entry.type.encode())
                pieces += [head, *cloud_event_pieces(job.id, job.nonce, entry), b"\n\n"]
            await self._write(*pieces)
            self._seq = entries[-1].seq

    async def _send_live(self) -> None:
        while self._live:
            try:
                message = _decode_live(self._live.popleft())
            except (msgspec.DecodeError, UnicodeError):
                continue  # from a newer release
            if isinstance(message, Delta):
                if (message.turn, message.attempt) > self._attempt:
                    await self._send_events()
                await self._send_delta(message)
            elif isinstance(message, ToolProgress):
                if message.call_id not in self._job.calls:
                    await self._send_events()
                await self._write(b"event: progress\ndata: %b\n\n" % encode(message))

    @property
    def _attempt(self) -> tuple[int, int]:
        return self._job.turns + 1, self._job.turn.attempt

    async def _send_snapshot(self) -> None:
        self._missed_deltas = False
        snapshot = await self._heartbeats.from_nats(self._gateway.snapshot(self._job))
        for delta in snapshot.deltas:
            # A snapshot has only the end of a very long turn; the gap before that stays a gap.
            self._offsets[delta.block] = max(self._offsets.get(delta.block, 0), delta.offset)
            await self._send_delta(delta)

    async def _send_delta(self, delta: Delta) -> None:
        running = self._job.turn.runner and self._seq >= self._job.seq
        if not running or (delta.turn, delta.attempt) != self._attempt:
            return
        sent = self._offsets.get(delta.block, 0)
        if delta.offset > sent:
            self._missed_deltas = True
        elif text := delta.text[sent - delta.offset :]:
            self._offsets[delta.block] = sent + len(text)
            fresh = msgspec.structs.replace(delta, offset=sent, text=text)
            await self._write(b"event: delta\ndata: %b\n\n" % encode(fresh))
