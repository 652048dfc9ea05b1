"""What a check reports."""

from collections.abc import AsyncIterator
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """Only a `problem` fails the command. Anything but `ok` has a `fix`."""

    check: str
    status: Literal["ok", "warning", "problem", "skipped"]
    detail: str
    fix: str | None = None


Findings = AsyncIterator[Finding]


def cause(error: BaseException) -> str:
    return str(error).rstrip(".") or type(error).__name__
