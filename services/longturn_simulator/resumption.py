"""Resumable Messages: a reply that is cut at `max_tokens` goes on in a later request."""

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from longturn_simulator.errors import Invalid, parse_as
from longturn_simulator.wire import Json, decode, digest, encode

if TYPE_CHECKING:
    from longturn_simulator.compose import ReplyBuilder

BETA = "resumption-2026-10-08"
KEPT_TOKENS = 1_000
_MAY_DIFFER = ("max_tokens", "stream", "resumption", "container")


class CutReply(NamedTuple):
    """What a token stands for."""

    request: dict[str, bytes]  # a digest of each field
    content: list[Json]  # the complete blocks so far
    rest: "ReplyBuilder"


class Resumptions:
    """The tokens that have been given out. Each can be used more than once."""

    def __init__(self) -> None:
        self._by_token: dict[str, CutReply] = {}

    def add(self, token: str, cut: CutReply) -> None:
        self._by_token[token] = cut
        if len(self._by_token) > KEPT_TOKENS:
            del self._by_token[next(iter(self._by_token))]

    def find(self, token: str, body: Json, betas: Collection[str]) -> CutReply:
        """Check a resuming request, and take the reply's own blocks off its messages."""
        if (cut := self._by_token.get(token)) is None:
            raise Invalid("resumption.token: is not valid", code="resumption_token_invalid")
        last = parse_as(decode(bytes(body["messages"][-1])), Json, "messages")
        given: object = []
        if last.get("role") == "assistant":
            given = last.get("content")
            del body["messages"][-1]
        asked = fingerprints(body, betas)
        changed = [key for key in asked | cut.request if asked.get(key) != cut.request.get(key)]
        if changed or given != cut.content:
            raise Invalid(
                f"{(changed or ['messages'])[0]}: differs from the paused request",
                code="resumption_request_changed",
            )
        return cut


def fingerprints(body: Json, betas: Collection[str]) -> dict[str, bytes]:
    """Key order counts. `messages` may be encoded still."""
    messages = [decode(bytes(m)) if isinstance(m, msgspec.Raw) else m for m in body["messages"]]
    fields = body | {"messages": messages, "anthropic-beta": sorted(betas)}
    return {key: digest(encode(value)) for key, value in fields.items() if key not in _MAY_DIFFER}
