"""A batch of like jobs."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Load:
    jobs: int
    at_once: int = 1
    steps: int = 0
    tool: str = "look"
    deltas: int = 0
    resume: bool = False
    name: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def turns(self) -> int:
        return self.jobs * (self.steps + 1)

    async def drive(self, run: Callable[[str, str, bool], Awaitable[object]]) -> None:
        room = asyncio.Semaphore(self.at_once)

        async def one(job_id: str) -> None:
            task = f"job={job_id} steps={self.steps} tool={self.tool} deltas={self.deltas}"
            async with room:
                await run(job_id, task, self.resume)

        await asyncio.gather(*(one(f"{self.name}_{n}") for n in range(self.jobs)))
