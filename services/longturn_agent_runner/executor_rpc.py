"""The runner's side of the executor protocol: claims, results, heartbeats and the rest."""

import contextlib
import functools
from collections.abc import Callable

from msgspec.structs import replace

from longturn.bus import subjects
from longturn.bus.connection import Bus
from longturn.bus.messages import (
    Claim,
    Delivered,
    Fetch,
    Heartbeat,
    ProgressReport,
    Reply,
    Result,
    Sweep,
)
from longturn.core import limits
from longturn.core.masking import Mask
from longturn.core.model.content import excerpt
from longturn.core.model.definition import ToolSpec
from longturn.core.model.inputs import CallEnded, ClaimCall
from longturn.core.model.sizes import footprint
from longturn.core.model.state import Job
from longturn.core.model.values import Content, encode
from longturn.core.rules import calls
from longturn.engine import job_secrets, media, settlement
from longturn.engine.apply import Engine, NoSuchJob
from longturn.engine.files import read_file
from longturn.engine.outbox import skills_file
from longturn.engine.rpc_server import OK, STALE, ExecutorRpcServer, Malformed
from longturn.live import ToolProgress
from longturn.service.cache import Cache
from longturn.service.redaction import without_credentials
from longturn.service.settings import Settings
from longturn.service.tasks import Tasks
from longturn.store import fence
from longturn.store.uncertain_writes import Attempt
from longturn.store.work_queue import Lease
from longturn.store.workers import Worker
from longturn_agent_runner import crashed_calls
from longturn_agent_runner.result_reader import LostResult, ResultReader
from longturn_agent_runner.tool_versions import ToolVersions
from longturn_agent_runner.turns import live
from longturn_agent_runner.turns.worker import TurnWorker
from longturn_agent_runner.write_facts import WriteFacts

HELD = Reply(status="held")
FETCH_BYTES = limits.BUS_MESSAGE_BYTES * 3 // 4  # it travels as base64
FETCH_PATIENCE_SECONDS = 0.5  # an executor asks again after a second


