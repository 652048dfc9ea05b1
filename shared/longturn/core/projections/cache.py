"""How events change what a job knows of its entry in the prompt cache."""

from msgspec.structs import replace

from longturn.core.model import events as ev
from longturn.core.model.cache import TIMINGS, CacheEntry
from longturn.core.model.state import Job


def requested(job: Job, event: ev.TurnStarted, at: float) -> CacheEntry:
    before, lifetime = job.cache, event.cache or ("5m" if event.effort == "low" else "1h")
    # A runner drops a timer that it has no use for, but not before its first refresh is due.
    lasts = lifetime == before.lifetime and at < before.asked_at + before.timing.refresh
    timer = (lasts and before.timer) or (job.seq, at + TIMINGS[lifetime].refresh)
    return CacheEntry(
        lifetime=lifetime,
        asked_at=at,
        refreshed_at=before.refreshed_at,
        by_effort=event.cache is None,
        timer=timer if event.keeps_warm else None,
        shared=before.shared,
        hour_until=event.hour_until or before.hour_until,
        missed=before.missed,
    )


def answered(job: Job, used: ev.Usage) -> CacheEntry:
    missed = not (used.cache_read_input_tokens or used.cache_creation_input_tokens)
    shared = job.cache.shared if job.attempts > 1 else used.cache_read_input_tokens
    return replace(job.cache, missed=missed, shared=shared)


def refreshed(before: CacheEntry, event: ev.CacheRefreshed, at: float) -> CacheEntry:
    if at - event.seconds < before.asked_at:
        # It was of an earlier request's entry, and is noted only so that it is not charged twice.
        return replace(before, refreshed_at=max(before.refreshed_at, at - event.seconds))
    return replace(
        before,
        refreshed_at=at - event.seconds,
        refreshes=before.refreshes + 1,
        missed=event.usage.cache_read_input_tokens * 2 <= event.usage.total,
    )


def compacted(before: CacheEntry, event: ev.ContextCompacted) -> CacheEntry:
    removed = event.tokens_before - event.tokens_after
    return replace(before, hour_until=max(before.hour_until - removed, 0), timer=None)
