"""Holds every runner back from a model that is rate-limited, or whose account is at fault.

A held turn stays in line and takes no slot. When the hold on an account runs out, each runner
lets one turn through to try it, and the first success lifts the hold for all.
"""

import asyncio
from collections.abc import Callable, Mapping

from nats.aio.msg import Msg

from longturn.bus import subjects
from longturn.engine.backend import Backend
from longturn.store.fleet import ModelHold
from longturn_agent_runner.faults import Fault

SHORTEST_HOLD_SECONDS = 1.0
LONGEST_ACCOUNT_HOLD_SECONDS = 30.0
TRIAL_SECONDS = 5.0

_ADVICE = {
    "api_key": "The API refuses the key in ANTHROPIC_API_KEY",
    "billing": "The account has a billing problem",
    "spend_limit": "The account has reached a spend limit",
    "rate_limit": "The API's rate limit is reached",
}


class Gates:
    def __init__(self, backend: Backend, on_change: Callable[[], None]) -> None:
        self._backend = backend
        self._on_change = on_change
        self._clock = asyncio.get_running_loop().time
        self._holds: dict[str, ModelHold] = {}
        self._shut_until: dict[str, float] = {}

    async def start(self) -> None:
        async def on_news(_: Msg) -> None:
            self._backend.tasks.spawn(self.refresh())

        await self._backend.bus.subscribe(subjects.HOLDS_CHANGED, on_news)

    def is_clear(self, model: str) -> bool:
        """Whether a turn may start without standing in line."""
        return model not in self._holds

    def closed(self) -> list[str]:
        return [model for model, until in self._shut_until.items() if until > self._clock()]

    def admit(self, model: str) -> bool:
        """Whether the turn at the front of the line may start now."""
        if (hold := self._holds.get(model)) is None:
            return True
        if self._shut_until[model] > self._clock():
            return False
        if hold.kind != "rate_limit":
            self._shut_until[model] = self._clock() + TRIAL_SECONDS
        return True

    async def refresh(self) -> None:
        holds = await self._backend.store.fleet.holds()
        now, lifted = self._clock(), self._holds.keys() - holds.keys()
        self._holds = holds
        self._shut_until = {
            model: max(now + hold.seconds_left, self._shut_until.get(model, 0.0))
            for model, hold in holds.items()
        }
        if lifted:
            self._on_change()

    def on_headers(self, model: str, status: int, headers: Mapping[str, str]) -> None:
        if status == 200 and model in self._holds:
            self._backend.tasks.spawn(self._lift(model))

    async def shut(self, model: str, fault: Fault) -> float:
        """Hold `model` for the reason that `fault` gives. Returns for how many seconds."""
        assert fault.hold
        now, known = self._backend.engine.now(), self._holds.get(model)
        since = known.since if known else now
        growing = min((now - since) / 4, LONGEST_ACCOUNT_HOLD_SECONDS)
        seconds = fault.retry_after or max(growing, SHORTEST_HOLD_SECONDS)
        detail = f"{_ADVICE[fault.hold]}: {fault.failure.message[:500]}"
        self._holds[model] = ModelHold(fault.hold, detail, since, seconds)
        self._shut_until[model] = self._clock() + seconds
        await self._backend.store.fleet.hold(model, fault.hold, detail, seconds)
        await self._backend.bus.publish(subjects.HOLDS_CHANGED)
        return seconds

    async def _lift(self, model: str) -> None:
        await self._backend.store.fleet.release(model)
        await self.refresh()
        await self._backend.bus.publish(subjects.HOLDS_CHANGED)
