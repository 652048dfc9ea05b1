"""An agent as data: what an executor registers, and the form of it that a job keeps."""

from collections.abc import Collection
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from longturn.core import limits

DEFAULT_MODEL = "claude-fable-5"

Name = Annotated[str, Meta(pattern=limits.NAME_PATTERN.replace("$", r"(?!\n)$"))]
Beta = Annotated[str, Meta(pattern=limits.BETA_PATTERN.replace("$", r"(?!\n)$"))]
CacheHint = Literal["auto", "5m", "1h"]
Effect = Literal["read", "idempotent", "write"]
HookName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}:[a-z_]{1,32}(?!\n)$")]
OnUncertain = Literal["continue", "pause"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]

# A hook's name has a colon, which no tool's can, so no executor takes one for the other.
RECONCILE = ":reconcile"  # after the name of the write
VALIDATE_OUTPUT = "output:validate"  # by the agent's `output` type
CHECK_OUTPUT = "output:check"  # and then by its `validate_output`

# These are built-in tools only in an agent that has skills, or memory.
LOAD_SKILL = "load_skill"
MEMORY = "memory"
SKILLS_ROOT = "/skills"  # where a sandbox has them

MAX_TOKENS: dict[Effort, int] = {
    "low": 16_000,
    "medium": 32_000,
    "high": 64_000,
    "xhigh": 96_000,
    "max": 128_000,
}


