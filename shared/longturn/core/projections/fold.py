"""How each event changes a job's state."""

from collections.abc import Iterable
from typing import Literal, assert_never

from msgspec.structs import replace

from longturn.core import limits, search
from longturn.core.model import content
from longturn.core.model import events as ev
from longturn.core.model.definition import Definition
from longturn.core.model.log import Entry, seconds_of, unwrapped
from longturn.core.model.state import (
    Attachment,
    Context,
    Job,
    LoopHistory,
    Turn,
)
from longturn.core.model.values import Content, remember
from longturn.core.model.writes import Changes
from longturn.core.projections import cache, forks, open_calls, turns, uncertain_writes, waits
from longturn.core.projections.open_calls import with_call

CHARS_PER_TOKEN = 3
TOKENS_PER_MEDIUM = 2_000


def begin(job_id: str, event: ev.JobSubmitted, at: float) -> Job:
    job = Job(
        id=job_id,
        nonce=event.nonce,
        seq=1,
        agent=event.agent,
        definition=event.definition,
        created_at=at,
        updated_at=at,
        request_digest=event.request_digest,
        traceparent=event.traceparent,
        model=event.model,
        effort=event.effort,
        max_turns=event.max_turns,
        budget_usd=event.budget_usd,
        metadata=event.metadata,
        notify=event.notify,
        check_in_seconds=event.check_in_seconds,
        checked_in_at=at,
        parent=event.parent,
        title=search.title(event.input),
        owner=event.owner,
        has_instructions=bool(event.instructions),
        tools=event.tools,
        secrets=event.secrets,
        has_rubric=bool(event.rubric),
        dry_run=event.dry_run,
        forked_from=event.forked_from,
        recorded=event.recorded,
        start_at=seconds_of(event.start_at) if event.start_at else None,
    )
    job = _attach(job, event.input, "user")
    return replace(job, context=_grown(job.context, event.sent or event.input))


def advance(
    job: Job, entries: Iterable[Entry], definition: Definition, changes: Changes | None = None
) -> Job:
    """Apply the stored events that follow `job`, and add what they do to uncertain writes.

    It stops after one that moves the job to another definition.
    """
    key = job.definition
    for entry in entries:
        if job.definition != key:
            break
        if (event := entry.event()) is None:
            job = replace(job, seq=entry.seq)
            continue
        if changes is not None:
            uncertain_writes.record(changes, job, event, entry.at)
        job = evolve(job, event, entry.at, definition)
    return job


def evolve(job: Job, event: ev.Event, at: float, definition: Definition) -> Job:
    job = _applied(replace(job, seq=job.seq + 1, updated_at=at), event, at, definition)
    return replace(job, place=None) if job.place is not None and job.is_idle else job


