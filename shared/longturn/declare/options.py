"""The keywords of `tool`, and the spec that they make."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    TypedDict,
)

from msgspec.structs import replace

from longturn.core import limits
from longturn.core.model.definition import Effect, OnUncertain, ToolSpec
from longturn.core.rules import once
from longturn.declare import checks, signatures
from longturn.declare.context import ToolContext
from longturn.declare.errors import DefinitionError
from longturn.declare.schemas import checked_schema

if TYPE_CHECKING:
    from longturn.declare.tools import Requires

DEFAULT_RETRIES = 2
# The names are part of a claim's `identity`, which is limited to 1,000 characters with its digest.
IDENTITY_CHARS = 900

Predicate = Callable[[dict[str, Any]], object] | Callable[[dict[str, Any], ToolContext], object]


class Naming(TypedDict, total=False):
    """The keywords that belong to one tool."""

    name: str | None
    description: str | None


class Policy(TypedDict, total=False):
    """The keywords that several tools can share."""

    effect: Effect
    approval: bool | Predicate | None
    approval_timeout: float | timedelta | None
    requires: Sequence["Requires"]
    identity: str | Sequence[str]
    pool: str | None
    timeout: float | timedelta | None
    retries: int | None
    sequential: bool
    once: bool | float | timedelta
    once_per_owner: bool
    reconcile: Callable[..., Any] | bool | None
    settle_after: float | timedelta | None
    on_uncertain: OnUncertain
    background: bool
    secrets: str | Sequence[str]
    searchable: bool


class Options(Naming, Policy, total=False):
    """The keywords of `tool`."""

    remote: bool


def spec_of(input_schema: object, options: Options) -> ToolSpec:
    """Validate the options and build the spec, less `requires`. An empty pool is the agent's."""
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        known = ", ".join(Options.__annotations__)
        raise DefinitionError(f"there is no option `{unknown[0]}`. Choose from: {known}.")
    name, pool = checks.tool_name(options.get("name")), options.get("pool")
    schema = checked_schema(input_schema, "its arguments")
    if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf"}:
        raise DefinitionError("its schema must be of type object, with no union at its root.")
    effect = checks.choice("effect", options.get("effect", "write"), Effect)
    per_owner = checks.flag("once_per_owner", options.get("once_per_owner", False))
    spec = ToolSpec(
        name=name,
        description=checks.text("description", options.get("description") or ""),
        input_schema=schema,
        pool="" if pool is None else checks.name("pool", pool),
        effect=effect,
        approval_timeout=checks.seconds("approval_timeout", options.get("approval_timeout")),
        identity=_identity(options.get("identity", ()), name, schema),
        timeout=checks.seconds("timeout", options.get("timeout")),
        retries=_retries(options.get("retries"), effect),
        sequential=checks.flag("sequential", options.get("sequential", False)),
        background=checks.flag("background", options.get("background", False)),
        searchable=checks.flag("searchable", options.get("searchable", False)),
        once=_once(options.get("once", False)) or per_owner,
        once_per_owner=per_owner,
        secrets=secret_names(options.get("secrets", ())),
        reconcile=bool(options.get("reconcile")),
        settle_after=checks.seconds("settle_after", options.get("settle_after")),
        on_uncertain=checks.choice(
            "on_uncertain", options.get("on_uncertain", "continue"), OnUncertain
        ),
    )
    if problem := once.policy_problem(spec):
        raise DefinitionError(problem)
    return _with_approval(spec, options.get("approval"))


def secret_names(given: object) -> tuple[str, ...]:
    if isinstance(given, Mapping):  # not quoted, since it would have the values
        raise DefinitionError("`secrets` takes only their names. Give the values to each job.")
    names = {checks.name("secrets", name) for name in checks.texts("secrets", given)}
    if len(names) > limits.SECRETS:
        raise checks.invalid("secrets", given, f"at most {limits.SECRETS} names")
    return tuple(sorted(names))


def _once(given: object) -> bool | float:
    return given if isinstance(given, bool) else checks.seconds("once", given) or False


def reconciler(given: object, remote: bool) -> Callable[..., Any] | None:
    if remote and not isinstance(given, bool | None):
        raise DefinitionError(
            "the `reconcile` of a remote tool would never run. Put it in the tool's executor, and"
            " say `reconcile=True` here."
        )
    if remote or given is None or given is False:
        return None
    if not callable(given) or inspect.isclass(given):
        raise checks.invalid("reconcile", given, "a function that looks for the call's effect")
    return given


def is_remote(options: Options) -> bool:
    if not checks.flag("remote", options.get("remote", False)):
        return False
    if options.get("pool") is None:
        raise DefinitionError("a remote tool needs the `pool` that its executor serves.")
    if callable(options.get("approval")):
        raise DefinitionError(
            "the `approval` predicate of a remote tool would never run. Put it in the tool's"
            " executor, and say `approval=False` here."
        )
    return True


def _identity(given: object, name: str, schema: dict[str, Any]) -> tuple[str, ...]:
    names = tuple(sorted(set(checks.texts("identity", given))))
    checks.arguments("identity", names, name, schema.get("properties", {}))
    if len(",".join(names)) > IDENTITY_CHARS:
        raise checks.invalid(
            "identity", given, f"names of {IDENTITY_CHARS} characters in all at most"
        )
    return names


def _retries(retries: int | None, effect: Effect) -> int:
    if retries is None:
        return 0 if effect == "write" else DEFAULT_RETRIES
    if effect == "write":
        raise DefinitionError(
            'a write is never retried. Remove `retries`, or say `effect="idempotent"` if it is'
            " safe to repeat."
        )
    return checks.count("retries", retries, least=0)


def _with_approval(spec: ToolSpec, approval: object) -> ToolSpec:
    if callable(approval):
        _check_predicate(approval)
        return replace(spec, approval="ask")
    if approval is not None and not isinstance(approval, bool):
        raise checks.invalid("approval", approval, "True, False or a function of the arguments")
    if approval or (approval is None and spec.effect != "read"):
        return replace(spec, approval="always")
    # A write can still need approval, after an uncertain write.
    if spec.approval_timeout is not None and spec.effect != "write":
        raise DefinitionError(
            "it has an `approval_timeout` but never asks. Remove that, or set `approval`."
        )
    return replace(spec, approval="never")


def _check_predicate(predicate: Callable[..., object]) -> None:
    if signatures.is_async(predicate):
        raise DefinitionError("the `approval` predicate is async. Make it a plain function.")
    try:
        signatures.taking_context(predicate)
    except TypeError:
        raise DefinitionError(
            "the `approval` predicate must take one dict of the arguments, and perhaps `ctx`, as in"
            ' `lambda args: args["amount"] > 100`.'
        ) from None
