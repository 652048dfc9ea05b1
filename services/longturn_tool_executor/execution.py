"""Handles one call message: check, claim, run, report, and only then acknowledge."""

import asyncio
import logging
import math
import threading
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec.structs import asdict

from longturn.bus.consumer import StreamMessage
from longturn.bus.messages import (
    CallMessage,
    Claim,
    Delivered,
    Once,
    ProgressReport,
    Result,
    ServedHook,
    ServedTool,
)
from longturn.core import limits
from longturn.core.masking import Mask
from longturn.core.model.definition import ToolSpec
from longturn.core.model.values import decode, repair_text
from longturn.declare.context import ToolContext
from longturn.declare.hooks import Hook
from longturn.declare.tools import Tool
from longturn.service.metrics import series
from longturn.service.settings import heartbeat_seconds
from longturn_tool_executor.invocation import Ending, Invocation, not_run
from longturn_tool_executor.process import ExecutorProcess
from longturn_tool_executor.runner_client import RunnerClient, Stale
from longturn_tool_executor.threads import Running

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 0.1  # reports in between are dropped in favour of the latest
STUCK_LEASES = 4  # the loop of async tools is stuck once it has been silent for this many


class LocalTool(NamedTuple):
    """A tool that this executor runs, with this executor's own version of its policy."""

    tool: Tool
    spec: ToolSpec

    def registered_for(self, agent: str) -> ServedTool | ServedHook:
        name, schema = self.spec.name, self.spec.input_schema
        if isinstance(self.tool, Hook):
            return ServedHook(name=name, agent=agent, input_schema=schema)
        return ServedTool(
            name=name, agent=agent, input_schema=schema, predicate=self.tool.predicate
        )

    @property
    def once(self) -> Once | None:
        """An optional `once` is left to the job's definition, which an upgrade may strip of it."""
        spec = self.spec
        if "once" in self.tool.optional_features:
            return None
        seconds = None if spec.once is True else spec.once
        return (
            Once(identity=spec.identity, seconds=seconds, per_owner=spec.once_per_owner)
            if spec.once
            else None
        )