def _applied(job: Job, event: ev.Event, at: float, definition: Definition) -> Job:
    match event:
        case ev.TurnStarted():
            return turns.started(job, event, at)
        case ev.TurnCompleted():
            return turns.completed(turns.charged(job, event), event)
        case ev.ToolRequested():
            job = open_calls.requested(job, event, at, definition)
            return forks.requested(job, event) if job.dry_run else job
        case ev.ToolCompleted():
            return _tool_completed(job, event, at, definition)
        case ev.JobStarted():
            return replace(job, start_at=None, turn=Turn(since=at))
        case ev.JobReplied():
            return replace(job, reply=event.text)
        case ev.JobCompleted():
            return replace(job, ending="completed", output=event.output)
        case ev.JobFailed():
            return replace(job, ending="failed", error=event.error)
        case ev.JobCancelled():
            return replace(job, ending="cancelled", error=None, reply=None, start_at=None)
        case ev.JobResumed():
            return _resumed(job, event, at)
        case ev.JobCheckin():
            return replace(job, checked_in_at=at)
        case ev.TurnRetried():
            return turns.retried(turns.charged(job, event), event, at)
        case ev.TurnInterrupted():
            return replace(turns.charged(job, event), turn=Turn(attempt=job.turn.attempt, since=at))
        case ev.ToolStarted():
            return open_calls.started(job, event, at)
        case ev.ToolRetried() | ev.HookRetried():
            return open_calls.retried(job, event, at)
        case ev.ToolParked():
            return open_calls.parked(job, event, at)
        case ev.ToolResumed():
            return open_calls.resumed(job, event, at)
        case ev.ToolSignalled():
            return with_call(job, event.call_id, early=event.early)
        case ev.ToolDetached():
            return open_calls.detached(replace(job, context=_grown(job.context, event.text)), event)
        case ev.ToolUncertain():
            return open_calls.uncertain(job, event, at)
        case ev.ToolResolved():
            result = (event.result or "") if event.happened else None
            job = _attach(job, event.result or "", "agent")
            return open_calls.settled(job, event, result, at, definition)
        case ev.ToolLate():
            result = None if event.is_error or event.failed else event.content
            job = _attach(job, event.content, "agent")
            return open_calls.settled(job, event, result, at, definition)
        case ev.ToolContradicted():
            return open_calls.contradicted(job, event, at, definition)
        case ev.HookRequested():
            return open_calls.hook_requested(job, event, at)
        case ev.HookCompleted():
            return open_calls.hook_completed(job, event)
        case ev.ApprovalRequested():
            return waits.approval_requested(job, event, at)
        case ev.ApprovalDecided():
            return waits.approval_decided(job, event, at)
        case ev.QuestionAsked():
            return waits.question_asked(job, event, at)
        case ev.QuestionExpired():
            return waits.question_expired(job, event)
        case ev.QuestionAnswered():
            return waits.question_answered(job, event)
        case ev.MessageReceived():
            return _message_received(job, event)
        case ev.SecretsReplaced():
            return replace(job, secrets=tuple(sorted({*job.secrets, *event.names})))
        case ev.NoteAdded():
            nudges = job.nudges + (event.reason == "nudge")
            repairs = job.repairs + (event.reason == "repair")
            job = replace(job, revisions=job.revisions + (event.reason == "revise"))
            if event.reason == "interrupted":
                job = replace(job, interrupted_seq=job.seq, turn=replace(job.turn, resumable=False))
            return replace(job, unread=True, nudges=nudges, repairs=repairs)
        case ev.MemoryViewed():
            return _viewed(job, event.path, event.version)
        case ev.MemoryChanged():
            return _viewed(job, event.new_path or event.path, event.version) if event.known else job
        case ev.SubagentStarted():
            job = replace(job, delegates=True)
            return with_call(job, event.call_id, stage="delegated", child=event.child)
        case ev.ContextCompacted():
            return turns.compacted(turns.charged(job, event), event)
        case ev.ContextTrimmed():
            unfinished = job.context.reply_unfinished and not event.abandon
            fresh = bool(event.only)  # The API may yet refuse another.
            context = replace(job.context, fresh_media=fresh, reply_unfinished=unfinished)
            trimmed = job.turn.trimmed or (event.chars is not None and not event.abandon)
            return replace(job, context=context, turn=replace(job.turn, trimmed=trimmed))
        case ev.CacheRefreshed():
            return replace(turns.charged(job, event), cache=cache.refreshed(job.cache, event, at))
        case ev.GradeRequested():
            return replace(job, ungraded=(event.output,))
        case ev.GradeCompleted():
            ungraded = job.ungraded if event.grade.result == "error" else ()  # for a retry
            return replace(
                turns.charged(job, event), grade=event.grade, ungraded=ungraded, turn=Turn()
            )
        case ev.JobRedefined():
            return forks.redefined(job, event.to)
        case ev.EventInherited():
            return _inherited(job, unwrapped(event), at, definition)
        case ev.CallRecorded():
            return forks.recorded(job, event)
        case ev.JobForked():
            return forks.forked(job, event, at)
        case ev.MessageSent() | ev.JobSubmitted() | ev.ToolEscalated() | ev.IdentityReleased():
            return job
        case ev.ScheduleSkipped():
            return job
        case _:
            assert_never(event)


