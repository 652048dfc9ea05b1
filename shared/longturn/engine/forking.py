"""Reads a job's history and its subagents', and makes a fork of it."""

from collections.abc import AsyncIterator, Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from longturn.core import decide, limits
from longturn.core.model import events as ev
from longturn.core.model.definition import Effort
from longturn.core.model.inputs import SendMessage
from longturn.core.model.log import Entry, unwrapped
from longturn.core.model.state import Job
from longturn.core.model.values import Sealed
from longturn.core.projections.past_calls import PastCall, past_calls
from longturn.core.rules import forks, user_commands
from longturn.core.rules.draft import Draft, Refusal
from longturn.engine.apply import Engine, NoSuchJob
from longturn.engine.submissions import NotAccepted, Submissions
from longturn.service.budget import Share

IN_FLIGHT = "it had not answered when this job was forked."


class ForkRequest(Struct, frozen=True, kw_only=True):
    """A gateway has checked it. `digest` tells a repeat of it from another with the same id."""

    id: str
    turn: int
    by: str
    digest: str = ""
    dry_run: bool = True
    redefine: bool = False
    message: SendMessage | None = None
    model: str | None = None
    effort: Effort | None = None
    budget_usd: float | None = None
    secrets: Sealed = {}


class Forking:
    """One fork in the making. `share` grows with what it has read."""

    def __init__(self, engine: Engine, submissions: Submissions, share: Share) -> None:
        self._engine = engine
        self._submissions = submissions
        self._share = share
        self._bytes = 0

    async def fork(self, original: Job, asked: ForkRequest) -> Job | None:
        """None if the id is taken."""
        engine = self._engine
        await self._submissions.require_owner(original.owner)
        entries, events = await self._history(original)
        kept = forks.cut(original, events, asked.turn)
        if isinstance(kept, Refusal):
            raise NotAccepted(kept)
        draft = await self._inherit(asked, original, entries[:kept], events[:kept])
        forked = await self._forked(asked, original, draft.job)
        # A call that was open at the cut, in the background, has its result after it.
        later = [
            each
            async for each in self._calls(
                original, events, draft.job.call_count, {*draft.job.calls}
            )
        ]
        writes = [
            forks.LaterWrite(job.id, call) for job, call in later if await self._wrote(job, call)
        ]
        # A dry fork keeps these too, for a real fork that is made of it.
        forked = replace(
            forked,
            later_writes=forks.later_writes(original, events, writes),
            unsettled=await self._unsettled(original, writes),
        )
        if refusal := forks.objection(draft.job, events[:kept], forked, bool(asked.message)):
            raise NotAccepted(refusal)
        open_ids = {(original.id, call_id) for call_id in draft.job.calls}
        afresh = [call for job, call in later if (job.id, call.id) not in open_ids]

        def finish() -> decide.Decision:
            for result in _recorded(afresh, forked, draft.job) if asked.dry_run else ():
                draft.emit(result)
            forks.begin(draft, forked, original.dry_run)
            if asked.message:
                user_commands.send(draft, asked.message)
            return decide.begun(draft, asked.secrets or None)

        decision = await engine.system.compute(self._bytes, finish)
        return decision.job if await engine.create(decision) else None

    async def _history(self, job: Job) -> tuple[list[Entry], list[ev.Event | None]]:
        entries: list[Entry] = []
        while len(entries) < job.seq:
            if not (page := await self._engine.store.log.read(job.id, len(entries))):
                raise NoSuchJob(job.id)
            entries += page[: job.seq - len(entries)]
            self._bytes += sum(len(entry.line) for entry in page)
            if self._bytes > limits.FORK_BYTES:
                why = f"A fork copies at most {limits.FORK_BYTES // limits.MIB} MiB of events"
                cure = "Submit a new job, with what it needs to know."
                raise NotAccepted(Refusal("conflict", "too_large_to_fork", f"{why}. {cure}"))
            await self._share.resize(self._bytes)
        compute = self._engine.system.compute
        return entries, await compute(self._bytes, lambda: [entry.event() for entry in entries])

    async def _inherit(
        self,
        asked: ForkRequest,
        original: Job,
        entries: Sequence[Entry],
        events: Sequence[ev.Event | None],
    ) -> Draft:
        engine, submitted = self._engine, events[0]
        assert isinstance(submitted, ev.JobSubmitted)
        first = replace(
            submitted,
            **dict.fromkeys(("parent", "schedule", "start_at", "check_in_seconds", "traceparent")),
            notify=(),
            secrets=tuple(sorted(asked.secrets)),
            recorded={},
            by=asked.by,
            nonce=engine.system.token(12),
            request_digest=asked.digest,
            dry_run=asked.dry_run,
            forked_from=ev.Origin(original.id, asked.turn),
        )
        await engine.time.refresh()
        definition = await engine.store.definitions.get(first.definition)
        draft = Draft.of_new(asked.id, first, definition, engine.now())

        def inherit() -> None:
            while draft.job.seq < len(entries) and draft.job.definition == key:
                draft.emit(forks.inherited(entries[draft.job.seq], events[draft.job.seq]))

        while draft.job.seq < len(entries):
            key = draft.job.definition
            await engine.system.compute(self._bytes, inherit)
            draft.definition = await engine.definition(draft.job)
        return draft

    async def _forked(self, asked: ForkRequest, original: Job, then: Job) -> ev.JobForked:
        """`then` is the original as it stood at the cut."""
        model, budget = asked.model or then.model, asked.budget_usd or original.budget_usd
        await self._submissions.require_prices(
            await self._engine.definition(then), model, bool(budget)
        )
        redefine = then.redefine
        if asked.redefine:
            budgeted = replace(then, budget_usd=budget)
            redefine = await self._submissions.redefinition(budgeted, asked.by, asked.model)
        return ev.JobForked(
            origin=ev.Origin(original.id, asked.turn),
            model=model,
            effort=asked.effort or then.effort,
            max_turns=original.max_turns,
            budget_usd=budget,
            secrets=tuple(sorted(asked.secrets)),
            redefine=replace(redefine, effort=None) if redefine and asked.effort else redefine,
        )

    async def _calls(
        self,
        job: Job,
        events: Sequence[ev.Event | None],
        after: int = 0,
        also: Collection[str] = (),
        subagent: str = "",
    ) -> AsyncIterator[tuple[Job, PastCall]]:
        """Those after the first so many, each followed by the calls of its subagent."""
        for index, call in enumerate(past_calls(map(unwrapped, events), subagent)):
            if index >= after or call.id in also:
                yield job, call
                if call.child and (child := await self._engine.store.jobs.load(call.child)):
                    _, theirs = await self._history(child)
                    async for each in self._calls(child, theirs, subagent=call.below):
                        yield each

    async def _wrote(self, job: Job, call: PastCall) -> bool:
        spec = (await self._engine.definition(job)).tool(call.tool)
        changes = call.identity is not None or (spec is not None and spec.effect != "read")
        return changes and call.happened is not False

    async def _unsettled(
        self, original: Job, later: Sequence[forks.LaterWrite]
    ) -> tuple[ev.InheritedWrite, ...]:
        stored = (await self._engine.store.uncertain_writes.unsettled([original]))[original.id]
        found = [(w.job, w.call_id, w.tool, w.identity, w.why) for w in stored]
        found += [
            (job, call.id, call.tool, call.identity, IN_FLIGHT)
            for job, call in later
            if call.identity is not None and call.result is None and call.late is None
        ]
        fields = ev.InheritedWrite.__struct_fields__
        writes = (ev.InheritedWrite(**dict(zip(fields, each, strict=True))) for each in found)
        return (*original.inherited_writes, *writes)


def _recorded(calls: Sequence[PastCall], forked: ev.JobForked, job: Job) -> list[ev.CallRecorded]:
    """Under another definition a subagent may work differently, so it runs again."""
    changed = forked.redefine is not None and forked.redefine.definition != job.definition
    results = (call.recorded() for call in calls if not (call.child and changed))
    return list(filter(None, results))[: limits.RECORDED_CALLS]
