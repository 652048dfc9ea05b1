"""How large the context is after a reply, where the reply's `usage` does not say."""

from longturn.core.model.values import Block, encode
from longturn.core.projections.fold import CHARS_PER_TOKEN
from longturn.engine.prices import tokens
from longturn_agent_runner.model.stream import Reply


def context_tokens(reply: Reply, content: list[Block], request_bytes: int) -> int | None:
    """None if it is the sum of the usage.

    With server tools the model reads the context again after each result, and `usage` adds those
    readings up. Unless the API lists them, the size is estimated from the first.
    """
    rounds = [i for i in reply.usage.get("iterations") or () if i.get("type") == "message"]
    if rounds:
        return tokens(rounds[-1]).total
    results = [block for block in content[reply.kept :] if block["type"].endswith("_tool_result")]
    if not results:
        return None
    used, first = tokens(reply.usage), tokens(reply.opening_usage)
    prompt = first.total - first.output_tokens
    if not 0 < prompt < used.total - used.output_tokens:
        # A gateway has left the first reading out, or put the sum in its place.
        prompt = request_bytes // CHARS_PER_TOKEN
    added = sum(len(encode(block)) for block in results if _is_read(block)) // CHARS_PER_TOKEN
    return min(prompt + added + used.output_tokens, used.total)


def _is_read(result: Block) -> bool:
    """The result of a call from code goes to that code, and stays out of the context."""
    caller = result.get("caller")
    return not isinstance(caller, dict) or caller.get("type") == "direct"