class Requirement(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An earlier call of `tool`, with the `same` arguments, whose result had `result`."""

    tool: Name
    same: tuple[str, ...] = ()
    result: dict[str, Any] = {}
    max_age: Seconds | None = None


class ToolSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A tool's schema and policy."""

    name: Name
    description: str = ""
    input_schema: dict[str, Any]
    pool: Name
    effect: Effect = "write"
    # "ask" leaves it to the executor, which has the predicate.
    approval: Literal["always", "never", "ask"] = "always"
    predicate: Annotated[str, Meta(pattern=r"^[0-9A-Za-z]{0,64}$")] = (
        ""  # a hash of that predicate, which tells its versions apart
    )
    approval_timeout: Seconds | None = None
    requires: tuple[Requirement, ...] = ()
    identity: tuple[str, ...] = ()
    timeout: Seconds | None = None
    retries: Annotated[int, Meta(ge=0)] = 2
    sequential: bool = False  # such calls of one turn run one at a time, in the model's order
    once: bool | Seconds = False  # it starts once for each identity: for ever, or for so long
    once_per_owner: bool = False  # each owner has identities of their own
    reconcile: bool = False  # its pool serves the hook `NAME:reconcile`
    settle_after: Seconds | None = None
    on_uncertain: OnUncertain = "continue"
    background: bool = False  # the model goes on, and is told the result when it comes
    secrets: Annotated[tuple[Name, ...], Meta(max_length=limits.SECRETS)] = ()
    workspace: bool = False  # its executors keep files for each job, until the job is deleted
    searchable: bool = False  # the model sees it only once it has found it by tool search

    @property
    def is_plain_read(self) -> bool:
        """Whether a claim would have nothing to check."""
        guarded = self.requires or self.approval == "ask" or self.background or self.secrets
        return self.effect == "read" and not guarded


class ToolInstructions(Struct, frozen=True, kw_only=True):
    """What the provider of some tools, such as an MCP server, says about using them."""

    tools: tuple[Name, ...]
    text: str


class Skill(Struct, frozen=True, kw_only=True):
    """A folder in the Agent Skills format. `body` is its SKILL.md, less the front matter."""

    name: Annotated[str, Meta(pattern=r"^[^\x00-\x20./\\]{1,64}(?!\n)$")]
    description: Annotated[str, Meta(max_length=limits.SKILL_DESCRIPTION_CHARS)]
    body: str
    files: Annotated[dict[str, bytes], Meta(max_length=limits.SKILL_FILES)] = {}  # by path


def hook_spec(
    name: str, pool: str, schema: dict[str, Any], secrets: tuple[str, ...] = ()
) -> ToolSpec:
    """A hook travels as a read. `schema` tells its versions apart."""
    return ToolSpec(
        name=name,
        input_schema=schema,
        pool=pool,
        effect="read",
        approval="never",
        timeout=limits.HOOK_SECONDS,
        secrets=secrets,
    )


class AgentSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An agent as its executor declares it."""

    name: Name
    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    server_tools: tuple[dict[str, Any], ...] = ()
    model: str | None = None
    fallback_models: tuple[str, ...] = ()
    effort: Effort = "high"
    thinking_display: Literal["summarized", "omitted"] = "summarized"
    boundaries: tuple[str, ...] = ()
    autonomous: bool = False
    max_turns: Annotated[int, Meta(ge=1)] = 200
    budget_usd: Annotated[float, Meta(gt=0)] | None = None
    output_schema: dict[str, Any] | None = None
    validator_pool: Name | None = None  # it serves the hooks of `output` for this agent
    validate_output: bool = False
    rubric: Annotated[str, Meta(max_length=limits.RUBRIC_CHARS)] = ""
    subagents: tuple["AgentSpec", ...] = ()
    betas: Annotated[tuple[Beta, ...], Meta(max_length=limits.BETAS)] = ()
    tool_instructions: tuple[ToolInstructions, ...] = ()
    sleep: bool = False
    ask_user: bool = True
    question_timeout: Seconds | None = None
    skills: Annotated[tuple[Skill, ...], Meta(max_length=limits.SKILLS)] = ()
    memory: bool = False
    cache: CacheHint = "auto"

    def skill(self, name: str) -> Skill | None:
        return next((skill for skill in self.skills if skill.name == name), None)

    def is_load_skill(self, tool: str) -> bool:
        return tool == LOAD_SKILL and bool(self.skills)

    def is_memory(self, tool: str) -> bool:
        return tool == MEMORY and self.memory


class Definition(Struct, frozen=True, kw_only=True, omit_defaults=True, dict=True):
    """An agent with its system prompt and tool list as they are sent.

    Stored under the hash of its content and never changed, so newer code cannot reword what a
    running job has already told the model.
    """

    agent: AgentSpec
    system: str
    tools: tuple[dict[str, Any], ...]
    subagents: dict[str, str]  # name -> hash of its definition
    aliases: dict[str, dict[str, str]] = {}  # tool -> a property's alias in `tools` -> real name

    def tool(self, name: str) -> ToolSpec | None:
        return self._specs.get(name)

    @cached_property
    def _specs(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.agent.tools}

    @cached_property
    def _callable(self) -> dict[str, dict[str, Any]]:
        return {tool["name"]: tool for tool in self.tools if "input_schema" in tool}

    @cached_property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(need for tool in self.agent.tools for need in tool.requires)

    @property
    def pools(self) -> set[str]:
        return {*(tool.pool for tool in self.agent.tools), self.agent.validator_pool or ""} - {""}

    def runnable(self, name: str) -> ToolSpec | None:
        """The tool or the hook of this name: whatever an executor can be asked to run."""
        agent = self.agent
        if name == VALIDATE_OUTPUT and agent.validator_pool:
            return hook_spec(name, agent.validator_pool, agent.output_schema or {})
        if name == CHECK_OUTPUT and agent.validator_pool:
            return hook_spec(name, agent.validator_pool, {})
        if name.endswith(RECONCILE):
            write = self.tool(name.removesuffix(RECONCILE))
            return hook_spec(name, write.pool, write.input_schema, write.secrets) if write else None
        return self.tool(name)

    @property
    def declared_names(self) -> set[str]:
        """The names of the app's own tools and server tools, without the built-in ones."""
        agent = self.agent
        return {*(tool.name for tool in agent.tools), *(t["name"] for t in agent.server_tools)}

    def offer(self, only: Collection[str] | None) -> tuple[dict[str, Any], ...]:
        """The tools of a job that names `only` some. Their order is the agent's, for the cache."""
        if only is None:
            return self.tools
        left_out = self.declared_names.difference(only)
        return tuple(tool for tool in self.tools if tool["name"] not in left_out)

    def offered(self, name: str) -> dict[str, Any] | None:
        """The tool of this name that the model may call, built-in ones included."""
        return self._callable.get(name)
