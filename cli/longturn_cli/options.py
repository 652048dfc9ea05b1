"""What a command is made of, and the kinds of value that its options take."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Option = Callable[[argparse.ArgumentParser], object]


class Command(NamedTuple):
    """`target` is a `module:function` of this package, which takes the parsed arguments.

    With `drains`, those include `stop`, and a signal no longer raises KeyboardInterrupt.
    """

    name: str
    target: str
    summary: str
    options: Sequence[Option] = ()
    drains: bool = False


def option(name: str, help: str, **how: Any) -> Option:
    return lambda parser: parser.add_argument(name, help=help, **how)


def flag(name: str, help: str) -> Option:
    return option(name, help, action="store_true")


def number(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            noun = "whole number" if kind is int else "number"
            raise argparse.ArgumentTypeError(f"must be a {noun} from {least:,} to {most:,}")
        return value

    return read


def json_object(text: str) -> dict[str, Any]:
    import msgspec

    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"must be a JSON object ({error})") from None


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    return name, value
