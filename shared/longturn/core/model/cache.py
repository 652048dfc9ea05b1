"""What a job knows of its entry in the API's prompt cache."""

from typing import Literal, NamedTuple

from msgspec import Struct

Lifetime = Literal["5m", "1h"]


class Timing(NamedTuple):
    """Seconds from the start of the request that last wrote or read an entry."""

    refresh: float
    expiry: float


TIMINGS: dict[Lifetime, Timing] = {"5m": Timing(270, 300), "1h": Timing(3_480, 3_600)}


class CachePrices(NamedTuple):
    """Dollars for a million tokens. The defaults, for an unpriced model, are the usual ratios."""

    read: float = 0.1
    write_5m: float = 1.25
    write_1h: float = 2.0


class CacheEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The entry that the job's latest request wrote."""

    lifetime: Lifetime = "5m"
    asked_at: float = 0.0  # when that request began
    refreshed_at: float = 0.0
    refreshes: int = 0  # since that request
    # The `seq` that set the timer for refreshes, and its first due time. Quick turns leave it be.
    timer: tuple[int, float] | None = None
    shared: int = 0  # tokens that other jobs had cached already, and so are likely to keep warm
    hour_until: int = 0  # the size of context up to which its pauses pay for one-hour writes
    by_effort: bool = False  # release 0.1 has run the job, which keeps that release's lifetime
    missed: bool = False  # the API does not seem to cache it
    reopened: bool = False  # the job has ended since that request, so nothing kept it warm

    @property
    def timing(self) -> Timing:
        return TIMINGS[self.lifetime]

    @property
    def used_at(self) -> float:
        return max(self.asked_at, self.refreshed_at)
