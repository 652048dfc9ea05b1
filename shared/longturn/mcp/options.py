"""The keywords that set the policy of a server's tools: of all of them, and of one."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from longturn.core.definition import Effect
from longturn.declare import checks
from longturn.declare.errors import DefinitionError
from longturn.declare.tools import Requires


class ServerOptions(TypedDict, total=False):
    """The keywords of `tool` that several tools can share, and `atomic`."""

    effect: Effect
    approval: bool | Callable[[dict[str, Any]], object] | None
    approval_timeout: float | timedelta | None
    requires: Sequence[Requires]
    identity: str | Sequence[str]
    pool: str | None
    timeout: float | timedelta | None
    retries: int | None
    atomic: bool


class ToolOptions(ServerOptions, total=False):
    name: str | None
    description: str | None


def check_options(options: ServerOptions, overrides: Mapping[str, ToolOptions]) -> None:
    """Only the keywords. Their values are checked as each tool is made."""
    if not isinstance(overrides, Mapping) or not all(
        isinstance(own, Mapping) for own in overrides.values()
    ):
        raise checks.wrong("overrides", overrides, 'a dict such as {"search": {"effect": "read"}}')
    for keyword in options:
        if keyword in ToolOptions.__optional_keys__ - ServerOptions.__optional_keys__:
            raise DefinitionError(
                f"each tool has its own `{keyword}`. Give it in `overrides`, as in"
                f' {{"search": {{"{keyword}": "..."}}}}.'
            )
        _check_keyword(keyword, ServerOptions.__annotations__)
    for own in overrides.values():
        for keyword in own:
            _check_keyword(keyword, ToolOptions.__annotations__)


def _check_keyword(keyword: str, known: Mapping[str, object]) -> None:
    if keyword not in known:
        raise DefinitionError(f"there is no option `{keyword}`. Choose from: {', '.join(known)}.")
