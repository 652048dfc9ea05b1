"""The rules of the prompt cache: which lifetime a request buys, and how long it is kept warm.

Nobody knows how long a pause will last. So an entry is refreshed until the refreshes have cost what
writing it again would, and then no more: a pause never costs over twice what it had to.
"""

import math

from longturn.core import limits
from longturn.core.model import events as ev
from longturn.core.model.cache import TIMINGS, CachePrices, Lifetime
from longturn.core.model.inputs import RefreshAnswered
from longturn.core.model.state import Job
from longturn.core.rules.draft import Draft


def hour_until(job: Job, prices: CachePrices, keeps_warm: bool, now: float) -> int | None:
    """The context size up to which one-hour writes pay off, judged by the pause that just ended."""
    pause = now - job.cache.asked_at
    if not job.cache.asked_at or pause < TIMINGS["5m"].refresh:
        return None
    most = _refreshes_worth(prices, prices.write_5m) if keeps_warm and not job.cache.reopened else 0
    saved = _cost_of(pause, "5m", most, prices) - _cost_of(pause, "1h", most, prices)
    premium = max(prices.write_1h - prices.write_5m, 1e-9)
    return job.context.cached + int(job.context.tokens * saved / premium) if saved > 0 else None


def lifetime(draft: Draft, earned: int | None, compacting: bool) -> Lifetime | None:
    """None for a job of release 0.1, which keeps the lifetimes that it had there."""
    job, hint = draft.job, draft.definition.agent.cache
    if hint == "auto" and (job.cache.by_effort or (job.attempts and not job.cache.asked_at)):
        return None
    if compacting:
        return "5m"  # what a summary writes is never read
    if job.turn.resumable:
        return job.cache.lifetime  # a request that resumes another must be like it
    if hint != "auto":
        return hint
    return "1h" if job.context.tokens < (earned or job.cache.hour_until) else "5m"


def next_refresh(job: Job, prices: CachePrices, now: float) -> float | None:
    """When the entry should be refreshed. None if it is to be left until the next request."""
    entry, context = job.cache, job.context
    due = entry.used_at + entry.timing.refresh
    if job.ending or entry.timer is None or now >= entry.used_at + entry.timing.expiry:
        return None
    if now < due:
        return due
    if entry.missed or context.reply_unfinished or job.turn.compacting:
        return None
    write = prices.write_5m if entry.lifetime == "5m" else prices.write_1h
    own = 1 - min(entry.shared / max(context.cached, 1), 1)
    # The end of a sleep is known, so all the refreshes that it needs can be counted at once.
    ends = max((c.expires_at or 0 for c in job.calls.values() if c.is_parked("sleep")), default=0)
    needed = math.ceil((ends - entry.used_at - entry.timing.expiry) / entry.timing.refresh)
    if ends and needed <= 0 and all(call.is_parked("sleep") for call in job.calls.values()):
        return None
    return due if entry.refreshes + max(needed, 1) <= _refreshes_worth(prices, write, own) else None


def record(draft: Draft, refresh: RefreshAnswered) -> None:
    """It has been paid for, so it is recorded even if the job has moved on."""
    seconds = round(draft.now - refresh.sent_at, 3)
    if refresh.cost.usage and abs(draft.job.cache.refreshed_at - refresh.sent_at) > 0.002:
        usage, cost = refresh.cost.usage, refresh.cost.cost_usd
        draft.emit(ev.CacheRefreshed(seconds=seconds, usage=usage, cost_usd=cost))


def _refreshes_worth(prices: CachePrices, write: float, own: float = 1.0) -> int:
    """How many cost less than a miss, in which the job's `own` share of the entry is written."""
    worth = own * (write - prices.read) / max(prices.read, 1e-9)
    return min(int(worth), limits.CACHE_REFRESHES)


def _cost_of(pause: float, bought: Lifetime, most_refreshes: int, prices: CachePrices) -> float:
    """What a pause costs for each token of context."""
    timing = TIMINGS[bought]
    refreshes = min(pause // timing.refresh, most_refreshes)
    lapses = pause > refreshes * timing.refresh + timing.expiry
    return refreshes * prices.read + lapses * (prices.write_5m - prices.read)
