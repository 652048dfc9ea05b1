"""Agents: instructions, tools and limits under one name."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from msgspec.structs import replace

from longturn.core import limits
from longturn.core.model.definition import (
    LOAD_SKILL,
    MEMORY,
    AgentSpec,
    CacheHint,
    Effort,
    ToolInstructions,
    ToolSpec,
)
from longturn.core.model.values import encode
from longturn.declare import checks, lifespans
from longturn.declare.errors import DefinitionError, declaring
from longturn.declare.hooks import Hook, OutputCheck, OutputValidator, Reconciler
from longturn.declare.schemas import json_object, schema_of
from longturn.declare.skills import SkillReader
from longturn.declare.tools import Tool

ThinkingDisplay = Literal["summarized", "omitted"]
Folder = str | os.PathLike[str]

MANY_TOOLS = 30
# The API defines these, but leaves running them to its caller.
_CLIENT_TOOL_TYPES = ("custom", "bash_2", "computer_2", "text_editor_2")


class Agent:
    """An agent, served by any executor that is given the file or module that defines it.

    Args:
        name: What jobs call it, and the default pool of its tools.
        instructions: The system prompt.
        tools: Functions under `@tool`, and dicts for the API's server tools.
        model: By default `LONGTURN_MODEL`, or else the default of this release.
        fallback_models: Models to try, in order, when one refuses.
        effort: How hard the model thinks. A job can override it.
        thinking_display: Whether summaries of the model's thinking are shown.
        boundaries: What the agent must not do, added to the system prompt.
        autonomous: Tells the model that nobody is reading along.
        max_turns: The most model turns for each user message.
        budget_usd: The most that a job may spend on the model.
        output: The type of the final answer: any that pydantic knows. Its validators run.
        subagents: Agents that it can hand tasks to.
        betas: Beta features of the API, sent in `anthropic-beta` with each of its requests.
        sleep: Offers the built-in `sleep` tool, with which it waits for a time at no cost.
        ask_user: Offers the built-in `ask_user` tool. Turn it off for work that nobody watches.
        question_timeout: Seconds after which a question that nobody answered expires.
        lifespan: An async context manager, or a function that makes one. Each executor enters it
            once, on the loop of its async tools. What it yields is their `ctx.resources`.
        validate_output: A function of the final answer, and of `ctx` if it takes that. If it raises
            `ToolError`, the model is sent back to work.
        rubric: What good work is. A grader judges each final answer by it, and by the calls.
        skills: Folders in the Agent Skills format, or folders of them. They are read at once.
        memory: Offers the built-in `memory` tool, whose files are kept for each owner.
        cache: The prompt cache's lifetime, if you know how long its jobs pause. "auto" learns it.
    """

    def __init__(
        self,
        *,
        name: str,
        instructions: str = "",
        tools: Sequence[Tool | dict[str, Any]] = (),
        model: str | None = None,
        fallback_models: str | Sequence[str] = (),
        effort: Effort = "high",
        thinking_display: ThinkingDisplay = "summarized",
        boundaries: str | Sequence[str] = (),
        autonomous: bool = False,
        max_turns: int = 200,
        budget_usd: float | None = None,
        output: Any = None,
        subagents: Sequence["Agent"] = (),
        betas: str | Sequence[str] = (),
        sleep: bool = False,
        ask_user: bool = True,
        question_timeout: float | timedelta | None = None,
        lifespan: lifespans.Lifespan | None = None,
        validate_output: Callable[..., Any] | None = None,
        rubric: str = "",
        skills: Folder | Sequence[Folder] = (),
        memory: bool = False,
        cache: CacheHint = "auto",
    ) -> None:
        self._options = {option: value for option, value in locals().items() if option != "self"}
        with declaring(f"Agent {name}"):
            self.name = checks.name("name", name)
            given = checks.sequence("tools", tools)
            self._options["tools"] = given
            self.tools = tuple(each for each in given if isinstance(each, Tool))
            self.subagents: tuple[Agent, ...] = checks.sequence("subagents", subagents)
            one = isinstance(skills, str | os.PathLike)
            folders = (skills,) if one else checks.sequence("skills", skills)
            self._options |= {"subagents": self.subagents, "skills": folders}
            self.lifespan = lifespans.checked(lifespan)
            self._skill_reader = SkillReader()
            self._spec = AgentSpec(
                name=name,
                instructions=checks.text("instructions", instructions),
                tools=tuple(each.spec(name) for each in self.tools),
                tool_instructions=_tool_instructions(self.tools),
                server_tools=tuple(_server_tool(t) for t in given if not isinstance(t, Tool)),
                model=_model(model),
                fallback_models=checks.texts("fallback_models", fallback_models),
                effort=checks.choice("effort", effort, Effort),
                thinking_display=checks.choice(
                    "thinking_display", thinking_display, ThinkingDisplay
                ),
                boundaries=checks.texts("boundaries", boundaries or ()),
                autonomous=checks.flag("autonomous", autonomous),
                max_turns=checks.count("max_turns", max_turns, least=1),
                budget_usd=checks.amount("budget_usd", budget_usd, "dollars"),
                sleep=checks.flag("sleep", sleep),
                ask_user=checks.flag("ask_user", ask_user),
                question_timeout=checks.seconds("question_timeout", question_timeout),
                output_schema=None if output is None else schema_of(output, "`output`"),
                betas=checks.betas(betas),
                validate_output=validate_output is not None,
                rubric=_rubric(rubric),
                skills=self._skill_reader.read(folders),
                memory=checks.flag("memory", memory),
                cache=checks.choice("cache", cache, CacheHint),
            )
            self._hooks: list[tuple[Hook, str | None]] = [
                (Reconciler(tool, tool.reconcile), spec.pool)
                for tool, spec in zip(self.tools, self._spec.tools, strict=True)
                if tool.reconcile
            ]
            if self._spec.output_schema is not None:
                self._hooks.append((OutputValidator(output, self._spec.output_schema), None))
            if validate_output is not None:
                self._hooks.append((OutputCheck(output, validate_output), None))
            _check_tool_names(self._spec)
            _check_requirements(self._spec.tools)
            _check_subagents(self)
            _check_size(self._unhashed_spec())

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    def replace(self, **changes: Any) -> "Agent":
        """A copy, with some of the options that it was made with changed."""
        return Agent(**self._options | changes)

    __replace__ = replace

    def _unhashed_spec(self) -> AgentSpec:
        return replace(self._spec, subagents=tuple(s._unhashed_spec() for s in self.subagents))

    def spec(self, home: str | None = None) -> AgentSpec:
        """`home` is the pool that validates the output of an agent that has no tool of its own."""
        validates = self._spec.output_schema is not None or self._spec.validate_output
        tools = zip(self.tools, self._spec.tools, strict=True)
        return replace(
            self._spec,
            tools=tuple(replace(spec, predicate=tool.predicate) for tool, spec in tools),
            model=self._spec.model or os.environ.get("LONGTURN_MODEL", "").strip() or None,
            validator_pool=self._validator_pool(home) if validates else None,
            subagents=tuple(child.spec(home) for child in self.subagents),
        )

    def served(self) -> Iterator[tuple["Agent", Tool, ToolSpec]]:
        """Each tool of this agent and its subagents, once for each agent that has it."""
        for agent in with_subagents([self]):
            for tool, spec in zip(agent.tools, agent._spec.tools, strict=True):
                yield agent, tool, spec

    def hooks(self, home: str) -> Iterator[tuple["Agent", Tool, ToolSpec]]:
        """Like `served`, for their hooks."""
        for agent in with_subagents([self]):
            for hook, pool in agent._hooks:
                yield agent, hook, hook.spec(pool or agent._validator_pool(home))

    def _validator_pool(self, home: str | None) -> str:
        """One that is served already, so that a validator needs no executor of its own."""
        pools = [s.pool for t, s in zip(self.tools, self._spec.tools, strict=True) if not t.remote]
        return self.name if self.name in pools else next(iter(pools), home or self.name)

    def warnings(self) -> list[str]:
        """Describe what is allowed but likely to work badly, here or in a subagent."""
        agents = with_subagents([self])
        too_many_tools = [
            f"Agent {agent.name} has {count} tools. A model chooses less well among more than"
            f" {MANY_TOOLS}: make the rarer ones `searchable`, or split them between subagents."
            for agent in agents
            if (count := _tools_in_context(agent._spec)) > MANY_TOOLS
        ]
        of_skills = [warning for agent in agents for warning in agent._skill_reader.warnings]
        return (
            too_many_tools
            + of_skills
            + [
                f"Tool {tool.name} of agent {agent.name} has no description. Give it a docstring,"
                " so that the model knows when to call it."
                for agent, tool, spec in self.served()
                if not spec.description.strip()
            ]
        )


def with_subagents(agents: Iterable[Agent]) -> list[Agent]:
    """`agents` and their subagents at any depth, each once."""
    return list(
        dict.fromkeys(a for agent in agents for a in (agent, *with_subagents(agent.subagents)))
    )


def home_pool(agents: Sequence[Agent]) -> str:
    """An app's first pool. Agents with no tools still need one to be registered through."""
    pools = (spec.pool for agent in agents for _, tool, spec in agent.served() if not tool.remote)
    return next(pools, agents[0].name)


