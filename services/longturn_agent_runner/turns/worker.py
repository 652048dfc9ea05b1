"""Takes turns from the turn queue, runs them under leases, and commits how they end."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable
from weakref import WeakValueDictionary

from msgspec.structs import replace

from longturn.bus.connection import Bus
from longturn.core.decide import Decision
from longturn.core.limits import MIB
from longturn.core.model.events import Failure
from longturn.core.model.inputs import Input, ReplyReceived, StartTurn, TurnFaulted, TurnLost
from longturn.core.model.state import Job
from longturn.core.model.work import TurnWork
from longturn.core.projections.conversation import Conversation
from longturn.core.rules import owners
from longturn.engine.apply import Change, Engine, Happened, NoSuchJob
from longturn.engine.job_tree import owner_of, tree_of
from longturn.engine.stalls import reporting_errors
from longturn.service.budget import Budget
from longturn.service.cache import Cache
from longturn.service.errors import Crashed, Unavailable
from longturn.service.settings import Settings
from longturn.service.tasks import Tasks, Wakeup, retry_crashes, retry_while_unavailable
from longturn.store.stalls import Subject
from longturn.store.workers import RUNNERS, Worker
from longturn_agent_runner.metrics import Metrics
from longturn_agent_runner.ratelimit.admission import Admission
from longturn_agent_runner.settings import RunnerSettings
from longturn_agent_runner.turns import grading
from longturn_agent_runner.turns.attempt import Attempt, ModelApi
from longturn_agent_runner.turns.conversations import Conversations, context_bytes
from longturn_agent_runner.turns.live import LivePublisher

log = logging.getLogger(__name__)

TAKE_AT_ONCE = 32  # starting more at once would delay the streams that are running
TAKEN_FOR_SECONDS = 2.0  # how long other runners skip a turn that this one is about to start
RELEASE_SECONDS = 5.0
ABANDONED_KEPT = 10_000


class TurnWorker:
    """This runner's slots, and the attempts that are running in them."""

    def __init__(
        self,
        settings: Settings,
        own: RunnerSettings,
        engine: Engine,
        bus: Bus,
        api: ModelApi,
        metrics: Metrics,
        slots: int,
    ) -> None:
        self.name = engine.system.token(12)
        self.wakeup = Wakeup()  # set it when the turn queue may have something to take
        self.admission = Admission(engine, bus, own.rate_limits, metrics.rate_limits, self.wakeup)
        self._running: dict[str, Attempt] = {}  # by job id
        self.live = LivePublisher(bus, self._running, engine.now)
        self._slots = slots
        self._lease_seconds = settings.lease_seconds
        self._metrics = metrics
        self._engine = engine
        self.api = api
        self._start = StartTurn(
            runner=self.name,
            compact_at=own.compact_at_tokens,
            capabilities=api.catalog.capabilities,
            cache_prices=api.prices.of_cache,
        )
        self.keeps_warm = own.cache_refresh
        self.conversations = Conversations(engine, own.cache_megabytes * MIB)
        self.contexts = Budget(own.context_megabytes * MIB)  # those of the turns that are running
        self._tasks = Tasks()
        self._streams: dict[Attempt, asyncio.Task[None]] = {}
        # A job's state names this runner for a moment after it has given the attempt up.
        self._abandoned: Cache[int] = Cache(ABANDONED_KEPT)  # its `attempts`, by its nonce
        self._starting = 0  # slots kept for turns whose start is being committed
        self._placing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()  # by owner
        self._taking = True
        self._queue_has_more = False
        metrics.watch(slots, self._running)
        engine.listeners.append(self.conversations.on_commit)

    @property
    def has_room(self) -> bool:
        return self._taking and len(self._running) < self._slots and not self.contexts.waiting

    @property
    def _free(self) -> int:
        if self.contexts.waiting:
            return 0  # the turns stay in the queue, for a runner that has memory for them
        return self._slots - len(self._running) - self._starting if self._taking else 0

    async def apply(self, job_id: str, happened: Happened, nonce: str | None = None) -> Decision:
        """Apply `happened`. If a turn follows and there is room, it starts in the same commit."""
        kept = 0

        def offer(job: Job) -> StartTurn | None:
            nonlocal kept
            room = kept or self._free > 0 or (self._taking and job.id in self._running)
            if job.owner or not (
                room and self.admission.may_skip_queue(job.model, self._starting + 1)
            ):
                return None
            self._starting, kept = self._starting + 1 - kept, 1
            return self._start

        try:
            decision = await self._engine.apply(job_id, happened, nonce, offer, self._begin_early)
        except Unavailable:
            if kept:
                self._tasks.spawn(self._run_if_committed(job_id))
            raise
        finally:
            self._starting -= kept
        self._run_if_ours(decision.job)
        return decision

    async def take(self) -> None:
        """Fill the free slots from the turn queue."""
        wanted = min(self._free, self.admission.batch_size(TAKE_AT_ONCE))
        self._queue_has_more = True
        if wanted <= 0:
            return
        self._starting += wanted
        try:
            queue, skipped = self._engine.store.work_queue, self.admission.unavailable_models()
            turns = await queue.take_turns(wanted, skipped, TAKEN_FOR_SECONDS)
        finally:
            self._starting -= wanted
        self._queue_has_more = len(turns) == wanted
        for turn in turns:
            if self._taking:
                self._starting += 1
                self.admission.limiter(turn.model).add_pending()
                self._tasks.spawn(self._begin(turn))
        self._slot_freed()

    async def heartbeat(self) -> None:
        """Renew every lease, and drop the turns that another runner has taken over."""
        store, lease = self._engine.store, self._lease_seconds
        attempts = list(self._running.values())
        held = await store.work_queue.renew_turns([a.lease for a in attempts], lease, lease / 2)
        for attempt in attempts:
            if attempt.lease not in held:
                self._abandon(attempt)
        me = Worker(RUNNERS, self.name, self._slots if self._taking else 0, len(self._running))
        if not await store.workers.heartbeat(me, lease):
            await store.workers.register(me, uptime=0, alive_for=lease)
        await self._follow_upgrade()

    async def _follow_upgrade(self) -> None:
        """Release 0.1 would not count what refreshes cost, so they wait until it is gone."""
        if self.keeps_warm and not self._start.keeps_warm:
            finished = await self._engine.store.fence.is_finished()
            self._start = replace(self._start, keeps_warm=finished)

    async def recheck(self, job_id: str) -> None:
        """A person has changed this job, and may have interrupted its turn."""
        if attempt := self._running.get(job_id):
            job = await self._engine.load(job_id)
            if job.attempts != attempt.job.attempts or not job.turn.runner:
                self._abandon(attempt)

    async def drain(self, grace: float) -> None:
        """Start nothing more. Turns that outlast `grace` are released, for another runner."""
        self._taking = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self._tasks or self._starting:
                    await asyncio.sleep(0.02)
        unfinished = [attempt for attempt in self._running.values() if attempt.streaming]
        for attempt in unfinished:
            self._abandon(attempt)
            lost = TurnLost(attempts=attempt.job.attempts, released=True, cost=attempt.cost())
            self._tasks.spawn(self._commit_end(attempt, lost))
        with contextlib.suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(RELEASE_SECONDS):
                await self._tasks.finished()
                await self.heartbeat()

    async def close(self) -> None:
        await self._tasks.cancel()
        await self.admission.close()

    async def _begin(self, turn: TurnWork) -> None:
        reserved = None
        try:
            async with reporting_errors(self._engine.store, Subject.of(turn), "start a turn"):
                with contextlib.suppress(NoSuchJob):
                    job = await self._engine.load(turn.job)
                    if (reserved := await self.admission.admit(turn, job)) and self._taking:
                        await self._commit_start(turn, job)
        except Unavailable:
            self._tasks.spawn(self._run_if_committed(turn.job))
        finally:
            self.admission.limiter(turn.model).remove_pending(reserved or {})
            self._starting -= 1
            self._slot_freed()

    async def _commit_start(self, turn: TurnWork, job: Job) -> None:
        await self._follow_upgrade()
        engine, offered = self._engine, self._start

        async def start(job: Job) -> StartTurn:
            nonlocal offered
            tree, owner = await tree_of(engine.store, job), await owner_of(engine, job)
            priced = job.owner is None or self.api.prices.of(job.model) is not None
            return (offered := replace(self._start, tree=tree, owner=owner, priced=priced))

        if job.owner and job.needs_place and (await owner_of(engine, job)).max_running is not None:
            # One at a time, or they would all choose the same place, and all but one fail.
            async with self._placing.setdefault(job.owner, asyncio.Lock()):
                job = (await engine.apply(job.id, start, job.nonce)).job
        else:
            job = (await engine.apply(job.id, start, job.nonce)).job
        self._run_if_ours(job)
        if job.awaits_turn and owners.must_queue(job, offered.owner):
            await engine.store.work_queue.put_back([turn])

    async def _run_if_committed(self, job_id: str) -> None:
        """A turn's start may have been committed although Postgres's answer was lost."""
        with contextlib.suppress(NoSuchJob):
            job = await retry_while_unavailable(lambda: self._engine.load_when_idle(job_id))
            self._run_if_ours(job)

    def _run_if_ours(self, job: Job) -> None:
        """Run the job's turn if its state names this runner, unless it has been run already."""
        current = self._running.get(job.id)
        if job.turn.runner != self.name or (current and current.job.attempts >= job.attempts):
            return
        if self._abandoned.get(job.nonce) == job.attempts:
            return
        if current:
            self._abandon(current)
        self._on_start_stored(self._launch(job))

    def _begin_early(self, change: Change) -> Callable[[bool], None] | None:
        """Send all but the end of a turn's request while the turn's start is being committed."""
        job = change.decision.job
        starts = change.before and change.before.attempts < job.attempts and not job.turn.grading
        # While other turns start too, this process has enough to do during a commit.
        if not starts or self._starting != 1 or job.id in self._running:
            return None
        if (conversation := self.conversations.take_advanced(change)) is None:
            return None
        attempt = self._launch(job, conversation)

        def conclude(is_stored: bool) -> None:
            if is_stored:
                self.conversations.keep(job, conversation)
                self._on_start_stored(attempt)
            else:
                self._streams[attempt].cancel()

        return conclude

    def _launch(self, job: Job, conversation: Conversation | None = None) -> Attempt:
        attempt = Attempt(job, self.api, self.admission)
        task = self._tasks.spawn(self._run_in_budget(attempt, conversation))
        self._streams[attempt] = task
        task.add_done_callback(lambda _: self._on_done(attempt))
        return attempt

    def _on_start_stored(self, attempt: Attempt) -> None:
        """The attempt takes its slot, and its request may be completed."""
        self._running[attempt.job.id] = attempt
        attempt.charged = self.admission.limiter(attempt.job.model).charge(attempt.job)
        attempt.stored.set()
        self.live.wake()

    def _abandon(self, attempt: Attempt) -> None:
        """Close the stream. A reply that is already complete is still offered for commit."""
        if attempt.streaming and (task := self._streams.get(attempt)):
            log.info("turn_abandoned", extra={"job": attempt.job.id})
            self._abandoned.put(attempt.job.nonce, attempt.job.attempts, 1)
            task.cancel()

    def _on_done(self, attempt: Attempt) -> None:
        del self._streams[attempt]
        if self._running.get(attempt.job.id) is attempt:
            del self._running[attempt.job.id]
            self._slot_freed()

    def _slot_freed(self) -> None:
        if self._queue_has_more and self._free > 0:
            self.wakeup.set()

    async def _run_in_budget(self, attempt: Attempt, conversation: Conversation | None) -> None:
        if conversation:
            await asyncio.sleep(0)  # The commit goes first.
        with self.contexts.share() as share:
            await share.resize(context_bytes(attempt.job))
            await self._run(attempt, conversation)

    async def _run(self, attempt: Attempt, conversation: Conversation | None) -> None:
        job = attempt.job
        ended: ReplyReceived | TurnFaulted
        try:
            definition = await retry_while_unavailable(lambda: self._engine.definition(job))
            if conversation is None:
                conversation = await retry_while_unavailable(lambda: self.conversations.of(job))
            if conversation.open_turn != job.turn.seq:
                return  # the log shows that this attempt was interrupted or taken over
            asking = functools.partial(grading.question, self._engine, job, definition)
            ended = await attempt.run(
                definition, conversation, await retry_while_unavailable(asking)
            )
            if isinstance(ended, TurnFaulted) and ended.refused_medium:
                # Release 0.1 would read the event as a withdrawal of all the new media.
                alone = await retry_while_unavailable(self._engine.store.fence.is_finished)
                ended = ended if alone else replace(ended, refused_medium=())
        except NoSuchJob:
            return
        except Exception as error:
            log.exception("turn_crashed", extra={"job": job.id})
            failure = Failure("internal", f"The runner failed with {type(error).__name__}.")
            ended = TurnFaulted(attempts=job.attempts, kind="retry", failure=failure)
        await attempt.stored.wait()  # A request can fail before it is complete.
        attempt.streaming = False
        self.admission.limiter(job.model).correct(job, attempt.charged, ended)
        if (seconds := attempt.reply.seconds_to_first_block) is not None:
            self._metrics.first_token(job.model, seconds)
        await self.live.flush(attempt)
        await self._commit_end(attempt, ended)

    async def _commit_end(self, attempt: Attempt, ended: Input) -> None:
        """The reply has been paid for, so this retries through any outage, under the same lease."""
        job = attempt.job

        async def commit(happened: Input) -> None:
            with contextlib.suppress(NoSuchJob):
                await retry_while_unavailable(lambda: self.apply(job.id, happened, job.nonce))

        try:
            await retry_crashes(lambda: commit(ended))
        except Crashed as crash:
            # If this fails too, the lease expires, and the reaper reports the stall.
            failure = Failure("internal", f"The runner failed with {crash} as it stored the turn.")
            cost = attempt.cost()
            await commit(
                TurnFaulted(attempts=job.attempts, kind="retry", failure=failure, cost=cost)
            )
