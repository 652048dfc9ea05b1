"""Keeps a job's prompt cache warm through a wait, a slow tool or a long turn."""

import contextlib
import logging

from msgspec.structs import replace

from longturn.core.model.inputs import RefreshAnswered
from longturn.core.model.state import Job
from longturn.core.model.work import RefreshWork
from longturn.core.rules import caching
from longturn.core.rules.turns import over_budget
from longturn.engine.apply import Engine, NoSuchJob
from longturn.engine.job_tree import owner_of, tree_of
from longturn.service.errors import Unavailable
from longturn.service.tasks import Tasks, retry_while_unavailable
from longturn_agent_runner.model import request
from longturn_agent_runner.model.stream import Reply
from longturn_agent_runner.turns.conversations import context_bytes
from longturn_agent_runner.turns.worker import TurnWorker

log = logging.getLogger(__name__)

AT_ONCE = 64
RETRY_SECONDS = 5.0


class CacheRefresher:
    """A refresh that fails, or that finds no room, costs only the miss that it was to prevent."""

    def __init__(self, engine: Engine, turns: TurnWorker, tasks: Tasks) -> None:
        self._engine = engine
        self._turns = turns
        self._tasks = tasks
        self._queue = engine.store.work_queue
        self._sending = 0

    async def check(self, item: RefreshWork) -> None:
        job, turns = await self._engine.load(item.job), self._turns
        now, prices = self._engine.now(), turns.api.prices.of_cache(job.model)
        due = caching.next_refresh(job, prices, now) if turns.keeps_warm else None
        if due is not None and due > now:
            await self._postpone(item, due - now)
        elif due is None or await self._is_over_budget(job, prices.read):
            await self._queue.finish([item])
        elif self._sending < AT_ONCE and turns.admission.may_skip_queue(
            job.model, self._sending + 1
        ):
            # Turns come first, so it is sent only while the rate limits have room to spare.
            self._sending += 1
            self._tasks.spawn(self._refresh(item, job))

    async def _is_over_budget(self, job: Job, read_price: float) -> bool:
        """It must leave something for the turn that it is for."""
        cost = job.context.tokens * read_price / 1_000_000
        tree, owner = await tree_of(self._engine.store, job), await owner_of(self._engine, job)
        job = replace(job, cost_usd=job.cost_usd + cost)
        if job.budget_usd and job.cost_usd >= job.budget_usd:
            return True
        return over_budget(job, tree, replace(owner, spent_usd=owner.spent_usd + cost)) is not None

    async def _refresh(self, item: RefreshWork, job: Job) -> None:
        try:
            # If it waited for memory, the runner would start no turn meanwhile.
            with (
                contextlib.suppress(NoSuchJob, Unavailable),
                self._turns.contexts.share(0) as share,
            ):
                await share.resize(context_bytes(job))
                await self._postpone(item, request.REFRESH_SECONDS)
                await self._send(item, job)
        finally:
            self._sending -= 1

    async def _send(self, item: RefreshWork, job: Job) -> None:
        engine, api = self._engine, self._turns.api
        definition = await engine.definition(job)
        conversation = await self._turns.conversations.of(job)
        if conversation.seq != job.seq:
            return await self._postpone(item, 0)
        sent = request.for_refresh(
            job, definition, conversation, api.catalog.capabilities(job.model)
        )
        reply, sent_at, limiter = Reply(), engine.now(), self._turns.admission.limiter(job.model)
        fault = await api.client.stream(sent, reply, lambda _, headers: limiter.observe(headers))
        cost = api.prices.cost(job.model, reply.usage)
        if fault or cost.usage is None:
            log.info(
                "cache_not_refreshed", extra={"job": job.id, "cause": fault and fault.failure.code}
            )
            passing = fault is not None and fault.kind in ("wait", "retry") and not fault.pause
            return await (
                self._postpone(item, RETRY_SECONDS) if passing else self._queue.finish([item])
            )
        limiter.spend(cost.usage)
        answered = RefreshAnswered(sent_at=sent_at, cost=cost)
        await retry_while_unavailable(lambda: engine.apply(job.id, answered, job.nonce))
        return await self._postpone(item, sent_at + job.cache.timing.refresh - engine.now())

    async def _postpone(self, item: RefreshWork, seconds: float) -> None:
        await self._queue.postpone([item], seconds, seconds)
