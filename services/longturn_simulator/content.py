"""Validates one message or block on its own."""

from collections import OrderedDict
from dataclasses import dataclass

import msgspec

from longturn_simulator import media, schemas, signatures
from longturn_simulator.errors import Invalid, parse_as
from longturn_simulator.wire import Json, as_blocks, count_tokens, digest, encode, utf8

CACHE_BYTES = 64 * 2**20
ENTRY_OVERHEAD_BYTES = 500

ATTACHMENTS = {"image", "document", "search_result"}
ALLOWED = {
    "user": {"text", "tool_result", "compaction", "container_upload", *ATTACHMENTS},
    "tool_result": {"text", "tool_reference", *ATTACHMENTS},
    "system": {"text"},
}
# An assistant message may contain any other type: clients must return blocks they do not know.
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
    """Validates messages and caches the results, since every turn resends the conversation."""

    def __init__(self) -> None:
        self._cache: OrderedDict[bytes, Message] = OrderedDict()
        self._bytes = 0

    def read(self, raw: bytes, index: int) -> Message:
        if (message := self._cache.get(raw)) is not None:
            self._cache.move_to_end(raw)
            return message
        message = self._cache[raw] = _read_message(raw, f"messages.{index}")
        self._bytes += len(raw) + ENTRY_OVERHEAD_BYTES
        while self._bytes > CACHE_BYTES:
            self._bytes -= len(self._cache.popitem(last=False)[0]) + ENTRY_OVERHEAD_BYTES
        return message


def _read_message(raw: bytes, path: str) -> Message:
    data: Json = parse_as(msgspec.json.decode(raw), Json, path)
    system = data.get("role") == "system"
    parse_as(data, schemas.SystemMessage if system else schemas.Message, path)
    if not data.get("content") and not data.get("output_config"):
        raise Invalid(f"{path}: all messages must have non-empty content")
    return Message(
        data["role"], data, read_blocks(data.get("content"), data["role"], f"{path}.content")
    )


def read_blocks(content: str | list[Json] | None, place: str, path: str) -> list[Block]:
    blocks = as_blocks(content or None)
    return [_read_block(block, place, f"{path}.{at}") for at, block in enumerate(blocks)]


def tools_found_in(block: Block) -> list[str]:
    found = block.data.get("content") if block.type == "tool_search_tool_result" else None
    references = found.get("tool_references", ()) if isinstance(found, dict) else ()
    return [reference["tool_name"] for reference in references]


def breakpoints_of(data: Json, path: str) -> tuple[str, ...]:
    if (marker := data.get("cache_control")) is None:
        return ()
    return (parse_as(marker, schemas.CacheControl, f"{path}.cache_control").ttl,)


def _read_block(data: Json, place: str, path: str) -> Block:
    kind = _check_shape(data, place, path)
    binding = None
    edges: tuple[int, ...] = ()
    breakpoints = breakpoints_of(data, path)
    if kind == "text":
        _check_text(data, place, path)
        tokens = count_tokens(utf8(data["text"]))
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
        tokens = 1 + count_tokens(utf8(data.get("thinking", "")))
    else:
        tokens = count_tokens(encode({k: v for k, v in data.items() if k != "cache_control"}))
    fingerprint = signatures.fingerprint(place, data)
    # The order of a call's arguments matters to the cache, though not to signatures.
    cache_key = digest(fingerprint + encode(data["input"])) if "input" in data else fingerprint
    return Block(kind, data, fingerprint, cache_key, tokens, breakpoints, edges, binding)


def _check_shape(data: Json, place: str, path: str) -> str:
    kind = parse_as(data, schemas.HasType, path).type
    if kind in NEVER_FROM_ASSISTANT if place == "assistant" else kind not in ALLOWED[place]:
        raise Invalid(f"{path}: `{kind}` blocks are not allowed in {place} content")
    if kind in schemas.BLOCKS:
        parse_as(data, schemas.BLOCKS[kind], path)
    elif kind.endswith("_tool_result"):
        parse_as(data, schemas.ServerToolResultBlock, path)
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
    envelope = count_tokens(utf8(data["tool_use_id"]))
    if isinstance(content, str):
        return envelope + count_tokens(utf8(content)), []
    inner = read_blocks(content, "tool_result", f"{path}.tool_result.content")
    return envelope + sum(block.tokens for block in inner), inner
