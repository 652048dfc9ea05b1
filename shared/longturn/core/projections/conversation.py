"""The messages that the model is sent, folded from a job's events and kept as encoded bytes.

Every word comes from the events. This fold only arranges them, and what it does with a stored
event must never change: a job in flight has to send the same prefix after an upgrade.
"""

import re
import sys
from collections.abc import Callable

import msgspec

from longturn.core import limits
from longturn.core.model import content
from longturn.core.model import events as ev
from longturn.core.model.log import unwrapped
from longturn.core.model.sizes import footprint
from longturn.core.model.values import Block, Content, decode, encode

TASK_CHARS = 20_000
ID_BYTES = 300  # the most that a `tool_use` id takes in a set
BLOCK_BYTES = 400  # a block around some content, and the lists' references to it

_BLOCK_PATH = re.compile(
    r"messages\.\d+\.content\.(\d{1,9})(?:\.tool_result)?(?:\.content\.(\d{1,9}))?"
)
_ASSISTANT = b'{"role":"assistant"'


class Conversation:
    """A job's messages since its last compaction. `add` each event to it in order."""

    def __init__(self, start: int, instructions: str = "") -> None:
        self.seq = start - 1
        self.instructions = instructions  # the job's own, which outlast every summary
        self.task = ""
        self.open_turn: int | None = None  # the `seq` of a `turn.started` whose attempt is running
        self.tool_use_ids: set[str] = set()
        self.resumption: ev.Resumption | None = None  # of the turn's reply, if that was cut
        self._answered = bytearray()  # messages up to the last reply, each followed by a comma
        self._finished = 0  # how much of that comes before any unfinished reply
        self._asked = 0  # how much of it comes before the last reply and its `pause_turn` parts
        self._compaction = 0  # and how much of it is the message with a `compaction` block
        self._unanswered: list[list[Block]] = []  # user messages sent since
        self._unpaired: list[str] = []  # `tool_use` ids that have no call id yet
        self._results: dict[str, Block] = {}  # by call id, in the order of the calls
        self._unsent: list[Block] = []
        self._said: list[Block] = []  # the user's own words in `_unanswered`
        self._saying: list[Block] = []  # and in `_unsent`
        self._decoded_bytes = 0  # the memory of all those blocks, or somewhat more

    @property
    def size(self) -> int:
        """The memory that it takes."""
        ids = len(self.tool_use_ids) * ID_BYTES
        texts = footprint(self.task) + sys.getsizeof(self.instructions)
        return sys.getsizeof(self._answered) + self._decoded_bytes + texts + ids

    @property
    def unanswered_text(self) -> list[Block]:
        """What the user has said since the last reply, which a summary must not swallow."""
        return [block for block in self._said if block["type"] == "text"]

    @property
    def opens_with_compaction(self) -> bool:
        return self._compaction > 0

    def enclosed(
        self, before: bytes, after: bytes, summary_as_text: bool = False, as_asked: bool = False
    ) -> bytes:
        """The comma-separated messages between `before` and `after`, copied once.

        `summary_as_text` is for a job that has moved to a model which takes no `compaction` block.
        `as_asked` gives those of the latest request, without its reply.
        """
        newest = self._encoded_unanswered()
        answered = memoryview(self._answered)[: self._asked if as_asked and not newest else None]
        if summary_as_text and self._compaction:
            (block,) = decode(bytes(answered[: self._compaction - 1]))["content"]
            text = [content.text_block(block["content"])]
            before += b'{"role":"user","content":%b},' % encode(text)
            answered = answered[self._compaction :]
        return b"".join((before, answered if newest else answered[:-1], newest[:-1], after))

    def unfinished_calls(self) -> str:
        """The calls of a reply that is to be continued, with their results, as lines of JSON."""
        encoded = self._answered[self._finished :] + self._encoded_unanswered()
        blocks = [block for raw in _messages(encoded) for block in decode(bytes(raw))["content"]]
        results = {block.get("tool_use_id"): block for block in blocks}
        lines = []
        for call in (block for block in blocks if block["type"] == "tool_use"):
            result = results.get(call["id"], {})
            said = content.excerpt(content.text_of(result.get("content", "")), limits.TRIMMED_CHARS)
            outcome = "error" if result.get("is_error") else "result"
            lines.append(encode({"tool": call["name"], "input": call["input"], outcome: said}))
        return b"\n".join(lines).decode()

    def medium_named_in(self, refusal: str) -> tuple[int, ...]:
        """The indexes of the new image or document that an error of the API names, if it does."""
        if named := _BLOCK_PATH.search(refusal):
            outer, *inner = (int(index) for index in named.groups() if index)
            for at, blocks in enumerate(self._unanswered):
                found = blocks[outer : outer + 1]
                if found and inner:
                    found = content.as_blocks(found[0].get("content", ""))[inner[0] :]
                if found and content.is_media(found[0]):
                    return at, outer, *inner
        return ()

    def add(self, seq: int, event: ev.Event | None) -> None:
        assert seq == self.seq + 1, "a conversation is folded without gaps"
        self.seq = seq
        event = unwrapped(event)
        if isinstance(event, ev.AttemptEnded):
            self.open_turn = None
        match event:
            case ev.TurnStarted():
                self.open_turn = seq
                if not event.grading:
                    self._send(event.results_only)
            case ev.TurnCompleted():
                self._reply(event.content if event.sent is None else event.sent)
                if not content.is_unfinished(event.content, event.stop_reason):
                    self._finished = len(self._answered)
            case ev.TurnRetried(resumption=ev.Resumption() as resumption):
                self.resumption = resumption
                self._decoded_bytes += footprint(resumption)
            case ev.TurnRetried(drop_thinking=True):
                self._drop(content.is_thinking)
            case ev.JobRedefined(to=ev.Redefinition(drop_thinking=True)):
                # The API refuses a search's result that names a tool which is gone.
                self._drop(lambda block: content.is_thinking(block) or _searches_tools(block))
            case ev.ToolRequested():
                result = {"type": "tool_result", "tool_use_id": self._unpaired.pop(0)}
                self._results[event.call_id] = result
                self._count(event.call_id)
            case ev.ToolDetached():
                self._results[event.call_id]["content"] = event.text
                self._count(event.text)
            case ev.ToolCompleted(background=True):
                self._unsent += content.as_blocks(event.sent or "")
                self._count(event.sent or "")
            case ev.ToolCompleted():
                self._result(event)
            case ev.JobSubmitted():
                # A schedule's note of the time must outlast a summary too.
                task = event.sent if event.sent and event.schedule else event.input
                self.task = content.excerpt(content.text_of(task), TASK_CHARS)
                self.instructions = event.instructions or ""
                self._say(event.sent or event.input)
            case ev.MessageReceived():
                self._say(event.sent or event.input or event.text)
            case ev.NoteAdded():
                self._unsent.append(content.text_block(event.text))
                self._count(event.text)
            case ev.ContextCompacted():
                self._answered, self._unanswered, self.tool_use_ids = bytearray(), [], set()
                self._finished = 0
                self._reply(event.content)
                self._finished = self._compaction = len(self._answered)
                self._unsent[:0] = event.sent
                self._saying[:0] = event.sent[1:]  # after the note: words that are still unanswered
                self.task = event.task
                self._count(event.sent)
            case ev.ContextTrimmed(only=(at, *path)):
                self._unanswered[at] = _replaced(self._unanswered[at], path, event.note)
                self._count_again()
            case ev.ContextTrimmed():
                if event.abandon and self._finished < len(self._answered):
                    del self._answered[self._finished :]
                    self._unanswered, self._results = [], {}
                    self._unsent.insert(0, content.text_block(event.note))
                self._unanswered = [_trim(message, event) for message in self._unanswered]
                self._said = _trim(self._said, event)
                self._count_again()

    def _drop(self, unwanted: Callable[[Block], bool]) -> None:
        finished = _without(unwanted, self._answered[: self._finished])
        unfinished = _without(unwanted, self._answered[self._finished :])
        self._answered, self._finished = finished + unfinished, len(finished)
        self._asked = self._finished

    def _count(self, kept: Content) -> None:
        self._decoded_bytes += footprint(kept) + BLOCK_BYTES

    def _count_again(self) -> None:
        kept = (self._unanswered, self._results, self._unsent, self._said)
        self._decoded_bytes = footprint(kept) if any(kept) else 0

    def _encoded_unanswered(self) -> bytes:
        return b"".join(b'{"role":"user","content":%b},' % encode(m) for m in self._unanswered)

    def _say(self, said: Content) -> None:
        self._unsent += content.as_blocks(said)
        self._saying += content.as_blocks(said)
        self._count(said)

    def _send(self, results_only: bool) -> None:
        message = list(self._results.values())
        self._results = {}
        if not results_only:
            message += self._unsent
            self._said += self._saying
            self._unsent, self._saying = [], []
        if message:
            self._unanswered.append(message)

    def _reply(self, blocks: list[Block]) -> None:
        was_finished = self._finished == len(self._answered)
        self._answered += self._encoded_unanswered()
        self.resumption = None
        if was_finished:
            self._finished = self._asked = len(self._answered)
        self._unanswered, self._said = [], []
        self._count_again()
        if blocks:
            self._answered += b'%b,"content":%b},' % (_ASSISTANT, encode(blocks))
        self._unpaired = [block["id"] for block in blocks if block["type"] == "tool_use"]
        self.tool_use_ids.update(self._unpaired)

    def _result(self, event: ev.ToolCompleted) -> None:
        result = self._results[event.call_id]
        if sent := event.content if event.sent is None else event.sent:
            result["content"] = sent
            self._count(sent)
        if event.is_error:
            result["is_error"] = True


