"""The rules of a tool call, from the model's request to its result.

    requested ─► (deferred) ─► queued ─► (approval ─► queued) ─► (started: a write) ─► completed
                               ▲ ▼                                      ▼                  ▲
                          (parked: once)                  (parked: signal), (uncertain) ───┘

The executor validates the arguments before anyone is asked to approve them. `claim` is the last
gate before a side effect, so it checks everything again.
"""

from collections.abc import Sequence
from typing import Any

from longturn.core import limits
from longturn.core.model import events as ev
from longturn.core.model.definition import Effect, ToolSpec
from longturn.core.model.inputs import CallEnded, CallLost, ClaimCall, ResumeCall
from longturn.core.model.state import Call, Job
from longturn.core.model.values import Block
from longturn.core.model.writes import UncertainWrite
from longturn.core.projections import forks
from longturn.core.rules import (
    arguments,
    background,
    dry_runs,
    json_schema,
    once,
    requires,
    results,
    signals,
    sleep,
    subagents,
    uncertain_writes,
)
from longturn.core.rules.draft import Draft

FIX_ARGUMENTS = "Correct the arguments and call it again."
MEET_REQUIREMENT = "Make that call first, and wait for its result."
TRY_ANOTHER_WAY = "This did not happen. Try another way, or tell the user."
OTHER_PREDICATE = "The executor may not have the approval policy that this job started with."
EXECUTOR_LOST = "Its executor died or was cut off."
MISDELIVERY_WAIT = 0.25
WITHOUT_LIMIT = 1e9  # seconds; JSON has no infinity

# A write is given up only if it never started.
_GIVEN_UP: dict[Effect, ev.ErrorKind] = {
    "read": "failed",
    "idempotent": "uncertain",
    "write": "not_run",
}


def request(draft: Draft, uses: list[Block]) -> None:
    """Open a turn's calls, then handle those that need no executor."""
    for use in uses:
        call_id = f"c{draft.job.call_count + 1}"
        given = arguments.of_call(draft.definition, use["name"], use["input"])
        recorded = _recorded(draft, use["name"], given) if draft.job.recorded else None
        draft.emit(
            ev.ToolRequested(call_id=call_id, tool=use["name"], input=given, recorded=recorded)
        )
    for call in [call for call in draft.job.calls.values() if not call.detached]:
        spec = draft.definition.tool(call.tool)
        if spec and _is_allowed(draft.job, call.tool):
            if lacking := _unmet(draft, call, spec):
                results.fail(draft, call, "not_run", lacking, MEET_REQUIREMENT)
            elif background.is_over_limit(draft.job, call):
                error = f"Not run: at most {limits.BACKGROUND_CALLS} background calls may be open."
                results.fail(
                    draft, call, "not_run", error, "Call it again when one of them has ended."
                )
            elif draft.job.dry_run and not (call.recorded or dry_runs.needs_executor(spec)):
                _skip(draft, call, spec)
        elif not spec and (offered := draft.definition.offered(call.tool)):
            if problem := json_schema.violation(call.input, offered["input_schema"]):
                _refuse_arguments(draft, call, problem)
            elif not call.recorded:
                _run_built_in(draft, call)
        else:
            _refuse_unknown(draft, call)


def _is_allowed(job: Job, tool: str) -> bool:
    return job.tools is None or tool in job.tools


def _recorded(draft: Draft, tool: str, given: dict[str, Any]) -> int | None:
    """A call that is about to be refused must not use a result up."""
    job, definition = draft.job, draft.definition
    if definition.agent.is_load_skill(tool):
        return None  # a fork may be there to try a newer version of it
    needs = spec.requires if (spec := definition.tool(tool)) else ()
    if requires.unmet(needs, job, definition, tool, given, draft.now):
        return None
    found = forks.result_for(job, tool, given)
    return found[1] if found else None


def _skip(draft: Draft, call: Call, spec: ToolSpec) -> None:
    if problem := json_schema.violation(call.input, spec.input_schema):
        _refuse_arguments(draft, call, problem)
    else:
        dry_runs.skip(draft, call, would_ask=spec.approval == "always")


def _refuse_arguments(draft: Draft, call: Call, problem: str) -> None:
    results.fail(draft, call, "not_run", f"Invalid arguments: {problem}", FIX_ARGUMENTS)


def _refuse_unknown(draft: Draft, call: Call) -> None:
    offer = draft.definition.offer(draft.job.tools)
    names = [tool["name"] for tool in offer if not tool.get("defer_loading")]
    error = f"There is no tool named {call.tool[:200]!r}."
    results.fail(draft, call, "not_run", error, f"Use one of: {', '.join(names)}.")


