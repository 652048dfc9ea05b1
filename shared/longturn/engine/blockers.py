"""Says why jobs are not moving. Some reasons are in a job's state, and others in the deployment."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from longturn.core.model.events import Blocker
from longturn.core.model.log import timestamp
from longturn.core.model.state import Job
from longturn.core.model.work import CallWork, WorkItem
from longturn.core.projections import progress
from longturn.engine import stalls
from longturn.engine.apply import Engine
from longturn.store import Store
from longturn.store.faults import Fault
from longturn.store.model_pauses import ModelPause
from longturn.store.stalls import Stall, StallCount
from longturn.store.workers import RUNNERS, Capacity

CACHE_SECONDS = 0.5
NOTICEABLE_SECONDS = 0.25  # a shorter wait is the ordinary time that work takes to reach a worker

_ASIDE = ("publish", "notice", "refresh")  # work that a job does not wait for
_WORKER_LOST = "Its worker has stopped sending heartbeats. A runner will take the work over."

PAUSE_CURES = {
    "api_key": "Restart the runners with a valid ANTHROPIC_API_KEY or other credentials.",
    "account": "Correct what the API names. The jobs then go on by themselves.",
    "billing": "Add credit to the Anthropic account. The jobs then go on by themselves.",
    "spend_limit": "Raise the account's spend limit. The jobs then go on by themselves.",
}


class WaitReasons(NamedTuple):
    """Why one job is not moving, apart from its own approvals and questions."""

    blockers: tuple[Blocker, ...]
    waiting_below: list[Job]  # subagents that wait for a person
    unstarted: list[str]  # the ids of its calls that have not begun


class _Deployment(NamedTuple):
    capacity: dict[str, Capacity]
    pauses: dict[str, ModelPause]
    stalls: list[StallCount]
    leases_lapsed: bool


class _Work(NamedTuple):
    """What the work queue says of some jobs."""

    queued: set[tuple[str, str]]  # the job and pool of each call that no executor has taken
    overdue: list[WorkItem]
    stalls: list[Stall]


class Blockers:
    """Finds jobs' blockers. It caches the deployment's capacity and model pauses briefly."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._deployment = _Deployment({}, {}, [], False)
        self._reading = asyncio.Lock()
        self._fresh_until = float("-inf")

    async def of(self, jobs: Sequence[Job]) -> list[WaitReasons]:
        await self._engine.time.refresh()
        now, store = self._engine.now(), self._engine.store
        idle = [j for j in jobs if not j.ending and now - _moved_at(j) > NOTICEABLE_SECONDS]
        work = await self._read_work(idle)
        roots = sorted({job.root for job in jobs if job.delegates and not job.ending})
        below = await store.jobs.waiting_under(roots) if roots else []
        if fault := postgres_blocker(store, now):
            # Workers cannot report either, so they would seem to be missing.
            found = {job.id: [fault] for job in jobs if not job.ending}
        else:
            found = {job.id: await self._in_deployment(job, work) for job in idle}
            found |= await self._over_max_running(jobs)
        reasons = []
        for job in jobs:
            children = [child for child in below if job.is_above(child) and not job.ending]
            pauses = [pause for child in children for pause in progress.pauses(child)]
            blockers = (*found.get(job.id, ()), *progress.own_blockers(job, now), *pauses)
            reasons.append(WaitReasons(blockers, children, await self._unstarted(job, work, now)))
        return reasons

    async def _unstarted(self, job: Job, work: _Work, now: float) -> list[str]:
        if not job.calls:
            return []
        capacity = self._deployment.capacity
        queued = {pool for queued_by, pool in work.queued if queued_by == job.id}
        unserved = queued - capacity.keys() if RUNNERS in capacity else ()
        return progress.unstarted(job, await self._engine.definition(job), unserved, now)

    async def _over_max_running(self, jobs: Sequence[Job]) -> dict[str, list[Blocker]]:
        queued = [
            (job, job.owner) for job in jobs if job.owner and job.needs_place and job.awaits_turn
        ]
        if not queued:
            return {}
        owners = await self._engine.store.owners.standings(
            {o for _, o in queued}, self._engine.now()
        )
        return {
            job.id: [_max_running(standing.max_running, timestamp(_moved_at(job)))]
            for job, owner in queued
            if (standing := owners.get(owner)) and standing.is_full
        }

    async def _read_work(self, jobs: list[Job]) -> _Work:
        """While the deployment is sound, only jobs with queued calls cost a query."""
        if not jobs:
            return _Work(set(), [], [])
        store, deployment = self._engine.store, await self._read_deployment()
        ids = [job.id for job in jobs]
        calling = [
            job.id for job in jobs if any(c.stage == "queued" for c in job.active_calls.values())
        ]
        workers_gone = deployment.leases_lapsed or RUNNERS not in deployment.capacity
        children = [call.child for job in jobs for call in job.calls.values() if call.child]
        return _Work(
            await store.work_queue.queued_calls(calling) if calling else set(),
            await store.work_queue.overdue(ids) if workers_gone else [],
            await store.stalls.of(ids + children) if deployment.stalls else [],
        )

    async def _in_deployment(self, job: Job, work: _Work) -> list[Blocker]:
        deployment = await self._read_deployment()
        queued = progress.queued_pools(job, await self._engine.definition(job))
        pools = {pool: at for pool, at in queued.items() if (job.id, pool) in work.queued}
        overdue = [w for w in work.overdue if w.job == job.id and w.kind not in _ASIDE]
        lapsed = [item for item in overdue if item.holder]
        since = timestamp(_moved_at(job))
        delegating = any(call.child for call in job.calls.values())
        if (runners := deployment.capacity.get(RUNNERS)) is None:
            # A runner that is draining takes no new work, but still renews the leases that it has.
            if job.awaits_turn or pools or overdue or delegating:
                return [_missing("no_runner", "No runner is running.", "longturn runner", since)]
            return []
        # Runners store executors' heartbeats, so if they cannot, nothing is known of the pools.
        for stall in deployment.stalls:
            everyone = stall.of_runners and stall.affected >= runners.workers
            if everyone and (
                pools or lapsed or (stall.kind != "nats_unavailable" and _needs_runner(job))
            ):
                return [_stalled(stall)]
        found = [_stalled(stall) for stall in work.stalls if _stops(stall, job)]
        if lapsed and not found:
            found.append(Blocker("worker_lost", _WORKER_LOST, since))
        if job.awaits_turn:
            found += _of_turn(deployment.pauses.get(job.model), runners, since)
        pools |= {w.pool: _moved_at(job) for w in lapsed if isinstance(w, CallWork)}
        for pool, at in pools.items():
            found += _of_pool(pool, deployment.capacity.get(pool), timestamp(at))
        return list({blocker.detail: blocker for blocker in found}.values())

    async def _read_deployment(self) -> _Deployment:
        async with self._reading:
            clock, store = asyncio.get_running_loop().time, self._engine.store
            if clock() >= self._fresh_until:
                self._deployment = _Deployment(
                    await store.workers.capacity(),
                    await store.model_pauses.all(),
                    await store.stalls.counts(),
                    (await store.work_queue.status(())).expired_leases,
                )
                self._fresh_until = clock() + CACHE_SECONDS
        return self._deployment


