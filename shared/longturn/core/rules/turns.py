"""The rules of a model turn: when one starts, and what its reply or its fault leads to."""

import re
from typing import Any

from longturn.core import limits
from longturn.core.model import content
from longturn.core.model import events as ev
from longturn.core.model.events import Failure
from longturn.core.model.inputs import (
    JobTree,
    OwnerStanding,
    ReplyReceived,
    StartTurn,
    TurnFaulted,
    TurnLost,
    UsageCost,
)
from longturn.core.model.state import Job
from longturn.core.projections.turns import RESUMPTION_REFUSED
from longturn.core.rules import (
    caching,
    calls,
    compaction,
    final_answer,
    grading,
    owners,
    redefinition,
)
from longturn.core.rules.draft import Draft

CUT_NOTE = "[Cut to fit the context window. `recall` has the rest.]"
_MEDIA = re.compile(r"image|document|pdf|source|media", re.IGNORECASE)
CONTAINER_NOTE = "[Your last reply was dropped, because its server tools could not be resumed.]"
CALLS_NOTE = "These calls of it have been handled already, with these outcomes:"
RETRIED_STOPS = ("schema_enforcement_failed", "server_timeout")
STORED_STOPS = ("end_turn", "stop_sequence", "tool_use", "pause_turn")


def over_budget(job: Job, tree: JobTree, owner: OwnerStanding) -> Failure | None:
    spent = job.cost_usd + tree.spent_usd
    budget = tree.budget_usd if job.parent else job.budget_usd
    if budget is None or spent < budget:
        return owners.over_budget(owner)
    which = f" the root job, {job.root}," if job.parent else ""
    message = f"Spent ${round(spent, 4):g} of a budget of ${budget:g}."
    return Failure("budget_exceeded", f"{message} Retry{which} with a higher budget_usd.")


def start(draft: Draft, start: StartTurn) -> None:
    job = draft.job
    if not job.awaits_turn or draft.now < job.turn.not_before:
        return
    redefinition.apply_if_due(draft)
    if draft.job.model != job.model:
        return  # the turn goes to the queue of its new model
    job = draft.job
    grades = bool(job.ungraded) and not job.unread
    if not start.tree.wanted:
        draft.emit(ev.JobCancelled())
    elif failure := over_budget(job, start.tree, start.owner) or owners.unpriced(job, start):
        draft.emit(ev.JobFailed(error=failure))
    elif job.parent and job.budget_usd and job.cost_usd >= job.budget_usd:
        draft.fail("subagent_budget_exceeded", f"It spent its own budget of ${job.budget_usd:g}.")
    elif job.turns_since_message >= job.max_turns and not grades:
        message = f"The agent reached max_turns, which is {job.max_turns}. Retry to give it more."
        draft.fail("max_turns", message)
    elif not owners.must_queue(job, start.owner):
        _begin(draft, start, grades)


def _begin(draft: Draft, start: StartTurn, grades: bool) -> None:
    job, model = draft.job, start.capabilities(draft.job.model)
    resuming = job.turn.resumable
    compacting = not (grades or resuming) and compaction.is_due(job, model, start.compact_at)
    # The API takes no refresh of a request that has a budget for thinking.
    keeps_warm = start.keeps_warm and model.thinking != "budget"
    earned = caching.hour_until(job, start.cache_prices(job.model), keeps_warm, draft.now)
    draft.emit(
        ev.TurnStarted(
            turn=job.turns + 1,
            attempt=job.turn.attempt + 1,
            effort=job.effort,
            model=job.model,
            runner=start.runner,
            compacting=compacting,
            grading=grades,
            summary=compaction.request(job, model) if compacting else None,
            place=owners.place_for(job, start.owner),
            results_only=job.context.reply_unfinished or resuming,
            resuming=resuming,
            cache=caching.lifetime(draft, earned, compacting),
            keeps_warm=keeps_warm,
            hour_until=earned,
        )
    )


def _holds_lease(job: Job, attempts: int) -> bool:
    return job.turn.runner is not None and job.attempts == attempts


def _retry(
    draft: Draft, failure: Failure, cost: UsageCost, wait: float = 0.0, **changes: Any
) -> None:
    draft.emit(
        ev.TurnRetried(
            turn=draft.job.turns + 1,
            attempt=draft.job.turn.attempt,
            cause=failure.code,
            message=failure.message,
            request_id=failure.request_id,
            wait=wait,
            usage=cost.usage,
            cost_usd=cost.cost_usd,
            **changes,
        )
    )


def interrupt(draft: Draft, cause: str, text: str, cost: UsageCost) -> None:
    draft.emit(
        ev.TurnInterrupted(
            turn=draft.job.turns + 1,
            attempt=draft.job.turn.attempt,
            cause=cause,
            text=text,
            usage=cost.usage,
            cost_usd=cost.cost_usd,
        )
    )


