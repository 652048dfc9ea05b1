"""The rules that span messages: order of roles, pairing of calls, and what thinking is bound to.

Consecutive messages of one role are one turn, as they are to the API.
"""

from typing import NamedTuple

from longturn_simulator import signatures
from longturn_simulator.content import Block, Message, tools_found_in
from longturn_simulator.errors import Invalid, require_beta
from longturn_simulator.models import COMPACTION_BETA
from longturn_simulator.wire import Json

LONG_CONVERSATION = 40
CACHED_CONVERSATIONS = 64
SYSTEM_MESSAGE_BETAS = {
    "clear_at": "mid-conversation-system-clear-at-2026-08-21",
    "output_config": "mid-conversation-output-config-2026-07-01",
}


class CheckContext(NamedTuple):
    """Everything besides its messages that decides whether a conversation is valid."""

    setup: bytes
    tools: frozenset[str]
    betas: frozenset[str]
    drop_unbound: bool


class Conversation:
    """Validates a request's messages in order, and keeps the blocks that the model would see."""

    def __init__(self, context: CheckContext) -> None:
        self.prefix = signatures.Prefix(context.setup)
        self.messages: list[Message] = []
        self.blocks: list[Block] = []
        self.dropped: list[str] = []
        self.open_server_calls: dict[str, Json] = {}
        self.role = ""
        self._context = context
        self._index = -1
        self._last_type = ""
        self._results_ended = False
        self._call_ids: set[str] = set()
        self._open_calls: dict[str, int] = {}

    def add(self, message: Message) -> None:
        self._index += 1
        self.messages.append(message)
        if message.role != self.role:
            self._change_role(message.role)
        if message.role == "system":
            for field, beta in SYSTEM_MESSAGE_BETAS.items():
                if message.data.get(field) is not None:
                    require_beta(beta, self._context.betas, f"messages.{self._index}.{field}")
        for at, block in enumerate(message.blocks):
            if block.binding:
                self._add_thinking(block, block.binding, at)
            elif block.type == "compaction":
                self._add_summary(block, at)
            else:
                self._pair_calls_and_results(block, at)
                self.prefix.extend(block.fingerprint)
                self.blocks.append(block)
            self._last_type = block.type

    def finish(self) -> None:
        self._require_more_than_thinking(self._index)
        self._require_results()
        for call in self.open_server_calls.values():
            if call["name"] not in self._context.tools:
                raise Invalid(f"tools: must declare `{call['name']}` while its call has no result")

    @property
    def ends_in_server_work(self) -> bool:
        """Whether the API itself can pause a turn after the last block."""
        last = self._last_type
        return last in ("server_tool_use", "compaction") or last.endswith("_tool_result")

    def _change_role(self, role: str) -> None:
        self._require_more_than_thinking(self._index - 1)
        if role != "user":
            self._require_results()
        if (
            role == "system"
            and self.role != "user"
            and not self._last_type.endswith("_tool_result")
        ):
            raise Invalid(
                f"messages.{self._index}: a system message must follow a user message or a "
                "server tool result; use the top-level `system` parameter for the first"
            )
        if self.role == "system" and role != "assistant":
            raise Invalid(
                f"messages.{self._index - 1}: a system message must be last or precede an "
                "assistant message"
            )
        self.role = role
        self._results_ended = False

    def _require_more_than_thinking(self, index: int) -> None:
        if self._last_type in signatures.THINKING_TYPES:
            raise Invalid(
                f"messages.{index}: The final block in an assistant message cannot be `thinking`."
            )

    def _require_results(self) -> None:
        if self._open_calls:
            raise Invalid(
                f"messages.{min(self._open_calls.values())}: `tool_use` ids were found without "
                f"`tool_result` blocks immediately after: {', '.join(self._open_calls)}"
            )

    def _pair_calls_and_results(self, block: Block, at: int) -> None:
        if block.type == "tool_result":
            call_id = block.data["tool_use_id"]
            if self._open_calls.pop(call_id, None) is None:
                raise self._invalid(
                    at,
                    f"unexpected `tool_use_id` {call_id}: each `tool_result` must be the only "
                    "answer to a `tool_use` in the previous message",
                )
            if self._results_ended:
                raise self._invalid(at, "`tool_result` blocks must come before any other content")
        elif self.role == "user":
            if self.open_server_calls:
                raise self._invalid(
                    at, "only `tool_result` blocks may follow a `server_tool_use` with no result"
                )
            self._results_ended = True
        elif block.type == "tool_use":
            self._open_calls[self._new_call_id(block, at)] = self._index
        elif block.type == "server_tool_use":
            self.open_server_calls[self._new_call_id(block, at)] = block.data
        elif block.type.endswith("_tool_result"):
            call = self.open_server_calls.pop(block.data["tool_use_id"], None)
            if call is None:
                raise self._invalid(at, f"`{block.type}` has no `server_tool_use` before it")
            for name in tools_found_in(block):
                if name not in self._context.tools:
                    raise self._invalid(at, f"Tool reference '{name}' not found in available tools")

    def _new_call_id(self, block: Block, at: int) -> str:
        call_id: str = block.data["id"]
        if call_id in self._call_ids:
            raise self._invalid(at, f"`tool_use` ids must be unique; {call_id} is repeated")
        self._call_ids.add(call_id)
        return call_id

    def _add_thinking(self, block: Block, binding: signatures.Binding, at: int) -> None:
        if (
            binding.previous == signatures.AFTER_BLANK
            and self._last_type in signatures.THINKING_TYPES
        ):
            raise self._invalid(
                at,
                "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot "
                "be modified. These blocks must remain as they were in the original response.",
            )
        if self.prefix.matches(binding):
            self.prefix.previous = binding.identity
            self.blocks.append(block)
        elif self._context.drop_unbound:
            self.dropped.append(f"messages.{self._index}.content.{at}")
        else:
            raise self._invalid(
                at,
                f"this `{block.type}` block is bound to a different conversation: the system "
                "prompt, the tools or the messages before it have changed",
            )

    def _add_summary(self, block: Block, at: int) -> None:
        if block.data.get("content") is None:
            return
        require_beta(COMPACTION_BETA, self._context.betas, f"messages.{self._index}.content.{at}")
        if self._index or at:
            problem = "a `compaction` block must be the first block of the conversation"
            raise self._invalid(at, problem, "compaction_block_misplaced")
        if (summarised := signatures.read_summary(block.data)) is None:
            raise self._invalid(at, "Invalid `signature` in `compaction` block")
        # Restore the history that was summarised, so that later thinking blocks stay valid.
        self.prefix.history = summarised.history
        self.blocks.append(block)

    def _invalid(self, at: int, problem: str, code: str | None = None) -> Invalid:
        return Invalid(f"messages.{self._index}.content.{at}: {problem}", code=code)


class ConversationCache:
    """Keeps long conversations, so that the next request validates only its new messages."""

    def __init__(self) -> None:
        self._by_last_message: dict[tuple[CheckContext, Message], Conversation] = {}

    def check(self, context: CheckContext, messages: list[Message]) -> Conversation:
        """The result is valid only until the next call, which may extend it."""
        conversation = self._pop_prefix(context, messages) or Conversation(context)
        for message in messages[len(conversation.messages) :]:
            conversation.add(message)
        conversation.finish()
        if len(messages) >= LONG_CONVERSATION:
            self._by_last_message[context, messages[-1]] = conversation
            if len(self._by_last_message) > CACHED_CONVERSATIONS:
                del self._by_last_message[next(iter(self._by_last_message))]
        return conversation

    def _pop_prefix(self, context: CheckContext, messages: list[Message]) -> Conversation | None:
        for last in reversed(messages[-LONG_CONVERSATION:]):
            earlier = self._by_last_message.get((context, last))
            if earlier and earlier.messages == messages[: len(earlier.messages)]:
                return self._by_last_message.pop((context, last))
        return None
