"""Sends one request through the official client, and streams its reply. It never retries."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import anthropic
import httpx2

from longturn.core.model.events import Failure
from longturn_agent_runner.model import errors
from longturn_agent_runner.model.errors import Fault
from longturn_agent_runner.model.providers.base import Provider
from longturn_agent_runner.model.request import Request
from longturn_agent_runner.model.stream import BrokenStream, Reply

STALL_SLACK = 0.01  # a stall is noticed late by up to this share of its time
SLOW_READ_SECONDS = 0.25
CLOSING_SECONDS = 1.0  # for the response to end after `message_stop`, so that it can be reused
TRICKLE_BYTES = 4096  # after a larger chunk, even an unwatched stream is read at once

Headers = Mapping[str, str]


class ModelClient:
    """Streams replies from one provider."""

    def __init__(self, provider: Provider, stall_seconds: float) -> None:
        self.provider = provider
        self._stall_seconds = stall_seconds
        # Sleeping after each event would let the unread ones pile up.
        self._trickle_bytes = 0 if provider.splits_events else TRICKLE_BYTES

    async def close(self) -> None:
        await self.provider.close()

    async def list_models(self) -> list[Any] | None:
        """What the Models API lists. None if it gives no list, as clouds and many gateways do."""
        try:
            return await self.provider.list_models()
        except (anthropic.AnthropicError, httpx2.HTTPError, OSError, ValueError):
            return None

    async def stream(
        self, request: Request, reply: Reply, on_headers: Callable[[int, Headers], None]
    ) -> Fault | None:
        """Feed `reply` up to its `message_stop`, or say why that was not reached."""
        provider = self.provider
        if len(request.body) > provider.max_request_bytes:
            return _too_large(provider)
        headers: Headers = {}
        reply.asked_at = time.monotonic()
        silence = asyncio.timeout(self._stall_seconds)
        try:
            async with asyncio.timeout(request.time_limit), silence:
                response = await self._post(request)
                try:
                    headers = self._headers(response)
                    on_headers(response.status_code, headers)
                    await self._read(response, reply, silence)
                finally:
                    await response.aclose()
            code, message = "stream_cut", "The stream ended before its message_stop."
        except anthropic.APIStatusError as error:
            on_headers(error.status_code, self._headers(error.response))
            return provider.fault(error)
        except BrokenStream as error:
            if error.error:
                details = provider.stream_error(error.error)
                return errors.of_error(None, details, headers, billed=reply.has_output)
            code, message = "malformed_reply", str(error)
        except TimeoutError:
            code, message = (
                ("stalled", f"The API was silent for {self._stall_seconds:g} seconds.")
                if silence.expired()
                else ("time_limit", f"The turn took over {request.time_limit:.0f} seconds.")
            )
        except (anthropic.APIConnectionError, httpx2.HTTPError, OSError) as error:
            if not headers:
                return _unreachable(error)
            code, message = "stream_cut", "The connection broke in mid-stream."
        except provider.credential_errors as error:
            return _no_credentials(error)
        # Trouble after `message_stop` does not undo a whole reply.
        failure = Failure(code, message, headers.get("request-id"))
        return None if reply.complete else Fault("retry", failure)

    async def _read(
        self, response: httpx2.Response, reply: Reply, silence: asyncio.Timeout
    ) -> None:
        """Any byte, even a ping, extends `silence`. To save timers it is extended in steps."""
        clock, slack = asyncio.get_running_loop().time, self._stall_seconds * STALL_SLACK
        renew_at = clock() + slack
        silence.reschedule(renew_at + self._stall_seconds)
        async for chunk in self.provider.read(response):
            reply.feed(chunk)
            if reply.complete:
                silence.reschedule(min(clock() + CLOSING_SECONDS, silence.when() or math.inf))
            elif (now := clock()) > renew_at:
                renew_at = now + slack
                silence.reschedule(renew_at + self._stall_seconds)
            if reply.read_slowly and len(chunk) < self._trickle_bytes and not reply.complete:
                await asyncio.sleep(min(SLOW_READ_SECONDS, slack))
        reply.end()

    async def _post(self, request: Request) -> httpx2.Response:
        return await self.provider.post(request)

    def _headers(self, response: httpx2.Response) -> Headers:
        if request_id := response.headers.get(self.provider.request_id_header):
            response.headers["request-id"] = request_id
        return response.headers


def _too_large(provider: Provider) -> Fault:
    limit = f"{provider.max_request_bytes:,} bytes"
    message = f"The request is larger than {provider.title} takes, which is {limit}."
    return Fault("overflow", Failure("context_overflow", message))


def _no_credentials(error: Exception) -> Fault:
    message = f"No credentials could be had: {error}"
    return errors.of_error(401, errors.described(401, message), {}, billed=False)


def _unreachable(error: Exception) -> Fault:
    cause = type(error.__cause__ or error).__name__
    return Fault("wait", Failure("connection_error", f"The API cannot be reached ({cause})."))
