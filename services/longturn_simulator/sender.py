"""Sends a message, whole or as a stream, with its scripted pauses, pace and fault."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from longturn_simulator.compose import Part
from longturn_simulator.errors import ERROR_TYPES, HttpError, Page
from longturn_simulator.script import Cut, EndEarly, Fault, Pause, Stall, StreamError
from longturn_simulator.wire import Json, encode

PING_SECONDS = 0.05
CUT_DELAY_SECONDS = 0.05
WRITE_BYTES = 64 * 1024


def json_response(body: object, headers: dict[str, str], status: int = 200) -> web.Response:
    return web.Response(
        body=encode(body), status=status, headers=headers, content_type="application/json"
    )


def error_response(error: HttpError, headers: dict[str, str]) -> web.Response:
    if isinstance(error, Page):
        return web.Response(text=error.message, status=error.status, content_type="text/html")
    headers = headers | {name.lower(): str(value) for name, value in (error.headers or {}).items()}
    return json_response(error.body(headers["request-id"]), headers, error.status)


@dataclass
class ReplySender:
    """Sends one reply, and counts how much of it went out."""

    message: Json
    parts: list[Part | Pause]
    pace: float
    fault: Fault | None
    opening_usage: Json  # before any server tool has run
    _deltas_sent: int = 0
    _finished: bool = False

    @property
    def fraction_sent(self) -> float:
        """How much of the output was generated before the reply ended or the client left."""
        deltas = sum(len(part.deltas) for part in self.parts if isinstance(part, Part))
        return 1.0 if self._finished else self._deltas_sent / max(1, deltas)

    async def send_whole(self, http: web.Request, headers: dict[str, str]) -> web.Response:
        for part in self.parts:
            if isinstance(part, Pause):
                await _wait_for_pause(part)
            elif self.pace:
                await asyncio.sleep(self.pace * len(part.deltas))
        match self.fault:
            case StreamError(type=kind, message=message):
                status = next((code for code, name in ERROR_TYPES.items() if name == kind), 500)
                return error_response(HttpError(status, kind, message), headers)
            case EndEarly():
                body = encode(self.message)[:-1]
                return web.Response(body=body, headers=headers, content_type="application/json")
            case Cut() | Stall():
                await _break_connection(http, self.fault)
        self._finished = True
        return json_response(self.message, headers)

    async def stream(self, http: web.Request, headers: dict[str, str]) -> web.StreamResponse:
        response = web.StreamResponse(headers=headers | {"cache-control": "no-cache"})
        response.content_type = "text/event-stream"
        # A client may disconnect at any moment.
        with suppress(ConnectionError):
            await response.prepare(http)
            out = _EventWriter(response)
            await self._send_content(out)
            await self._send_ending(out)
            await out.flush()
            if isinstance(self.fault, Cut | Stall):
                await _break_connection(http, self.fault)
        return response

    async def _send_content(self, out: "_EventWriter") -> None:
        await out.send({"type": "message_start", "message": self._opening()})
        await out.send({"type": "ping"})
        for step in self._steps():
            if (
                self.fault
                and self._deltas_sent >= self.fault.after
                and self._fault_may_precede(step)
            ):
                return
            if isinstance(step, Pause):
                await out.pause(step)
                continue
            if step["type"] == "content_block_delta":
                if self.pace and self._deltas_sent:
                    await out.pause(Pause(self.pace))
                self._deltas_sent += 1
            await out.send(step)

    def _fault_may_precede(self, step: Json | Pause) -> bool:
        # A pause at the start runs before the fault, so that a test can delay the fault.
        return self._deltas_sent > 0 or not isinstance(step, Pause)

    async def _send_ending(self, out: "_EventWriter") -> None:
        if isinstance(self.fault, StreamError):
            error = {"type": self.fault.type, "message": self.fault.message}
            await out.send({"type": "error", "error": error})
        elif self.fault is None:
            stop = {k: self.message[k] for k in ("stop_reason", "stop_sequence", "stop_details")}
            stop["container"] = self.message.get("container")
            usage = {k: v for k, v in self.message["usage"].items() if k != "cache_creation"}
            await out.send({"type": "message_delta", "delta": stop, "usage": usage})
            await out.send({"type": "message_stop"})
            self._finished = True

    def _opening(self) -> Json:
        usage = self.opening_usage
        known = {k: v for k, v in usage.items() if k not in ("iterations", "server_tool_use")}
        known["output_tokens"] = min(1, usage["output_tokens"])
        return self.message | {
            "content": [],
            "stop_reason": None,
            "stop_details": None,
            "container": None,
            "usage": known,
        }

    def _steps(self) -> Iterator[Json | Pause]:
        index = 0
        for part in self.parts:
            if isinstance(part, Pause):
                yield part
                continue
            yield {"type": "content_block_start", "index": index, "content_block": part.opening}
            for number, delta in enumerate(part.deltas):
                again = {"replayed": True} if number < part.replayed else {}
                yield {"type": "content_block_delta", "index": index, "delta": delta, **again}
            cut = {"incomplete": True} if part.incomplete else {}
            yield {"type": "content_block_stop", "index": index, **cut}
            index += 1


class _EventWriter:
    """Batches server-sent events into few writes, and flushes before every pause."""

    def __init__(self, response: web.StreamResponse) -> None:
        self._response = response
        self._pending = bytearray()

    async def send(self, event: Json) -> None:
        self._pending += b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))
        if len(self._pending) >= WRITE_BYTES:
            await self.flush()

    async def flush(self) -> None:
        data, self._pending = self._pending, bytearray()
        if data:
            await self._response.write(data)

    async def pause(self, pause: Pause) -> None:
        await self.flush()
        if not pause.pings:
            await _wait_for_pause(pause)
            return
        waiting = asyncio.create_task(_wait_for_pause(pause))
        try:
            while not (await asyncio.wait([waiting], timeout=PING_SECONDS))[0]:
                await self.send({"type": "ping"})
                await self.flush()
        finally:
            waiting.cancel()


async def _wait_for_pause(pause: Pause) -> None:
    if isinstance(pause.until, asyncio.Event):
        await pause.until.wait()
    else:
        await asyncio.sleep(pause.until)


async def _break_connection(http: web.Request, fault: Cut | Stall) -> None:
    """Never returns: the server cancels a handler whose connection is gone."""
    if isinstance(fault, Cut):
        # Some clients drop what they have not yet read once the connection fails.
        await asyncio.sleep(CUT_DELAY_SECONDS)
        if http.transport:
            http.transport.abort()
    await asyncio.Future()
