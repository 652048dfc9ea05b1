"""What a script can answer with: replies, their blocks, and faults."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from longturn_simulator.errors import HttpError
from longturn_simulator.request import Request
from longturn_simulator.wire import Json

FINAL_TEXT = "Done."
SUMMARY_CHARACTERS = 500


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Thinking:
    """Signed thinking. Its text is shown only if the request asks for a display."""

    text: str = ""


@dataclass(frozen=True)
class RedactedThinking:
    pass


@dataclass(frozen=True)
class Call:
    """A tool call. A string as `input` is streamed as raw JSON text, which may be malformed."""

    name: str
    input: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None


@dataclass(frozen=True)
class WebSearch:
    """A server-side search and its results, each a mapping with `url` and `title`.

    A search left unanswered is answered in the next reply: by a `WebSearch` there with the same
    query, or else with no results.
    """

    query: str
    results: Sequence[Mapping[str, Any]] = ()
    answered: bool = True


@dataclass(frozen=True)
class ToolSearch:
    """A server-side search among the request's `searchable` tools, by the words that they share."""

    query: str


@dataclass(frozen=True)
class Pause:
    """A wait between blocks, for some seconds or for an event; silent unless `pings`."""

    until: float | asyncio.Event
    pings: bool = False


@dataclass(frozen=True)
class StreamError:
    """An `error` event after `after` deltas. In a shorter reply, any fault strikes at the end."""

    type: str = "overloaded_error"
    after: int = 0
    _: KW_ONLY
    message: str = "Simulated error"


@dataclass(frozen=True)
class Cut:
    """The connection breaks after `after` deltas."""

    after: int = 0


@dataclass(frozen=True)
class EndEarly:
    """The response ends cleanly after `after` deltas, with no `message_stop`."""

    after: int = 0


@dataclass(frozen=True)
class Stall:
    """Silence after `after` deltas, until the client leaves."""

    after: int = 0


Fault = StreamError | Cut | EndEarly | Stall
ReplyBlock = Text | Thinking | RedactedThinking | Call | WebSearch | ToolSearch | Pause | Json


class Reply:
    """One model turn. A string is a `Text`; a dict is a content block, sent whole.

    `stop_reason` is inferred from the blocks unless given. `usage` overrides the counted fields;
    a reply that states its own `output_tokens` is never cut by `max_tokens`.
    """

    def __init__(
        self,
        *blocks: ReplyBlock | str,
        stop_reason: str | None = None,
        stop_details: Json | None = None,
        pace: float | None = None,
        usage: Json | None = None,
        fault: Fault | None = None,
    ) -> None:
        kinds = (str, Text, Thinking, RedactedThinking, Call, WebSearch, ToolSearch, Pause, dict)
        for block in blocks:
            if not isinstance(block, kinds):
                names = ", ".join(kind.__name__ for kind in kinds)
                raise TypeError(f"A Reply cannot hold a {type(block).__name__}; use {names}.")
        self.blocks = [Text(block) if isinstance(block, str) else block for block in blocks]
        self.stop_reason = stop_reason
        self.stop_details = stop_details
        self.pace = pace
        self.usage = usage or {}
        self.fault = fault


Answer = Reply | HttpError | str
Script = Callable[[Request], Answer | Awaitable[Answer]] | Sequence[Answer]


def verdict(*, satisfied: bool, explanation: str = "The simulated grader says so.") -> str:
    """A grader's reply."""
    return json.dumps(
        {"explanation": explanation, "result": ("unsatisfied", "satisfied")[satisfied]}
    )


async def run_script(script: Script, request: Request) -> Answer:
    if callable(script):
        answer = script(request)
        return await answer if inspect.isawaitable(answer) else answer
    if request.grading:
        return verdict(satisfied=True)
    if request.compacting:
        return request.summary or f"The task so far: {request.first_text[:SUMMARY_CHARACTERS]}"
    return script[request.turn] if request.turn < len(script) else FINAL_TEXT