def _messages(encoded: bytes | bytearray) -> list[msgspec.Raw]:
    """`encoded` has a comma after each message."""
    return msgspec.json.decode(b"[" + encoded[:-1] + b"]", type=list[msgspec.Raw])


def _searches_tools(block: Block) -> bool:
    named = block.get("name", "") if block["type"] == "server_tool_use" else block["type"]
    return str(named).startswith("tool_search_tool_")


def _without(unwanted: Callable[[Block], bool], encoded: bytearray) -> bytearray:
    kept = bytearray()
    for message in map(bytes, _messages(encoded)):
        if not message.startswith(_ASSISTANT):
            kept += message + b","
        elif blocks := [b for b in decode(message)["content"] if not unwanted(b)]:
            kept += b'%b,"content":%b},' % (_ASSISTANT, encode(blocks))
    return kept


def _replaced(blocks: list[Block], path: list[int], note: str) -> list[Block]:
    at, *inner = path
    new = content.text_block(note)
    if inner:
        new = {**blocks[at], "content": _replaced(blocks[at]["content"], inner, note)}
    return [*blocks[:at], new, *blocks[at + 1 :]]


def _trim(blocks: list[Block], event: ev.ContextTrimmed, in_result: bool = False) -> list[Block]:
    def cut(text: str) -> str:
        fits = event.chars is None or len(text) <= event.chars
        return text if fits else f"{text[: event.chars]}\n{event.note}"

    def trim(block: Block) -> Block:
        if content.is_media(block):
            return content.text_block(event.note)
        if block["type"] == "text":
            return {**block, "text": cut(block["text"])} if in_result or event.abandon else block
        if inner := block.get("content"):
            shorter = cut(inner) if isinstance(inner, str) else _trim(inner, event, in_result=True)
            return {**block, "content": shorter}
        return block

    return [trim(block) for block in blocks]
