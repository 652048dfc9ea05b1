"""One attempt at a turn: sends its request, and turns the reply into an input and into deltas."""

import asyncio
import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from longturn.bus.messages import Snapshot
from longturn.core import limits
from longturn.core.model.definition import Definition
from longturn.core.model.events import Failure, Usage
from longturn.core.model.inputs import PartialTurn, ReplyReceived, TurnFaulted, UsageCost
from longturn.core.model.state import Job
from longturn.core.model.values import repair_text
from longturn.core.projections.conversation import Conversation
from longturn.engine import models
from longturn.engine.prices import Prices
from longturn.live import Delta
from longturn.service.errors import Unavailable
from longturn.service.tracing import Attributes, Tracing
from longturn.store.work_queue import Lease
from longturn_agent_runner.model import request, usage
from longturn_agent_runner.model.catalog import Catalog
from longturn_agent_runner.model.client import ModelClient
from longturn_agent_runner.model.errors import Fault
from longturn_agent_runner.model.stream import BrokenStream, OpenBlock, Reply
from longturn_agent_runner.ratelimit.admission import Admission
from longturn_agent_runner.ratelimit.buckets import Amounts

# JSON may spend six bytes on a character, and a message must stay under the default 1 MiB.
DELTA_CHARS = limits.BUS_MESSAGE_BYTES // 8
SNAPSHOT_CHARS = limits.BUS_MESSAGE_BYTES // 4


class ModelApi(NamedTuple):
    """What an attempt needs in order to call the model and account for the call."""

    client: ModelClient
    prices: Prices
    tracing: Tracing
    catalog: Catalog


