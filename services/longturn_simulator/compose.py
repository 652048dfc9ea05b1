"""Builds the message that the API would send for a scripted reply: ids, signatures, deltas."""

import base64
import copy
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

from longturn_simulator import resumption, signatures, tools, wire
from longturn_simulator.prompt import Prompt
from longturn_simulator.request import Request, written_summary
from longturn_simulator.script import (
    Call,
    Pause,
    RedactedThinking,
    Reply,
    ReplyBlock,
    Text,
    Thinking,
    ToolSearch,
    WebSearch,
)
from longturn_simulator.wire import BYTES_PER_TOKEN, Json, count_tokens, decode, encode, utf8

MAX_TEXT_DELTAS = 5000
MAX_INPUT_DELTAS = 200
INPUT_DELTA_CHARACTERS = 12
WORD = re.compile(r"\s*\S+|\s+")


@dataclass(frozen=True)
class Part:
    """A content block, and how it streams: as `opening`, then `deltas`."""

    block: Json
    opening: Json
    deltas: list[Json] = field(default_factory=list)
    tokens: int = 0
    incomplete: bool = False  # the response ends inside it
    replayed: int = 0  # how many of its deltas an earlier response had


class ReplyBuilder:
    """Builds a reply's content block by block, until it ends or its token budget is spent.

    `new_id` makes the ids of calls from their prefix. Pass one to get repeatable ids.
    """

    def __init__(
        self,
        reply: Reply,
        request: Request,
        prompt: Prompt,
        window: int | None,
        new_id: Callable[[str], str] = wire.new_id,
    ) -> None:
        self.parts: list[Part | Pause] = []
        self.output_tokens = 0
        self.searches = 0
        self.tokens_before = 0  # the output of the responses that this one continues
        self._prepaid = 0  # and how much of that is in its first block
        self._counted = 0
        self._token: str | None = None
        self._resumable = prompt.resumable
        self.prefix = replace(prompt.prefix)
        self._reply = reply
        self._new_id = new_id
        self._tools = request.body.get("tools") or []
        self._open_calls = dict(prompt.open_server_calls)
        display = (request.body.get("thinking") or {}).get("display")
        self._shows_thinking = display not in (None, "omitted")
        self._budget, self._truncation_reason = _budget(reply, request, prompt, window)
        self._truncated = False
        self.readings = [prompt.tokens]  # the context's size each time that the model reads it
        self._tokens = prompt.tokens
        summary = self._summary() if request.compacting else None
        if summary is None:
            self._write_blocks()
        elif request.body.get("compaction"):
            self._write_summary(summary, request.turn)
        else:
            self.parts += [block for block in reply.blocks if isinstance(block, Pause)]
            self._write(Text(written_summary(summary, request.turn)))

    @property
    def content(self) -> list[Json]:
        return [part.block for part in self.parts if isinstance(part, Part) and not part.incomplete]

    @property
    def stop_reason(self) -> str:
        if self._truncated:
            return self._truncation_reason
        if self._reply.stop_reason is not None:
            return self._reply.stop_reason
        kinds = {block.get("type") for block in self.content}
        if "compaction" in kinds:
            return "compaction"
        if "tool_use" in kinds:
            return "tool_use"
        return "pause_turn" if self._open_calls else "end_turn"

    @property
    def stop_details(self) -> Json | None:
        defaults: dict[str, Json] = {
            "compaction": {"type": "compaction"},
            "refusal": {"type": "refusal", "category": None, "explanation": None},
        }
        if self._resumable and self.stop_reason in ("max_tokens", "server_timeout", "pause_turn"):
            offer = {"type": "available", "token": self._token}
            offer = offer if self._token else {"type": "unavailable"}
            defaults[self.stop_reason] = {"type": self.stop_reason, "resumption": offer}
        return self._reply.stop_details or defaults.get(self.stop_reason)

    def cut(self, max_tokens: int, prompt: Prompt, resumptions: resumption.Resumptions) -> Self:
        """The part that fits in `max_tokens`. The rest is stored under a resumption token."""
        if not self._resumable or self.output_tokens <= max_tokens:
            return self
        room, at = max_tokens + self._prepaid, 0
        while isinstance(part := self.parts[at], Pause) or part.tokens <= room:
            room, at = room - (0 if isinstance(part, Pause) else part.tokens), at + 1
        shown = len(part.deltas) * room // part.tokens
        first, rest = copy.copy(self), copy.copy(self)
        first.parts = [*self.parts[:at], replace(part, deltas=part.deltas[:shown], incomplete=True)]
        first.output_tokens, first._token = max_tokens, self._new_id("resumption")
        first._truncated, first._truncation_reason = True, "max_tokens"
        rest.parts = [replace(part, replayed=shown), *self.parts[at + 1 :]]
        rest.output_tokens, rest._prepaid = self.output_tokens - max_tokens, room
        rest.tokens_before, rest.searches, rest.readings = self.tokens_before + max_tokens, 0, []
        rest._reply = Reply(stop_reason=self.stop_reason, stop_details=self._reply.stop_details)
        kept = [*(prompt.resumed.content if prompt.resumed else ()), *first.content]
        asked = resumption.fingerprints(prompt.body, prompt.betas)
        resumptions.add(first._token, resumption.CutReply(asked, kept, rest))
        return first

    def _summary(self) -> str | None:
        blocks = self._reply.blocks
        text = "\n".join(block.text for block in blocks if isinstance(block, Text))
        only_text = all(isinstance(block, Text | Pause) for block in blocks)
        ended = self._reply.stop_reason in (None, "compaction")
        fits = count_tokens(utf8(text)) <= self._budget
        return text if only_text and ended and fits and text.strip() else None

    def _write_summary(self, text: str, turns: int) -> None:
        self.parts += [block for block in self._reply.blocks if isinstance(block, Pause)]
        signature = self.prefix.sign_summary(self._spend(text), turns)
        self._add({"type": "compaction", "content": text, "signature": signature})

    def _write_blocks(self) -> None:
        blocks = self._reply.blocks
        for call_id, call in list(self._open_calls.items()):
            if call["name"] == "web_search" and not any(_is_result_of(b, call) for b in blocks):
                self._add(_search_result(call_id, []))
        for block in blocks:
            if self.output_tokens >= self._budget and not isinstance(block, Pause):
                self._truncated = True
            if self._truncated:
                return
            self._write(block)

    def _write(self, block: ReplyBlock) -> None:
        match block:
            case Pause():
                self.parts.append(block)
            case Text():
                text = self._spend(block.text)
                deltas = [{"type": "text_delta", "text": word} for word in _words(text)]
                self._add({"type": "text", "text": text}, {"text": ""}, deltas)
            case Thinking():
                self._write_thinking(block.text)
            case RedactedThinking():
                data = self._sign("redacted_thinking", "")
                self._add({"type": "redacted_thinking", "data": data})
            case Call():
                self._write_call(
                    "tool_use", block.id or self._new_id("toolu"), block.name, block.input
                )
            case WebSearch():
                self._write_search(block)
            case ToolSearch():
                self._write_tool_search(block.query)
            case _:
                self.output_tokens += count_tokens(encode(block))
                self._add(block)

    def _write_thinking(self, thought: str) -> None:
        thought = self._spend(thought)
        text = thought if self._shows_thinking else ""
        signature = self._sign("thinking", text)
        deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(text)]
        self._add(
            {"type": "thinking", "thinking": text, "signature": signature},
            {"thinking": "", "signature": ""},
            [*deltas, {"type": "signature_delta", "signature": signature}],
        )

    def _sign(self, kind: str, text: str) -> str:
        """Blank text between two thinking blocks can be neither sent back nor left out."""
        match self.content[-2:]:
            case [{"type": before}, {"type": "text", "text": between}] if not between.strip():
                if before in signatures.THINKING_TYPES:
                    self.prefix.previous = signatures.AFTER_BLANK
        return self.prefix.sign_thinking(kind, text)

    def _write_call(
        self, kind: str, call_id: str, name: str, given: Mapping[str, Any] | str
    ) -> None:
        text = self._spend(given if isinstance(given, str) else encode(dict(given)).decode())
        try:
            arguments = decode(text)
        except (ValueError, RecursionError):
            arguments = {}
        # For a call without arguments the API streams one empty piece, not "{}".
        pieces = _slices(text, INPUT_DELTA_CHARACTERS, MAX_INPUT_DELTAS) if given else [""]
        self._add(
            {"type": kind, "id": call_id, "name": name, "input": arguments},
            {"input": {}},
            [{"type": "input_json_delta", "partial_json": piece} for piece in pieces],
        )

    def _write_search(self, search: WebSearch) -> None:
        call_id = next(
            (key for key, c in self._open_calls.items() if _is_result_of(search, c)), None
        )
        if call_id is None:
            call_id = self._new_id("srvtoolu")
            self._write_call("server_tool_use", call_id, "web_search", {"query": search.query})
        if search.answered and not self._truncated:
            self._add(_search_result(call_id, list(search.results)))

    def _write_tool_search(self, query: str) -> None:
        call_id = self._new_id("srvtoolu")
        self._write_call("server_tool_use", call_id, "tool_search_tool_bm25", {"query": query})
        names = tools.search(self._tools, query)
        references = [{"type": "tool_reference", "tool_name": name} for name in names]
        found = {"type": "tool_search_tool_search_result", "tool_references": references}
        if not self._truncated:
            self._add({"type": "tool_search_tool_result", "tool_use_id": call_id, "content": found})

    def _spend(self, text: str) -> str:
        """Count `text` as output, and return as much of it as the budget allows."""
        data = utf8(text)
        room = (self._budget - self.output_tokens) * BYTES_PER_TOKEN
        if len(data) > room:
            self._truncated = True
            self.output_tokens = self._budget
            return data[:room].decode(errors="ignore")
        self.output_tokens += count_tokens(data)
        return text

    def _add(
        self, block: Json, blank: Json | None = None, deltas: list[Json] | None = None
    ) -> None:
        tokens, self._counted = self.output_tokens - self._counted, self.output_tokens
        self.parts.append(Part(block, block | (blank or {}), deltas or [], tokens))
        kind = block.get("type")
        self._tokens += count_tokens(encode(block))
        if kind == "server_tool_use":
            self._open_calls[block["id"]] = block
        elif self._open_calls.pop(block.get("tool_use_id", ""), None):
            self.searches += kind == "web_search_tool_result"
            self.readings.append(self._tokens)
        # Blank text cannot be sent back, so no signature may depend on it.
        is_blank = kind == "text" and not block.get("text", "").strip()
        if kind not in signatures.THINKING_TYPES and not is_blank:
            self.prefix.extend(signatures.fingerprint("assistant", block))