class Execution:
    """One call in this executor, from its message to its acknowledgement."""

    def __init__(
        self,
        message: StreamMessage,
        call: CallMessage,
        runners: RunnerClient,
        executor: ExecutorProcess,
        take_lease: Callable[[Delivered], Awaitable[bool]],
    ) -> None:
        self.message = message
        self.call = call
        self.delivered = Delivered(
            job=call.job,
            nonce=call.nonce,
            call_id=call.call_id,
            dispatch=call.dispatch,
            claim=executor.system.token(20),
        )
        self.leased = False  # include this call in lease heartbeats
        self.lingers = False  # a write that was given up on, and has not answered
        self.outcome = "stale"
        self._runners = runners
        self._take_lease = take_lease
        self._threads = executor.threads
        self._executor = executor
        self._loop = asyncio.get_running_loop()
        self._cancelled = threading.Event()
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        self._running: Running[Ending] | None = None
        self._writes = False
        self._mask = Mask({})
        self._progress: str | None = None
        self._reporter: asyncio.Task[None] | None = None

    def stop(self, *, interrupt: bool) -> None:
        """Nobody waits for this any more. A write that merely lost its lease is left to finish."""
        self._cancelled.set()
        if not self._stopped.done():
            self._stopped.set_result(None)
        if self._running and (interrupt or not self._writes):
            self._running.interrupt()

    async def perform(self, served: LocalTool | None, lease_seconds: float) -> None:
        call = self.call
        if served is None:
            error = f"{call.tool} is not among the tools of the executors that are running."
            return await self._report(Ending("unavailable", error=error))
        if not await self._may_start(served, lease_seconds):
            self.outcome = "returned"
            return await self.message.nak(heartbeat_seconds(lease_seconds))
        if repeat := self.message.may_be_repeat(lease_seconds):
            # Its arguments, validators or predicate may have killed an executor. Only a death
            # under a lease is counted, and those come before the claim.
            self.leased = await self._take_lease(self.delivered)
        try:
            given = (
                decode(await self._runners.fetch(self.delivered))
                if call.input is None
                else call.input
            )
        except Stale:
            return await self.message.ack()
        except ValueError:
            return await self._report(Ending("invalid", error="they did not arrive as JSON."))
        invocation = Invocation(
            served.tool, call, given, self._context(), self._executor.on_traceback
        )
        self._writes = served.spec.effect == "write"
        unguarded = served.spec.effect == "read" and not (
            served.spec.requires or served.spec.secrets
        )
        guarded = call.must_claim or repeat or not unguarded
        if guarded and not await self._claim(served, invocation, lease_seconds):
            return None
        executor = self._executor
        named = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.call_id}
        with (
            series(executor.metrics.seconds, served.spec.pool, call.tool).time(),
            executor.tracing.span(
                "execute_tool", call.tool, call.job, call.traceparent, named
            ) as span,
        ):
            ending = await self._run(served, invocation, lease_seconds)
            if ending is None or ending.outcome not in ("ok", "pending"):
                span.fail(ending.outcome if ending else "stopped")
        return await self._conclude(served, ending, invocation.identity)

    async def _may_start(self, served: LocalTool, lease_seconds: float) -> bool:
        """Wait a little for what the call needs. If that fails, another executor may have it."""
        wait_seconds = heartbeat_seconds(lease_seconds)
        needs_loop = served.tool.is_async or served.tool.wraps_async
        if needs_loop and not await self._threads.loop.answers(wait_seconds):
            return False
        writes = served.spec.effect == "write"
        return await self._executor.isolation.enter(self.call, writes, wait_seconds, self._stopped)

    async def _claim(self, served: LocalTool, invocation: Invocation, lease_seconds: float) -> bool:
        """Whether the tool may start. If not, the message has been dealt with."""
        with self._executor.tracing.within(self.call.traceparent):
            checking = self._threads.call(invocation.check)
        if ending := await checking.done:
            await self._report(ending, invocation.identity)
            return False
        claim = Claim(
            **asdict(self.delivered),
            effect=served.spec.effect,
            identity=invocation.identity,
            requires=served.spec.requires,
            predicate=served.tool.predicate,
            once=served.once,
            on_uncertain=served.spec.on_uncertain,
            secrets=served.spec.secrets,
        )
        reply = await self._runners.request("claim", claim)
        status = reply.status
        self._mask = invocation.give_secrets(reply.secrets)
        if status == "held":
            # It stays queued while it runs elsewhere, so that autoscalers still count it.
            await self.message.nak(lease_seconds)
        elif status != "ok":
            await self.message.ack()
        return status == "ok"

    async def _run(
        self, served: LocalTool, invocation: Invocation, lease_seconds: float
    ) -> Ending | None:
        """None if the call was stopped. After that or a timeout, the tool may still be running."""
        self.leased = True
        if served.tool.is_async:
            self._running = self._threads.await_(invocation.run_async)
        else:
            try:
                self._running = self._threads.call(invocation.run)
            except RuntimeError:
                return not_run(self.call, "the executor could not start another thread.")
        done = self._running.done
        timeout = min(filter(None, (served.spec.timeout, self.call.timeout)), default=None)
        either: list[asyncio.Future[Any]] = [done, self._stopped]
        first = min(timeout or math.inf, STUCK_LEASES * lease_seconds)
        await asyncio.wait(either, timeout=first, return_when=asyncio.FIRST_COMPLETED)
        if not done.done() and invocation.withdraw():
            return self._never_started()
        if not done.done() and first != timeout:
            rest = timeout and timeout - first
            await asyncio.wait(either, timeout=rest, return_when=asyncio.FIRST_COMPLETED)
        if done.done():
            return done.result()
        if self._stopped.done():
            return None
        self.stop(interrupt=True)
        return Ending("timeout", error=f"it timed out after {timeout:g} seconds.")

    def _never_started(self) -> Ending | None:
        """A write must not become uncertain. Any other call can be tried again."""
        self._running = None
        if self._stopped.done():
            return not_run(self.call, "it was stopped before it began.") if self._writes else None
        why = "another tool kept the executor from starting it."
        return not_run(self.call, why) if self._writes else Ending("timeout", error=why)

    async def _conclude(self, served: LocalTool, ending: Ending | None, identity: str) -> None:
        given_up = ending is None or ending.outcome == "timeout"
        self.lingers = given_up and self._writes and self._running is not None
        if ending:
            await self._report(ending, identity)
        else:
            self.leased, self.outcome = False, "stopped"
            await self.message.ack()
        if self._running and given_up:
            # A thread cannot be killed, so it keeps its slot. If it answers, the model is told.
            self._executor.isolation.leave(self.call)
            late = await self._running.done
            if served.spec.effect != "read" and late.outcome in ("ok", "error", "pending"):
                await self._send_result(late)

    async def _report(self, ending: Ending, identity: str = "") -> None:
        self.outcome = ending.outcome
        await self._send_result(ending, identity)
        self.leased = False
        await self.message.ack()

    async def _send_result(self, ending: Ending, identity: str = "") -> None:
        result = Result(
            **asdict(self.delivered),
            **ending._asdict(),
            executor=self._executor.name,
            identity=identity,
        )
        reply = await self._runners.request("result", result)
        if reply.status == "invalid" and ending.outcome == "pending":
            error = "it returned Pending, which needs `longturn migrate --finish` to have been run."
            await self._send_result(Ending("failed", error=error), identity)
        elif reply.status == "invalid":
            about = {"job": self.call.job, "call_id": self.call.call_id}
            log.error("result_refused", extra=about)

    def _context(self) -> ToolContext:
        call = self.call
        return ToolContext(
            job_id=call.job,
            call_id=call.of or call.call_id,
            idempotency_key=call.idempotency_key,
            attempt=call.attempt,
            metadata=call.metadata,
            owner=call.owner,
            dry_run=call.dry_run,
            resources=self._executor.resources.get(call.agent),
            files=call.files,
            cancelled=self._cancelled,
            report=self._note_progress,
            fetch=self._fetch_file,
            callback_url=call.callback_path and self._executor.gateway_url + call.callback_path,
        )

    def _fetch_file(self, name: str) -> bytes:
        return asyncio.run_coroutine_threadsafe(
            self._runners.fetch(self.delivered, name), self._loop
        ).result()

    def _note_progress(self, text: str) -> None:
        """Called in the tool's thread."""
        waiting, self._progress = self._progress is not None, text
        if not waiting and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._start_reporting)

    def _start_reporting(self) -> None:
        if self._reporter is None or self._reporter.done():
            self._reporter = asyncio.create_task(self._send_progress())

    async def _send_progress(self) -> None:
        while self._progress is not None:
            text, self._progress = (
                repair_text(self._mask.text(self._progress)[: limits.ERROR_CHARS]),
                None,
            )
            await self._runners.publish(
                "progress", ProgressReport(**asdict(self.delivered), text=text)
            )
            await asyncio.sleep(PROGRESS_SECONDS)
