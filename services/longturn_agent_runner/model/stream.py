"""Assembles a reply from the bytes of its event stream. This runs for every delta: keep it lean."""

import contextlib
import time
from typing import Any

from longturn.core import limits
from longturn.core.model.content import is_media
from longturn.core.model.events import Resumption
from longturn.core.model.values import Block, decode, repair, repair_text, too_deep
from longturn.engine import media
from longturn_agent_runner.model.sse import EventDecoder

REPLY_BYTES = 128 * limits.MIB
LARGEST_COUNT = 10**9
LONGEST_ID = 256

_TEXT_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class BrokenStream(Exception):
    """The stream had an `error` event, or something that no reply can be made of."""

    def __init__(self, message: str, error: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.error = error or {}


class _Malformed(BrokenStream):
    """An event that cannot be read, which at the end of a stream is one that was cut."""


class OpenBlock:
    """A content block, and the pieces of it that have arrived."""

    __slots__ = ("dropped", "index", "pieces", "start")

    def __init__(self, index: int, start: Block) -> None:
        texts = (start.get(field) for field in _TEXT_FIELDS.values())
        if not (_is_count(index) and all(isinstance(text, str | None) for text in texts)):
            raise TypeError("a block's index is not a count, or its text is not text")
        self.index = index
        self.start = start
        self.dropped = False
        self.pieces = {
            field: [start[field]] if start.get(field) else []
            for field in ("text", "thinking", "signature", "partial_json")
        }

    def text(self, field: str) -> str:
        # Repaired once joined, since the two halves of a pair may come in two deltas.
        return repair_text("".join(self.pieces[field]))

    def finished(self) -> Block:
        block: Block = repair(self.start)
        block |= {f: self.text(f) for f in ("text", "thinking", "signature") if self.pieces[f]}
        if (arguments := self.text("partial_json")).strip():
            block["input"] = decode(arguments)
        return block


class Reply:
    """A reply as it streams in. `feed` it bytes until it is `complete`."""

    def __init__(self) -> None:
        self.seconds_to_first_block: float | None = None
        self.asked_at = time.monotonic()
        self.complete = False
        self.read_slowly = False  # nobody watches, so deltas may be read several at a time
        self.model = ""
        self.usage: dict[str, Any] = {}
        self.opening_usage: dict[str, Any] = {}  # before any server tool ran
        self.container: str | None = None
        self.stop_reason: str | None = None
        self.stop_details: dict[str, Any] | None = None
        self.blocks: list[OpenBlock] = []
        self._open: dict[int, OpenBlock] = {}
        self._events = EventDecoder()
        self._size = 0
        self.kept = 0  # how many of `blocks` are from the cut reply that this one continues

    def go_on_from(self, cut: Resumption) -> None:
        """Begin with the complete blocks of the reply that this one continues."""
        self.blocks = [OpenBlock(*numbered) for numbered in enumerate(cut.content)]
        self.kept, self.container = len(cut.content), cut.container

    @property
    def has_output(self) -> bool:
        return len(self.blocks) > self.kept

    @property
    def resumption_token(self) -> str | None:
        """If the API has cut the reply, and offers to continue it."""
        match self.stop_reason, self.stop_details:
            case "max_tokens" | "server_timeout", {
                "resumption": {"type": "available", "token": str(token)}
            }:
                return token
        return None

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size > REPLY_BYTES:
            raise BrokenStream(f"The reply is larger than {REPLY_BYTES // limits.MIB} MiB.")
        try:
            for name, event in self._events.feed(chunk):
                if self.complete:
                    return
                self._take(name, event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise _Malformed(f"The stream is malformed ({type(error).__name__}).") from error

    def end(self) -> None:
        """The response has ended cleanly. Its last event may lack the line breaks after it."""
        with contextlib.suppress(_Malformed):
            self.feed(b"\n\n")

    def text(self) -> str:
        return "".join(block.text("text") for block in self.blocks)

    def content(self) -> list[Block]:
        """The blocks of a complete reply. One that was cut off for good has no calls."""
        cut = self.stop_reason not in ("tool_use", "end_turn", "stop_sequence", "pause_turn")
        cut = cut and not self.resumption_token
        blocks = [b for b in self.blocks if not (b.dropped or (cut and "input" in b.start))]
        try:
            content = [block.finished() for block in blocks]
        except (ValueError, TypeError, RecursionError):
            raise BrokenStream("A tool call's arguments are not valid JSON.") from None
        for block in content:
            if problem := _unusable(block):
                raise BrokenStream(problem)
        return content

    def _take(self, name: bytes, event: Any) -> None:
        kind = (isinstance(event, dict) and event.get("type")) or name.decode(errors="replace")
        if kind == "content_block_delta":
            delta, block = event["delta"], self._open[event["index"]]
            if field := _TEXT_FIELDS.get(delta["type"]):
                block.pieces[field].append("" + delta[field])
            elif delta["type"] == "citations_delta":
                block.start["citations"] = [
                    *(block.start.get("citations") or ()),
                    delta["citation"],
                ]
            elif delta["type"] == "compaction_delta":
                block.start |= {k: v for k, v in delta.items() if k != "type" and v is not None}
        elif kind == "content_block_start":
            self._open[event["index"]] = block = OpenBlock(event["index"], event["content_block"])
            block.index += self.kept
            if not self.has_output:
                self.seconds_to_first_block = time.monotonic() - self.asked_at
            self.blocks.append(block)
        elif kind == "content_block_stop":
            if closed := self._open.pop(event["index"], None):
                closed.dropped = bool(event.get("incomplete"))
        else:
            self._take_message_event(kind, event)

    def _take_message_event(self, kind: str, event: Any) -> None:
        if kind == "message_start":
            self.model = repair_text(event["message"].get("model") or "")
            self.usage = _usage(event["message"].get("usage"))
            self.opening_usage = dict(self.usage)
            self._update(event["message"])
        elif kind == "message_delta":
            self._update(event.get("delta") or {})
            # Counts only grow, so a gateway's 0 for what it does not know replaces nothing.
            self.usage |= {k: v for k, v in _usage(event.get("usage")).items() if v}
        elif kind == "message" and "content" in event:
            self._take_message_event("message_start", {"message": event})
            whole = enumerate(event["content"], self.kept)
            self.blocks[self.kept :] = [OpenBlock(*numbered) for numbered in whole]
            self.complete = True
        elif kind == "message_stop" or (kind == "done" and self.stop_reason and not self._open):
            self.complete = True
        elif kind == "error" or (not kind and isinstance(event, dict) and "error" in event):
            error = repair(event.get("error") or event)
            error = error if isinstance(error, dict) else {"message": str(error)}
            raise BrokenStream(str(error.get("message")), error)

    def _update(self, fields: dict[str, Any]) -> None:
        """A gateway may send the reason and the usage in two deltas."""
        if reason := fields.get("stop_reason"):
            self.stop_reason = repair_text(reason)
            details = fields.get("stop_details")
            usable = isinstance(details, dict) and not too_deep(details)
            self.stop_details = repair(details) if usable else None
        container = fields.get("container")
        given = container.get("id") if isinstance(container, dict) else None
        if isinstance(given, str) and 0 < len(given) <= LONGEST_ID:
            self.container = repair_text(given)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value <= LARGEST_COUNT


def _usage(reported: object) -> dict[str, Any]:
    """The fields that have the right type. A whole reply is not paid for twice over the others."""
    kept: dict[str, Any] = {}
    for name, value in reported.items() if isinstance(reported, dict) else ():
        if name.endswith(("_tokens", "_requests")):
            value = value if _is_count(value) else None
        elif name in ("cache_creation", "server_tool_use"):
            value = _usage(value) or None
        elif name == "iterations":
            value = list(map(_usage, value)) if isinstance(value, list) else None
        elif not isinstance(value, str):
            value = None
        if value is not None:
            kept[name] = value
    return kept


def _unusable(block: Block) -> str | None:
    if not isinstance(block.get("type"), str):
        return "A block has no type."
    if block["type"] == "text" and not isinstance(block.get("text", ""), str):
        return "A text block has no text."
    if is_media(block) and (problem := media.malformed(block)):
        return f"A block is malformed: {problem}."
    if block["type"] == "tool_use":
        if not (isinstance(block.get("name"), str) and isinstance(block.get("input"), dict)):
            return "A tool call has no name, or its arguments are not a JSON object."
        if too_deep(block["input"]):
            return f"A tool call's arguments are nested more than {limits.JSON_DEPTH} levels deep."
    if any(map(too_deep, block.values())):
        return f"A block is nested more than {limits.JSON_DEPTH} levels deep."
    return None