def _give_up(draft: Draft, failure: Failure, text: str, cost: UsageCost) -> None:
    if draft.job.turn.grading:
        grading.conclude(draft, ev.Grade("error", f"The grader failed: {failure.message}"), cost)
    else:
        interrupt(draft, failure.code, text, cost)
        draft.emit(ev.JobFailed(error=failure))


def _retry_counted(draft: Draft, failure: Failure, text: str, cost: UsageCost, wait: float) -> None:
    if draft.job.turn.failures + 1 < limits.TURN_FAILURES:
        _retry(draft, failure, cost, wait, counted=True)
    else:
        message = f"{failure.message} (gave up after {limits.TURN_FAILURES} attempts)"
        _give_up(draft, Failure(failure.code, message, failure.request_id), text, cost)


def lose(draft: Draft, lost: TurnLost) -> None:
    if not _holds_lease(draft.job, lost.attempts):
        return
    if lost.released:
        _retry(draft, Failure("shutdown", "Its runner's grace period ran out."), lost.cost)
    else:
        failure = Failure("lease_lost", "Its runner died or was cut off.")
        _retry_counted(draft, failure, "", lost.cost, 0.0)


def fault(draft: Draft, fault: TurnFaulted) -> None:
    job, failure, cost = draft.job, fault.failure, fault.cost
    if not _holds_lease(job, fault.attempts):
        return
    wait = draft.backoff(job.turn.retries, fault.retry_after)
    if fault.kind == "wait":
        _retry(draft, failure, cost, wait)
    elif job.turn.resumable and fault.kind != "retry":
        _retry(draft, Failure(RESUMPTION_REFUSED, failure.message, failure.request_id), cost)
    elif not job.turn.grading and _repair(draft, fault):
        return
    elif fault.kind == "retry":
        _retry_counted(draft, failure, fault.text, cost, wait)
    elif job.turn.compacting:
        _retry(draft, Failure("summary_failed", failure.message, failure.request_id), cost)
    else:
        _give_up(draft, failure, fault.text, cost)


def _repair(draft: Draft, fault: TurnFaulted) -> bool:
    """Change what the API refused, and try again. False if nothing is left to change."""
    turn, context = draft.job.turn, draft.job.context
    kind, failure, cost = fault.kind, fault.failure, fault.cost
    if kind == "overflow" and draft.job.turns and not turn.trimmed:
        # The API refused this input, so changing its newest part breaks no signature.
        draft.emit(ev.ContextTrimmed(note=CUT_NOTE, chars=limits.TRIMMED_CHARS))
        _retry(draft, failure, cost)
    elif kind == "mismatch" and not context.drop_mismatched_thinking:
        _retry(draft, failure, cost)
    elif kind in ("mismatch", "thinking") and not turn.thinking_dropped:
        _retry(draft, failure, cost, drop_thinking=True)
    elif kind == "invalid" and context.fresh_media and _MEDIA.search(failure.message):
        reason = content.excerpt(failure.message, limits.TRIMMED_CHARS)
        note = f"[Left out, because the API refused an image or a document here: {reason}]"
        draft.emit(ev.ContextTrimmed(note=note, only=fault.refused_medium))
        _retry(draft, failure, cost)
    elif _container_is_gone(draft.job, fault):
        _retry(draft, failure, cost, drop_container=True)
        if context.reply_unfinished:
            draft.emit(ev.ContextTrimmed(note=_container_note(fault), abandon=True))
    else:
        return False
    return True


def _container_is_gone(job: Job, fault: TurnFaulted) -> bool:
    context = job.context
    if job.turn.compacting or not (context.container or context.reply_unfinished):
        return False
    if context.reply_unfinished and context.replies_abandoned >= limits.ABANDONED_REPLIES:
        return False
    # The API may answer a container that it has reclaimed with a bare 500, every time.
    failing = fault.failure.code == "api_error" and job.turn.failures + 1 >= limits.CONTAINER_ERRORS
    return fault.kind == "container" or (failing and context.container is not None)


def _container_note(fault: TurnFaulted) -> str:
    """The model must learn what its calls did, or it would make them again."""
    if not fault.unfinished_calls:
        return CONTAINER_NOTE
    handled = content.excerpt(fault.unfinished_calls, limits.EXCERPT_CHARS)
    return f"{CONTAINER_NOTE} {CALLS_NOTE}\n{handled}"


def receive(draft: Draft, reply: ReplyReceived) -> None:
    if not _holds_lease(draft.job, reply.attempts):
        return
    uses = [block for block in reply.content if block["type"] == "tool_use"]
    if draft.job.turn.compacting:
        _receive_summary(draft, reply)
    elif draft.job.turn.grading:
        _receive_grade(draft, reply)
    elif reply.stop_reason in STORED_STOPS and (uses or reply.stop_reason != "tool_use"):
        _store(draft, reply)
        if uses:
            calls.request(draft, uses)
        elif not (draft.job.context.reply_unfinished or draft.job.unread):
            final_answer.conclude(draft, reply.content)
    else:
        _discard(draft, reply)


