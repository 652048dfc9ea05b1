"""Tests an agent against a scripted model, on the real services and private servers."""

import asyncio
import contextlib
import socket
import tempfile
import threading
from collections.abc import Coroutine, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import timedelta
from typing import Any, cast

from longturn.client import Client
from longturn.core.model.values import Content
from longturn.declare.agents import Agent
from longturn.declare.tools import Tool
from longturn.service import ids
from longturn.service.probes import listen
from longturn.testing.scripts import Recording, Strict
from longturn.views import Job
from longturn_embedded import Servers, movable_clock
from longturn_embedded.losses import Losses
from longturn_embedded.movable_clock import MovableClock
from longturn_embedded.stack import Stack, url_of
from longturn_simulator import (
    Call,
    Cut,
    EndEarly,
    HttpError,
    Pause,
    RedactedThinking,
    Reply,
    Request,
    Script,
    Simulator,
    Stall,
    StreamError,
    Text,
    Thinking,
    ToolResult,
    ToolSearch,
    WebSearch,
)
from longturn_simulator.script import verdict

__all__ = [
    "Call",
    "Cut",
    "EndEarly",
    "Harness",
    "HttpError",
    "Pause",
    "Recording",
    "RedactedThinking",
    "Reply",
    "Request",
    "Script",
    "Stall",
    "StreamError",
    "Text",
    "Thinking",
    "ToolResult",
    "ToolSearch",
    "WebSearch",
    "serve",
    "verdict",
]

RUN_SECONDS = 60.0
LONGEST_ADVANCE = timedelta(days=3_660)


class Harness(Client):
    """A client of the services under test. `model.requests` lists what the model was sent."""

    def __init__(self, url: str, agent: str, model: Simulator, webhook_secret: str) -> None:
        super().__init__(url, token="")
        self.model = model
        self.webhook_secret = webhook_secret
        self.nats_url = ""
        self._agent = agent
        self._losses: Losses | None = None
        self._clock: MovableClock | None = None

    def run(self, input: Content, *, timeout: float = RUN_SECONDS, **options: Any) -> Job:
        """Submit to the first agent, and wait until the job ends or needs a person."""
        return self.wait(self.submit(self._agent, input, **options).id, timeout)

    def rerun(self, recording: Recording, *, timeout: float = RUN_SECONDS, **options: Any) -> Job:
        """Submit a recorded job again, and decide, answer and follow up as its people did.

        It returns early if the job waits for something that the recorded one did not.
        """
        return recording._play(self, timeout, options)

    def advance(self, by: float | timedelta, *, timeout: float = RUN_SECONDS) -> None:
        """Move longturn's clock forward, by seconds or a `timedelta`. Tools keep their own time.

        It lets running work end first. It stops at each deadline on the way, so it returns when
        all that would have happened by then has happened. `timeout` is for each stop.
        """
        seconds = by.total_seconds() if isinstance(by, timedelta) else by
        if not 0 <= seconds <= LONGEST_ADVANCE.total_seconds():
            raise ValueError(f"The clock moves forward, by at most {LONGEST_ADVANCE.days:,} days.")
        if self._clock is None:
            raise TypeError("Only a Harness that comes from serve() can move the clock.")
        _run_apart(self._clock.advance(seconds, timeout))

    def lose_executor(
        self, *, before: Tool | str | None = None, after: Tool | str | None = None
    ) -> None:
        """The next call of this tool loses its executor, `before` or `after` the function runs.

        The call's lease and its tool's `settle_after` count as having passed.
        """
        tool = before or after
        if not isinstance(tool, Tool | str) or (before and after):
            raise TypeError("lose_executor takes a tool or its name, as either before= or after=.")
        if self._losses is None:
            raise TypeError(
                "Only a Harness that comes from serve(), with its executor, can lose one."
            )
        self._losses.add(
            tool if isinstance(tool, str) else tool.name, "before" if before else "after"
        )


@contextlib.contextmanager
def serve(
    agents: Agent | Sequence[Agent],
    script: Script | Recording = (),
    *,
    strict: bool = False,
    executor: bool = True,
    cors_origins: Sequence[str] = (),
) -> Iterator[Harness]:
    """Serve `agents` for the length of the block. Their tools run in this process.

    With `executor=False`, the program under test runs them: in an `Executor` on `nats_url`.
    With `strict` or a `Recording`, the test fails if the model is asked for more than is scripted.
    """
    served = list(agents) if isinstance(agents, Sequence) else [agents]
    if not served or not all(isinstance(agent, Agent) for agent in served):
        raise TypeError("serve takes an Agent, or a list of them, and then the model's script.")
    checked = Strict(script)
    is_strict = strict or isinstance(script, Recording)
    model = Simulator(checked if is_strict else cast(Script, script))
    secret = ids.webhook_secret()
    with (
        tempfile.TemporaryDirectory(prefix="longturn-test-") as directory,
        Servers(directory, durable=False) as servers,
        listen("127.0.0.1", 0) as listener,
    ):
        stack = Stack.isolated(servers, listener, served, model, secret)
        losses = Losses(stack.settings, served)
        clock = MovableClock(stack.settings)
        stack.agents, stack.system = losses.agents if executor else (), clock.system
        stack.gateway_settings = stack.gateway_settings.model_copy(
            update={"cors_origins": ",".join(cors_origins)}
        )
        _run_apart(movable_clock.install(stack.settings.dsn))
        with (
            _in_the_background(stack, listener),
            Harness(url_of(listener), served[0].name, model, secret) as harness,
        ):
            harness._losses, harness._clock = losses if executor else None, clock
            harness.nats_url = servers.nats_url
            try:
                yield harness
            finally:
                checked.check()
    if losses.pending:
        tool, when = losses.pending[0]
        raise AssertionError(
            f"The test asked to lose an executor {when} {tool}, but no such call started. Check"
            " that the script calls it, and that the call is approved."
        )


def _run_apart(work: Coroutine[Any, Any, None]) -> None:
    """In a thread, since the test's own may be running an event loop."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, work).result()


@contextlib.contextmanager
def _in_the_background(stack: Stack, listener: socket.socket) -> Iterator[None]:
    ready: Future[None] = Future()
    done = threading.Event()

    async def run_until_done() -> None:
        ready.set_result(None)
        await asyncio.to_thread(done.wait)

    with ThreadPoolExecutor(1, "longturn-services") as thread:
        serving = thread.submit(asyncio.run, stack.serve(listener, asyncio.Event(), run_until_done))
        try:
            wait([ready, serving], return_when=FIRST_COMPLETED)
            if serving.done():
                serving.result()
            yield
        finally:
            done.set()
        serving.result()
