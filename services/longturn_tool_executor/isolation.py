"""Runs a suspect, a call that keeps losing its executors, apart from the other calls."""

import asyncio
import logging
from collections.abc import Callable

from longturn.bus.messages import CallMessage

log = logging.getLogger(__name__)


class Isolation:
    """The calls that are running in this process, in all its pools, and the one suspect, if any.

    A suspect goes through three steps:

    1. No new write starts, and it waits for those that are running, however long they take. A
       death would make them uncertain.
    2. Nothing new starts, and it waits up to its `alone_seconds` for the other calls.
    3. It runs, and nothing new starts until it ends or `alone_seconds` have passed again.

    A call waits here before its claim. It has no lease yet, so a death is not counted against it.
    """

    def __init__(self) -> None:
        self.suspect: str | None = None
        self.closed = False  # in steps 2 and 3
        self._running: dict[str, bool] = {}  # by key, whether the call writes
        self._reopening: asyncio.TimerHandle | None = None
        self._changed: asyncio.Future[None] | None = None

    async def enter(
        self, call: CallMessage, writes: bool, wait_seconds: float, stopped: asyncio.Future[None]
    ) -> bool:
        """Whether the call may start. It waits up to `wait_seconds` for another, suspect call.

        Call `leave` afterwards, whatever the answer.
        """
        must_wait = writes or call.alone_seconds

        def has_turn() -> bool:
            return not (self.suspect if must_wait else self.closed)

        if not await self._until(has_turn, wait_seconds, stopped):
            return False
        if call.alone_seconds and not await self._isolate(call, stopped):
            return False
        self._running[call.key] = writes
        return True

    def leave(self, call: CallMessage) -> None:
        self._running.pop(call.key, None)
        if self.suspect == call.key:
            self._reopen()
        self._notify()

    async def _isolate(self, call: CallMessage, stopped: asyncio.Future[None]) -> bool:
        self.suspect = call.key
        about = {"job": call.job, "call_id": call.call_id, "tool": call.tool}
        log.warning("call_isolated", extra=about)
        await self._until(lambda: not any(self._running.values()), None, stopped)
        self.closed = True
        await self._until(lambda: not self._running, call.alone_seconds, stopped)
        self._reopening = asyncio.get_running_loop().call_later(call.alone_seconds, self._reopen)
        return not stopped.done()

    def _reopen(self) -> None:
        if self._reopening:
            self._reopening.cancel()
        self.suspect, self.closed, self._reopening = None, False, None
        self._notify()

    def _notify(self) -> None:
        if self._changed:
            self._changed.set_result(None)
            self._changed = None

    async def _until(
        self, condition: Callable[[], bool], seconds: float | None, stopped: asyncio.Future[None]
    ) -> bool:
        loop = asyncio.get_running_loop()
        deadline = None if seconds is None else loop.time() + seconds
        while not condition():
            left = None if deadline is None else deadline - loop.time()
            self._changed = self._changed or loop.create_future()
            either = [self._changed, stopped]
            done, _ = await asyncio.wait(either, timeout=left, return_when=asyncio.FIRST_COMPLETED)
            if not done or stopped.done():
                return False
        return True