def _budget(reply: Reply, request: Request, prompt: Prompt, window: int | None) -> tuple[int, str]:
    """How many tokens a reply may have, and the stop reason of one that needs more."""
    if "output_tokens" in reply.usage:
        return sys.maxsize, "max_tokens"
    # A reply that can be resumed is written whole, and then cut.
    limit = sys.maxsize if prompt.resumable else request.body.get("max_tokens", sys.maxsize)
    if window is not None and not request.body.get("compaction") and window - prompt.tokens < limit:
        return window - prompt.tokens, "model_context_window_exceeded"
    return limit, "max_tokens"


def _is_result_of(block: ReplyBlock, call: Json) -> bool:
    if isinstance(block, WebSearch):
        return bool(block.query == call["input"].get("query"))
    return isinstance(block, dict) and block.get("tool_use_id") == call["id"]


def _search_result(call_id: str, results: list[Mapping[str, Any]]) -> Json:
    content = [
        {
            "type": "web_search_result",
            "encrypted_content": base64.b64encode(encode(dict(result))).decode(),
            **result,
        }
        for result in results
    ]
    return {"type": "web_search_tool_result", "tool_use_id": call_id, "content": content}


def _words(text: str) -> list[str]:
    words = [match[0] for match in islice(WORD.finditer(text), MAX_TEXT_DELTAS + 1)]
    return words if len(words) <= MAX_TEXT_DELTAS else _slices(text, 1, MAX_TEXT_DELTAS)


def _slices(text: str, shortest: int, most: int) -> list[str]:
    size = max(shortest, -(-len(text) // most))
    return [text[at : at + size] for at in range(0, len(text), size)]