def postgres_blocker(store: Store, now: float) -> Blocker | None:
    """What this process knows to be wrong with Postgres. It needs no query."""
    health = store.database.health
    if health.fault is None:
        return None
    return fault_blocker(health.fault, now - (time.monotonic() - health.fault_since))


def fault_blocker(fault: Fault, since: float) -> Blocker:
    return Blocker(fault.kind, str(fault), timestamp(since), fault.cure)


def _missing(kind: str, cause: str, command: str, since: str) -> Blocker:
    """The detail includes the cure, for clients that show only the detail."""
    cure = f"Start one: `{command}`."
    return Blocker(kind, f"{cause} {cure}", since, cure)


def _max_running(most: int | None, since: str) -> Blocker:
    detail = f"Its owner has as many jobs running as `max_running` allows, which is {most}."
    return Blocker("max_running", detail, since)


def _moved_at(job: Job) -> float:
    """When the job last did something. A check-in does not count."""
    if (calls := job.active_calls) and not (job.awaits_turn or job.turn.runner):
        return min(call.since for call in calls.values())
    return job.turn.since or job.updated_at


def _of_turn(pause: ModelPause | None, runners: Capacity, since: str) -> list[Blocker]:
    if pause:
        cure = PAUSE_CURES.get(pause.kind)
        return [Blocker(pause.kind, pause.detail, timestamp(pause.since), cure)]
    if runners.busy >= runners.slots:
        return [Blocker("runner_busy", "Every runner's slots are taken.", since)]
    return []


def _of_pool(pool: str, executors: Capacity | None, since: str) -> list[Blocker]:
    if executors is None:
        cause = f"No executor is running for the pool {pool}."
        return [_missing("no_executor", cause, f"longturn executor APP --pool {pool}", since)]
    if executors.busy >= executors.slots:
        return [Blocker("pool_busy", f"Every slot of the pool {pool} is taken.", since)]
    return []


def _stalled(stall: Stall | StallCount) -> Blocker:
    cure = stalls.CURES[stall.kind]
    return Blocker(stall.kind, f"{stall.detail} {cure}", timestamp(stall.since), cure)


def _stops(stall: Stall, job: Job) -> bool:
    """A subagent's ending reaches its parent through a work item of the subagent's."""
    kind = stall.key.partition(".")[0]
    if stall.job == job.id:
        return kind not in (*_ASIDE, "checkin")
    return kind == "link" and any(call.child == stall.job for call in job.calls.values())


def _needs_runner(job: Job) -> bool:
    """Whether it waits for anything but a person, a time or a signal, and is not in a turn."""
    working = any(call.stage != "parked" for call in job.calls.values()) or job.hooks
    return job.awaits_turn or bool(working and job.status == "running" and not job.turn.runner)
