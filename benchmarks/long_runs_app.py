"""The agents that `benchmarks.long_runs` runs."""

import secrets

from longturn import Agent, tool


@tool(effect="read")
def page(number: int, characters: int) -> str:
    """Read a page, which begins with a code that cannot be guessed."""
    return f"page {number} code={secrets.token_hex(16)} " + secrets.token_hex(characters // 2)


def reading(name: str, model: str) -> Agent:
    return Agent(name=name, model=model, instructions="Read.", tools=[page], max_turns=10_000)


reader = reading("reader", "claude-fable-5")

# A model each, so that every case starts with runners that know nothing of its limits.
requests = reading("requests", "claude-fable-5")
input_tokens = reading("input_tokens", "claude-fable-5-1")
output_tokens = reading("output_tokens", "claude-fable-5-2")
