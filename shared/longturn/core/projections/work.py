"""Which work items a job needs, given its state and its newest events."""

from collections.abc import Sequence

from longturn.core.model import events as ev
from longturn.core.model import work
from longturn.core.model.definition import Definition
from longturn.core.model.state import Call, Job
from longturn.core.model.work import WorkItem

_ENDINGS = (ev.JobCompleted, ev.JobFailed, ev.JobCancelled)

# The events that become notifications. A subagent's ending concerns only its parent.
NOTIFIED_FOR_ANY_JOB = (
    *(ev.MessageSent, ev.ApprovalRequested, ev.QuestionAsked),
    *(ev.ToolUncertain, ev.ToolEscalated, ev.ToolContradicted),
)
NOTIFIED_FOR_ROOTS = (
    *(*NOTIFIED_FOR_ANY_JOB, *_ENDINGS),
    *(ev.JobCheckin, ev.JobReplied, ev.ScheduleSkipped),
)


def changed_work(
    before: Job | None, job: Job, definition: Definition
) -> tuple[list[WorkItem], list[WorkItem]]:
    """The derived work items to add or replace, and those to remove."""
    old_calls, new_calls = before.active_calls if before else {}, job.active_calls
    # Most calls of a wide turn are the very same objects, and deriving their items would be slow.
    changed = [call for key, call in new_calls.items() if old_calls.get(key) is not call]
    outdated = [call for key, call in old_calls.items() if new_calls.get(key) is not call]
    old = _derived_work(before, outdated, definition) if before else {}
    new = _derived_work(job, changed, definition)
    added = [item for key, item in new.items() if old.get(key) != item]
    return added, [item for key, item in old.items() if key not in new]


def _derived_work(job: Job, calls: list[Call], definition: Definition) -> dict[str, WorkItem]:
    """By key. It is a function of the state, so no rule can forget to add or remove an item."""
    items = [item for call in calls if (item := _for_call(job, call, definition))]
    if not (job.ending or job.holds_back_turn):
        items.append(
            work.TurnWork(
                job=job.id,
                model=job.model,
                attempts=job.attempts,
                not_before=job.turn.not_before,
                holder=job.turn.runner,
            )
        )
    if (at := job.start_at or job.detach_at) and not job.ending:
        items.append(work.ExpiryWork(job=job.id, call_id=work.JOB_TIMER, not_before=at))
    if job.check_in_seconds and not job.ending:
        due = job.checked_in_at + job.check_in_seconds
        items.append(work.CheckInWork(job=job.id, not_before=due))
    if job.cache.timer and not job.ending:
        seq, due = job.cache.timer
        items.append(work.RefreshWork(job=job.id, seq=seq, not_before=due))
    return {item.key: item for item in items}


def _for_call(job: Job, call: Call, definition: Definition) -> WorkItem | None:
    if key := call.parking and call.parking.key:  # its duty keeps the deadline too
        key = work.signal_key(job.owner, key) if call.is_parked("signal") else key
        return work.ParkedWork(job=job.id, call_id=call.id, waits_for=key, dispatch=call.dispatch)
    if call.stage in ("approval", "question", "parked") and call.expires_at is not None:
        return work.ExpiryWork(job=job.id, call_id=call.id, not_before=call.expires_at)
    if call.stage not in ("queued", "started"):
        return None
    if call.recorded or (spec := definition.runnable(call.tool)) is None:
        return work.BuiltInWork(job=job.id, call_id=call.id, dispatch=call.dispatch)
    return work.CallWork(
        job=job.id,
        call_id=call.id,
        pool=spec.pool,
        dispatch=call.dispatch,
        not_before=call.not_before,
        holder=call.claim,
    )


def outbox_entries(before: Job | None, job: Job, events: Sequence[ev.Event]) -> list[WorkItem]:
    """What must follow the commit of `events`, which took the job from `before` to `job`."""
    first = job.seq - len(events) + 1
    notified = NOTIFIED_FOR_ANY_JOB if job.parent else NOTIFIED_FOR_ROOTS
    # A dry run's events are not stored on the bus, and nobody is notified of them.
    entries: list[WorkItem] = [] if job.dry_run else [work.PublishWork(job=job.id, seq=first)]
    for seq, event in enumerate(() if job.dry_run else events, first):
        settles_itself = isinstance(event, ev.ToolUncertain) and event.reconciling
        if isinstance(event, notified) and not settles_itself:
            entries.append(work.NotifyWork(job=job.id, seq=seq))
    if job.in_tree:
        children = sorted(_subagents_to_sync(before, job, events))
        entries += [work.SubagentWork(job=job.id, seq=first, child=child) for child in children]
    return entries


def _subagents_to_sync(before: Job | None, job: Job, events: Sequence[ev.Event]) -> set[str]:
    changed = _children(job) ^ _children(before)
    if before and before.ending and not job.ending:
        changed |= _children(job)
    if before and job.only_delegates and not before.only_delegates:
        changed |= _children(job)  # one of them may have run out of money meanwhile
    if job.parent and any(isinstance(event, _ENDINGS) for event in events):
        changed.add(job.id)
    return changed


def _children(job: Job | None) -> set[str]:
    return {call.child for call in job.calls.values() if call.child} if job else set()
