"""Answers the calls that need no executor but are not pure: they read a log, a memory or a file."""

import asyncio
import posixpath
from typing import Any
from weakref import WeakValueDictionary

from longturn.core.model.definition import AgentSpec
from longturn.core.model.events import CallRecorded
from longturn.core.model.inputs import CallEnded, MemoryRead, RecordedResult
from longturn.core.model.memory import Scope
from longturn.core.model.state import Call, Job
from longturn.core.model.values import Content
from longturn.core.model.work import BuiltInWork
from longturn.core.projections.recall import Recall
from longturn.core.rules import memory, skills
from longturn.declare.errors import ToolError
from longturn.declare.results import Document, Image, to_content
from longturn.engine import media
from longturn.engine.apply import Engine, NoSuchJob
from longturn.service import attachments
from longturn_agent_runner.turns.worker import TurnWorker


class BuiltIns:
    """Answers `recall`, `load_skill` and `memory`, and a dry fork's calls that have a result."""

    def __init__(self, engine: Engine, turns: TurnWorker) -> None:
        self._engine = engine
        self._turns = turns
        self._remembering: WeakValueDictionary[Scope, asyncio.Lock] = WeakValueDictionary()

    async def answer(self, item: BuiltInWork) -> None:
        engine, job = self._engine, await self._engine.load(item.job)
        if (call := job.calls.get(item.call_id)) is None:
            return
        agent = (await engine.definition(job)).agent
        if call.recorded:
            await self._turns.apply(job.id, await _recorded(engine, job, call.id, call.recorded))
        elif agent.is_memory(call.tool):
            await self._remember(job, call)
        else:
            await self._turns.apply(job.id, await self._read(job, agent, call), job.nonce)

    async def _remember(self, job: Job, call: Call) -> None:
        scope = Scope(job.agent, job.owner or "")

        async def read(_: Job) -> MemoryRead:
            found = await self._engine.store.memories.read(scope, memory.path_in(call.input))
            return MemoryRead(call_id=call.id, memory=found)

        # One at a time, or all but one of them would have to decide again.
        async with self._remembering.setdefault(scope, asyncio.Lock()):
            await self._turns.apply(job.id, read, job.nonce)

    async def _read(self, job: Job, agent: AgentSpec, call: Call) -> CallEnded:
        engine = self._engine
        about: dict[str, Any] = {"call_id": call.id, "dispatch": call.dispatch}
        about |= {"pool": "", "claim": ""}
        if not agent.is_load_skill(call.tool):
            return CallEnded(**about, outcome="ok", content=await _recall(engine, job, call))
        try:
            content = _load_skill(agent, call.input["name"], call.input.get("file", ""))
        except ToolError as error:
            advice = error.suggestion or ""
            return CallEnded(**about, outcome="error", error=error.message, suggestion=advice)
        fitted = await media.fit(content, engine.system.in_thread)
        return CallEnded(**about, outcome="ok", content=content, fitted=fitted)


def _load_skill(agent: AgentSpec, name: str, file: str) -> Content:
    """The path is only looked up among those that the definition has, so none leads elsewhere."""
    skill = agent.skill(name)
    assert skill, "the tool's schema lists the names"
    path = posixpath.normpath(file.replace("\\", "/"))
    if not file:
        return skills.instructions(agent, skill)
    if (data := skill.files.get(path)) is None:
        has = f"Its files are: {skills.file_names(skill)}." if skill.files else "It has none."
        raise ToolError(f"The skill {name} has no such file.", f"{has} Without `file`, it loads.")
    if kind := attachments.kind(path):
        return to_content((Image if kind == "image" else Document)(data))
    if "\0" in (text := attachments.decode(data)):
        raise ToolError(f"{path} is not text.", "Work on it with a program.")
    return text.replace("\r\n", "\n") or f"{path} is empty."


async def _recall(engine: Engine, job: Job, call: Call) -> str:
    query, offset = call.input["query"], int(call.input.get("offset", 0))
    recall = await engine.system.in_thread(lambda: Recall(query, offset))
    after = 0
    while after < job.seq and not recall.full:
        after = await _search_page(engine, job.id, after, recall)
    return recall.answer()


async def _recorded(engine: Engine, job: Job, call_id: str, seq: int) -> RecordedResult:
    with engine.budget.share() as share:
        entry = await engine.store.log.entry(job.root, seq, share)
        if entry is None or not isinstance(event := entry.event(), CallRecorded):
            raise NoSuchJob(job.root)
        fitted = await media.fit(event.content, engine.system.in_thread)
        return RecordedResult(call_id=call_id, recorded=event, fitted=fitted)


async def _search_page(engine: Engine, job_id: str, after: int, recall: Recall) -> int:
    """Feed `recall` the next page of the log, and return the last `seq` in it."""
    with engine.budget.share() as share:
        if not (page := await engine.store.log.read(job_id, after, share=share)):
            raise NoSuchJob(job_id)

        def search() -> None:
            for entry in page:
                recall.feed(entry)

        await engine.system.in_thread(search)
        return page[-1].seq
