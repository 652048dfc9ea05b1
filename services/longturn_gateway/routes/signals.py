"""The routes that give a `Pending` call its result: by key, at its callback address, or by hand."""

import re
from typing import Any, Literal, Self

from aiohttp import web
from pydantic import Field, model_validator

from longturn import views
from longturn.core import limits
from longturn.core.model import inputs
from longturn.core.model.content import error_content
from longturn.core.model.values import encode
from longturn.core.model.work import signal_key
from longturn.engine import callbacks, settlement
from longturn.service import attachments
from longturn_gateway.http import bodies, transfer
from longturn_gateway.http.problems import Refused
from longturn_gateway.http.routing import RequestContext, Routes
from longturn_gateway.routes import commands
from longturn_gateway.upgrade import require_finished_upgrade

routes = Routes()

AFTER_ERROR = "The call ran, and failed. Check what it did before you call it again."


class Signal(bodies.Body):
    """A call's `result`, which is text or JSON. Or its `error`, if it ran and failed."""

    result: Any = None
    error: bodies.Text | None = Field(default=None)

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if ("result" in self.model_fields_set) == (self.error is not None):
            raise ValueError("give either `result` or `error`")
        return self

    def as_input(self, source: Literal["key", "person"], call_id: str, by: str) -> inputs.Signal:
        content = self.result if isinstance(self.result, str) else encode(self.result).decode()
        content = content if self.error is None else self.error
        if len(content.encode()) > limits.SIGNAL_BYTES:
            detail = f"A signal may have at most {limits.SIGNAL_BYTES // limits.MIB} MiB."
            raise Refused(413, "too_large", f"{detail} Send a link to the rest.")
        if failed := self.error is not None:
            content = error_content(content, AFTER_ERROR)
        return inputs.Signal(call_id=call_id, content=content, failed=failed, source=source, by=by)


class KeyedSignal(Signal):
    """A signal by key. Each owner has keys of their own, so it reaches only the jobs of `owner`."""

    owner: bodies.OwnerName | None = None


@routes.on("POST /v1/signals/{key}", "signal", KeyedSignal, views.SignalReceipt, 202)
async def send_signal(ctx: RequestContext, body: KeyedSignal) -> views.SignalReceipt:
    """Give a result to every call that waits on this key, now or soon. The first signal wins."""
    gateway, key = ctx.gateway, ctx.request.match_info["key"]
    if not re.fullmatch(limits.ID_PATTERN, key):
        raise Refused(422, "invalid_request", "A signal's key is 1 to 128 of A-Za-z0-9_-.", "key")
    signal, store = body.as_input("key", "", ctx.by), gateway.store
    await require_finished_upgrade(store, "a signal")
    stored_key = signal_key(body.owner, key)
    if await gateway.early_signals.is_full() and not await store.signals.is_known(stored_key):
        detail = (
            f"No call waits on this key, and {limits.EARLY_SIGNALS:,} signals or"
            f" {limits.EARLY_SIGNAL_BYTES // limits.MIB:,} MiB of them are kept already. Send it"
            " again once its call waits, and stop sending signals that no call will wait for."
        )
        raise Refused(429, "too_many_signals", detail)
    first = await store.signals.add(stored_key, signal)
    # A call that parks meanwhile is either woken here, or finds the signal by itself.
    await store.work_queue.wake([stored_key])
    return views.SignalReceipt(key=key, first=first)


@routes.on("POST /v1/jobs/{id}/calls/{call_id}/signal", "signal", Signal, views.Job)
async def signal_call(ctx: RequestContext, body: Signal) -> views.Job:
    """Give one waiting call its result by hand."""
    return await commands.apply(ctx, body.as_input("person", ctx.call_id, ctx.by))


@routes.on(f"POST {callbacks.PATH}{{token}}", None, status=202)
async def call_back(ctx: RequestContext) -> web.Response:
    """A call's `ctx.callback_url`. It needs no token. The body, whatever it says, is the result."""
    gateway, request = ctx.gateway, ctx.request
    secret = await gateway.store.database_id.secret()
    if (callback := callbacks.verified(secret, request.match_info["token"])) is None:
        raise Refused(404, "call_not_found", "No call has this callback address.")
    await require_finished_upgrade(gateway.store, "a callback")
    body = await transfer.receive(request, ctx.share, limits.SIGNAL_BYTES)
    content = attachments.decode(body, request.headers.get("Content-Type", ""))
    signal = inputs.Signal(call_id=callback.call_id, content=content, source="callback")
    await settlement.deliver(gateway.engine, callback.job, callback.nonce, signal)
    return web.Response(status=202)
