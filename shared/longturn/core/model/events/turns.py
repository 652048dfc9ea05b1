"""The events of turns, and of the context that the model reads."""

from typing import Any, Literal

from longturn.core.model.cache import Lifetime
from longturn.core.model.definition import Effort
from longturn.core.model.events.parts import (
    Base,
    Grade,
    Resumption,
    SummaryRequest,
    Usage,
)
from longturn.core.model.values import Block


class TurnStarted(Base, frozen=True, kw_only=True, tag="turn.started"):
    """A runner is about to send a request."""

    turn: int
    attempt: int
    effort: Effort
    model: str
    runner: str
    compacting: bool = False
    summary: SummaryRequest | None = None  # without it, compaction has the API's own instructions
    grading: bool = False  # the request is the grader's, and not part of the conversation
    place: int | None = None  # the one that the job takes, among its owner's `max_running`
    # While a server tool is unanswered the API accepts only tool results, so messages must wait.
    results_only: bool = False
    resuming: bool = False  # it continues the reply that an earlier attempt got
    cache: Lifetime | None = None  # the one that it buys. If None, an hour above `low` effort
    keeps_warm: bool = False  # that entry may be refreshed
    hour_until: int | None = None  # after a pause: up to how many tokens of context it buys an hour


class TurnRetried(Base, frozen=True, kw_only=True, tag="turn.retried"):
    """An attempt ended without a whole reply. Another follows after `wait`, and streams anew."""

    turn: int
    attempt: int
    cause: str
    message: str
    wait: float
    request_id: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = 0.0
    counted: bool = False  # whether it counts towards `limits.TURN_FAILURES`
    model: str | None = None
    max_tokens: int | None = None
    drop_thinking: bool = False  # the thinking of earlier replies is not sent again
    drop_container: bool = False
    resumption: Resumption | None = None  # the reply was cut, and the next attempt continues it


class TurnInterrupted(Base, frozen=True, kw_only=True, tag="turn.interrupted"):
    """An attempt was cut short. `text` is what it had said; the model is not sent it again."""

    turn: int
    attempt: int
    cause: str
    text: str
    usage: Usage | None = None
    cost_usd: float | None = 0.0


class TurnCompleted(Base, frozen=True, kw_only=True, tag="turn.completed"):
    """The model's reply, as received."""

    turn: int
    model: str
    content: list[Block]
    stop_reason: str
    usage: Usage
    cost_usd: float | None
    context_tokens: int | None = None  # the context's size, if it is not the sum of `usage`
    container: str | None = None  # where its server tools ran; later requests name it
    sent: list[Block] | None = None


class CacheRefreshed(Base, frozen=True, kw_only=True, tag="cache.refreshed"):
    """A request that asks for no output has kept the prompt cache warm. It took `seconds`."""

    seconds: float
    usage: Usage
    cost_usd: float | None


class GradeRequested(Base, frozen=True, kw_only=True, tag="grade.requested"):
    """The answer has passed every check in code. A grader now judges the work."""

    output: Any


class GradeCompleted(Base, frozen=True, kw_only=True, tag="grade.completed"):
    """The grader's attempt has ended. The events after this one say what follows from that."""

    grade: Grade
    usage: Usage | None = None
    cost_usd: float | None = 0.0


class NoteAdded(Base, frozen=True, kw_only=True, tag="note.added"):
    """Something that longturn itself tells the model at the next turn."""

    reason: Literal["nudge", "repair", "loop", "late_result", "interrupted", "revise", "fork"]
    text: str


class ContextCompacted(Base, frozen=True, kw_only=True, tag="context.compacted"):
    """From here on the model gets `content`, the API's summary, and then `sent`.

    A summary from an ordinary turn is at the start of `sent`, and `content` is empty.
    """

    tokens_before: int
    tokens_after: int
    content: list[Block]
    sent: list[Block]
    task: str
    usage: Usage
    cost_usd: float | None


class ContextTrimmed(Base, frozen=True, kw_only=True, tag="context.trimmed"):
    """The API refused the newest messages. Their media, and results past `chars`, become `note`.

    With `abandon`, the user's text is cut too, and a reply that was left unfinished is dropped.
    With `only`, one image or document is replaced: the indexes lead from those messages to it.
    """

    note: str
    chars: int | None = None
    abandon: bool = False
    only: tuple[int, ...] = ()
