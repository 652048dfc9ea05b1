"""Keeps conversations between turns, so that a turn reads only the events that it lacks."""

from longturn.core.model.events import JobSubmitted
from longturn.core.model.state import Job
from longturn.core.projections.conversation import Conversation
from longturn.core.projections.fold import CHARS_PER_TOKEN
from longturn.engine.apply import Change, Engine, NoSuchJob
from longturn.service.cache import Cache

OVERHEAD_BYTES = 4_000


def context_bytes(job: Job) -> int:
    """About how large the job's next request is."""
    return job.context.tokens * CHARS_PER_TOKEN + job.context.media_bytes


class Conversations:
    """A cache of running jobs' conversations, of `capacity` bytes."""

    def __init__(self, engine: Engine, capacity: int) -> None:
        self._engine = engine
        self._cache: Cache[Conversation] = Cache(capacity)

    def on_commit(self, change: Change) -> None:
        """Add what this process has just committed, which saves reading it back."""
        if conversation := self.take_advanced(change):
            self.keep(change.decision.job, conversation)

    def take_advanced(self, change: Change) -> Conversation | None:
        """The conversation with `change` added. It leaves the cache until `keep` is called."""
        job, events = change.decision.job, change.decision.events
        conversation = self._cache.get(job.nonce)
        if job.ending:
            self._cache.drop(job.nonce)
        elif conversation and conversation.seq == job.seq - len(events):
            self._cache.drop(job.nonce)
            for event in events:
                conversation.add(conversation.seq + 1, event)
            return conversation
        return None

    async def of(self, job: Job) -> Conversation:
        conversation = self._cache.get(job.nonce)
        if conversation is None or conversation.seq < job.context.start - 1:
            conversation = Conversation(job.context.start, await self._instructions(job))
        while conversation.seq < job.seq:
            await self._add_page(job, conversation)
            self.keep(job, conversation)
        return conversation

    async def _instructions(self, job: Job) -> str:
        """For a conversation that begins after the event which has them."""
        if job.context.start == 1 or not job.has_instructions:
            return ""
        with self._engine.budget.share() as share:
            first = await self._engine.store.log.entry(job.id, 1, share)
            if first is None or not isinstance(submitted := first.event(), JobSubmitted):
                raise NoSuchJob(job.id)
            return submitted.instructions or ""

    async def _add_page(self, job: Job, conversation: Conversation) -> None:
        engine = self._engine
        with engine.budget.share() as share:
            if not (entries := await engine.store.log.read(job.id, conversation.seq, share=share)):
                raise NoSuchJob(job.id)
            for entry in entries:
                if entry.seq == conversation.seq + 1:
                    conversation.add(entry.seq, entry.event())

    def keep(self, job: Job, conversation: Conversation) -> None:
        self._cache.put(job.nonce, conversation, conversation.size + OVERHEAD_BYTES)
