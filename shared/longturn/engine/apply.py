"""Load, decide, commit, then publish: the one way in which a job changes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

from longturn.core import decide as core
from longturn.core import limits, search
from longturn.core.decide import Decision
from longturn.core.model import charges
from longturn.core.model.definition import Definition
from longturn.core.model.events import CallRecorded, Failure, JobSubmitted
from longturn.core.model.inputs import Input, StartTurn
from longturn.core.model.log import Entry
from longturn.core.model.sizes import footprint
from longturn.core.model.state import Job
from longturn.core.model.values import Content, Sealed, encode
from longturn.core.model.writes import Changes, Verdict
from longturn.engine.clock import PostgresTime
from longturn.engine.outbox import Outbox
from longturn.service.budget import Budget
from longturn.service.cache import Cache
from longturn.service.keyring import Keyring
from longturn.service.system import System
from longturn.store import Store
from longturn.store.commits import Commit
from longturn.store.schedules import ScheduleChange
from longturn.store.states import StoredJob

DECODED_OVERHEAD = 2_000  # roughly what a state takes in memory beyond its encoded size
USER_SIZED = (
    "content",
    "error",
    "input",
    "text",
    "result",
)  # the fields of inputs that can be large

# An input, or a function that makes one. Use a function if the input has facts from other tables:
# it is called after each load of the job, so those facts are never older than the state.
Happened = Input | Callable[[Job], Awaitable[Input]]


class NoSuchJob(Exception):
    """The job never existed, was deleted, or its id now belongs to another job."""


class Change(NamedTuple):
    """A decision, with the state that it was made on."""

    before: Job | None
    decision: Decision
    definition: Definition


# Begins work that can overlap a commit. What it returns is told whether the commit was stored.
Meanwhile = Callable[[Change], Callable[[bool], None] | None]


class Engine:
    """Applies inputs to jobs. It caches the states of running jobs, up to `cache_bytes`."""

    def __init__(
        self,
        store: Store,
        outbox: Outbox,
        system: System,
        budget: Budget,
        cache_bytes: int = 0,
        keyring: Keyring | None = None,
    ) -> None:
        self.keyring = keyring
        self.store = store
        self.outbox = outbox
        self.system = system
        self.budget = budget
        self.time = PostgresTime(store.clock, system.clock)
        self.listeners: list[Callable[[Change], None]] = []
        # For writes that outlived their job: what changed, and the verdict that stood before.
        self.jobless_listeners: list[Callable[[Changes, Verdict | None], None]] = []
        self._states: Cache[StoredJob] = Cache(cache_bytes)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def now(self) -> float:
        """Postgres's time."""
        return round(self.time.now(), 3)

    async def load(self, job_id: str, nonce: str | None = None) -> Job:
        return (await self._load(job_id, nonce)).job

    async def load_cached(self, job_id: str, nonce: str | None = None) -> Job:
        """The cached state, which may be out of date. If there is none, the stored state."""
        return (self._cached(job_id, nonce) or await self._load(job_id, nonce)).job

    async def load_when_idle(self, job_id: str) -> Job:
        """The stored state, once this process has finished any change that it is making."""
        async with self._locks.setdefault(job_id, asyncio.Lock()):
            return await self.load(job_id)

    async def definition(self, job: Job) -> Definition:
        return await self.store.definitions.get(job.definition)

    async def submit(
        self,
        job_id: str,
        request: JobSubmitted,
        fitted: Content,
        fired: ScheduleChange | None = None,
        failure: Failure | None = None,
        secrets: Sealed | None = None,
        recorded: Sequence[CallRecorded] = (),
    ) -> Job | None:
        """Store a new job. None if the id is taken, or if the `fired` schedule has changed."""
        definition = await self.store.definitions.get(request.definition)
        await self.time.refresh()
        submit = partial(
            core.submit, job_id, request, fitted, definition, self.now(), secrets, recorded
        )
        decision, lines = await self._decide(submit, request, is_large=bool(recorded))
        if failure:
            decision = core.submit_failed(decision, failure, definition)
            lines = [encode(event) for event in decision.events]
        listing = search.listing(job_id, request)
        stored = await self._commit(None, decision, lines, definition, fired=fired, listing=listing)
        return decision.job if stored else None

    async def create(self, decision: Decision) -> bool:
        """Store a new job whose first events are decided already. False if the id is taken."""
        job, first = decision.job, decision.events[0]
        assert isinstance(first, JobSubmitted)
        _, lines = await self._decide(lambda: decision, first, is_large=True)
        listing = search.listing(job.id, first)
        return await self._commit(
            None, decision, lines, await self.definition(job), listing=listing
        )

    async def apply(
        self,
        job_id: str,
        happened: Happened,
        nonce: str | None = None,
        then: Callable[[Job], StartTurn | None] | None = None,
        meanwhile: Meanwhile | None = None,
    ) -> Decision:
        """Safe to repeat. `then` may offer to start the turn that `happened` makes due."""
        async with self._locks.setdefault(job_id, asyncio.Lock()):
            cached = self._cached(job_id, nonce)
            while True:
                stored = cached or await self._load(job_id, nonce)
                job, definition = stored.job, await self.definition(stored.job)
                given = await happened(job) if callable(happened) else happened
                await self.time.refresh()
                decide = partial(
                    core.decide, job, definition, given, self.now(), then and then(job)
                )
                decision, lines = await self._decide(decide, given)
                if decision.reports_unsettled:
                    decision, lines = await self._with_unsettled(decision, lines)
                if decision.events:
                    if await self._commit(stored, decision, lines, definition, given, meanwhile):
                        return decision
                elif cached is None:
                    return decision
                # Another process has changed the job, or may have.
                cached = None

    async def _decide(
        self, decide: Callable[[], Decision], given: Input | JobSubmitted, is_large: bool = False
    ) -> tuple[Decision, list[bytes]]:
        """The decision and its encoded events. A large input is checked and hashed in a thread."""

        def work() -> tuple[Decision, list[bytes]]:
            decision = decide()
            return decision, [encode(event) for event in decision.events]

        sized = [value for name in USER_SIZED if (value := getattr(given, name, None))]
        size = limits.REQUEST_BYTES if is_large else footprint(sized, stop_above=limits.SMALL_BYTES)
        return await self.system.compute(size, work)

    async def _with_unsettled(
        self, decision: Decision, lines: list[bytes]
    ) -> tuple[Decision, list[bytes]]:
        job = decision.job
        listed = core.with_unsettled(
            decision, (await self.store.uncertain_writes.unsettled([job]))[job.id]
        )
        both = zip(listed.events, decision.events, lines, strict=True)
        return listed, [line if new == old else encode(new) for new, old, line in both]

    async def _load(self, job_id: str, nonce: str | None) -> StoredJob:
        await self.time.refresh()
        stored = await self.store.jobs.load_stored(job_id, self._states.get(job_id))
        if stored is None or nonce not in (None, stored.job.nonce):
            raise NoSuchJob(job_id)
        self._remember(stored)
        return stored

    def _remember(self, stored: StoredJob) -> None:
        job = stored.job
        # A large state is slow to load, and its job may have calls running while others wait.
        if not job.ending and (stored.is_large or job.status != "waiting"):
            size = stored.snapshot_bytes + stored.log_bytes + DECODED_OVERHEAD
            self._states.put(job.id, stored, size)
        else:
            self._states.drop(job.id)

    def _cached(self, job_id: str, nonce: str | None) -> StoredJob | None:
        stored = self._states.get(job_id)
        return stored if stored and nonce in (None, stored.job.nonce) else None

    async def _commit(
        self,
        base: StoredJob | None,
        decision: Decision,
        lines: list[bytes],
        definition: Definition,
        happened: Input | None = None,
        meanwhile: Meanwhile | None = None,
        fired: ScheduleChange | None = None,
        listing: search.Listing | None = None,
    ) -> bool:
        job, before = decision.job, base.job if base else None
        stored, state = (base or StoredJob(job)).after(job, lines), b""
        if stored.needs_snapshot:
            stored = StoredJob(job, len(state := encode(job)))
        added = [(work, self.outbox.due_in(work, job.updated_at)) for work in decision.added]
        # The outbox needs the secret, and must not fail after a commit.
        await self.store.database_id.secret()
        commit = Commit(
            job,
            state,
            lines,
            added,
            decision.removed,
            decision.changes,
            fired,
            listing,
            charge=charges.between(before, job),
            secrets=decision.secrets,
            takes_place=before is not None and before.place != job.place and job.place is not None,
        )
        change, is_stored = Change(before, decision, definition), False
        conclude = meanwhile and meanwhile(change)
        try:
            is_stored = await self.store.commit(commit)
        finally:
            if conclude:
                conclude(is_stored)
        if not is_stored:
            return False
        self._remember(stored)
        if await self.outbox.send_calls(decision, definition) or conclude:
            # Let the calls, or the request's last byte, leave before the events are published.
            await asyncio.sleep(0)
        for listener in self.listeners:
            listener(change)
        numbered = enumerate(lines, job.seq - len(lines) + 1)
        entries = [Entry(seq, job.updated_at, line) for seq, line in numbered]
        await self.outbox.publish(before, decision, entries, happened)
        return True
