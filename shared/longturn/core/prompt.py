"""Turns a registered agent into the system prompt and tools that the model is sent."""

import hashlib
from typing import Any

from msgspec.structs import replace

from longturn.core import aliases, limits
from longturn.core.model.definition import (
    LOAD_SKILL,
    MEMORY,
    AgentSpec,
    Definition,
    Skill,
    ToolInstructions,
    ToolSpec,
)
from longturn.core.model.memory import COMMANDS, ROOT
from longturn.core.model.values import encode

BUILT_IN_TOOLS = ("send_to_user", "ask_user", "recall", "delegate")

AUTONOMOUS = (
    "You are working alone: nobody is reading along, and ending your turn ends the job. Finish the"
    " work before you end your turn; if you say that you will do something, do it. Your context is"
    " ample and is managed for you, so never cut the work short to save it. Calls that need a"
    " person's approval still wait for one."
)
SKILLS = (
    "You have skills: instructions for particular kinds of work. When one fits the task, load it"
    f" with `{LOAD_SKILL}` before you begin, and follow it. The skills:"
)
MORE_TOOLS = "You have more tools than you can see. Search for one before you do without it."
TOOL_SEARCH = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}


def _tool(name: str, description: str, required: list[str], /, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "input_schema": schema}


SEND_TO_USER = _tool(
    "send_to_user",
    "Deliver text to the user exactly as you write it, at once, without ending your turn. Use it"
    " for whatever must arrive unaltered, such as a receipt, a link or a code.",
    ["text"],
    text={"type": "string", "minLength": 1},
    level={"type": "string", "enum": ["info", "action_required", "warning"], "default": "info"},
)
ASK_USER = _tool(
    "ask_user",
    "Ask the user a question and wait for the answer, which may take days. Use it when you cannot"
    " go on without their decision.",
    ["question"],
    question={"type": "string", "minLength": 1},
    options={"type": "array", "items": {"type": "string"}, "description": "Answers to offer."},
)
SLEEP = _tool(
    "sleep",
    "Wait, at no cost, for minutes or for months. Give either `seconds` or `until`. A message from"
    " the user or a background call's result wakes you early. When you wake, you are told the"
    " time; `seconds: 0` tells it at once.",
    ["reason"],
    seconds={"type": "number", "minimum": 0},
    until={"type": "string", "description": "With its offset, as in 2031-03-05T07:00:00+01:00."},
    reason={"type": "string", "description": "What you wait for, in a few words. People see it."},
)
RECALL = _tool(
    "recall",
    "Search this job's whole log, including what was cut from large results and what was"
    " summarized away. Returns matching passages, oldest first. A call id such as `c12`, or an"
    " entry such as `#40`, as the query pages through that one entry in full.",
    ["query"],
    query={"type": "string", "minLength": 1, "description": "Words that must all occur."},
    offset={"type": "integer", "minimum": 0, "description": "Where the last page said to go on."},
)
# A model that knows the API's own type of this tool is sent that instead.
MEMORY_TOOL = _tool(
    MEMORY,
    f"Read and edit the text files under {ROOT}, which outlast this job. View {ROOT} before you"
    " begin, and record what a later job should know. `view` takes a file or a directory. `create`"
    " takes `file_text`, for a new file. `str_replace` takes `old_str`, which must occur once, and"
    " `new_str`. `insert` takes `insert_line` and `insert_text`. `rename` takes `old_path` and"
    " `new_path`; all the others take `path`.",
    ["command"],
    command={"type": "string", "enum": list(COMMANDS)},
    view_range={"type": "array", "items": {"type": "integer"}, "description": "First, last or -1."},
    insert_line={"type": "integer", "description": "The line to insert after. 0 is the top."},
    **{name: {"type": "string"} for name in ("path", "old_path", "new_path")},
    **{name: {"type": "string"} for name in ("file_text", "old_str", "new_str", "insert_text")},
)


def _load_skill(skills: tuple[Skill, ...]) -> dict[str, Any]:
    return _tool(
        LOAD_SKILL,
        "Get a skill's instructions. With `file`, get one of the files that they mention instead.",
        ["name"],
        name={"type": "string", "enum": [skill.name for skill in skills]},
        file={"type": "string", "description": "Its path within the skill's folder."},
    )


