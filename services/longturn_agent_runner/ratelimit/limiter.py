"""Keeps one runner's turns for one model within the rate limits that all runners share.

While the buckets are over half full, a runner debits them locally and syncs with Postgres at each
heartbeat. Below that, it reserves each turn in Postgres first. A turn that does not fit goes back
to its place in the turn queue.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from longturn.bus import subjects
from longturn.bus.connection import Bus
from longturn.core.model.events import Usage
from longturn.core.model.inputs import ReplyReceived, TurnFaulted
from longturn.core.model.state import Job
from longturn.core.model.work import TurnWork
from longturn.engine.apply import Engine
from longturn.service.errors import Unavailable
from longturn.service.tasks import Tasks, Wakeup, happens
from longturn_agent_runner.ratelimit import buckets
from longturn_agent_runner.ratelimit.buckets import Amounts, Bucket, Kind, TokenBuckets
from longturn_agent_runner.ratelimit.estimates import Estimates, counted
from longturn_agent_runner.ratelimit.metrics import RateLimitMetrics

# A model's limits are unknown until it has answered. A few turns go first, and the rest wait.
DISCOVERY_TURNS = 3
DISCOVERY_SECONDS = 5.0
RETRY_SECONDS = 0.2  # after a turn did not fit, before the queue is tried again
IDLE_SECONDS = 5.0  # a model that was unused for this long does not limit the batch size

_decode = msgspec.json.Decoder(TokenBuckets).decode


@dataclass(eq=False)
class Reservation:
    """A request to debit the shared buckets for one turn."""

    turn: TurnWork
    job: Job
    cost: Amounts
    granted: bool = False


class RateLimiter:
    """One runner's view of one model's token buckets, with the spending that it has not synced."""

    def __init__(
        self,
        engine: Engine,
        bus: Bus,
        tasks: Tasks,
        model: str,
        configured: Amounts,
        metrics: RateLimitMetrics,
        room: Wakeup,
    ) -> None:
        self._engine = engine
        self._bus = bus
        self._tasks = tasks
        self._model = model
        self._configured = configured
        self._metrics = metrics
        self._room = room
        self._clock = asyncio.get_running_loop().time
        self._estimates = Estimates()
        self._limits = dict(configured)
        self._shared = TokenBuckets()  # as last read from Postgres
        self._skew = 0.0  # from our clock to Postgres's
        self._runners = 1
        self._unsynced: dict[Kind, float] = defaultdict(float)  # spent since the last sync
        self._reported: dict[Kind, Bucket] = {}  # by the API, since the last sync
        self._syncing = asyncio.Lock()
        self._reservations: list[Reservation] = []
        self._pending = 0  # turns taken from the queue that have not yet started or gone back
        self._used_at = self._refused_at = float("-inf")
        self._discovery_turns = 0
        self._discovery_until = 0.0
        self._answered = asyncio.Event()

    def has_headroom(self, turns: int) -> bool:
        """Whether this many typical turns may start without a reservation."""
        if self._discovering:
            return False
        return not self._limits or self._may_debit_locally(self._estimates.typical, turns)

    @property
    def throttled(self) -> bool:
        """Whether a turn that was taken from the queue now would only be put back."""
        if self._discovering or self._clock() < self._refused_at + RETRY_SECONDS:
            return True
        return self._pending > 0 and not self.has_headroom(self._pending)

    def batch_size(self, most: int) -> int:
        """Half of this runner's share of the turns that would fit.

        So a bucket that is nearly empty is spent in small steps, with a sync between them.
        """
        if self._clock() > self._used_at + IDLE_SECONDS or self.throttled:
            return most
        now, typical = self._clock() + self._skew, self._estimates.typical
        fits = [
            int(bucket.level_at(now) / max(typical[kind], 1) / self._runners / 2)
            for kind, bucket in self._shared.buckets.items()
            if kind in self._limits
        ]
        return min(max(min(fits, default=most), 1), most)

    def add_pending(self) -> None:
        """A turn has been taken from the queue. `remove_pending` must follow."""
        self._pending += 1
        self._used_at = self._clock()

    def remove_pending(self, reserved: Amounts) -> None:
        """That turn has started and been charged, or never will. Refund its reservation."""
        was_throttled = self.throttled
        self._pending -= 1
        self.refund(reserved)
        if was_throttled and not self.throttled:
            self._room.set()

    def refund(self, reserved: Amounts) -> None:
        self._debit(reserved, -1)

    async def until_limits_known(self) -> None:
        """Wait briefly for the model's first answer, unless this turn is one that goes first."""
        if self._discovering:
            await happens(self._answered, within=self._discovery_until - self._clock())
        elif not self._answered.is_set() and self._discovery_turns < DISCOVERY_TURNS:
            self._discovery_turns += 1
            self._discovery_until = self._clock() + DISCOVERY_SECONDS

    async def reserve(self, turn: TurnWork, job: Job) -> Amounts | None:
        """What has been debited for this turn. None if it has been put back in the queue."""
        self._estimates.add_agent(job.agent, await self._engine.definition(job))
        reservation = Reservation(turn, job, self._estimates.of(job))
        if not self._limits or self._may_debit_locally(reservation.cost):
            self._debit(reservation.cost)
            return reservation.cost
        self._reservations.append(reservation)
        async with self._syncing:
            # One sync answers every reservation that was waiting for the lock.
            if reservation in self._reservations:
                await self._sync()
        return reservation.cost if reservation.granted else None

    def charge(self, job: Job) -> Amounts:
        """A turn starts. Debits and returns what it is expected to use."""
        cost = self._estimates.of(job)
        self._debit(cost)
        return cost

    def correct(self, job: Job, charged: Amounts, ended: ReplyReceived | TurnFaulted) -> None:
        """A turn has ended. Replaces its estimate with what it really used."""
        used = counted(ended.cost.usage or Usage())
        self._debit(charged, -1)
        self._debit(used)
        if ended.cost.usage and isinstance(ended, ReplyReceived):
            self._estimates.learn(job, used)
        self._sync_soon_if_low()

    def spend(self, usage: Usage) -> None:
        """Debit a request that is no turn."""
        self._debit(counted(usage))
        self._sync_soon_if_low()

    def observe(self, headers: Mapping[str, str]) -> None:
        """Learn the limits, and what remains of them, from a response's headers."""
        now = self._clock()
        for kind, bucket in buckets.reported(headers, now).items():
            self._limits[kind] = min(bucket.limit, self._configured.get(kind, bucket.limit))
            # Responses arrive out of order, so keep the lowest level and not the latest.
            if kind not in self._reported or bucket.level < self._reported[kind].level_at(now):
                self._reported[kind] = bucket
        if not self._limits:
            self._unsynced.clear()
        self._sync_soon_if_low()
        if not self._answered.is_set():
            self._answered.set()
            self._room.set()

    async def sync(self) -> None:
        """Write this runner's spending to the shared buckets, and read the other runners'."""
        if self._limits:
            async with self._syncing:
                await self._sync()

    @property
    def _discovering(self) -> bool:
        all_sent = self._discovery_turns >= DISCOVERY_TURNS
        return all_sent and self._clock() < self._discovery_until and not self._answered.is_set()

    def _debit(self, amounts: Amounts, times: int = 1) -> None:
        for kind, amount in amounts.items():
            self._unsynced[kind] += amount * times

    def _may_debit_locally(self, cost: Amounts, turns: int = 1) -> bool:
        """Assumes that every other runner has as much unsynced spending as this one."""
        now = self._clock()
        if not self._limits.keys() <= self._shared.buckets.keys():
            return False
        by_all = {
            kind: (max(self._unsynced[kind], 0) + cost[kind] * turns) * self._runners
            for kind in self._limits
        }
        if not self._shared.is_ample(by_all, now + self._skew):
            return False
        ahead = {kind: cost[kind] * turns * self._runners for kind in self._reported}
        return TokenBuckets(self._reported).is_ample(ahead, now)

    def _sync_soon_if_low(self) -> None:
        """When the buckets are low, the other runners cannot wait for the next heartbeat."""
        if self._limits and not self._may_debit_locally(self._estimates.typical):
            self._tasks.spawn(self._sync_if_changed())

    async def _sync_if_changed(self) -> None:
        async with self._syncing:
            if self._reported or any(self._unsynced.values()):
                await self._sync()

    async def _sync(self) -> None:
        asked = sorted(self._reservations, key=lambda r: (r.job.attempts == 0, r.job.updated_at))
        self._reservations = []
        while (lacking := await self._try_sync(asked)) is None:
            pass  # another runner wrote first
        refused = []
        for reservation, kind in zip(asked, lacking, strict=True):
            reservation.granted = kind is None
            if kind:
                self._refused_at = self._clock()
                self._metrics.deferred(self._model, kind)
                refused.append(reservation.turn)
        self._metrics.show(self._model, self._shared.buckets)
        # If this fails the turns are still taken again, but from further back in the queue.
        with contextlib.suppress(Unavailable):
            await self._engine.store.work_queue.put_back(refused)

    async def _try_sync(self, asked: list[Reservation]) -> list[Kind | None] | None:
        """For each reservation, the bucket that is too low. None if the swap lost a race."""
        table = self._engine.store.rate_limits
        stored = await table.read(self._model)
        shared, now, ours = _decode(stored.buckets or b"{}"), stored.now, self._clock()
        limits, spent, reported = dict(self._limits), dict(self._unsynced), dict(self._reported)
        was_ample = shared.is_ample({kind: 0.0 for kind in limits if kind in shared.buckets}, now)
        shared.debit(limits, spent, {kind: b.level_at(ours) for kind, b in reported.items()}, now)
        lacking = [shared.reserve(r.job.id, {k: r.cost[k] for k in limits}, now) for r in asked]
        if asked or reported or any(spent.values()):
            written = msgspec.json.encode(shared)
            if not await table.swap(self._model, stored.version, written, shared.shortage):
                return None
        self._shared, self._skew, self._runners = shared, now - ours, max(stored.runners, 1)
        self._debit(spent, -1)
        self._reported = {k: b for k, b in self._reported.items() if b is not reported.get(k)}
        if was_ample and not shared.is_ample(dict.fromkeys(limits, 0.0), now):
            # The other runners must stop debiting locally.
            await self._bus.publish(subjects.MODEL_LIMITS_CHANGED)
        return lacking
