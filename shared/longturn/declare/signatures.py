"""Reads a function's signature: what the model may pass, and how to call the function with it."""

import functools
import inspect
import math
import sys
from collections.abc import Callable, Collection
from inspect import Parameter
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from longturn.core.model.content import excerpt
from longturn.core.model.values import encode, repair_text
from longturn.declare.context import ToolContext
from longturn.declare.docstrings import split_docstring
from longturn.declare.errors import DefinitionError, InvalidArguments
from longturn.declare.schemas import schema_of

PROBLEMS_SHOWN = 10
PROBLEM_CHARS = 300


class Signature:
    """A function's description and argument schema. It validates and binds a call's arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        layers = _wrapper_chain(function)
        inner = layers[-1]
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise DefinitionError(
                "a tool cannot be a generator. Return one result, and report on the way with"
                " ToolContext.progress."
            )
        self.is_async = any(map(inspect.iscoroutinefunction, _up_to_first_function(layers)))
        docstrings = (each.__doc__ for each in layers if not isinstance(each, functools.partial))
        docstring = inspect.cleandoc(next(filter(None, docstrings), ""))
        self.description, described = split_docstring(docstring)

        parameters = _unbound_parameters(function, layers)
        hints = {each.name: _hint(each, inner) for each in parameters}
        self._contexts = [name for name, hint in hints.items() if _is_context(hint)]
        self._positional = [p.name for p in parameters if p.kind is Parameter.POSITIONAL_ONLY]
        # Fields go by alias, since a model cannot have one named `_id`, `json` or `model_config`.
        fields: dict[str, Any] = {
            f"argument {p.name}": _field(p, hints[p.name], described.get(p.name))
            for p in parameters
            if p.name not in self._contexts
        }
        self._model: type[BaseModel] = create_model(
            "Arguments", __config__=ConfigDict(extra="forbid"), **fields
        )
        self.schema = schema_of(self._model, "its parameters")

    def validate(self, raw: dict[str, Any]) -> dict[str, Any]:
        try:
            # Validate as JSON: strict types would refuse the JSON form, the only one a model sends.
            model = self._model.model_validate_json(encode(raw))
        except ValidationError as error:
            raise InvalidArguments(problems_in(error, "arguments")) from None
        # Raised by a user's validator, which pydantic does not catch.
        except Exception as error:
            raise _invalid([((), f"{type(error).__name__}: {error}")]) from error
        validated = {field.removeprefix("argument "): value for field, value in model}
        # The text "NaN" is a float to pydantic, and would slip past a rule like `amount > 100`.
        if non_finite := [name for name in raw if _has_non_finite(validated.get(name))]:
            raise _invalid([((name,), "Numbers must be finite") for name in non_finite])
        return validated

    def bind(self, validated: dict[str, Any], ctx: ToolContext) -> tuple[list[Any], dict[str, Any]]:
        keywords = validated | dict.fromkeys(self._contexts, ctx)
        return [keywords.pop(name) for name in self._positional], keywords


def reconcile_parameters(
    function: Callable[..., Any], arguments: Collection[str]
) -> list[tuple[Parameter, bool]]:
    """Each, with whether it gets the `ToolContext`. The others get `arguments` by name."""
    layers, found = _wrapper_chain(function), []
    for each in _unbound_parameters(function, layers):
        is_variadic = each.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        is_own = not is_variadic and each.name not in arguments
        typed = each.annotation is not Parameter.empty
        is_context = is_own and (
            _is_context(_hint(each, layers[-1])) if typed else each.name == "ctx"
        )
        if each.kind is Parameter.POSITIONAL_ONLY:
            raise DefinitionError(f"`reconcile` gets `{each.name}` by name. Remove the `/`.")
        if is_own and not is_context and each.default is Parameter.empty:
            raise DefinitionError(
                f"`reconcile` has the parameter `{each.name}`, which the tool lacks. It gets the"
                f" tool's arguments by name ({', '.join(arguments)}), and a ToolContext."
            )
        found.append((each, is_context))
    return found


def taking_context(predicate: Callable[..., Any]) -> Callable[[Any, ToolContext], Any]:
    """An `approval` or a `validate_output`, as a function that takes `ctx` too. Raises TypeError.

    Its second parameter gets the context if it is required, or is annotated so. A default alone
    does not ask for it: `lambda args, limit=limit: ...` is a common idiom.
    """
    try:
        signature = signature_of(predicate)
    except ValueError:  # a built-in, whose signature cannot be read
        return lambda arguments, _: predicate(arguments)
    second = next(iter(list(signature.parameters.values())[1:]), None)
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    # As text, since the annotation may be a string that only a type checker can resolve.
    if (
        not second
        or second.kind in variadic
        or not (second.default is Parameter.empty or "ToolContext" in str(second.annotation))
    ):
        signature.bind({})
        return lambda arguments, _: predicate(arguments)
    if second.kind is Parameter.KEYWORD_ONLY:
        signature.bind({}, **{second.name: None})
        return lambda arguments, ctx: predicate(arguments, **{second.name: ctx})
    signature.bind({}, None)
    return predicate


def name_of(function: object) -> str:
    names = (getattr(layer, "__name__", None) for layer in _wrapper_chain(function))
    return next(filter(None, names), "")


def is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, _wrapper_chain(function)))


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, but allowing annotations that only a type checker can resolve."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _wrapper_chain(function: Any) -> list[Any]:
    """`function`, then each callable that it wraps, down to the innermost."""
    if isinstance(function, functools.partial):
        return [function, *_wrapper_chain(function.func)]
    if hasattr(function, "__wrapped__"):
        return [function, *_wrapper_chain(function.__wrapped__)]
    if inspect.isroutine(function) or inspect.isclass(function) or not callable(function):
        return [function]
    return [function, function.__call__]


def _up_to_first_function(layers: list[Any]) -> list[Any]:
    """The layers down to the first real function, which decides whether a call is async."""
    return layers[: next((n + 1 for n, each in enumerate(layers) if inspect.isroutine(each)), None)]


def _unbound_parameters(function: Callable[..., Any], layers: list[Any]) -> list[Parameter]:
    try:
        parameters = signature_of(function).parameters
    except (TypeError, ValueError) as error:
        raise DefinitionError(
            f"its signature cannot be read ({error}). Wrap it in a typed function."
        ) from None
    # Python lets a caller override a partial's keywords. The model must not.
    bound = {k for each in layers if isinstance(each, functools.partial) for k in each.keywords}
    return [parameter for name, parameter in parameters.items() if name not in bound]


def _hint(parameter: Parameter, function: Any) -> Any:
    name = parameter.name
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        stars = "*" if parameter.kind is Parameter.VAR_POSITIONAL else "**"
        raise DefinitionError(
            f"`{stars}{name}` has no schema. Name each parameter, or take one list or dict."
        )
    if parameter.annotation is Parameter.empty:
        remedy = f"Annotate it, as in `{name}: str`."
        if name in ("self", "cls"):
            remedy = "Make the tool from a bound method, as in `tool(shop.refund)`."
        raise DefinitionError(f"parameter `{name}` has no type. {remedy}")
    # One at a time, so that the return type may be one that only a type checker imports.
    annotated = SimpleNamespace(__annotations__={name: parameter.annotation})
    try:
        scope = getattr(function, "__globals__", {})
        return get_type_hints(annotated, scope, _enclosing_locals(function), include_extras=True)[
            name
        ]
    except Exception as error:  # An annotation is any expression.
        raise DefinitionError(
            f"the type of `{name}` cannot be resolved ({error}). Define or import it above the"
            " tool, and not under TYPE_CHECKING."
        ) from error


def _enclosing_locals(function: Any) -> dict[str, Any]:
    """The local names where `function` is being defined, which its annotations may use."""
    code = getattr(function, "__code__", None)
    frame: FrameType | None = sys._getframe()
    while code and frame:
        if any(constant is code for constant in frame.f_code.co_consts):
            return dict(frame.f_locals)
        frame = frame.f_back
    return {}


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(map(_is_context, get_args(hint)))
    return hint is ToolContext


def _field(parameter: Parameter, hint: Any, description: str | None) -> Any:
    name, default = parameter.name, parameter.default
    if hint not in (str, int, float, bool):
        schema_of(hint, f"the type of `{name}`")  # alone first, so that an error names it
    if isinstance(default, FieldInfo):
        hint, default = Annotated[hint, default], Parameter.empty
    given: dict[str, Any] = {"alias": name, "validation_alias": name}
    if description and not FieldInfo.from_annotation(hint).description:
        given["description"] = description
    if default is not Parameter.empty:
        given["default"] = default
    return hint, Field(**given)


def _has_non_finite(value: Any) -> bool:
    match value:
        case float():
            return not math.isfinite(value)
        case dict():
            return any(map(_has_non_finite, value.values()))
        case list() | tuple() | set() | frozenset():
            return any(map(_has_non_finite, value))
        case BaseModel():
            return any(_has_non_finite(v) for name, v in value if name in value.model_fields_set)
    fields = getattr(value, "__dataclass_fields__", ())
    return any(_has_non_finite(getattr(value, name, None)) for name in fields)


def problems_in(error: ValidationError, whole: str) -> str:
    """What pydantic found, for the model. `whole` names the value that was validated."""
    return _listed([(each["loc"], each["msg"]) for each in error.errors()], whole)


def _invalid(problems: list[tuple[tuple[int | str, ...], str]]) -> InvalidArguments:
    return InvalidArguments(_listed(problems, "arguments"))


def _listed(problems: list[tuple[tuple[int | str, ...], str]], whole: str) -> str:
    lines = [
        excerpt(f"{'.'.join(map(str, path)) or whole}: {message}", PROBLEM_CHARS)
        for path, message in problems[:PROBLEMS_SHOWN]
    ]
    if rest := problems[PROBLEMS_SHOWN:]:
        names = ", ".join(dict.fromkeys(str(path[0]) for path, _ in rest if path))
        lines.append(excerpt(f"and {len(rest):,} more, in {names}", PROBLEM_CHARS))
    return repair_text("; ".join(lines))
