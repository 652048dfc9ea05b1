"""Tools: a schema, a policy, and something to run."""

import functools
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, overload

from msgspec.structs import replace

from longturn.core.model.definition import Requirement, ToolSpec
from longturn.core.model.values import digest
from longturn.core.rules.json_schema import violation
from longturn.declare import checks, predicates, signatures
from longturn.declare.context import ToolContext
from longturn.declare.errors import DefinitionError, InvalidArguments, declaring
from longturn.declare.jsonable import jsonable
from longturn.declare.options import Options, is_remote, reconciler, spec_of
from longturn.declare.schemas import json_object

log = logging.getLogger(__name__)

P = ParamSpec("P")
R = TypeVar("R")
# Covariant, so that a list of tools with different signatures is still a list of tools.
F_co = TypeVar("F_co", covariant=True)


@dataclass(frozen=True)
class Requires:
    """A precondition: an earlier call of `tool`, with the `same` arguments, returned `result`."""

    tool: "Tool | str"
    _: KW_ONLY
    same: str | Sequence[str] = ()
    result: Mapping[str, Any] | None = None
    max_age: float | timedelta | None = None


class Tool(ABC):
    """What `tool`, a sandbox and an MCP server give an agent. Only the type and `name` are public.

    A subclass passes a raw JSON Schema, supplies `invoke`, and may set `is_async`.
    """

    is_async = False
    wraps_async = False  # an async function lies under a sync decorator
    # Features of its policy that release 0.1 ran it without. An upgrade does not refuse these.
    optional_features: frozenset[str] = frozenset()
    instructions = ""  # from its provider, for the system prompt. Several tools may share them.
    has_workspace = False  # it keeps files for each job, and has `remove_workspace`

    def __init__(self, input_schema: dict[str, Any], **options: Unpack[Options]) -> None:
        with declaring(f"Tool {options.get('name')}"):
            spec = spec_of(input_schema, options)
            given = checks.sequence("requires", options.get("requires", ()))
            requires = tuple(_requirement(each, spec.name, spec.input_schema) for each in given)
            self._spec = replace(spec, requires=requires, workspace=self.has_workspace)
            self.remote = is_remote(options)
            self.reconcile = reconciler(options.get("reconcile"), self.remote)
            if self.reconcile:
                arguments = self._spec.input_schema.get("properties", {})
                self.reconcile_parameters = signatures.reconcile_parameters(
                    self.reconcile, arguments
                )
        self._approval = options.get("approval")
        self.name = self._spec.name

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def spec(self, default_pool: str) -> ToolSpec:
        return replace(self._spec, pool=self._spec.pool or default_pool)

    @functools.cached_property
    def predicate(self) -> str:
        """The hash of its approval predicate. Read it only after its module is imported."""
        return predicates.fingerprint(self._approval) if callable(self._approval) else ""

    def preflight(self) -> None:  # noqa: B027 - most tools can run anywhere
        """Called as an executor that serves this tool starts. Raise Misconfigured to stop it."""

    async def close(self) -> None:  # noqa: B027 - most tools keep nothing open
        """Called on the loop of async tools, as an executor that serves this tool stops."""

    def remove_workspace(self, nonce: str) -> bool:
        """Remove the files of a job that has been deleted. False to be asked again later."""
        return True

    def validate(self, raw: dict[str, Any]) -> dict[str, Any]:
        """The arguments for `invoke`. Raises InvalidArguments."""
        if problem := violation(raw, self._spec.input_schema):
            raise InvalidArguments(problem)
        return raw

    def needs_approval(self, validated: dict[str, Any], ctx: ToolContext | None = None) -> bool:
        if not callable(self._approval):
            return self._spec.approval == "always"
        try:
            predicate = signatures.taking_context(self._approval)
            return bool(predicate(dict(validated), ctx or ToolContext()))
        except Exception:  # If the predicate fails, ask a person.
            log.exception("approval_predicate_failed", extra={"tool": self.name})
            return True

    def identity(self, validated: dict[str, Any]) -> str:
        """The key that says which calls of this tool an uncertain write blocks."""
        names = self._spec.identity
        values = [jsonable(validated.get(name), canonical=True) for name in names]
        return f"{','.join(names)}:{digest(values)}" if names else ""

    @abstractmethod
    def invoke(self, validated: dict[str, Any], ctx: ToolContext) -> Any:
        """Return the result, blocking for it, or a coroutine. If `is_async`, it must not block."""