class CallHandlers:
    """Answers executors' requests about calls. It caches a file while its pieces are fetched."""

    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        bus: Bus,
        turns: TurnWorker,
        tasks: Tasks,
        grace_elapsed: Callable[[], bool],
    ) -> None:
        self._lease_seconds = settings.lease_seconds
        self._engine = engine
        self._store = engine.store
        self._bus = bus
        self._tasks = tasks
        self._versions = ToolVersions(engine, settings.lease_seconds)
        self._facts = WriteFacts(engine, settings.lease_seconds, grace_elapsed)
        self._turns = turns
        self._fetched: Cache[bytes] = Cache(2 * limits.RESULT_BYTES)

    async def add_to(self, server: ExecutorRpcServer, results: ResultReader) -> None:
        end_call = functools.partial(crashed_calls.end, self._engine)
        await server.handle("claim", Claim, self.claim, give_up=end_call)
        await server.handle("result", Result, self.result, give_up=end_call, read=results.read)
        await server.handle("heartbeat", Heartbeat, self.heartbeat)
        # Every runner gets this one. Executors send it when a heartbeat has had no reply.
        await server.handle("heartbeat.all", Heartbeat, self.heartbeat, queue="")
        await server.handle("progress", ProgressReport, self.progress)
        await server.handle("fetch", Fetch, self.fetch, give_up=end_call)
        await server.handle("sweep", Sweep, self.sweep)

    async def claim(self, pool: str, claim: Claim) -> Reply:
        job, spec = await self._find(pool, claim)
        if spec is None:
            return STALE
        wanted = [name for name in spec.secrets if name in claim.secrets]
        secrets = await self._secrets(job, wanted)
        missing = next((name for name in wanted if name not in secrets), None)
        asked = ClaimCall(
            missing_secret=missing,
            pool=pool,
            call_id=claim.call_id,
            dispatch=claim.dispatch,
            claim=claim.claim,
            effect=claim.effect,
            identity=claim.identity,
            unmet=await self._versions.unmet_requirement(job, spec, claim),
            predicate_at=await self._versions.predicate_at(job, spec, claim),
            pauses=claim.on_uncertain == "pause",
        )
        if (claim.once or asked.pauses) and not await self._store.fence.is_finished():
            return Reply(status="retry", detail=f"The upgrade is not finished. {fence.CURE}")
        with_facts = functools.partial(self._facts.for_claim, asked, claim.once)
        job = (await self._turns.apply(job.id, with_facts, job.nonce)).job
        call = job.call(claim.call_id)
        if call is None or not calls.granted(job, asked):
            running = call and call.stage == "started" and call.dispatch == claim.dispatch
            return HELD if running else STALE
        # Only a write's claim is an event. Any other call just takes the lease, if that is free.
        if not (call.claim or await self._renew(pool, [claim])):
            return HELD
        return Reply(status="ok", secrets=secrets) if secrets else OK

    async def _secrets(self, job: Job, names: list[str]) -> dict[str, str]:
        if not names:
            return {}
        # A cached state may be from before the job had any.
        found = await job_secrets.read(self._engine, await self._engine.load(job.id, job.nonce))
        return {name: found[name] for name in names if name in found}

    async def result(self, pool: str, result: Result) -> Reply:
        ended = CallEnded(
            pool=pool,
            call_id=result.call_id,
            dispatch=result.dispatch,
            claim=result.claim,
            outcome=result.outcome,
            content=result.content,
            result_lost=isinstance(result, LostResult),
            error=result.error,
            suggestion=result.suggestion,
            identity=result.identity,
            signal_key=result.signal_key,
            signal_timeout=result.signal_timeout,
        )
        if result.outcome == "pending" and not await self._store.fence.is_finished():
            return Reply(status="invalid", detail=f"The upgrade is not finished. {fence.CURE}")
        try:
            stored = await self._store_result(pool, result, ended)
        except NoSuchJob:
            stored = await settlement.take_late_answer(
                self._engine, result.job, result.nonce, _cleaned(ended, Mask({}))
            )
        return OK if stored else STALE

    async def _store_result(self, pool: str, result: Result, ended: CallEnded) -> bool:
        if result.outcome in ("invalid", "unavailable"):
            job, spec = await self._find(pool, result)
            if spec and await self._versions.served_elsewhere(job, spec, result):
                ended = replace(ended, served_elsewhere=True)
        if (fitted := await self._fitted(pool, result)) is not None:
            ended = replace(ended, fitted=fitted)

        async def with_facts(job: Job) -> CallEnded:
            mask = await job_secrets.mask_for(self._engine, job)
            size = footprint(ended.content, stop_above=limits.SMALL_BYTES) if mask else 0
            cleaned = await self._engine.system.compute(size, lambda: _cleaned(ended, mask))
            return await self._facts.for_result(cleaned, job)

        return bool((await self._turns.apply(result.job, with_facts, result.nonce)).events)

    async def heartbeat(self, pool: str, beat: Heartbeat) -> Reply:
        lease = self._lease_seconds
        kept = await self._renew(pool, list(beat.running))
        unleased = [*beat.lingering, *(each for each in beat.running if _lease(each) not in kept)]
        await self._store.uncertain_writes.note_running(
            [Attempt(each.job, each.call_id, each.claim) for each in unleased]
        )
        worker = Worker(pool, beat.executor, beat.slots, len(beat.running))
        known = await self._store.workers.heartbeat(worker, lease)
        if not beat.slots:
            await self._store.definitions.follow_live_executors()
        if kept:
            self._tasks.spawn(self._publish_heartbeats({each.job for each in kept}))
        return Reply(
            status="ok" if known else "unregistered",
            lease_seconds=lease,
            stop=tuple(each.claim for each in beat.running if _lease(each) not in kept),
        )

    async def progress(self, pool: str, report: ProgressReport) -> Reply:
        job, spec = await self._find(pool, report)
        if spec is None:
            return STALE
        text = (await job_secrets.mask_for(self._engine, job)).text(report.text)[
            : limits.ERROR_CHARS
        ]
        shown = ToolProgress(job=job.id, call_id=report.call_id, text=text)
        await self._bus.publish(subjects.live(job.id), encode(shown))
        return OK

    async def fetch(self, pool: str, fetch: Fetch) -> Reply:
        job, spec = await self._find(pool, fetch)
        if spec is None:
            return STALE
        key = f"{job.nonce} {fetch.call_id} {fetch.dispatch} {fetch.claim} {fetch.file!r}"
        if (whole := self._fetched.get(key)) is None:
            if fetch.file is None:
                whole = encode((job.calls | job.hooks)[fetch.call_id].input)
            elif (whole := await self._read_file(job, fetch.file)) is None:
                raise Malformed(f"job {job.id} has no such file")
        end = fetch.offset + FETCH_BYTES
        if end < len(whole):
            self._fetched.put(key, whole, len(whole))
        else:
            self._fetched.drop(key)
        return Reply(status="ok", data=whole[fetch.offset : end], size=len(whole))

    async def sweep(self, pool: str, sweep: Sweep) -> Reply:
        stale = await self._store.stale_workspaces.exchange(pool, sweep.removed)
        return Reply(status="ok", workspaces=tuple(stale))

    async def _find(self, pool: str, about: Delivered) -> tuple[Job, ToolSpec | None]:
        """The job, and the call's tool if this dispatch is open and belongs to `pool`."""
        job = await self._engine.load_cached(about.job, about.nonce)
        call = job.call(about.call_id)
        if call is None or call.dispatch != about.dispatch:
            job = await self._engine.load(about.job, about.nonce)
            call = job.call(about.call_id)
        if call is None or call.dispatch != about.dispatch:
            return job, None
        spec = (await self._engine.definition(job)).runnable(call.tool)
        return job, spec if spec and spec.pool == pool else None

    async def _fitted(self, pool: str, result: Result) -> Content | None:
        """Images are slow to shrink, and the model is shown none from a call that has closed."""
        if isinstance(result.content, str) or (await self._find(pool, result))[1] is None:
            return None
        return await media.fit(result.content, self._engine.system.in_thread)

    async def _read_file(self, job: Job, name: str) -> bytes | None:
        if name == skills_file(job):
            skills = (await self._engine.definition(job)).agent.skills
            return encode({f"{s.name}/{path}": d for s in skills for path, d in s.files.items()})
        with self._engine.budget.share(FETCH_PATIENCE_SECONDS) as share:
            return await read_file(self._engine, job, name, share)

    async def _renew(self, pool: str, running: list[Delivered]) -> set[Lease]:
        leases = [_lease(each) for each in running]
        return await self._store.work_queue.renew_calls(leases, pool, self._lease_seconds)

    async def _publish_heartbeats(self, job_ids: set[str]) -> None:
        for job_id in sorted(job_ids):
            with contextlib.suppress(NoSuchJob):
                job = await self._engine.load_cached(job_id)
                await live.publish_heartbeat(self._bus, job, self._engine.now())


def _cleaned(ended: CallEnded, mask: Mask) -> CallEnded:
    """Not every executor hides credentials itself, and none knows the secrets of other tools."""
    if not (mask or ended.error):
        return ended
    error = mask.text(ended.error)
    if ended.outcome != "error":  # a `ToolError` is a result, and is kept whole like any other
        error = excerpt(error, limits.ERROR_CHARS)
    return replace(
        ended,
        content=mask.content(ended.content),
        fitted=ended.fitted and mask.content(ended.fitted),
        error=without_credentials(error) if ended.outcome == "failed" else error,
        suggestion=mask.text(ended.suggestion),
    )


def _lease(delivered: Delivered) -> Lease:
    return Lease(delivered.job, delivered.call_id, delivered.dispatch, delivered.claim)