def _run_built_in(draft: Draft, call: Call) -> None:
    """`recall`, `load_skill` and `memory` are not here. They stay open, as work for a runner."""
    given = call.input
    if draft.job.dry_run and call.tool in dry_runs.AT_ONCE:
        dry_runs.skip(draft, call, dry_runs.AT_ONCE[call.tool])
    elif call.tool == "send_to_user":
        level = given.get("level", "info")
        draft.emit(ev.MessageSent(call_id=call.id, text=given["text"], level=level))
        results.complete(draft, call, "Delivered.", is_error=False)
    elif call.tool == "ask_user":
        options, timeout = tuple(given.get("options", ())), draft.definition.agent.question_timeout
        draft.emit(
            ev.QuestionAsked(
                call_id=call.id, question=given["question"], options=options, timeout=timeout
            )
        )
    elif call.tool == "sleep":
        sleep.begin(draft, call)
    elif call.tool == "delegate":
        subagents.delegate(draft, call)


def _unmet(draft: Draft, call: Call, spec: ToolSpec) -> str | None:
    job, definition = draft.job, draft.definition
    return requires.unmet(spec.requires, job, definition, call.tool, call.input, draft.now)


def current(job: Job, call_id: str, dispatch: int) -> Call | None:
    """The call, unless it has been dispatched again or is no longer with an executor."""
    call = job.active_calls.get(call_id) if call_id in job.hooks else job.calls.get(call_id)
    live = call and call.dispatch == dispatch and call.stage in ("queued", "started")
    return call if call and live and not call.recorded else None


def in_pool(draft: Draft, call: Call, pool: str) -> bool:
    """Only the call's own pool may claim or answer it."""
    spec = draft.definition.runnable(call.tool)
    return pool == (spec.pool if spec else "")


def _ask_approval(
    draft: Draft,
    call: Call,
    spec: ToolSpec,
    uncertain: Sequence[UncertainWrite],
    reason: str | None = None,
) -> None:
    if draft.job.dry_run:
        dry_runs.skip(draft, call, would_ask=True)
        return
    draft.emit(
        ev.ApprovalRequested(
            call_id=call.id,
            tool=call.tool,
            input=call.input,
            reason=uncertain_writes.warning(uncertain) or reason,
            uncertain_writes=tuple(write.id for write in uncertain),
            timeout=spec.approval_timeout,
        )
    )


def claim(draft: Draft, claim: ClaimCall) -> None:
    """Decide whether an executor may start the call. `granted` gives the answer.

    A hook is no tool, so there is no policy to check.
    """
    call = current(draft.job, claim.call_id, claim.dispatch)
    spec = draft.definition.tool(call.tool) if call else None
    if call is None or spec is None or spec.pool != claim.pool or call.stage == "started":
        return
    if draft.job.ending:
        return  # a background call, which is dispatched again if the job is retried
    writes = "write" in (spec.effect, claim.effect) or claim.once is not None
    uncertain = claim.uncertain_writes if writes else ()
    warned = call.approved and {w.id for w in uncertain} <= set(call.uncertain_writes_shown)
    if not claim.tree.wanted:
        results.fail(
            draft, call, "not_run", "Not run, because the job was stopped.", "Nothing more to do."
        )
    elif lacking := _unmet(draft, call, spec) or claim.unmet:
        results.fail(draft, call, "not_run", lacking, MEET_REQUIREMENT)
    elif draft.job.dry_run and not spec.effect == claim.effect == "read":
        dry_runs.skip(draft, call, would_ask=spec.approval == "always")
    elif claim.once and claim.once.taken:
        once.repeat(draft, call, claim.once)
    elif claim.missing_secret:
        error = (
            f"Not run: it needs the secret {claim.missing_secret}, and the job has no usable one."
        )
        results.fail(
            draft, call, "not_run", error, "Tell the user. Never ask them to type it here."
        )
    elif (uncertain and not warned) or (spec.approval == "always" and not call.approved):
        _ask_approval(draft, call, spec, uncertain)
    elif spec.approval == "ask" and not call.approved and claim.predicate_at != "here":
        if claim.predicate_at == "elsewhere" and call.misdeliveries < limits.CALL_MISDELIVERIES:
            _retry(draft, call, "unavailable", OTHER_PREDICATE, MISDELIVERY_WAIT)
        else:
            _ask_approval(draft, call, spec, (), f"{OTHER_PREDICATE} So a person must decide.")
    elif writes:
        draft.emit(
            ev.ToolStarted(
                call_id=call.id,
                tool=call.tool,
                claim=claim.claim,
                identity=claim.identity,
                clears=tuple(write.id for write in uncertain),
                once=claim.once is not None,
                pauses=claim.pauses or spec.on_uncertain == "pause",
            )
        )
        draft.changes.taken = claim.once.wanted if claim.once else None
    background.detach(draft, call.id, granted=granted(draft.job, claim))


