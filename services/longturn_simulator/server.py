"""The HTTP server: checks a request, runs the script, sends the reply and counts usage."""

import copy
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Self

from aiohttp import web

from longturn_simulator import models
from longturn_simulator.cache import PromptCache
from longturn_simulator.compose import ReplyBuilder
from longturn_simulator.errors import HttpError, Invalid, RefusedRequest
from longturn_simulator.limits import RateLimits, TokenBuckets
from longturn_simulator.prompt import Prompt, PromptChecker, read_unchecked
from longturn_simulator.request import Request
from longturn_simulator.script import Answer, Fault, Reply, Script, run_script
from longturn_simulator.sender import ReplySender, error_response, json_response
from longturn_simulator.wire import Json, new_id

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 32 * 2**20
API_VERSIONS = ("2026-10-21", "2023-06-01")
MODELS_PER_PAGE = 20
TOKEN_FIELDS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)


class Simulator:
    """A Messages API on a local port, whose model is `script`.

    `strict=False` skips validation and caching. With `api_key`, only that key is accepted. `pace`
    is the seconds between deltas. `record=False` keeps no requests, for long runs. `clock` times
    the cache and the rate limits. `context_window` replaces that of every model, and `models` can
    be edited.
    """

    def __init__(
        self,
        script: Script,
        *,
        strict: bool = True,
        api_key: str | None = None,
        pace: float = 0.0,
        context_window: int | None = None,
        limits: RateLimits | None = None,
        record: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        if isinstance(script, str) or not (callable(script) or isinstance(script, Sequence)):
            raise TypeError("A script is a function of the request, or a list of replies.")
        self.script = script
        self.api_key = api_key
        self.pace = pace
        self.context_window = context_window
        self.models = dict(models.MODELS)
        self.expired_containers: set[str] = set()
        self.requests: list[Request] = []
        self.refreshes: list[Request] = []  # with `max_tokens: 0`. The script does not get them
        self.refused: list[RefusedRequest] = []
        self.rate_limited = 0
        self.open_streams = 0
        self._strict = strict
        self._limits = limits or RateLimits()
        self._record = record
        self._clock = clock
        self._accepted = 0
        self._tokens = dict.fromkeys(TOKEN_FIELDS, 0)
        self._injected: deque[Answer | Fault] = deque()
        self._checker = PromptChecker(self.models)
        self._cache = PromptCache()
        self._buckets: dict[str, TokenBuckets] = {}
        self._runner: web.AppRunner | None = None
        self._url: str | None = None

    @property
    def url(self) -> str:
        if self._url is None:
            raise RuntimeError("The simulator has no URL yet; start it first.")
        return self._url

    async def start(self, host: str = "127.0.0.1", port: int = 0) -> None:
        if self._runner:
            raise RuntimeError("The simulator is already running; stop it first.")
        app = web.Application()
        app.router.add_post("/v1/messages", self._serve_messages)
        app.router.add_get("/v1/models", self._serve_models)
        app.router.add_get("/v1/models/{id}", self._serve_models)
        app.router.add_get("/stats", self._serve_stats)
        app.router.add_route("*", "/{path:.*}", _serve_not_found)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except OSError:
            await runner.cleanup()
            raise
        self._runner = runner
        self._url = f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"

    async def stop(self) -> None:
        """Stop listening, and break off the replies in progress."""
        runner, self._runner = self._runner, None
        if runner:
            await runner.cleanup()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    def inject(self, *faults: Answer | Fault) -> None:
        """Answer the next accepted requests with these. A bare fault breaks the usual reply."""
        self._injected += faults

    async def _serve_stats(self, http: web.Request) -> web.Response:
        stats = {
            "requests": self._accepted,
            "refused": len(self.refused),
            "refusals": [refusal.message for refusal in self.refused],
            "rate_limited": self.rate_limited,
            "open_streams": self.open_streams,
        }
        return json_response(stats | self._tokens, {})

    async def _serve_models(self, http: web.Request) -> web.Response:
        headers = {"request-id": new_id("req")}
        if error := self._check_key(http) or self._check_version(http):
            return error_response(error, headers)
        described = {
            name: models.describe(name, replace(model, window=self._window(model)), _betas(http))
            for name, model in self.models.items()
        }
        if (wanted := http.match_info.get("id")) is None:
            return json_response(_page(list(described.values()), http.query), headers)
        if name := models.listed(wanted, self.models):
            return json_response(described[name], headers)
        return error_response(HttpError(404, message=f"model: {wanted}"), headers)

    def _window(self, model: models.Model) -> int:
        return self.context_window or model.window

    async def _serve_messages(self, http: web.Request) -> web.StreamResponse:
        headers = {"request-id": new_id("req")}
        raw = await self._read_body(http)
        if error := self._check_key(http):
            return error_response(error, headers)
        try:
            prompt = self._read_prompt(http, raw)
        except Invalid as invalid:
            error = invalid.error
            self.refused.append(
                RefusedRequest(error.status, error.message, raw if self._record else b"")
            )
            return error_response(error, headers)
        del raw  # A stream may stay open for hours.
        return await self._answer(http, prompt, headers)

    async def _read_body(self, http: web.Request) -> bytes:
        """Read to the end even past the limit, or the client would see a reset instead of 413."""
        chunks, size = [], 0
        async for chunk in http.content.iter_any():
            if size <= MAX_REQUEST_BYTES or not self._strict:
                chunks.append(chunk)
            size += len(chunk)
        return b"".join(chunks)

    def _check_key(self, http: web.Request) -> HttpError | None:
        bearer = http.headers.get("authorization", "").removeprefix("Bearer ")
        key = http.headers.get("x-api-key") or bearer
        if self.api_key is not None and key != self.api_key:
            return HttpError(401, message="invalid x-api-key")
        if self._strict and not key:
            return HttpError(401, message="x-api-key header is required")
        return None

    def _check_version(self, http: web.Request) -> HttpError | None:
        if self._strict and http.headers.get("anthropic-version") not in API_VERSIONS:
            return HttpError(400, message=f"anthropic-version: must be {' or '.join(API_VERSIONS)}")
        return None

    def _read_prompt(self, http: web.Request, raw: bytes) -> Prompt:
        if not self._strict:
            return read_unchecked(raw)
        if error := self._check_version(http):
            raise Invalid(error.message)
        if len(raw) > MAX_REQUEST_BYTES:
            raise Invalid("Request exceeds the maximum size of 32 MB", status=413)
        prompt = self._checker.read(raw, _betas(http))
        if prompt.tokens > (window := self._window(prompt.model)):
            raise Invalid(f"prompt is too long: {prompt.tokens} tokens > {window} maximum")
        if (container := prompt.body.get("container")) in self.expired_containers:
            raise Invalid(f"container: {container} has expired, and cannot be reused")
        return prompt

    async def _answer(
        self, http: web.Request, prompt: Prompt, headers: dict[str, str]
    ) -> web.StreamResponse:
        request, started = Request(prompt.body, http.headers), self._clock()
        if request.model not in self._buckets:
            self._buckets[request.model] = TokenBuckets(self._limits, started)
        buckets = self._buckets[request.model]
        hit, usage = self._cache.look_up(prompt.breakpoints, prompt.tokens, started)
        error = buckets.admit(prompt.tokens - usage["cache_read_input_tokens"], started)
        headers = headers | buckets.headers(started)
        if error:
            self.rate_limited += 1
            return error_response(error, headers)

        self._accepted += 1
        if self._record:
            (self.refreshes if _is_refresh(request) else self.requests).append(request)
        try:
            reply = await self._next_reply(request, prompt)
            if isinstance(reply, HttpError):
                return error_response(reply, headers)
            sender = self._prepare(reply, request, prompt, usage)
        except Exception as failure:
            # Not a 500: clients would retry it forever, and nobody would see the mistake.
            log.exception("simulator_script_failed")
            message = f"The simulator's script failed: {failure!r}"
            return error_response(HttpError(400, message=message), headers)
        self._cache.store(prompt.breakpoints, hit, started)
        return await self._send(http, request, sender, headers)

    async def _next_reply(self, request: Request, prompt: Prompt) -> Reply | HttpError:
        if _is_refresh(request):
            return Reply(stop_reason="max_tokens")
        injected = self._injected.popleft() if self._injected else None
        if isinstance(injected, Answer):
            answer = injected
        else:
            answer = Reply() if prompt.resumed else await run_script(self.script, request)
        if not isinstance(answer, Answer):
            raise TypeError(f"it must return a Reply, an HttpError or a string, not {answer!r}")
        reply = Reply(answer) if isinstance(answer, str) else answer
        if isinstance(injected, Fault) and isinstance(reply, Reply):
            reply = copy.copy(reply)
            reply.fault = injected
        return reply

    def _prepare(self, reply: Reply, request: Request, prompt: Prompt, usage: Json) -> ReplySender:
        window = self._window(prompt.model) if self._strict else None
        built = (
            prompt.resumed.rest if prompt.resumed else ReplyBuilder(reply, request, prompt, window)
        )
        if prompt.resumable and "output_tokens" not in reply.usage:
            built = built.cut(request.body["max_tokens"], prompt, self._checker.resumptions)
        if built.stop_reason == "pause_turn":
            self._checker.allow_continuing(built.prefix)
        opening, usage = _usage(usage, built, reply, request)
        message = {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": built.content,
            "stop_reason": built.stop_reason,
            "stop_sequence": None,
            "stop_details": built.stop_details,
            "usage": usage,
        }
        if container := _container(request, built):
            message["container"] = container
        if prompt.input_transformations is not None:
            message["input_transformations"] = prompt.input_transformations
        pace = self.pace if reply.pace is None else reply.pace
        return ReplySender(message, built.parts, pace, reply.fault, opening)

    async def _send(
        self, http: web.Request, request: Request, sender: ReplySender, headers: dict[str, str]
    ) -> web.StreamResponse:
        streaming = bool(request.body.get("stream"))
        self.open_streams += streaming
        try:
            return await (sender.stream if streaming else sender.send_whole)(http, headers)
        finally:
            self.open_streams -= streaming
            self._record_usage(request.model, sender.message["usage"], sender.fraction_sent)

    def _record_usage(self, model: str, usage: Json, fraction_sent: float) -> None:
        for entry in usage.get("iterations") or [usage]:
            counts = {name: entry.get(name) or 0 for name in TOKEN_FIELDS}
            counts["output_tokens"] = round(counts["output_tokens"] * fraction_sent)
            self._buckets[model].charge("output_tokens", counts["output_tokens"], self._clock())
            for name, count in counts.items():
                self._tokens[name] += count


def _is_refresh(request: Request) -> bool:
    return request.body.get("max_tokens") == 0


def _usage(first: Json, built: ReplyBuilder, reply: Reply, request: Request) -> tuple[Json, Json]:
    """The usage as the reply begins and ends. Each server tool's result adds a reading."""
    opening = first | {"output_tokens": built.output_tokens}
    total = opening | {"input_tokens": opening["input_tokens"] + sum(built.readings[1:])}
    if built.searches:
        total["server_tool_use"] = {"web_search_requests": built.searches, "web_fetch_requests": 0}
    total |= reply.usage
    if request.body.get("compaction") and "iterations" not in total:
        total = dict.fromkeys(TOKEN_FIELDS, 0) | {"iterations": [{"type": "compaction", **total}]}
    return opening if len(built.readings) > 1 else total, total


def _container(request: Request, built: ReplyBuilder) -> Json | None:
    """A reply names its container only if it starts code there."""
    in_code = any(map(models.runs_in_code, request.body.get("tools") or ()))
    if not (in_code and any(block.get("type") == "server_tool_use" for block in built.content)):
        return None
    expiry = datetime.now(UTC) + timedelta(minutes=5)
    given = request.body.get("container")
    return {"id": given or new_id("container"), "expires_at": expiry.isoformat()}


def _betas(http: web.Request) -> frozenset[str]:
    return frozenset(
        ",".join(http.headers.getall("anthropic-beta", ())).replace(" ", "").split(",")
    )


def _page(data: list[Json], query: Mapping[str, str]) -> Json:
    ids = [each["id"] for each in data]
    start = ids.index(query["after_id"]) + 1 if query.get("after_id") in ids else 0
    limit = query.get("limit", "")
    end = start + (int(limit) if limit.isdecimal() else MODELS_PER_PAGE)
    first, last = (ids[start:end] or [None])[0], (ids[start:end] or [None])[-1]
    return {"data": data[start:end], "has_more": end < len(ids), "first_id": first, "last_id": last}


async def _serve_not_found(http: web.Request) -> web.Response:
    error = HttpError(404, message=f"The simulator does not serve {http.method} {http.path}")
    return error_response(error, {"request-id": new_id("req")})