class FunctionTool(Tool, Generic[F_co]):
    """A tool made from a function, and still callable as that function."""

    def __init__(self, function: Callable[..., Any], **options: Unpack[Options]) -> None:
        if options.get("name") is None:
            options["name"] = signatures.name_of(function)
        with declaring(f"Tool {options['name']}"):
            if not callable(function) or inspect.isclass(function):
                raise DefinitionError(
                    f"`tool` takes a function, not {function!r}. Give options by keyword, as in"
                    ' `@tool(effect="read")`.'
                )
            self._signature = signatures.Signature(function)
        if options.get("description") is None:
            options["description"] = self._signature.description
        super().__init__(self._signature.schema, **options)
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self.is_async = self._signature.is_async
        self.wraps_async = signatures.is_async(function) and not self.is_async

    def __call__(self: "FunctionTool[Callable[P, R]]", /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def validate(self, raw: dict[str, Any]) -> dict[str, Any]:
        return self._signature.validate(raw)

    def invoke(self, validated: dict[str, Any], ctx: ToolContext) -> Any:
        args, kwargs = self._signature.bind(validated, ctx)
        return self._function(*args, **kwargs)


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[Callable[P, R]]: ...


@overload
def tool(
    function: Callable[P, R], /, **options: Unpack[Options]
) -> FunctionTool[Callable[P, R]]: ...
@overload
def tool(**options: Unpack[Options]) -> _Decorator: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool of a typed function, sync or async. Use it bare or with keywords.

    Args:
        name: The function's name by default.
        description: The function's docstring by default.
        effect: "read" and "idempotent" calls are retried. A "write", the default, starts once.
        approval: Whether a call waits for a person, or a predicate on the validated arguments.
            A predicate may take `ctx` too. True by default, unless the effect is "read".
        approval_timeout: Seconds after which an approval that nobody gave expires.
        requires: Results that the job must have had before this tool may run.
        identity: The arguments that say what a write acts on. After an uncertain call, only
            calls with the same values wait for a person.
        pool: The executors that run it. The agent's name by default.
        timeout: Seconds that one attempt may take.
        retries: Further attempts after an exception or a timeout: 2 by default, none for a write.
        sequential: Such calls of one turn run one at a time, in the model's order.
        once: A write starts once for each identity, whichever job asks: for ever, or for so long.
        once_per_owner: Like `once`, but each owner has identities of their own.
        reconcile: Asked when a write becomes uncertain, with the same arguments and idempotency
            key. It returns the call's result, or raises ToolError if the call has not happened.
        settle_after: Seconds after which a lost call can no longer take effect. Only then is
            `reconcile` believed that the call has not happened.
        on_uncertain: "pause" starts no further turn until an uncertain call is settled.
        background: The model goes on at once, and is told the result when it comes.
        secrets: The names of the job's secrets that it gets in `ctx.secrets`.
        searchable: The model finds it by tool search. Until then it costs no context.
        remote: Another program serves `pool` and implements this tool. The body never runs.
    """
    if function is None:
        return functools.partial(FunctionTool, **options)
    return FunctionTool(function, **options)


def _requirement(requirement: object, name: str, schema: dict[str, Any]) -> Requirement:
    if not isinstance(requirement, Requires):
        raise checks.invalid("requires", requirement, "a list of Requires(...)")
    if not isinstance(requirement.tool, Tool | str):
        raise checks.invalid(
            "Requires.tool", requirement.tool, "a function under @tool, or a tool's name"
        )
    other = requirement.tool.name if isinstance(requirement.tool, Tool) else requirement.tool
    same = checks.texts("Requires.same", requirement.same)
    checks.arguments("Requires.same", same, name, schema.get("properties", {}))
    if isinstance(requirement.tool, Tool):
        known = requirement.tool.spec("").input_schema.get("properties", {})
        checks.arguments("Requires.same", same, other, known)
    result = {} if requirement.result is None else requirement.result
    return Requirement(
        tool=checks.name("Requires.tool", other),
        same=same,
        result=json_object(jsonable(result), "`Requires.result`"),
        max_age=checks.seconds("Requires.max_age", requirement.max_age),
    )
