"""What four kinds of job cost, in simulated time, under each way of using the prompt cache.

longturn's own rules and requests meet the simulator's cache, at the model's list prices. The bare
loop sends the same prompt, tools and messages, with one fixed lifetime, and never refreshes.
"""

import argparse
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from longturn.core import decide, prompt
from longturn.core.model import inputs
from longturn.core.model.capabilities import Capabilities
from longturn.core.model.definition import DEFAULT_MODEL, AgentSpec, CacheHint, ToolSpec
from longturn.core.model.events import JobSubmitted
from longturn.core.projections.conversation import Conversation
from longturn.core.rules import caching
from longturn.engine.prices import Prices
from longturn_agent_runner.model import request
from longturn_simulator.cache import PromptCache
from longturn_simulator.prompt import PromptChecker
from longturn_simulator.wire import BYTES_PER_TOKEN

PRICES = Prices.load()
MINUTE = 60.0
PROMPT_TOKENS = 5_000
TOKENS_A_SECOND = 50
LONG_TURN_TOKENS_A_SECOND = 35


class Step(NamedTuple):
    """One turn, and the pause after it. Then come so many tokens: a result, or a message."""

    seconds: float
    output: int
    pause: float
    tokens: int
    ends: bool = False  # the reply is a final answer


def quick_step(dice: random.Random, pause: float | None = None, ends: bool = False) -> Step:
    output, tokens = (
        dice.randint(100, 600),
        dice.randint(20, 200) if ends else dice.randint(500, 4_000),
    )
    return Step(2 + output / TOKENS_A_SECOND, output, pause or dice.uniform(0.2, 10), tokens, ends)


def tool_loop(dice: random.Random) -> Iterator[Step]:
    for _ in range(30):
        yield quick_step(dice)


def chat(dice: random.Random) -> Iterator[Step]:
    for _ in range(10):
        yield from (quick_step(dice) for _ in range(dice.randint(0, 3)))
        yield quick_step(dice, dice.uniform(0.5, 20) * MINUTE, ends=True)


def approvals(dice: random.Random) -> Iterator[Step]:
    for _ in range(6):
        yield from (quick_step(dice) for _ in range(4))
        yield quick_step(dice, dice.uniform(2, 120) * MINUTE)


def long_turns(dice: random.Random) -> Iterator[Step]:
    for _ in range(3):
        yield from (quick_step(dice) for _ in range(4))
        seconds = dice.uniform(10, 40) * MINUTE
        yield quick_step(dice)._replace(
            seconds=seconds, output=int(seconds * LONG_TURN_TOKENS_A_SECOND)
        )


WORKLOADS: dict[str, tuple[Callable[[random.Random], Iterator[Step]], CacheHint]] = {
    "A quick tool loop": (tool_loop, "5m"),
    "A chat with pauses": (chat, "1h"),
    "Approvals of 2 to 120 minutes": (approvals, "1h"),
    "Turns of 10 to 40 minutes": (long_turns, "1h"),
}


class Run:
    """One job, with a cache of its own."""

    def __init__(self, model: str, hint: CacheHint, keeps_warm: bool) -> None:
        tool = ToolSpec(name="t", input_schema={"type": "object"}, pool="p", effect="read")
        agent = AgentSpec(name="a", instructions=_text(PROMPT_TOKENS), tools=(tool,), cache=hint)
        definitions = {}
        key = prompt.compile_agent(agent, definitions)
        self.now, self._definition = 1.0, definitions[key]
        self._checker, self._cache, self._conversation = (
            PromptChecker(),
            PromptCache(),
            Conversation(1),
        )
        self._start = inputs.StartTurn(
            runner="r", compact_at=10**6, cache_prices=PRICES.of_cache, keeps_warm=keeps_warm
        )
        first = JobSubmitted(
            agent="a",
            input="Go.",
            model=model,
            effort="max",
            max_turns=999,
            definition=key,
            nonce="n",
        )
        self._take(decide.submit("j", first, first.input, self._definition, self.now))

    def play(self, steps: list[Step]) -> float:
        for number, step in enumerate(steps):
            self._turn(step, number)
            self._wait(step.pause)
            said = f"{number} {_text(step.tokens)}"
            call = {"pool": "p", "call_id": f"c{self.job.call_count}", "dispatch": 1, "claim": "c"}
            ended = inputs.CallEnded(**call, outcome="ok", content=said)
            self._apply(inputs.SendMessage(text=said) if step.ends else ended)
        self._turn(Step(10, 400, 0, 0, ends=True), len(steps))
        assert self.job.status == "completed", self.job.error
        return self.job.cost_usd

    def _turn(self, step: Step, number: int) -> None:
        self._apply(self._start)
        cost = self._send(request.build, step.output)
        self._wait(step.seconds)
        content = [{"type": "text", "text": _text(step.output)}]
        if not step.ends:
            content.append({"type": "tool_use", "id": f"t{number}", "name": "t", "input": {}})
        stop_reason = "end_turn" if step.ends else "tool_use"
        reply = {"content": content, "stop_reason": stop_reason, "cost": cost}
        self._apply(inputs.ReplyReceived(attempts=self.job.attempts, model=self.job.model, **reply))

    def _wait(self, seconds: float) -> None:
        end, prices = self.now + seconds, PRICES.of_cache(self.job.model)
        while (due := caching.next_refresh(self.job, prices, self.now)) and due < end:
            if due <= self.now:
                cost = self._send(request.for_refresh, 0)
                self._apply(inputs.RefreshAnswered(sent_at=self.now, cost=cost))
            self.now = max(self.now, due)
        self.now = end

    def _send(self, build: Callable[..., request.Request], output: int) -> inputs.UsageCost:
        sent = build(self.job, self._definition, self._conversation, Capabilities())
        asked = self._checker.read(sent.body, frozenset(sent.betas))
        hit, usage = self._cache.look_up(asked.breakpoints, asked.tokens, self.now)
        self._cache.store(asked.breakpoints, hit, self.now)
        return PRICES.cost(self.job.model, usage | {"output_tokens": output})

    def _apply(self, happened: inputs.Input) -> None:
        self._take(decide.decide(self.job, self._definition, happened, self.now))

    def _take(self, decision: decide.Decision) -> None:
        self.job = decision.job
        for event in decision.events:
            self._conversation.add(self._conversation.seq + 1, event)


def _text(tokens: int) -> str:
    return "x" * (tokens * BYTES_PER_TOKEN)


def table(model: str, jobs: int) -> dict[str, list[float]]:
    """Dollars a job: the bare loop's with each lifetime, and ours without and with a hint."""
    rows = {}
    for name, (workload, hint) in WORKLOADS.items():
        plans = [list(workload(random.Random(seed))) for seed in range(jobs)]
        ways = (("5m", False), ("1h", False), ("auto", True), (hint, True))
        rows[name] = [sum(Run(model, *way).play(plan) for plan in plans) / jobs for way in ways]
    rows["Equally many of each"] = [
        sum(each) / len(each) for each in zip(*rows.values(), strict=True)
    ]
    return rows


def report(model: str = DEFAULT_MODEL, jobs: int = 40) -> None:
    print(f"| Dollars a job, {model}, simulated | Bare, 5m | Bare, 1h | No hint | With a hint |")
    print("|---|--:|--:|--:|--:|")
    for name, (short, long, *ours) in table(model, jobs).items():
        cells = (f"{cost:.2f} ({cost / min(short, long):.2f}×)" for cost in ours)  # noqa: RUF001
        print(f"| {name} | {short:.2f} | {long:.2f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=40, help="of each kind; default: %(default)s")
    report(**vars(parser.parse_args()))
