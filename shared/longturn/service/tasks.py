"""Background tasks, which survive an outage and end with their service."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

from longturn.service.errors import Crashed, Misconfigured, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

OUTAGE_RETRY_SECONDS = 0.25
CRASH_RETRY_SECONDS = (0.1, 0.4)


class Tasks:
    """Runs coroutines side by side. If one fails it is logged, and the others go on."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._on_done)
        return task

    def every(
        self,
        seconds: float | None,
        duty: Callable[[], Awaitable[None]],
        wakeup: "Wakeup | None" = None,
    ) -> None:
        """Run `duty` now, and again every `seconds`, or as soon as `wakeup` is set."""
        self.spawn(_repeat(seconds, duty, wakeup or Wakeup()))

    async def finished(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        # Repeated, because nats-py swallows a cancellation that arrives during a flush.
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running, timeout=0.5)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cancel()

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _report(error)


class Wakeup:
    """Ends a wait early. If nobody is waiting when it is set, the next wait ends at once."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, seconds: float | None) -> bool:
        was_set = await happens(self._event, within=seconds)
        self._event.clear()
        return was_set


async def happens(event: asyncio.Event, within: float | None) -> bool:
    """Whether `event` is set within this many seconds."""
    if not event.is_set():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(within):
                await event.wait()
    return event.is_set()


def until_next_tick(period: float) -> float:
    """Seconds until the clock's next multiple of `period`, but at least a tenth of one.

    Timers that use this fire together, so an idle process wakes less often.
    """
    left = period - asyncio.get_running_loop().time() % period
    return left if left > period / 10 else left + period


async def together(*work: Coroutine[Any, Any, None]) -> None:
    """Run all to their end. The first to fail cancels the rest, and its error is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for each in work:
                group.create_task(each)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def first_of(*work: Awaitable[None]) -> None:
    """Run all until one of them ends, and then cancel the rest. Its error, if any, is raised."""
    running = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        for each in done:
            each.result()
    finally:
        for each in running:
            each.cancel()


async def retry_while_unavailable(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat `attempt` for as long as it raises `Unavailable`."""
    while True:
        try:
            return await attempt()
        except Unavailable:
            await asyncio.sleep(OUTAGE_RETRY_SECONDS)


async def retry_crashes(attempt: Callable[[], Awaitable[T]], *expected: type[Exception]) -> T:
    """Try three times if `attempt` raises an unexpected exception, and then raise `Crashed`."""
    pauses = iter(CRASH_RETRY_SECONDS)
    expected += (Unavailable, Misconfigured, Crashed)
    while True:
        try:
            return await attempt()
        except expected:
            raise
        except Exception as error:
            if (pause := next(pauses, None)) is None:
                log.error("task_failed", exc_info=error)
                raise Crashed(error) from error
        await asyncio.sleep(pause)


async def _repeat(
    seconds: float | None, duty: Callable[[], Awaitable[None]], wakeup: Wakeup
) -> None:
    while True:
        try:
            await duty()
        except Exception as error:  # noqa: BLE001 - a duty that stopped would stall jobs
            _report(error)
        await wakeup.wait(seconds and until_next_tick(seconds))


def _report(error: BaseException) -> None:
    # An outage is logged once by its connection, and a misconfigured service exits with a message.
    if not isinstance(error, Unavailable | Misconfigured):
        log.error("task_failed", exc_info=error)