def _inherited(job: Job, event: ev.Event | None, at: float, definition: Definition) -> Job:
    if event is None or isinstance(event, ev.CallRecorded):  # those were for another fork
        return job
    return _applied(job, event, at, definition)


def _grown(context: Context, sent: Content) -> Context:
    tokens = context.tokens + len(content.text_of(sent)) // CHARS_PER_TOKEN
    media = list(content.media_sizes(sent))
    return replace(
        context,
        tokens=tokens + TOKENS_PER_MEDIUM * len(media),
        media_count=context.media_count + len(media),
        media_bytes=context.media_bytes + sum(media),
        fresh_media=context.fresh_media or bool(media),
    )


def _attach(job: Job, given: Content, origin: Literal["user", "agent"]) -> Job:
    for block in [] if isinstance(given, str) else given:
        if block["type"] == "file":
            size = len(block["data"].rstrip("=")) * 3 // 4
            file = Attachment(seq=job.seq, size=size, media_type=block["media_type"], origin=origin)
            files = remember(job.files, block["name"], file, limits.REMEMBERED_FILES)
            job = replace(job, files=files)
    return job


def _viewed(job: Job, path: str, version: int) -> Job:
    return replace(job, viewed=remember(job.viewed, path, version, limits.REMEMBERED_VIEWS))


def _resumed(job: Job, event: ev.JobResumed, at: float) -> Job:
    max_turns = event.max_turns or job.max_turns
    resumable = job.turn.resumable and event.cause == "retry" and not event.model
    if validator := job.validator:
        job = open_calls.with_fresh_tries(job, validator)
    return replace(
        job,
        ending=None,
        output=None,
        error=None,
        turn=Turn(attempt=job.turn.attempt, since=at, resumable=resumable),
        cache=replace(job.cache, reopened=True, timer=None),
        # If the limit is used up, the count starts again. A higher limit keeps the count.
        turns_since_message=job.turns_since_message if job.turns_since_message < max_turns else 0,
        max_turns=max_turns,
        budget_usd=event.budget_usd or job.budget_usd,
        model=event.model or job.model,
        redefine=event.redefine or job.redefine,
        repairs=0,
        revisions=0,
        loop_history=LoopHistory(),
        checked_in_at=at,
        context=replace(job.context, postponed_until=0, replies_abandoned=0),
    )


def _message_received(job: Job, event: ev.MessageReceived) -> Job:
    ids = job.message_ids
    if event.id is not None:
        ids = remember(ids, event.id, job.seq, limits.REMEMBERED_MESSAGE_IDS)
    return replace(
        _attach(job, event.input or "", "user"),
        turn=replace(job.turn, resumable=False) if event.interrupt else job.turn,
        unread=True,
        message_ids=ids,
        interrupted_seq=job.interrupted_seq if event.interrupt is False else job.seq,
        turns_since_message=0,
        nudges=0,
        repairs=0,
        revisions=0,
        grade=None,
        redefine=event.redefine or job.redefine,
        loop_history=LoopHistory(calls=job.loop_history.calls),
        context=_grown(job.context, event.sent or event.input or event.text),
    )


def _tool_completed(job: Job, event: ev.ToolCompleted, at: float, definition: Definition) -> Job:
    sent = event.content if event.sent is None else event.sent
    job = replace(_attach(job, event.content, "agent"), context=_grown(job.context, sent))
    given = job.calls[event.call_id].input
    if definition.agent.is_load_skill(event.tool) and not (event.is_error or given.get("file")):
        others = (name for name in job.skills if name != given["name"])
        job = replace(job, skills=(*others, given["name"]))
    return open_calls.completed(job, event, at, definition)
