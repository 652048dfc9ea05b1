"""`Client`: the methods of `AsyncClient`, run on a loop in a background thread."""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from longturn.client.api import RETRY_SECONDS, AsyncClient

P = ParamSpec("P")
T = TypeVar("T")

# Keyed by process id, because a forked child does not inherit the loop's thread.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _loop() -> asyncio.AbstractEventLoop:
    if os.getpid() not in _loops:
        new = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), new) is new:
            threading.Thread(target=new.run_forever, name="longturn-client", daemon=True).start()
        else:
            new.close()
    return _loops[os.getpid()]


def _run(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After a Ctrl-C, the request must not go on being retried.


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _run(method(self._inner, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    @functools.wraps(method)
    def iterate(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        # The event loop closes this generator when it is garbage collected.
        items = method(self._inner, *args, **kwargs)

        async def step() -> T | None:
            return await anext(items, None)

        while (item := _run(step())) is not None:
            yield item

    return iterate


class Client:
    """`AsyncClient` for code that is not async. Threads and forked processes can share one."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        self._connect = functools.partial(AsyncClient, url, token, retry_seconds=retry_seconds)
        self._by_process: dict[int, AsyncClient] = {}
        self.url = self._inner.url

    @property
    def _inner(self) -> AsyncClient:
        known = self._by_process
        return known.get(os.getpid()) or known.setdefault(os.getpid(), self._connect())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    submit = _blocking(AsyncClient.submit)
    job = _blocking(AsyncClient.job)
    wait = _blocking(AsyncClient.wait)
    jobs = _blocking(AsyncClient.jobs)
    inbox = _blocking(AsyncClient.inbox)
    inbox_counts = _blocking(AsyncClient.inbox_counts)
    overview = _blocking(AsyncClient.overview)
    me = _blocking(AsyncClient.me)
    agents = _blocking(AsyncClient.agents)
    delete_agent = _blocking(AsyncClient.delete_agent)
    put_schedule = _blocking(AsyncClient.put_schedule)
    schedule = _blocking(AsyncClient.schedule)
    schedules = _blocking(AsyncClient.schedules)
    pause_schedule = _blocking(AsyncClient.pause_schedule)
    resume_schedule = _blocking(AsyncClient.resume_schedule)
    run_schedule = _blocking(AsyncClient.run_schedule)
    delete_schedule = _blocking(AsyncClient.delete_schedule)
    trigger = _blocking(AsyncClient.trigger)
    create_token = _blocking(AsyncClient.create_token)
    put_owner = _blocking(AsyncClient.put_owner)
    owner = _blocking(AsyncClient.owner)
    erase_owner = _blocking(AsyncClient.erase_owner)
    usage = _blocking(AsyncClient.usage)
    memory = _blocking(AsyncClient.memory)
    read_memory = _blocking(AsyncClient.read_memory)
    write_memory = _blocking(AsyncClient.write_memory)
    delete_memory = _blocking(AsyncClient.delete_memory)
    history = _blocking(AsyncClient.history)
    export = _blocking(AsyncClient.export)
    fork = _blocking(AsyncClient.fork)
    event = _blocking(AsyncClient.event)
    events = _iterating(AsyncClient.events)
    watch = _iterating(AsyncClient.watch)
    deliveries = _blocking(AsyncClient.deliveries)
    download = _blocking(AsyncClient.download)
    send = _blocking(AsyncClient.send)
    approve = _blocking(AsyncClient.approve)
    deny = _blocking(AsyncClient.deny)
    answer = _blocking(AsyncClient.answer)
    uncertain = _blocking(AsyncClient.uncertain)
    resolve = _blocking(AsyncClient.resolve)
    identities = _blocking(AsyncClient.identities)
    release = _blocking(AsyncClient.release)
    signal = _blocking(AsyncClient.signal)
    signal_call = _blocking(AsyncClient.signal_call)
    wake = _blocking(AsyncClient.wake)
    cancel = _blocking(AsyncClient.cancel)
    retry = _blocking(AsyncClient.retry)
    delete = _blocking(AsyncClient.delete)
