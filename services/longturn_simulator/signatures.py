"""Signatures on thinking and summaries.

A signature carries what it is bound to, followed by a MAC over that and the block's text. So a
corrupt block can be told from a misplaced one, and nothing needs remembering across restarts.
"""

import base64
import hmac
from dataclasses import dataclass
from typing import NamedTuple

from longturn_simulator.wire import DIGEST_BYTES, Json, digest, encode, utf8

# Public on purpose: it catches mistakes and guards nothing.
KEY = b"longturn-simulator"
NOTHING = bytes(DIGEST_BYTES)
THINKING_TYPES = ("thinking", "redacted_thinking")


class Binding(NamedTuple):
    """Where a thinking block was written."""

    setup: bytes
    history: bytes
    previous: bytes
    identity: bytes


class Summarised(NamedTuple):
    """What a summary stands in for."""

    history: bytes
    turns: int


@dataclass(slots=True)
class Prefix:
    """Everything that the next thinking block is bound to.

    Thinking stays out of `history`, and each block names only the one before it. That is why
    thinking can be removed from either end of a conversation but not from the middle.
    """

    setup: bytes = NOTHING
    history: bytes = NOTHING
    previous: bytes = NOTHING

    def extend(self, block_fingerprint: bytes) -> None:
        self.history = digest(self.history + block_fingerprint)

    def admits(self, binding: Binding) -> bool:
        return (
            binding.history == self.history
            and binding.setup == self.setup
            and self.previous in (NOTHING, binding.previous)
        )

    def sign_thinking(self, kind: str, text: str) -> str:
        sealed = _seal(kind, text, self.setup + self.history + self.previous)
        self.previous = sealed[-DIGEST_BYTES:]
        return base64.b64encode(sealed).decode()

    def sign_summary(self, text: str, turns: int) -> str:
        sealed = _seal("compaction", text, self.history + turns.to_bytes(8))
        return base64.b64encode(sealed).decode()


def fingerprint(role: str, block: Json) -> bytes:
    """Identify a block regardless of key order, null fields and cache markers."""
    return digest(role.encode() + encode(_essence(block), sort=True))


def read_thinking(block: Json) -> Binding | None:
    signature = block["signature" if block["type"] == "thinking" else "data"]
    sealed = _unseal(block["type"], block.get("thinking", ""), signature)
    if sealed is None:
        return None
    return Binding(*(sealed[at : at + DIGEST_BYTES] for at in range(0, len(sealed), DIGEST_BYTES)))


def read_summary(block: Json) -> Summarised | None:
    sealed = _unseal("compaction", block.get("content") or "", block.get("signature") or "")
    if sealed is None:
        return None
    return Summarised(sealed[:DIGEST_BYTES], int.from_bytes(sealed[DIGEST_BYTES:-DIGEST_BYTES]))


def _essence(block: Json) -> Json:
    kept = {k: v for k, v in block.items() if v is not None and k != "cache_control"}
    if kept.get("type") == "tool_result" and isinstance(kept.get("content"), list):
        kept["content"] = [_essence(inner) for inner in kept["content"]]
    return kept


def _seal(kind: str, text: str, payload: bytes) -> bytes:
    return (
        payload
        + hmac.digest(KEY, digest(utf8(f"{kind}:{text}")) + payload, "sha256")[:DIGEST_BYTES]
    )


def _unseal(kind: str, text: str, signature: str) -> bytes | None:
    try:
        sealed = base64.b64decode(signature, validate=True)
    except ValueError:
        return None
    return sealed if sealed == _seal(kind, text, sealed[:-DIGEST_BYTES]) else None