def _store(draft: Draft, reply: ReplyReceived) -> None:
    job, usage = draft.job, reply.cost.usage or ev.Usage()
    sent = content.for_replay(reply.content, reply.used_ids, f"toolu_{job.nonce}_{job.seq}")
    draft.emit(
        ev.TurnCompleted(
            turn=job.turns + 1,
            model=reply.model,
            content=reply.content,
            stop_reason=reply.stop_reason,
            usage=usage,
            cost_usd=reply.cost.cost_usd,
            context_tokens=reply.context_tokens,
            container=reply.container,
            sent=None if sent == reply.content else sent,
        )
    )


def _discard(draft: Draft, reply: ReplyReceived) -> None:
    """Handle an incomplete reply. It is no turn, so none of its calls runs."""
    job, reason, cost = draft.job, reply.stop_reason, reply.cost
    text = content.text_of(reply.content)

    def failure(code: str, message: str) -> Failure:
        return Failure(code, message, reply.request_id)

    if reply.resumption_token:
        _resume(draft, reply, reply.resumption_token)
    elif reason == "max_tokens":
        cut = failure(
            reason, f"The reply was cut at {min(job.max_tokens, reply.max_output):,} tokens."
        )
        if more := _more_tokens(job, reply):
            _retry(draft, cut, cost, max_tokens=more)
        else:
            _give_up(draft, cut, text, cost)
    elif reason == "refusal":
        category = (reply.stop_details or {}).get("category") or "no category given"
        refused = failure(reason, f"{job.model} refused to go on ({category}).")
        if model := _next_fallback(draft):
            _retry(draft, refused, cost, model=model)
        else:
            _give_up(draft, refused, "", cost)
    elif reason == "model_context_window_exceeded":
        full = failure("context_overflow", "The reply did not fit in the model's context window.")
        if job.turns and not job.turn.overflows:
            _retry(draft, full, cost)
        else:
            _give_up(draft, full, text, cost)
    elif reason in RETRIED_STOPS or reason == "tool_use":
        broken = failure(reason, f"The reply stopped with {reason}, and has no usable turn.")
        _retry_counted(draft, broken, text, cost, draft.backoff(job.turn.retries))
    else:
        unknown = failure("unknown_stop_reason", f"The reply stopped with {reason[:100]!r}.")
        _give_up(draft, unknown, text, cost)


def _resume(draft: Draft, reply: ReplyReceived, token: str) -> None:
    job, cost = draft.job, reply.cost
    if job.turn.resumptions < limits.RESUMPTIONS:
        cut = Failure(reply.stop_reason, "The reply was cut, and is continued.", reply.request_id)
        kept = ev.Resumption(reply.content, token, reply.container)
        _retry(draft, cut, cost, max_tokens=_more_tokens(job, reply), resumption=kept)
    else:
        why = f"The reply was continued {limits.RESUMPTIONS} times, and has still not ended."
        failure = Failure(reply.stop_reason, why, reply.request_id)
        _give_up(draft, failure, content.text_of(reply.content), cost)


def _next_fallback(draft: Draft) -> str | None:
    models = list(dict.fromkeys(draft.definition.agent.fallback_models))
    model = draft.job.model
    return next(iter(models[models.index(model) + 1 :] if model in models else models), None)


def _more_tokens(job: Job, reply: ReplyReceived) -> int | None:
    """A higher `max_tokens`, if the reply was cut for lack of them and the model has more."""
    if reply.stop_reason != "max_tokens" or job.max_tokens >= reply.max_output:
        return None
    return min(job.max_tokens * 2, reply.max_output)


def _receive_grade(draft: Draft, reply: ReplyReceived) -> None:
    if grade := grading.grade_in(reply):
        grading.conclude(draft, grade, reply.cost)
    else:
        failure = Failure("no_grade", "Its reply has no verdict.", reply.request_id)
        _retry_counted(draft, failure, "", reply.cost, 0.0)


def _receive_summary(draft: Draft, reply: ReplyReceived) -> None:
    if compacted := compaction.replacement(draft, reply):
        draft.emit(compacted)
        return
    if reply.stop_reason == "model_context_window_exceeded" and not draft.job.turn.trimmed:
        draft.emit(ev.ContextTrimmed(note=CUT_NOTE, chars=limits.TRIMMED_CHARS))
    message = f"The reply stopped with {reply.stop_reason[:100]!r} and has no summary."
    failure = Failure("summary_failed", message, reply.request_id)
    _retry(draft, failure, reply.cost, max_tokens=_more_tokens(draft.job, reply))
