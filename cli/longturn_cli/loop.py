"""Runs a long-lived command on an event loop, in a process tuned for it."""

import asyncio
import contextlib
import gc
import resource
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

import uvloop

from longturn_cli.signals import Stop

T = TypeVar("T")

# Each model stream and each viewer is a socket. macOS refuses more than the last of these.
OPEN_FILES = (1_048_576, 65_536, 10_240)
# At Python's default, what a turn holds for a moment outlives the young collections, and so brings
# on full ones, each of which stops every stream.
YOUNG_OBJECTS = 20_000


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """For our own heavy imports, during which the collector works hard and finds nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run(stop: Stop, work: Callable[[asyncio.Event], Coroutine[Any, Any, T]]) -> T:
    """Run `work`, giving it an event that the first signal sets."""

    async def stoppable() -> T:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        stop.notify = lambda: loop.call_soon_threadsafe(stopping.set)
        if stop.asked:
            stopping.set()
        try:
            return await work(stopping)
        finally:
            stop.notify = None

    _allow_more_files()
    gc.freeze()  # What the imports made lives for ever, so the collector need not visit it.
    gc.set_threshold(YOUNG_OBJECTS)
    return uvloop.run(stoppable())


def _allow_more_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft == resource.RLIM_INFINITY or allowed <= soft:
            return
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return
