"""How the events of turns change a job's state."""

from msgspec.structs import replace

from longturn.core import limits
from longturn.core.model import content
from longturn.core.model import events as ev
from longturn.core.model.state import Context, Job, Turn
from longturn.core.projections import cache

NEARLY_FULL = 0.8
RESUMPTION_REFUSED = "resumption_refused"


def charged(job: Job, event: ev.AttemptEnded | ev.CacheRefreshed) -> Job:
    if event.usage is None:
        return job
    cost = round(job.cost_usd + (event.cost_usd or 0.0), 9)
    unpriced = job.unpriced or event.cost_usd is None
    return replace(job, usage=job.usage + event.usage, cost_usd=cost, unpriced=unpriced)


def started(job: Job, event: ev.TurnStarted, at: float) -> Job:
    turn = replace(
        job.turn,
        attempt=event.attempt,
        runner=event.runner,
        since=at,
        seq=job.seq,
        compacting=event.compacting,
        grading=event.grading,
        summary=event.summary,
        resumable=event.resuming,
    )
    if job.ungraded and not event.grading:
        job = replace(job, ungraded=())
    unread = job.unread and event.results_only
    place = job.place if event.place is None else event.place
    return replace(
        job,
        turn=turn,
        attempts=job.attempts + 1,
        unread=unread,
        reply=None,
        place=place,
        cache=job.cache if event.grading else cache.requested(job, event, at),
    )


def retried(job: Job, event: ev.TurnRetried, at: float) -> Job:
    turn, context, is_cut = job.turn, job.context, event.resumption is not None
    failing = turn.failures + event.counted >= limits.RESUMPTION_FAILURES
    refused = event.cause in (RESUMPTION_REFUSED, "context_overflow")
    begins_again = failing or bool(event.model) or refused
    turn = replace(
        turn,
        runner=None,
        since=at,
        not_before=at + event.wait,
        cause=event.cause,
        message=event.message[:300],
        retries=turn.retries + (not is_cut),
        resumable=is_cut or (turn.resumable and not begins_again),
        resumptions=turn.resumptions + is_cut,
        failures=turn.failures + event.counted,
        max_tokens=event.max_tokens or turn.max_tokens,
        summaries_failed=turn.summaries_failed + (event.cause == "summary_failed"),
        overflows=turn.overflows + (event.cause == "context_overflow"),
        thinking_dropped=turn.thinking_dropped or event.drop_thinking,
    )
    if event.drop_container:
        abandoned = context.replies_abandoned + context.reply_unfinished
        context = replace(context, container=None, replies_abandoned=abandoned)
    if event.cause == "summary_failed" and turn.summaries_failed >= limits.COMPACTION_ATTEMPTS:
        context = replace(context, postponed_until=context.tokens * 5 // 4)
    if event.cause == "thinking_mismatch":
        context = replace(context, drop_mismatched_thinking=True)
    model = event.model or job.model
    return replace(job, turn=turn, context=context, model=model, errors=job.errors + (not is_cut))


def completed(job: Job, event: ev.TurnCompleted) -> Job:
    unfinished = content.is_unfinished(event.content, event.stop_reason)
    tokens = event.context_tokens or event.usage.total
    full = max(
        job.context.media_count / limits.MEDIA_COUNT, job.context.media_bytes / limits.MEDIA_BYTES
    )
    cached = max(tokens - event.usage.output_tokens, 0)
    return replace(
        job,
        turn=Turn(),
        turns=event.turn,
        turns_since_message=job.turns_since_message + 1,
        turn_width=0,
        cache=cache.answered(job, event.usage),
        context=replace(
            job.context,
            tokens=tokens,
            cached=cached,
            reply_unfinished=unfinished,
            media_nearly_full=full > NEARLY_FULL,
            fresh_media=False,
            container=event.container or job.context.container,
        ),
    )


def compacted(job: Job, event: ev.ContextCompacted) -> Job:
    context = Context(
        # Messages that came in during the summary are not in it.
        start=job.turn.seq,
        tokens=event.tokens_after,
        drop_mismatched_thinking=job.context.drop_mismatched_thinking,
        container=job.context.container,
    )
    turn = Turn(attempt=job.turn.attempt, overflows=job.turn.overflows, compacted=True)
    return replace(job, context=context, turn=turn, cache=cache.compacted(job.cache, event))
