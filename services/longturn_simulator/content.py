"""The rules that one message or block can break on its own."""

from collections import OrderedDict
from dataclasses import dataclass

import msgspec

from longturn_simulator import media, shapes, signatures
from longturn_simulator.errors import Invalid, shaped
from longturn_simulator.wire import Json, as_blocks, digest, encode, tokens_in, utf8

REMEMBERED_BYTES = 64 * 2**20
ENTRY_OVERHEAD_BYTES = 500

ATTACHMENTS = {"image", "document", "search_result"}
ALLOWED = {
    "user": {"text", "tool_result", "compaction", "container_upload", *ATTACHMENTS},
    "tool_result": {"text", "tool_reference", *ATTACHMENTS},
    "system": {"text"},
}
# An assistant message may hold any other type: clients must return blocks they do not know.
NEVER_FROM_ASSISTANT = {"tool_result", *ATTACHMENTS}


@dataclass(frozen=True, slots=True)
class Block:
    """A valid block or tool definition, with all that the later checks need to know of it."""

    type: str
    data: Json
    fingerprint: bytes
    cache_key: bytes
    tokens: int
    breakpoints: tuple[str, ...] = ()
    image_edges: tuple[int, ...] = ()
    binding: signatures.Binding | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Message:
    """A valid message. Compared by identity: the reader returns one object for the same bytes."""

    role: str
    data: Json
    blocks: list[Block]


class MessageReader:
    """Checks each distinct message once, though a conversation resends it on every turn."""

    def __init__(self) -> None:
        self._known: OrderedDict[bytes, Message] = OrderedDict()
        self._bytes = 0

    def read(self, raw: bytes, index: int) -> Message:
        if (message := self._known.get(raw)) is not None:
            self._known.move_to_end(raw)
            return message
        message = self._known[raw] = _read_message(raw, f"messages.{index}")
        self._bytes += len(raw) + ENTRY_OVERHEAD_BYTES
        while self._bytes > REMEMBERED_BYTES:
            self._bytes -= len(self._known.popitem(last=False)[0]) + ENTRY_OVERHEAD_BYTES
        return message


def _read_message(raw: bytes, path: str) -> Message:
    data: Json = shaped(msgspec.json.decode(raw), Json, path)
    system = data.get("role") == "system"
    shaped(data, shapes.SystemMessage if system else shapes.Message, path)
    if not data.get("content") and not data.get("output_config"):
        raise Invalid(f"{path}: all messages must have non-empty content")
    return Message(
        data["role"], data, read_blocks(data.get("content"), data["role"], f"{path}.content")
    )


def read_blocks(content: str | list[Json] | None, place: str, path: str) -> list[Block]:
    blocks = as_blocks(content or None)
    return [_read_block(block, place, f"{path}.{at}") for at, block in enumerate(blocks)]


def breakpoints_of(data: Json, path: str) -> tuple[str, ...]:
    if (marker := data.get("cache_control")) is None:
        return ()
    return (shaped(marker, shapes.CacheControl, f"{path}.cache_control").ttl,)


def _read_block(data: Json, place: str, path: str) -> Block:
    kind = _check_shape(data, place, path)
    binding = None
    edges: tuple[int, ...] = ()
    breakpoints = breakpoints_of(data, path)
    if kind == "text":
        _check_text(data, place, path)
        tokens = tokens_in(utf8(data["text"]))
    elif kind == "image":
        tokens, edge = media.check_image(data["source"], f"{path}.source")
        edges = (edge,)
    elif kind == "document":
        tokens = media.check_document(data["source"], f"{path}.source")
    elif kind == "tool_result":
        tokens, inner = _check_result(data, path)
        edges = tuple(edge for block in inner for edge in block.image_edges)
        breakpoints = (*(ttl for block in inner for ttl in block.breakpoints), *breakpoints)
    elif kind in signatures.THINKING_TYPES:
        if (binding := signatures.read_thinking(data)) is None:
            raise Invalid(f"{path}: Invalid `signature` in `{kind}` block; it cannot be modified")
        tokens = 1 + tokens_in(utf8(data.get("thinking", "")))
    else:
        tokens = tokens_in(encode({k: v for k, v in data.items() if k != "cache_control"}))
    fingerprint = signatures.fingerprint(place, data)
    # The order of a call's arguments matters to the cache, though not to signatures.
    cache_key = digest(fingerprint + encode(data["input"])) if "input" in data else fingerprint
    return Block(kind, data, fingerprint, cache_key, tokens, breakpoints, edges, binding)


def _check_shape(data: Json, place: str, path: str) -> str:
    kind = shaped(data, shapes.Typed, path).type
    if kind in NEVER_FROM_ASSISTANT if place == "assistant" else kind not in ALLOWED[place]:
        raise Invalid(f"{path}: `{kind}` blocks are not allowed in {place} content")
    if kind in shapes.BLOCKS:
        shaped(data, shapes.BLOCKS[kind], path)
    elif kind.endswith("_tool_result"):
        shaped(data, shapes.ServerToolResultBlock, path)
    return kind


def _check_text(data: Json, place: str, path: str) -> None:
    if not data["text"].strip():
        raise Invalid(f"{path}: text content blocks must contain non-whitespace text")
    if data.get("citations") and place != "assistant":
        raise Invalid(f"{path}.citations: only assistant text may carry citations")


def _check_result(data: Json, path: str) -> tuple[int, list[Block]]:
    content = data.get("content", "")
    if data.get("is_error") and not (content.strip() if isinstance(content, str) else content):
        raise Invalid(f"{path}: content cannot be empty if `is_error` is true")
    envelope = tokens_in(utf8(data["tool_use_id"]))
    if isinstance(content, str):
        return envelope + tokens_in(utf8(content)), []
    inner = read_blocks(content, "tool_result", f"{path}.content")
    return envelope + sum(block.tokens for block in inner), inner
