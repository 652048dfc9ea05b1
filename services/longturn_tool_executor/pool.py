"""Serves one pool: registers, takes as many calls as it has free slots, and keeps their leases."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

import msgspec
from nats.aio.msg import Msg

from longturn.bus import subjects
from longturn.bus.connection import Bus
from longturn.bus.consumer import PullConsumer, StreamMessage
from longturn.bus.messages import (
    CallMessage,
    CancelCall,
    Delivered,
    Heartbeat,
    Reply,
    call_key,
)
from longturn.declare.tools import Tool
from longturn.service.errors import Misconfigured, Unavailable
from longturn.service.metrics import series
from longturn.service.settings import heartbeat_seconds
from longturn.service.tasks import Tasks, Wakeup, until_next_tick
from longturn_tool_executor import workspaces
from longturn_tool_executor.execution import STUCK_LEASES, Execution, LocalTool
from longturn_tool_executor.process import ExecutorProcess
from longturn_tool_executor.runner_client import RunnerClient

log = logging.getLogger(__name__)

_decode_call = msgspec.json.Decoder(CallMessage).decode


class Pool:
    """This executor's membership of one pool, and the calls that it is running for it."""

    def __init__(
        self,
        executor: ExecutorProcess,
        bus: Bus,
        name: str,
        tools: Mapping[tuple[str, str], LocalTool],
        lease_seconds: float,
    ) -> None:
        self.name = name
        self._executor = executor
        self._bus = bus
        self._tools = tools  # by agent and tool name
        self._lease = lease_seconds  # until a runner says what it really is
        self._slots = executor.slots
        self._runners = RunnerClient(bus, name, executor.system, executor.budget)
        self._consumer = PullConsumer(bus, subjects.TOOLS_STREAM, name, self._room, self._take)
        self._executions: dict[str, Execution] = {}
        self._registered = False
        self._unregistered = Wakeup()
        self._heartbeat_now = Wakeup()
        self._queue_exists = asyncio.Event()
        bus.on_connect.append(self._heartbeat_now.set)
        executor.metrics.watch(name, executor.slots, lambda: len(self._executions))

    async def ready(self) -> None:
        await self._bus.ping()
        if not self._registered:
            cause = f"no gateway or runner has heard the pool {self.name}"
            if needed := self._executor.registrations.needed_features:
                cause += f". Those of release 0.1 cannot, because its agents use `{needed[0]}`"
            raise Unavailable("Registration", cause)

    async def alive(self) -> None:
        if self._is_stuck():
            raise Unavailable(
                "The event loop of async tools",
                f"it has run nothing for {STUCK_LEASES * self._lease:g} seconds. Restart the"
                " executor, and move blocking work to a sync tool or to asyncio.to_thread",
            )

    def _is_stuck(self) -> bool:
        return self._executor.threads.loop.silent_seconds() > STUCK_LEASES * self._lease

    def _usable_slots(self, busy: int) -> int:
        """What heartbeats report, so that a job whose call is held up here has a blocker."""
        if self._is_stuck():
            return 0
        return min(self._slots, busy or 1) if self._executor.isolation.suspect else self._slots

    def _room(self) -> int:
        """None while a suspect runs alone, or results wait to be sent: more calls add to those."""
        executor = self._executor
        return 0 if executor.isolation.closed or executor.budget.waiting else executor.slots

    async def run(self, stop: asyncio.Event, grace: float) -> None:
        async with Tasks() as duties, self._consumer.handlers:
            await self._bus.subscribe(subjects.cancel(self.name), self._on_cancel)
            taking = duties.spawn(self._take_calls())
            duties.spawn(self._send_heartbeats())
            duties.spawn(self._extend_ack_deadlines())
            if keeping := {each.tool for each in self._tools.values() if each.spec.workspace}:
                duties.spawn(self._sweep_workspaces(keeping))
            stopping = asyncio.ensure_future(stop.wait())
            registering = asyncio.ensure_future(self._stay_registered())
            try:
                await asyncio.wait([stopping, registering], return_when=asyncio.FIRST_COMPLETED)
                if registering.done():
                    registering.result()
            finally:
                stopping.cancel()
                registering.cancel()
            taking.cancel()
            await asyncio.wait([taking])
            await self._drain(grace)

    async def _take_calls(self) -> None:
        # Registering makes the pool's consumer, and NATS 2.9 ignores a pull from before that.
        await self._queue_exists.wait()
        await self._consumer.run()

    async def _drain(self, grace: float) -> None:
        self._slots = 0
        with contextlib.suppress(Unavailable):
            await self._heartbeat()
        try:
            async with asyncio.timeout(grace):
                await self._consumer.handlers.finished()
        except TimeoutError:
            log.warning(
                "calls_abandoned", extra={"pool": self.name, "count": len(self._executions)}
            )
            for execution in self._executions.values():
                execution.stop(interrupt=True)

    async def _take(self, message: StreamMessage) -> None:
        try:
            call = _decode_call(message.data)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            rejections = self._executor.rejections
            await rejections.reject(self._bus, message.subject, message.data, str(error))
            return await message.ack()
        if running := self._executions.get(call.key):
            # NATS sent it again. From now on, this is the message to extend and to acknowledge.
            running.message = message
            return None
        execution = Execution(message, call, self._runners, self._executor, self._take_lease)
        self._executions[call.key] = execution
        try:
            return await execution.perform(self._tools.get((call.agent, call.tool)), self._lease)
        finally:
            del self._executions[call.key]
            self._executor.isolation.leave(call)
            series(self._executor.metrics.calls, self.name, execution.outcome).inc()

    async def _on_cancel(self, message: Msg) -> None:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            cancel = msgspec.json.decode(message.data, type=CancelCall)
            key = call_key(cancel.nonce, cancel.call_id, cancel.dispatch)
            if execution := self._executions.get(key):
                execution.stop(interrupt=True)

    async def _stay_registered(self) -> None:
        executor = self._executor
        tools = [served.registered_for(agent) for (agent, _), served in self._tools.items()]
        while True:
            await self._bus.until_connected()
            try:
                reply = await executor.registrations.send(
                    self._runners, self.name, self._slots, tools
                )
            except Unavailable:
                await asyncio.sleep(0.1)
                continue
            if reply.status != "ok":
                raise Misconfigured(f"The registration was refused. {reply.detail}")
            self._registered, self._lease = True, reply.lease_seconds or self._lease
            log.info("registered", extra={"pool": self.name, "executor": executor.name})
            self._queue_exists.set()
            self._heartbeat_now.set()
            while self._registered:
                await self._unregistered.wait(3600)

    async def _sweep_workspaces(self, tools: set[Tool]) -> None:
        while True:
            await asyncio.sleep(heartbeat_seconds(self._lease))
            with contextlib.suppress(Unavailable):
                await workspaces.sweep(self._runners, tools)

    async def _extend_ack_deadlines(self) -> None:
        while True:
            await asyncio.sleep(until_next_tick(min(heartbeat_seconds(self._lease), 1.0)))
            for message in [execution.message for execution in self._executions.values()]:
                await message.in_progress()

    async def _send_heartbeats(self) -> None:
        while True:
            pause = heartbeat_seconds(self._lease)
            try:
                await self._heartbeat()
            except Unavailable:
                pause = min(pause, 0.25)
            await self._heartbeat_now.wait(until_next_tick(pause))

    def _leased(self) -> dict[str, Execution]:
        return {e.delivered.claim: e for e in self._executions.values() if e.leased}

    def _beat(self, *more: Delivered) -> Heartbeat:
        running = (*(execution.delivered for execution in self._leased().values()), *more)
        slots = self._usable_slots(len(running))
        lingering = tuple(e.delivered for e in self._executions.values() if e.lingers)
        return Heartbeat(
            executor=self._executor.name, slots=slots, running=running, lingering=lingering
        )

    async def _take_lease(self, call: Delivered) -> bool:
        """A heartbeat takes a call's lease, if nobody has it."""
        return call.claim not in (await self._runners.request("heartbeat", self._beat(call))).stop

    async def _heartbeat(self) -> None:
        leased, beat = self._leased(), self._beat()
        reply: Reply
        try:
            reply = await self._runners.request_once(
                "heartbeat", beat, heartbeat_seconds(self._lease)
            )
        except Unavailable:
            reply = await self._runners.request_once(
                "heartbeat.all", beat, heartbeat_seconds(self._lease)
            )
        self._lease = reply.lease_seconds or self._lease
        for claim in filter(leased.__contains__, reply.stop):
            leased[claim].stop(interrupt=False)
        if reply.status == "unregistered" and self._registered:
            self._registered = False
            self._unregistered.set()
