"""An app's code that longturn calls for its own ends. An executor runs each like a `read` tool."""

import inspect
from collections.abc import Awaitable, Callable
from inspect import Parameter
from typing import Any

from pydantic import TypeAdapter, ValidationError

from longturn.core.model.definition import CHECK_OUTPUT, RECONCILE, VALIDATE_OUTPUT, hook_spec
from longturn.core.model.values import digest, encode
from longturn.declare import signatures
from longturn.declare.context import ToolContext
from longturn.declare.errors import DefinitionError, InvalidArguments, ToolError
from longturn.declare.pending import Pending
from longturn.declare.tools import Tool


class Hook(Tool):
    """No model is offered it, so it has no description and no policy."""

    def __init__(self, name: str, schema: dict[str, Any], secrets: tuple[str, ...] = ()) -> None:
        self.name = name
        self.remote = False
        self._spec = hook_spec(name, "", schema, secrets)
        self._approval = None


class Reconciler(Hook):
    """Asks the other system whether an uncertain call of `write` has happened."""

    def __init__(self, write: Tool, function: Callable[..., Any]) -> None:
        spec = write.spec("")
        super().__init__(write.name + RECONCILE, spec.input_schema, spec.secrets)
        self.is_async = inspect.iscoroutinefunction(function)
        self.wraps_async = signatures.is_async(function) and not self.is_async
        self._write = write
        self._function = function
        self._returns_none = signatures.signature_of(function).return_annotation in (None, "None")

    def validate(self, raw: dict[str, Any]) -> dict[str, Any]:
        return self._write.validate(raw)

    def invoke(self, validated: dict[str, Any], ctx: ToolContext) -> Any:
        if missing := [name for name in self._spec.secrets if name not in ctx.secrets]:
            # Asked without its credential, the other system might seem to say "not found".
            raise LookupError(f"the job has no usable secret {missing[0]}.")
        parameters = self._write.reconcile_parameters
        takes_all = any(each.kind is Parameter.VAR_KEYWORD for each, _ in parameters)
        keywords = dict(validated) if takes_all else {}
        for parameter, is_context in parameters:
            if is_context or parameter.name in validated:
                keywords[parameter.name] = ctx if is_context else validated[parameter.name]
        found = self._function(**keywords)
        return self._when_found(found) if inspect.isawaitable(found) else self._checked(found)

    async def _when_found(self, found: Awaitable[Any]) -> Any:
        return self._checked(await found)

    def _checked(self, found: Any) -> Any:
        """`return bank.lookup(key)` gives nothing for "not found". That is no answer."""
        is_empty = found is None or (
            isinstance(found, bool | str | list | tuple | dict) and not found
        )
        if isinstance(found, Pending):
            raise TypeError("`reconcile` cannot wait. Raise ToolError while the work is going on.")
        if is_empty and not (found is None and self._returns_none):
            raise ValueError(
                f"`reconcile` returned {found!r}, which could mean either. Return the call's result"
                " if it happened, and raise ToolError if it has not."
            )
        return found


class OutputValidator(Hook):
    """Judges a final answer by the agent's `output` type itself, validators and all."""

    def __init__(self, output: Any, schema: dict[str, Any]) -> None:
        super().__init__(VALIDATE_OUTPUT, schema)
        self._adapter = TypeAdapter(output)
        self._version = digest(schema)

    def validate(self, raw: dict[str, Any]) -> dict[str, Any]:
        if raw.get("schema") != self._version:
            raise InvalidArguments("the agent's output type has changed since the job began.")
        return raw

    def invoke(self, validated: dict[str, Any], ctx: ToolContext) -> str:
        try:
            answer = self._adapter.validate_json(encode(validated["output"]))
        except ValidationError as error:
            raise ToolError(signatures.problems_in(error, "the answer")) from None
        return self._adapter.dump_json(answer, by_alias=True, warnings=False).decode()


class OutputCheck(Hook):
    """Passes a final answer to the agent's `validate_output`, as its `output` type."""

    def __init__(self, output: Any, function: Callable[..., Any]) -> None:
        super().__init__(CHECK_OUTPUT, {})
        self._adapter = None if output is None else TypeAdapter(output)
        try:
            self._function = signatures.taking_context(function)
        except TypeError:
            cure = "`validate_output` must be a function of the answer, or of it and `ctx`."
            raise DefinitionError(cure) from None
        self.is_async = inspect.iscoroutinefunction(function)
        self.wraps_async = signatures.is_async(function) and not self.is_async

    def validate(self, raw: dict[str, Any]) -> dict[str, Any]:
        return raw

    def invoke(self, validated: dict[str, Any], ctx: ToolContext) -> Any:
        answer = validated["output"]
        if self._adapter:
            answer = self._adapter.validate_json(encode(answer))
        verdict = self._function(answer, ctx)
        return self._when_given(verdict) if inspect.isawaitable(verdict) else _accepted(verdict)

    async def _when_given(self, verdict: Awaitable[Any]) -> str:
        return _accepted(await verdict)


def _accepted(verdict: Any) -> str:
    if verdict is False:  # whoever wrote that meant no
        raise ToolError("It did not pass the agent's own check.")
    return ""
