"""The core's entry point. Takes a job's state and an input; returns new events and work."""

from collections.abc import Sequence
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from longturn.core import limits
from longturn.core.model import content, inputs
from longturn.core.model.definition import Definition
from longturn.core.model.events import (
    CallRecorded,
    Event,
    Failure,
    JobCancelled,
    JobCheckin,
    JobCompleted,
    JobFailed,
    JobSubmitted,
    ToolCompleted,
)
from longturn.core.model.state import Context, Job
from longturn.core.model.values import Content, Sealed
from longturn.core.model.work import WorkItem
from longturn.core.model.writes import Changes, UncertainWrite
from longturn.core.projections import work
from longturn.core.rules import (
    caching,
    calls,
    check_ins,
    dry_runs,
    hooks,
    loops,
    memory,
    once,
    schedules,
    signals,
    sleep,
    subagents,
    timers,
    turns,
    uncertain_writes,
    user_commands,
)
from longturn.core.rules.draft import Draft, Refusal

_REPORTS = (JobCompleted, JobFailed, JobCancelled, JobCheckin)


class Decision(Struct, frozen=True):
    """What to commit. It has no events if the input was a duplicate, stale or refused."""

    job: Job
    events: Sequence[Event] = ()
    added: Sequence[WorkItem] = ()  # new, or replacing the work of the same key
    removed: Sequence[WorkItem] = ()
    refusal: Refusal | None = None
    changes: Changes | None = None
    secrets: Sealed | None = None  # new, or replacing those of the same names

    @property
    def reports_unsettled(self) -> bool:
        """Whether it has an ending or a check-in that may have unsettled writes to list."""
        return self.job.may_have_unsettled and any(isinstance(e, _REPORTS) for e in self.events)


def submit(
    job_id: str,
    request: JobSubmitted,
    fitted: Content,
    definition: Definition,
    now: float,
    secrets: Sealed | None = None,
    recorded: Sequence[CallRecorded] = (),
) -> Decision:
    """Begin a job. `fitted` is its input, with the media made fit for the model."""
    sent = content.for_model(fitted, Context(), limits.MESSAGE_CHARS) or content.BLANK
    event = replace(
        request, sent=None if sent == request.input else sent, secrets=tuple(sorted(secrets or ()))
    )
    draft = Draft.of_new(job_id, event, definition, now)
    for result in recorded:
        draft.emit(result)
    return begun(draft, secrets)


def begun(draft: Draft, secrets: Sealed | None) -> Decision:
    """The decision that creates a job with the draft's events."""
    job, events = draft.job, draft.events
    added, _ = work.changed_work(None, job, draft.definition)
    return Decision(job, events, added + work.outbox_entries(None, job, events), secrets=secrets)


def submit_failed(submitted: Decision, failure: Failure, definition: Definition) -> Decision:
    """The same new job, failed before it could do anything."""
    draft = Draft(submitted.job, definition, submitted.job.created_at)
    draft.fail(failure.code, failure.message)
    events = [*submitted.events, *draft.events]
    return Decision(draft.job, events, work.outbox_entries(None, draft.job, events))


def decide(
    job: Job,
    definition: Definition,
    happened: inputs.Input,
    now: float,
    then: inputs.StartTurn | None = None,
) -> Decision:
    """Apply `happened`. With `then`, a turn that becomes due starts in the same decision."""
    draft = Draft(job, definition, now)
    refusal = _route(draft, happened)
    if not draft.events:
        return Decision(job, refusal=refusal)
    results = [event for event in draft.events if isinstance(event, ToolCompleted)]
    if any(result.background for result in results):
        sleep.wake_all(draft, "the end of a background call")
    elif results and draft.job.awaits_turn:
        loops.guard(draft)
    # The other jobs of a tree or of an owner have a say in whether a turn starts.
    if then and not (draft.job.in_tree or job.owner):
        turns.start(draft, then)
    added, removed = work.changed_work(job, draft.job, definition)
    added += work.outbox_entries(job, draft.job, draft.events)
    return Decision(
        draft.job,
        draft.events,
        added,
        removed,
        refusal,
        draft.changes or None,
        draft.secrets or None,
    )


def with_unsettled(decision: Decision, stored: Sequence[UncertainWrite]) -> Decision:
    """List the job's unsettled writes in the ending or check-in. No rule depends on that list."""
    listed = uncertain_writes.unsettled(decision.job, stored, decision.changes or Changes())
    events = [
        replace(event, uncertain=listed) if isinstance(event, _REPORTS) else event
        for event in decision.events
    ]
    return replace(decision, events=events)


def _route(draft: Draft, happened: inputs.Input) -> Refusal | None:
    match happened:
        case inputs.ReplyReceived():
            turns.receive(draft, happened)
        case inputs.CallEnded() if happened.call_id in draft.job.hooks:
            hooks.end(draft, happened)
        case inputs.CallEnded():
            calls.end(draft, happened)
        case inputs.StartTurn():
            turns.start(draft, happened)
        case inputs.ClaimCall():
            calls.claim(draft, happened)
        case inputs.TurnFaulted():
            turns.fault(draft, happened)
        case inputs.TurnLost():
            turns.lose(draft, happened)
        case inputs.RefreshAnswered():
            caching.record(draft, happened)
        case inputs.CallLost() if happened.call_id in draft.job.hooks:
            hooks.lose(draft, happened)
        case inputs.CallLost():
            calls.lose(draft, happened)
        case inputs.RecordedResult():
            dry_runs.take_recorded(draft, happened)
        case inputs.MemoryRead():
            memory.run(draft, happened)
        case inputs.ChildEnded():
            subagents.end(draft, happened)
        case inputs.ResumeCall():
            calls.resume(draft, happened)
        case inputs.Signal():
            return signals.receive(draft, happened)
        case inputs.Expire():
            timers.fire(draft, happened)
        case inputs.Wake():
            return timers.wake(draft, happened)
        case inputs.CheckIn():
            check_ins.check_in(draft, happened)
        case inputs.SkipFiring():
            schedules.announce_skip(draft, happened)
        case inputs.SendMessage():
            return user_commands.send(draft, happened)
        case inputs.Approve():
            return user_commands.approve(draft, happened)
        case inputs.Deny():
            return user_commands.deny(draft, happened)
        case inputs.Answer():
            return user_commands.answer(draft, happened)
        case inputs.Resolve():
            return uncertain_writes.resolve(draft, happened)
        case inputs.ReleaseIdentity():
            return once.release(draft, happened)
        case inputs.Cancel():
            return user_commands.cancel(draft, happened)
        case inputs.Retry():
            return user_commands.retry(draft, happened)
        case _:
            assert_never(happened)
    return None
