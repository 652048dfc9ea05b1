"""Which `Requires` preconditions a job's results have met."""

from collections.abc import Mapping
from typing import Any

from longturn.core import limits
from longturn.core.model.content import text_of
from longturn.core.model.definition import Definition, Requirement, ToolSpec
from longturn.core.model.state import Fact, Job
from longturn.core.model.values import Content, decode, digest, remember, too_deep


def with_defaults(spec: ToolSpec | None, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments, with the schema's default or None for each that it left out."""
    schemas = spec.input_schema.get("properties", {}) if spec else {}
    defaults = {name: s.get("default") for name, s in schemas.items() if isinstance(s, dict)}
    return {**defaults, **arguments}


def key_of(
    need: Requirement, definition: Definition, tool: str, arguments: Mapping[str, Any]
) -> str:
    """Names the fact that `need` asks about, for a call of `tool` with these arguments."""
    given = with_defaults(definition.tool(tool), arguments)
    values = [given.get(name) for name in need.same]
    return digest([need.tool, need.same, need.result, values])


def _satisfies(result: Content | None, expected: dict[str, Any]) -> bool:
    if result is None or not expected:
        return result is not None
    try:
        value = decode(text_of(result))
    except ValueError:
        return False
    return isinstance(value, dict) and all(
        name in value and not too_deep(value[name]) and digest(value[name]) == digest(wanted)
        for name, wanted in expected.items()
    )


def learn(
    job: Job,
    definition: Definition,
    called: str,
    arguments: Mapping[str, Any],
    result: Content | None,
    at: float,
) -> dict[str, Fact]:
    """The job's facts once this call's `result` is in. None stands for an error."""
    facts = job.facts
    for need in definition.requirements:
        if need.tool == called:
            key = key_of(need, definition, called, arguments)
            met, known = _satisfies(result, need.result), facts.get(key)
            # Checking again in the same turn as the call does not undo an earlier pass.
            turn = known.turn if met and known and known.met else job.turns
            facts = remember(facts, key, Fact(met=met, turn=turn, at=at), limits.REMEMBERED_FACTS)
    return facts
