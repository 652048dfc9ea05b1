"""How events change the calls and hooks that are open, and the writes that pause a job."""

from typing import Any

from msgspec.structs import replace

from longturn.core import limits
from longturn.core.model import events as ev
from longturn.core.model.definition import Definition
from longturn.core.model.log import seconds_of
from longturn.core.model.state import Call, Job, Parking, PausingWrite
from longturn.core.model.values import Content, remember
from longturn.core.projections import facts, loop_history

# An executor usually says sooner whether a background call needs approval, or has started.
DETACH_SECONDS = 1.0


def with_call(job: Job, call_id: str, **changes: Any) -> Job:
    if hook := job.hooks.get(call_id):
        return replace(job, hooks={**job.hooks, call_id: replace(hook, **changes)})
    return replace(job, calls={**job.calls, call_id: replace(job.calls[call_id], **changes)})


def requested(job: Job, event: ev.ToolRequested, at: float, definition: Definition) -> Job:
    call = Call(
        id=event.call_id, tool=event.tool, input=event.input, since=at, recorded=event.recorded
    )
    spec = None if event.recorded else definition.tool(call.tool)
    if (spec and spec.sequential) or definition.agent.is_memory(call.tool):
        behind = any(other.sequential for other in job.calls.values())
        call = replace(call, sequential=True, stage="deferred" if behind else "queued")
    if spec and spec.background:
        call, job = replace(call, background=True), replace(job, detach_at=at + DETACH_SECONDS)
    calls, width = {**job.calls, call.id: call}, job.turn_width + 1
    return replace(job, calls=calls, call_count=job.call_count + 1, turn_width=width)


def detached(job: Job, event: ev.ToolDetached) -> Job:
    job = _with_detach_timer(with_call(job, event.call_id, detached=True))
    history = loop_history.record_detached(job.loop_history, last=not job.awaits_results)
    return replace(job, loop_history=history)


def completed(job: Job, event: ev.ToolCompleted, at: float, definition: Definition) -> Job:
    calls = dict(job.calls)
    call = calls.pop(event.call_id)
    following = next((c for c in calls.values() if c.sequential), None) if call.sequential else None
    if following and following.stage == "deferred":
        calls[following.id] = replace(following, stage="queued", since=at)
    result = None if event.is_error else event.content
    job = replace(
        job,
        calls=calls,
        errors=job.errors + event.is_error,
        facts=facts.learn(job, definition, call.tool, call.input, result, at),
    )
    if call.detached:
        return replace(job, unread=True)
    history = loop_history.record(job.loop_history, call, event, at, last=not job.awaits_results)
    return replace(_with_detach_timer(job), loop_history=history)


def _with_detach_timer(job: Job) -> Job:
    if job.detach_at and not any(c.background and not c.detached for c in job.calls.values()):
        return replace(job, detach_at=None)
    return job


def started(job: Job, event: ev.ToolStarted, at: float) -> Job:
    if event.clears:
        left = tuple(write for write in job.inherited_writes if write.id not in event.clears)
        job = replace(job, has_uncertain_writes=True, inherited_writes=left)
    return with_call(
        job,
        event.call_id,
        stage="started",
        since=at,
        claim=event.claim,
        identity=event.identity,
        once=event.once,
        pauses=event.pauses,
    )


def retried(job: Job, event: ev.ToolRetried | ev.HookRetried, at: float) -> Job:
    call = job.call(event.call_id)
    assert call
    again = {"since": at, "dispatch": call.dispatch + 1, "not_before": at + event.wait}
    if event.cause == "not_yet":
        return with_fresh_tries(with_call(job, call.id, **again), call)
    return with_call(
        replace(job, errors=job.errors + 1),
        call.id,
        attempt=call.attempt + (event.cause in ("failed", "timeout")),
        losses=call.losses + (event.cause == "lease_lost"),
        misdeliveries=call.misdeliveries + (event.cause == "unavailable"),
        **again,
    )


def with_fresh_tries(job: Job, call: Call) -> Job:
    return with_call(job, call.id, attempt=1, losses=0, misdeliveries=0)


def parked(job: Job, event: ev.ToolParked, at: float) -> Job:
    parking = Parking(kind=event.kind, key=event.key, detail=event.detail)
    call = job.calls.get(event.call_id)
    if call is None or call.stage == "uncertain":
        return _listening(job, event, parking, at)
    until = seconds_of(event.until) if event.until else None
    return with_call(job, call.id, stage="parked", since=at, parking=parking, expires_at=until)


def _listening(job: Job, write: ev.ToolEvent, parking: Parking, at: float) -> Job:
    # No real dispatch has this number, so its work item replaces that of the call, and is due.
    listener = Call(id=write.call_id, tool=write.tool, input={}, since=at, dispatch=-1)
    listener = replace(listener, stage="parked", parking=parking)
    listeners = remember(job.listeners, listener.id, listener, limits.REMEMBERED_LISTENERS)
    return replace(job, listeners=listeners)


def resumed(job: Job, event: ev.ToolResumed, at: float) -> Job:
    dispatch = job.calls[event.call_id].dispatch + 1
    return with_call(job, event.call_id, stage="queued", since=at, parking=None, dispatch=dispatch)


def uncertain(job: Job, event: ev.ToolUncertain, at: float) -> Job:
    call = job.calls[event.call_id]
    if call.parking and call.parking.key:
        job = _listening(job, event, call.parking, at)
    if call.pauses:
        write = PausingWrite(tool=event.tool, since=at)
        job = replace(job, paused_by={**job.paused_by, event.call_id: write})
    return with_call(
        replace(job, has_uncertain_writes=True),
        event.call_id,
        stage="uncertain",
        since=at,
        parking=None,
        expires_at=None,
        reason=event.message,
        may_be_running=event.cause in ("timeout", "lease_lost"),
    )


def settled(
    job: Job,
    event: ev.ToolResolved | ev.ToolLate,
    result: Content | None,
    at: float,
    definition: Definition,
) -> Job:
    """`result` is None if the write did not happen, which leaves any later call's fact alone."""
    paused_by, listeners = (
        _without(each, event.call_id) for each in (job.paused_by, job.listeners)
    )
    job = replace(job, paused_by=paused_by, listeners=listeners)
    if result is None or event.input is None:
        return job
    # For `max_age`, the fact is as old as the write.
    happened_at = at - event.unsettled_seconds
    learned = facts.learn(job, definition, event.tool, event.input, result, happened_at)
    return replace(job, facts=learned)


def contradicted(job: Job, event: ev.ToolContradicted, at: float, definition: Definition) -> Job:
    if event.happened:
        return job
    return replace(job, facts=facts.learn(job, definition, event.tool, event.input, None, at))


def hook_requested(job: Job, event: ev.HookRequested, at: float) -> Job:
    hook = Call(id=event.call_id, tool=event.tool, input=event.input, since=at, of=event.of)
    return replace(job, hooks={**job.hooks, hook.id: hook})


def hook_completed(job: Job, event: ev.HookCompleted) -> Job:
    return replace(job, hooks=_without(job.hooks, event.call_id))


def _without(known: dict[str, Any], key: str) -> dict[str, Any]:
    return {other: value for other, value in known.items() if other != key}