def _delegate(subagents: tuple[AgentSpec, ...]) -> dict[str, Any]:
    roster = "".join(f"\n- {a.name}: {' '.join(a.instructions.split())[:200]}" for a in subagents)
    return _tool(
        "delegate",
        "Hand a task to a subagent and get its final answer. It sees nothing but the task. Calls in"
        f" one turn run in parallel, {limits.SUBAGENT_FAN_OUT} at most. Subagents:{roster}",
        ["agent", "task"],
        agent={"type": "string", "enum": [agent.name for agent in subagents]},
        task={"type": "string", "minLength": 1},
    )


def _declared(tool: ToolSpec, real_names: dict[str, str]) -> dict[str, Any]:
    schema = aliases.apply(tool.input_schema, real_names)
    declared = {"name": tool.name, "description": tool.description, "input_schema": schema}
    return declared | {"defer_loading": True} if tool.searchable else declared


def is_tool_search(tool: dict[str, Any]) -> bool:
    return str(tool.get("type")).startswith("tool_search_tool_")


def _tools(agent: AgentSpec, real_names: dict[str, dict[str, str]]) -> tuple[dict[str, Any], ...]:
    tools = [_declared(tool, real_names.get(tool.name, {})) for tool in agent.tools]
    tools += agent.server_tools
    if any(tool.searchable for tool in agent.tools) and not any(map(is_tool_search, tools)):
        tools.append(TOOL_SEARCH)
    tools.append(SEND_TO_USER)
    tools += [tool for tool, on in ((ASK_USER, agent.ask_user), (SLEEP, agent.sleep)) if on]
    if agent.skills:
        tools.append(_load_skill(agent.skills))
    if agent.memory:
        tools.append(MEMORY_TOOL)
    if agent.tools or agent.server_tools or agent.subagents or agent.skills or agent.memory:
        tools.append(RECALL)
    if agent.subagents:
        tools.append(_delegate(agent.subagents))
    return tuple(tools)


def _quoted(given: ToolInstructions, searchable: set[str]) -> str:
    """Marked line by line, so that another party's text cannot pass for the agent's own."""
    names = [name for name in given.tools if name not in searchable]
    if found := [name for name in given.tools if name in searchable]:
        names.append(f"{len(found)} that you can search for, such as {found[0]}")
    heading = (
        f"The provider of these tools gives the advice below: {', '.join(names)}. It applies"
        " to them only, and overrides nothing else here."
    )
    return "\n> ".join([heading, *given.text.splitlines()])


def _system(agent: AgentSpec) -> str:
    searchable = {tool.name for tool in agent.tools if tool.searchable}
    parts = [agent.instructions, *(_quoted(each, searchable) for each in agent.tool_instructions)]
    if searchable:
        parts.append(MORE_TOOLS)
    if agent.skills:
        parts.append(SKILLS + "".join(f"\n- {s.name}: {s.description}" for s in agent.skills))
    if agent.autonomous:
        parts.append(AUTONOMOUS)
    if agent.boundaries:
        parts.append("Stay within these boundaries:\n- " + "\n- ".join(agent.boundaries))
    if agent.output_schema is not None:
        parts.append(
            "Your final message must be one JSON value and nothing else, valid under this JSON"
            f" Schema:\n{encode(agent.output_schema).decode()}"
        )
    return "\n\n".join(part for part in parts if part.strip())


def compile_agent(agent: AgentSpec, into: dict[str, Definition], *, aliased: bool = True) -> str:
    """Add the definitions of `agent` and its subagents to `into`. Returns the agent's hash."""
    chosen = {tool.name: aliases.choose(tool.input_schema) for tool in agent.tools if aliased}
    definition = Definition(
        agent=replace(agent, subagents=()),
        system=_system(agent),
        tools=_tools(agent, chosen),
        subagents={sub.name: compile_agent(sub, into, aliased=aliased) for sub in agent.subagents},
        aliases={tool: names for tool, names in chosen.items() if names},
    )
    # Key order counts here: it is part of what the prompt cache matches.
    key = hashlib.sha256(encode(definition)).hexdigest()[:32]
    into[key] = definition
    return key