class Attempt:
    """A running attempt: its lease, its reply so far, and how much of that viewers have had."""

    def __init__(self, job: Job, api: ModelApi, admission: Admission) -> None:
        assert job.turn.runner
        self.job = job
        self.lease = Lease(job.id, "turn", job.attempts, job.turn.runner)
        self.reply = Reply()
        self.stored = asyncio.Event()  # set once its `turn.started` is committed
        self.charged: Amounts = {}  # to the rate limits
        self.streaming = True
        self.frozen_until = 0.0
        self.unwatched_until = 0.0
        self.viewed_at = -math.inf
        self._client, self._prices, self._tracing, self._catalog = api
        self._model = self._catalog.capabilities(job.model)
        self._admission = admission
        self._request_id: str | None = None
        self._block = 0  # viewers have all before this block,
        self._piece = 0  # and this many of its pieces,
        self._offset = 0  # which make this many characters

    async def run(
        self, definition: Definition, conversation: Conversation, question: str | None = None
    ) -> ReplyReceived | TurnFaulted:
        """With a `question`, it is the grader that is asked."""
        job = self.job
        attributes: Attributes = {
            "gen_ai.request.model": job.model,
            "gen_ai.request.max_tokens": request.max_tokens(job, self._model),
        }
        with self._tracing.span("chat", job.model, job.id, job.traceparent, attributes) as span:
            ended = await self._exchange(definition, conversation, question)
            if used := ended.cost.usage:
                span.set(_usage_attributes(used))
            if isinstance(ended, TurnFaulted):
                span.fail(ended.failure.code)
            return ended

    async def _exchange(
        self, definition: Definition, conversation: Conversation, question: str | None
    ) -> ReplyReceived | TurnFaulted:
        def on_headers(status: int, headers: Mapping[str, str]) -> None:
            self._request_id = headers.get("request-id")
            self._admission.on_headers(self.job, status, headers)

        if question is None:
            sent = request.build(self.job, definition, conversation, self._model)
        else:
            sent = request.for_grader(self.job, definition, question, self._model)
        if not self.stored.is_set():
            sent = sent._replace(held_until=self.stored)
        if self.job.turn.resumable and conversation.resumption:
            self.reply.go_on_from(conversation.resumption)
        fault = await self._client.stream(sent, self.reply, on_headers)
        if fault is None:
            try:
                return self._received(conversation, len(sent.body))
            except BrokenStream as error:
                fault = Fault("retry", Failure("malformed_reply", str(error), self._request_id))
        if self._model.resumption and not self.job.turn.resumable:
            forgone = self._catalog.forgo_resumption(self.job.model, fault.failure)
            fault = fault._replace(kind="retry") if forgone else fault
        return await self._faulted(fault, conversation)

    async def _faulted(self, fault: Fault, conversation: Conversation) -> TurnFaulted:
        if fault.ambiguous:
            fault = self._admission.breaker.blame(self.job, fault)
        wait = fault.retry_after
        if fault.pause:
            with contextlib.suppress(Unavailable):
                wait = await self._admission.breaker.pause(self.job.model, fault)
        unfinished = self.job.context.reply_unfinished
        return TurnFaulted(
            attempts=self.job.attempts,
            kind=fault.kind,
            failure=self._catalog.with_advice(fault.failure, self.job.model),
            retry_after=wait,
            text=self.reply.text(),
            cost=self.cost(),
            unfinished_calls=conversation.unfinished_calls() if unfinished else "",
            refused_medium=conversation.medium_named_in(fault.failure.message),
        )

    def cost(self, context: int | None = None) -> UsageCost:
        asked, answered_by = self.job.model, self.reply.model
        # A cloud answers under the plain name, but the operator may have priced its own id.
        another = models.name_of(answered_by) != models.name_of(asked)
        model = answered_by if another and self._prices.of(answered_by) else asked
        return self._prices.cost(model, self.reply.usage, context)

    def _received(self, conversation: Conversation, request_bytes: int) -> ReplyReceived:
        reply = self.reply
        if reply.stop_reason is None:
            raise BrokenStream("The reply has no stop_reason.")
        content = reply.content()
        context = usage.context_tokens(reply, content, request_bytes)
        return ReplyReceived(
            attempts=self.job.attempts,
            model=reply.model or self.job.model,
            content=content,
            stop_reason=reply.stop_reason,
            stop_details=reply.stop_details,
            request_id=self._request_id,
            cost=self.cost(context),
            context_tokens=context,
            container=reply.container,
            resumption_token=reply.resumption_token,
            max_output=self._model.max_output,
            used_ids=conversation.tool_use_ids,
            task=conversation.task,
            unanswered_text=conversation.unanswered_text,
        )

    @property
    def _shown(self) -> list[OpenBlock]:
        """A grader's words must not pass for the agent's."""
        return [] if self.job.turn.grading else self.reply.blocks

    def fresh_deltas(self) -> Iterator[Delta]:
        """What has arrived since the last call, one delta for each block."""
        blocks = self._shown
        while self._block < len(blocks):
            block = blocks[self._block]
            pieces = block.pieces["thinking" if block.start.get("type") == "thinking" else "text"]
            text, last = "".join(pieces[self._piece :]), self._block == len(blocks) - 1
            if last and "\ud800" <= text[-1:] <= "\udbff":
                return  # the other half of the pair is still to come
            text, self._piece = repair_text(text), len(pieces)
            for start in range(0, len(text), DELTA_CHARS):
                yield self._delta(block, self._offset + start, text[start : start + DELTA_CHARS])
            self._offset += len(text)
            if last:
                return
            self._block, self._piece, self._offset = self._block + 1, 0, 0

    def snapshot(self, for_the_log: bool) -> Snapshot:
        """As much of the turn as fits in one message: its start for the log, else its end."""
        if for_the_log:
            text = self.reply.text()[:SNAPSHOT_CHARS] if self._shown else ""
            return Snapshot(
                partial=PartialTurn(attempts=self.job.attempts, text=text, cost=self.cost())
            )
        deltas, room = [], SNAPSHOT_CHARS
        for block in reversed(self._shown):
            text = block.text("thinking") or block.text("text")
            if text and room > 0:
                deltas.append(self._delta(block, max(len(text) - room, 0), text[-room:]))
                room -= len(text) + 200
        return Snapshot(deltas=tuple(reversed(deltas)))

    def _delta(self, block: OpenBlock, offset: int, text: str) -> Delta:
        return Delta(
            job=self.job.id,
            kind="thinking" if block.start.get("type") == "thinking" else "text",
            turn=self.job.turns + 1,
            attempt=self.job.turn.attempt,
            block=block.index,
            offset=offset,
            text=text,
        )


def _usage_attributes(used: Usage) -> Attributes:
    """By the GenAI conventions, the input includes the cache's tokens, which cost otherwise."""
    return {
        "gen_ai.usage.input_tokens": used.total - used.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": used.cache_read_input_tokens,
        "gen_ai.usage.cache_creation.input_tokens": used.cache_creation_input_tokens,
        "gen_ai.usage.output_tokens": used.output_tokens,
    }
