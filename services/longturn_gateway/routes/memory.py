"""The routes with which people read, correct and delete what an agent remembers."""

from collections.abc import Callable, Iterable
from typing import Any

from aiohttp import web
from pydantic import ConfigDict, Field

from longturn import views
from longturn.core.model.log import timestamp
from longturn.core.model.memory import (
    ROOT,
    Change,
    Edit,
    File,
    Memory,
    Scope,
    checked_path,
)
from longturn.core.rules import memory as rules
from longturn_gateway.http import bodies
from longturn_gateway.http.problems import Refused
from longturn_gateway.http.routing import RequestContext, Routes

routes = Routes()

MEMORY = "/v1/agents/{name}/memory"
FILE = MEMORY + "/{path}"
LISTED_CHANGES = 100


class MemoryQuery(bodies.Query):
    """It has no other parameter: with `owner` misspelt, a request would reach another memory."""

    model_config = ConfigDict(extra="forbid")

    owner: bodies.OwnerName | None = Field(
        default=None, description="Without it, the memory of the jobs that have no owner."
    )

    @classmethod
    def fields_in(cls, query: Iterable[tuple[str, str]]) -> dict[str, Any]:
        return dict(query)


class MemoryText(bodies.Body):
    """A file's new text."""

    text: str
    version: int | None = Field(
        default=None, ge=0, description="The version that this replaces, or 0 for a new file."
    )


class _AgentPath(bodies.Query):
    name: bodies.Name


@routes.on(f"GET {MEMORY}", "read", MemoryQuery, views.Memory)
async def get_memory(ctx: RequestContext, query: MemoryQuery) -> views.Memory:
    """The files that an agent keeps for an owner, and their latest changes."""
    memory = await _read(ctx, query)
    changes = await ctx.gateway.store.memories.changes(memory.scope, LISTED_CHANGES)
    return views.Memory(
        agent=memory.scope.agent,
        owner=query.owner,
        files=[_file(file) for file in memory.files.values()],
        changes=[_change(change) for change in changes],
    )


@routes.on(f"GET {FILE}", "read", MemoryQuery, views.MemoryFile)
async def get_memory_file(ctx: RequestContext, query: MemoryQuery) -> views.MemoryFile:
    """One file of a memory, with its text."""
    memory = await _read(ctx, query, path := _path(ctx))
    if memory.text is None:
        raise _not_found(path)
    return _file(memory.files[path], memory.text)


@routes.on(f"PUT {FILE}", "admin", MemoryText, views.MemoryFile, query=MemoryQuery)
async def put_memory_file(
    ctx: RequestContext, query: MemoryQuery, body: MemoryText
) -> views.MemoryFile:
    """Create a file of a memory, or replace its text."""
    text = body.text.removeprefix("\ufeff").replace("\r\n", "\n")

    def write(memory: Memory, change: Change) -> Edit | None:
        if memory.text == text:
            return None
        file = memory.files.get(change.path)
        if body.version not in (None, file.version if file else 0):
            detail = f"{change.path} has changed meanwhile. Read it again, and redo your edit."
            raise Refused(409, "memory_changed", detail)
        return rules.write(memory, change, text)

    memory, edit = await _correct(ctx, query, "write", write)
    if edit is None:
        return _file(memory.files[_path(ctx)], text)
    # Not read again: the version of someone else's later edit would let the caller overwrite it.
    return _file(File.after(edit.change, edit.change.path, len(text.encode())), text)


@routes.on(f"DELETE {FILE}", "admin", MemoryQuery, status=204)
async def delete_memory_file(ctx: RequestContext, query: MemoryQuery) -> web.Response:
    """Delete a file of a memory, or a directory with all its files."""

    def delete(memory: Memory, change: Change) -> Edit:
        if not memory.under(change.path):
            raise _not_found(change.path)
        return rules.delete(memory, change)

    await _correct(ctx, query, "delete", delete)
    return web.Response(status=204)


async def _correct(
    ctx: RequestContext,
    query: MemoryQuery,
    command: str,
    decide: Callable[[Memory, Change], Edit | None],
) -> tuple[Memory, Edit | None]:
    """Like a job's edit, it is decided again if another is stored first."""
    gateway, path = ctx.gateway, _path(ctx)
    while True:
        await gateway.engine.time.refresh()
        await gateway.submitter.submissions.require_owner(query.owner)
        memory, now = await _read(ctx, query, path), gateway.engine.now()
        change = Change(version=memory.version + 1, command=command, path=path, by=ctx.by, at=now)
        try:
            edit = decide(memory, change)
        except ValueError as problem:
            raise Refused(422, "invalid_request", str(problem)) from None
        if edit is None or await gateway.store.memories.correct(edit):
            return memory, edit


async def _read(ctx: RequestContext, query: MemoryQuery, path: str = "") -> Memory:
    """404 only if the agent is unknown and this memory was never written."""
    store, agent = ctx.gateway.store, bodies.validate(_AgentPath, ctx.request.match_info).name
    memory = await store.memories.read(Scope(agent, query.owner or ""), path)
    if not (memory.version or await store.definitions.current(agent)):
        raise await ctx.gateway.submitter.submissions.unknown_agent(agent)
    return memory


def _path(ctx: RequestContext) -> str:
    try:
        return checked_path(ctx.request.match_info["path"].removeprefix(f"{ROOT}/"))
    except ValueError as problem:
        raise Refused.invalid("path", str(problem)) from None


def _not_found(path: str) -> Refused:
    return Refused(404, "file_not_found", f"This memory has no file {path}. Check the `owner`.")


def _file(file: File, text: str | None = None) -> views.MemoryFile:
    return views.MemoryFile(
        path=file.path,
        size=file.size,
        version=file.version,
        job=file.job,
        by=file.by,
        updated_at=timestamp(file.at),
        text=text,
    )


def _change(change: Change) -> views.MemoryChange:
    return views.MemoryChange(
        version=change.version,
        command=change.command,
        path=change.path,
        new_path=change.new_path,
        job=change.job,
        by=change.by,
        at=timestamp(change.at),
    )