def granted(job: Job, claim: ClaimCall) -> bool:
    call = current(job, claim.call_id, claim.dispatch)
    return call is not None and call.id in job.active_calls and call.claim in (None, claim.claim)


def end(draft: Draft, result: CallEnded) -> None:
    call = current(draft.job, result.call_id, result.dispatch)
    if call is None:
        take = signals.listen if result.outcome == "pending" else uncertain_writes.take_late_answer
        return take(draft, result)
    if call.claim not in (None, result.claim) or not in_pool(draft, call, result.pool):
        return None
    if result.outcome == "ok":
        lost = result.result_lost
        return results.finish(draft, call, result.content, failed=lost, fitted=result.fitted)
    if result.outcome == "pending" and draft.job.dry_run:
        return dry_runs.skip(draft, call, dry_runs.NO_RESULT)
    if result.outcome == "pending":
        return signals.wait(draft, call, result)
    if result.outcome == "error":
        results.mark_identity(draft, call, "freed")
        return results.fail(
            draft, call, "failed", result.error, result.suggestion or TRY_ANOTHER_WAY
        )
    if call.stage == "started":
        return results.declare_uncertain(draft, call, result.outcome, result.error)
    spec = draft.definition.tool(call.tool)
    assert spec is not None, "built-in tools end with ok or error"
    return _end_unstarted(draft, call, spec, result)


def _end_unstarted(draft: Draft, call: Call, spec: ToolSpec, result: CallEnded) -> None:
    if result.outcome == "needs_approval":
        if lacking := _unmet(draft, call, spec):
            results.fail(draft, call, "not_run", lacking, MEET_REQUIREMENT)
        elif result.once and result.once.taken:
            once.repeat(draft, call, result.once)
        else:
            _ask_approval(draft, call, spec, result.uncertain_writes)
        background.detach(draft, call.id)
    elif result.served_elsewhere and call.misdeliveries < limits.CALL_MISDELIVERIES:
        _retry(draft, call, "unavailable", result.error, MISDELIVERY_WAIT)
    elif result.outcome == "invalid":
        _refuse_arguments(draft, call, result.error)
    elif result.outcome == "unavailable":
        advice = "Do without it, or tell the user."
        results.fail(draft, call, "not_run", f"Not run: {result.error}", advice)
    elif spec.effect != "write" and call.attempt <= spec.retries:
        cause: ev.RetryCause = "timeout" if result.outcome == "timeout" else "failed"
        _retry(draft, call, cause, result.error, draft.backoff(call.attempt - 1))
    else:
        _give_up(draft, call, spec, f"The call failed after {call.attempt} tries: {result.error}")


def _retry(draft: Draft, call: Call, cause: ev.RetryCause, message: str, wait: float) -> None:
    draft.emit(
        ev.ToolRetried(call_id=call.id, tool=call.tool, cause=cause, message=message, wait=wait)
    )


def _give_up(draft: Draft, call: Call, spec: ToolSpec, error: str) -> None:
    if spec.effect == "idempotent":
        error += " It may have taken effect."
    kind = _GIVEN_UP[spec.effect]
    results.fail(draft, call, kind, error, "Try again later or another way, or tell the user.")


def resume(draft: Draft, resume: ResumeCall) -> None:
    """Queue a parked call again. Its next claim finds out what has changed."""
    call = draft.job.calls.get(resume.call_id)
    if call and call.is_parked("once") and call.dispatch == resume.dispatch:
        draft.emit(ev.ToolResumed(call_id=call.id, tool=call.tool))


def alone_seconds(call: Call) -> float:
    """For how long an executor must keep other calls away from this one.

    One loss is usually nobody's fault. The last try has no limit, so that a call is given up only
    after a death that no other call can have caused.
    """
    if call.losses + 1 >= limits.CALL_LOSSES:
        return WITHOUT_LIMIT
    return limits.ALONE_SECONDS if call.losses >= limits.SUSPECT_LOSSES else 0.0


def lose(draft: Draft, lost: CallLost) -> None:
    call = current(draft.job, lost.call_id, lost.dispatch)
    spec = draft.definition.tool(call.tool) if call else None
    if call is None or spec is None:
        return
    if call.stage == "started":
        results.declare_uncertain(draft, call, "lease_lost", "its executor died or was cut off.")
    elif call.losses + 1 < limits.CALL_LOSSES:
        _retry(draft, call, "lease_lost", EXECUTOR_LOST, 0.0)
    else:
        _give_up(draft, call, spec, f"{limits.CALL_LOSSES} executors died running this call.")
