"""Declares routes. A declaration gives a route its checks and its OpenAPI description."""

import math
import re
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, TypeVar
from urllib.parse import quote

from aiohttp import web
from pydantic import BaseModel

from longturn.core import limits
from longturn.core.model.log import Entry
from longturn.core.model.state import Job
from longturn.core.model.values import encode, repair_text
from longturn.engine.apply import NoSuchJob
from longturn.service.budget import Share
from longturn_gateway.context import Gateway
from longturn_gateway.http import bodies, owner_tokens, transfer
from longturn_gateway.http.access import Access, Caller
from longturn_gateway.http.owner_tokens import Grant
from longturn_gateway.http.problems import Refused
from longturn_gateway.settings import Scope

BUDGET_WAIT_SECONDS = 15.0  # for room in the gateway's budget

UNKNOWN_PARAMETERS = "Longturn-Unknown-Parameters"  # a response's header
UNKNOWN_NAMES, UNKNOWN_NAME_BYTES = 10, 64  # proxies refuse a response with large headers
EXTRA_HEADERS = web.RequestKey("extra_headers", dict[str, str])  # for whatever the response is


@dataclass(frozen=True)
class RequestContext:
    """A request whose token has been checked."""

    gateway: Gateway
    request: web.Request
    caller: Caller
    share: Share  # for its body, or for what it reads. It is kept until the reply has been sent
    nonce: str | None = None  # for an owner's token: of the job in the path, which is the owner's

    @property
    def by(self) -> str:
        return self.caller.name

    @property
    def grant(self) -> Grant | None:
        return self.caller.grant

    async def job(self) -> Job:
        """The job in the path."""
        return await self.gateway.engine.load(self.job_id, self.nonce)

    def key(self, header: str = "Idempotency-Key") -> str:
        """What makes this request safe to repeat. Empty if it has nothing."""
        return repair_text(self.request.headers.get(header, "").strip('"'))

    def shown(self, entry: Entry) -> Entry:
        return owner_tokens.shown(entry) if self.grant else entry

    @property
    def seconds_left(self) -> float:
        """Until the token expires. No request stays open beyond that."""
        return self.grant.expires_at - self.gateway.engine.now() if self.grant else math.inf

    @property
    def job_id(self) -> str:
        job_id = self.request.match_info["id"]
        if not re.fullmatch(limits.ID_PATTERN, job_id):
            raise NoSuchJob(job_id[:200])
        return job_id

    @property
    def call_id(self) -> str:
        call_id = self.request.match_info["call_id"][:20]
        if not re.fullmatch(limits.ID_PATTERN, call_id):
            raise Refused(404, "call_not_found", f"Job {self.job_id} has no call {call_id}.")
        return call_id


Handler = Callable[..., Awaitable[Any]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Route:
    """One operation of the API."""

    method: str
    path: str
    scope: Scope | None  # None if its path is its own credential
    handler: Handler
    query: type[bodies.Query] | None
    body: type[BaseModel] | None
    reply: type | UnionType | None
    status: int
    for_owners: Collection[str] | None  # the fields that an owner's token may send; None if closed

    async def serve(
        self, gateway: Gateway, access: Access, request: web.Request
    ) -> web.StreamResponse:
        caller = await access.admit(request, self.scope) if self.scope else Caller("", set())
        if request.query_string and (unknown := self._unknown_parameters(request)):
            request[EXTRA_HEADERS] = {UNKNOWN_PARAMETERS: unknown}
        with gateway.engine.budget.share(BUDGET_WAIT_SECONDS) as share:
            ctx = RequestContext(gateway, request, caller, share)
            if caller.grant:
                with access.counting(caller.grant.owner):
                    reply = await self._serve_owner(ctx, caller.grant)
            else:
                reply = await self.handler(ctx, *await self._given(ctx))
        return reply if isinstance(reply, web.StreamResponse) else json(reply, self.status)

    async def _serve_owner(self, ctx: RequestContext, grant: Grant) -> Any:
        """No handler has to remember any of this."""
        if self.for_owners is None:
            raise owner_tokens.forbidden(f"use {self.method} {self.path}")
        if "id" in ctx.request.match_info:
            job = (await ctx.gateway.store.jobs.headers([ctx.job_id])).get(ctx.job_id)
            if job is None or job.owner != grant.owner:
                raise NoSuchJob(ctx.job_id)
            ctx = replace(ctx, nonce=job.nonce)
        given = await self._given(ctx, self.for_owners)
        if self.method != "GET":  # the body may have taken a long time to arrive
            await owner_tokens.require_valid(ctx.gateway.engine, grant)
        return await self.handler(ctx, *given)

    def _unknown_parameters(self, request: web.Request) -> str:
        """They are ignored and not refused, since programs may rely on that."""
        query = self.query or bodies.Query
        unknown = [n for n in dict.fromkeys(request.query) if n and not query.field_for(n)]
        return ", ".join(
            quote(name.encode(errors="replace")[:UNKNOWN_NAME_BYTES], safe="[]")
            for name in unknown[:UNKNOWN_NAMES]
        )

    async def _given(
        self, ctx: RequestContext, allowed: Collection[str] | None = None
    ) -> list[BaseModel]:
        """The handler's arguments: its query and its body. They may have only `allowed` fields."""

        def checked(kind: type[BaseModel], fields: dict[str, Any]) -> BaseModel:
            if allowed is not None and (other := [name for name in fields if name not in allowed]):
                raise owner_tokens.forbidden(f"send `{other[0][:200]}`", other[0][:200])
            return bodies.validate(kind, fields)

        given = []
        if self.query:
            given.append(checked(self.query, self.query.fields_in(ctx.request.query.items())))
        if kind := self.body:
            body = await transfer.receive(ctx.request, ctx.share)
            compute = ctx.gateway.engine.system.compute
            given.append(await compute(len(body), lambda: checked(kind, bodies.read_json(body))))
        return given


class Routes(list[Route]):
    """The routes of one module."""

    def on(
        self,
        where: str,
        scope: Scope | None,
        takes: type[BaseModel] | None = None,
        reply: type | UnionType | None = None,
        status: int = 200,
        *,
        query: type[bodies.Query] | None = None,
        for_owners: Collection[str] | None = None,
    ) -> Callable[[H], H]:
        """Declare a handler for `"METHOD /path"`. Its docstring is the route's description.

        It `takes` a query or a body. One that takes both names its `query` apart. It is closed to
        owners' tokens, unless `for_owners` lists the fields that they may send.
        """
        if takes and issubclass(takes, bodies.Query):
            query, takes = takes, None

        def declare(handler: H) -> H:
            method, path = where.split()
            self.append(
                Route(method, path, scope, handler, query, takes, reply, status, for_owners)
            )
            return handler

        return declare


def json(reply: Any, status: int = 200) -> web.Response:
    return web.Response(status=status, body=encode(reply), content_type="application/json")