def first_duplicate(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _tools_in_context(agent: AgentSpec) -> int:
    return sum(not tool.searchable for tool in agent.tools) + len(agent.server_tools)


def _model(model: object) -> str | None:
    if model is None or (isinstance(model, str) and model.strip() and model.isprintable()):
        return model
    raise checks.invalid("model", model, "a model's id, or None")


def _rubric(given: str) -> str:
    if len(rubric := checks.text("rubric", given).strip()) > limits.RUBRIC_CHARS:
        raise DefinitionError(f"`rubric` may have {limits.RUBRIC_CHARS:,} characters. Shorten it.")
    return rubric


def _tool_instructions(tools: Sequence[Tool]) -> tuple[ToolInstructions, ...]:
    return tuple(
        ToolInstructions(tools=tuple(t.name for t in tools if t.instructions == text), text=text)
        for text in dict.fromkeys(tool.instructions for tool in tools if tool.instructions)
    )


def _server_tool(given: object) -> dict[str, Any]:
    if callable(given):
        name = getattr(given, "__name__", given)
        raise DefinitionError(f"{name} is not a tool. Decorate it with @tool.")
    if not isinstance(given, dict):
        raise checks.invalid("tools", given, "a list of tools and of dicts for server tools")
    tool = json_object(given, "a server tool")
    kind = tool.get("type")
    if str(kind).startswith("memory_2"):
        raise DefinitionError("nothing would run this memory tool. Say `memory=True` instead.")
    if not isinstance(kind, str) or "input_schema" in tool or kind.startswith(_CLIENT_TOOL_TYPES):
        raise DefinitionError(
            f"nothing would run the tool {tool.get('name')!r}. A dict in `tools` needs the `type`"
            " of a tool that the API runs itself. For any other, use @tool."
        )
    with declaring(f"server tool {kind}"):
        checks.tool_name(tool.get("name"))
    return tool


def _check_tool_names(agent: AgentSpec) -> None:
    names = [tool.name for tool in agent.tools] + [tool["name"] for tool in agent.server_tools]
    options = {"sleep": "sleep", "memory": MEMORY, "skills": LOAD_SKILL}
    for option, built_in in options.items():
        if getattr(agent, option) and built_in in names:
            said = option if option == "skills" else f"{option}=True"
            raise DefinitionError(f"with `{said}`, {built_in} is a built-in tool. Rename yours.")
    if sum(tool.searchable for tool in agent.tools) > limits.SEARCHABLE_TOOLS:
        raise DefinitionError(f"it may have {limits.SEARCHABLE_TOOLS:,} searchable tools.")
    if name := first_duplicate(names):
        raise DefinitionError(f"two tools are named {name}. Remove one, or give it another `name`.")


def _check_requirements(tools: tuple[ToolSpec, ...]) -> None:
    arguments = {tool.name: tool.input_schema.get("properties", {}) for tool in tools}
    for tool in tools:
        for requirement in tool.requires:
            if requirement.tool not in arguments:
                raise DefinitionError(
                    f"{tool.name} requires {requirement.tool}, which the agent lacks."
                    " Add it to `tools`."
                )
            with declaring(f"tool {tool.name}"):
                checks.arguments(
                    "Requires.same", requirement.same, requirement.tool, arguments[requirement.tool]
                )
    try:
        TopologicalSorter(
            {t.name: [requirement.tool for requirement in t.requires] for t in tools}
        ).prepare()
    except CycleError as cycle:
        chain = " requires ".join(reversed(cycle.args[1]))
        raise DefinitionError(f"{chain}, so none of them could run. Remove a Requires.") from None


def _check_subagents(agent: Agent) -> None:
    for child in agent.subagents:
        if not isinstance(child, Agent):
            raise checks.invalid("subagents", child, "a list of Agents")
    if _depth(agent) > limits.SUBAGENT_DEPTH:
        raise DefinitionError(
            f"subagents nest more than {limits.SUBAGENT_DEPTH} deep. Move the deepest ones up."
        )
    for agents in (agent.subagents, with_subagents([agent])):
        if name := first_duplicate(each.name for each in agents):
            raise DefinitionError(f"two agents in it are named {name}. Remove or rename one.")


def _depth(agent: Agent) -> int:
    return max((1 + _depth(child) for child in agent.subagents), default=0)


def _check_size(agent: AgentSpec) -> None:
    if (size := len(encode(agent))) > limits.DEFINITION_BYTES:
        raise DefinitionError(
            f"its definition takes {size:,} bytes, and the limit is {limits.DEFINITION_BYTES:,}."
            " Move long reference text out of the instructions, schemas and skills, behind a tool."
        )
