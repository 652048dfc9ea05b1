"""What an agent can declare that release 0.1 would misread. The fence refuses these.

A 0.1 runner ignores the fields that it does not know. So no definition may have one of these
features until `longturn migrate --finish` has shut 0.1 out. Until then, definitions are also
compiled without aliases for their properties.
"""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from longturn.core.model.definition import AgentSpec, ToolSpec

VALIDATOR = "output"  # its validators, without which the answer is checked against its schema

# Each feature, with the value that stands for its absence.
_OF_TOOLS: dict[str, Any] = {
    "sequential": False,
    "once": False,
    "once_per_owner": False,
    "reconcile": False,
    "settle_after": None,
    "on_uncertain": "continue",
    "background": False,
    "secrets": (),
    "searchable": False,
}
_OF_AGENTS: dict[str, Any] = {
    "betas": (),
    "sleep": False,
    "ask_user": True,
    "question_timeout": None,
    "validate_output": False,
    "rubric": "",
    "skills": (),
    "memory": False,
}


def of_tool(tool: ToolSpec) -> set[str]:
    return {name for name, absent in _OF_TOOLS.items() if getattr(tool, name) != absent}


def of_agent(agent: AgentSpec) -> set[str]:
    """Those that the agent itself asks for, and not its tools or subagents."""
    return {name for name, absent in _OF_AGENTS.items() if getattr(agent, name) != absent}


def used_by(agents: Iterable[AgentSpec]) -> set[str]:
    """The features of these agents and their subagents."""
    found: set[str] = set()
    for agent in agents:
        found.update(of_agent(agent), *map(of_tool, agent.tools), used_by(agent.subagents))
        if agent.validator_pool:
            found.add(VALIDATOR)
    return found


def without_features(agent: AgentSpec) -> AgentSpec:
    """The agent as release 0.1 would run it."""
    return replace(
        agent,
        tools=tuple(replace(tool, **_OF_TOOLS) for tool in agent.tools),
        validator_pool=None,
        subagents=tuple(map(without_features, agent.subagents)),
        **_OF_AGENTS,
    )
