"""Estimates how much of a model's rate limits a turn will use."""

from longturn.core.model.definition import Definition
from longturn.core.model.events import Usage
from longturn.core.model.state import Job
from longturn.core.model.values import encode
from longturn.core.projections.fold import CHARS_PER_TOKEN
from longturn_agent_runner.ratelimit.buckets import Amounts

FIRST_GUESS = 2_000  # tokens, until a turn has ended
LEARNING_RATE = 0.2


def counted(usage: Usage) -> Amounts:
    """What the API counts against its limits, which leaves out cache reads."""
    fresh = usage.input_tokens + usage.cache_creation_input_tokens
    return {"requests": 1, "input_tokens": fresh, "output_tokens": usage.output_tokens}


class Estimates:
    """Moving averages of what one model's turns have used, by agent."""

    def __init__(self) -> None:
        self.typical = counted(Usage(input_tokens=FIRST_GUESS, output_tokens=FIRST_GUESS))
        # Input beyond the uncached context. First turns are kept apart, because they may have to
        # write the system prompt and the tools to the cache.
        self._extra_input: dict[tuple[str, bool], float] = {}
        self._output: dict[str, float] = {}

    def add_agent(self, agent: str, definition: Definition) -> None:
        """Until first turns show otherwise, suppose that they pay for the whole prefix."""
        if (agent, True) not in self._extra_input:
            tools = [tool for tool in definition.tools if not tool.get("defer_loading")]
            prefix = len(definition.system) + len(encode(tools))
            self._extra_input[agent, True] = prefix / CHARS_PER_TOKEN

    def of(self, job: Job) -> Amounts:
        extra = self._extra_input.get((job.agent, not job.turns), 0.0)
        fresh = max(_uncached(job) + extra, 0.0)
        if job.turn.cause == "rate_limit_error":
            # Its cache entry may have lapsed, and too low a guess would be refused for ever.
            fresh = max(fresh, job.context.tokens)
        output = self._output.get(job.agent, FIRST_GUESS)
        return {"requests": 1, "input_tokens": fresh, "output_tokens": output}

    def learn(self, job: Job, used: Amounts) -> None:
        key, missed = (job.agent, not job.turns), used["input_tokens"] - _uncached(job)
        known = self.typical if self._output else {}
        self.typical = {kind: _blend(known.get(kind), amount) for kind, amount in used.items()}
        self._extra_input[key] = _blend(self._extra_input.get(key), missed)
        self._output[job.agent] = _blend(self._output.get(job.agent), used["output_tokens"])


def _uncached(job: Job) -> int:
    return max(job.context.tokens - job.context.cached, 0)


def _blend(mean: float | None, sample: float) -> float:
    return sample if mean is None else mean + (sample - mean) * LEARNING_RATE
