"""What these tests share: turns and calls that stay open until the test lets them end."""

import asyncio

from longturn_simulator import Call, Pause, Reply
from tests.chaos import ledger
from tests.support.waiting import until

APP = "tests.processes.app"
LEASE = 3  # a shorter one could lapse merely because the machine is busy
SETBACKS = ("turn.retried", "tool.retried", "tool.uncertain")
IS_BLOCKING = "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"


async def lasting(leases):
    """The length of a fault or of a piece of work: the one thing here that is a matter of time."""
    await asyncio.sleep(leases * LEASE)


class Scene:
    """A job's input names the tool that its first turn calls, or is "think" for one long turn."""

    def __init__(self, stack, directory):
        self._stack = stack
        self._ledger, self._release = directory / "ledger", directory / "release"
        self._thought = asyncio.Event()
        self.metadata = {"ledger": str(self._ledger), "release": str(self._release)}
        stack.model.script = self._reply

    def _reply(self, request):
        if request.first_text == "think":
            return Reply(Pause(self._thought, pings=True), f"Attempt {self.thoughts}.")
        return "Done." if request.turn else Reply(Call(request.first_text))

    @property
    def thoughts(self):
        """How many requests the model has had for long turns."""
        return sum(request.first_text == "think" for request in self._stack.model.requests)

    def effects(self, tool):
        return [line for line in ledger.read(self._ledger) if line["tool"] == tool]

    async def begin(self, work):
        """Submit a job, and return its id once its turn or its call is under way."""

        def begun():
            return self.thoughts if work == "think" else len(self.effects(work))

        before = begun()
        job = await self._stack.submit(input=work, metadata=self.metadata)
        await until(lambda: begun() > before)
        return job

    def release(self):
        self._thought.set()
        self._release.touch()

    async def finish(self, *jobs):
        """Let the jobs complete, and return the events in which work was lost or done again."""
        self.release()
        setbacks = []
        for job in jobs:
            await self._stack.at_rest(job)
            setbacks += [e for e in await self._stack.events(job) if e["type"] in SETBACKS]
        return setbacks
