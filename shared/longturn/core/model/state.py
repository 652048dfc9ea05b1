"""What the rules need to know of a job. It stays small however long the job's history grows."""

from typing import Any, Literal

from msgspec import Struct, field

from longturn.core.model.cache import CacheEntry
from longturn.core.model.definition import MAX_TOKENS, Effort
from longturn.core.model.events import (
    Failure,
    Grade,
    InheritedWrite,
    Origin,
    Parent,
    Redefinition,
    SummaryRequest,
    Usage,
)
from longturn.core.model.values import digest

Ending = Literal["completed", "failed", "cancelled"]
Status = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]
StatusFilter = Literal[Status, "stuck"]  # a stuck job is also queued or running
# A sequential call is `deferred` until the one before it has its result.
# An `uncertain` one has no result because its `reconcile` or its job's pause waits for the truth.
Stage = Literal[
    "deferred", "queued", "approval", "parked", "started", "uncertain", "question", "delegated"
]

# The store keeps each job's state beside its log. Raise this when a field changes its meaning or
# needs old events to fill it: states of another version are then folded from the log again.
STATE_VERSION = 2


class Value(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Turn(Value, frozen=True, kw_only=True):
    """The model turn that is running, or is next."""

    attempt: int = 0
    runner: str | None = None
    since: float = 0.0
    seq: int = 0  # the `seq` of its `turn.started`
    not_before: float = 0.0
    cause: str = ""  # why it was last retried
    message: str = ""
    retries: int = 0
    failures: int = 0
    max_tokens: int | None = None
    compacting: bool = False
    grading: bool = False
    summary: SummaryRequest | None = None
    summaries_failed: int = 0
    overflows: int = 0
    compacted: bool = False
    trimmed: bool = False
    thinking_dropped: bool = False
    resumable: bool = False  # its reply was cut, and can be continued
    resumptions: int = 0


class Parking(Value, frozen=True, kw_only=True):
    """What a parked call waits for. `kind` and `detail` are those of its blocker."""

    kind: str
    key: str  # empty if only a timer, a callback or a person ends the wait
    detail: str


class Call(Value, frozen=True, kw_only=True):
    """A call of a tool or a hook that has no result yet."""

    id: str
    tool: str
    input: dict[str, Any]
    since: float
    stage: Stage = "queued"
    sequential: bool = False
    asked_seq: int = 0  # the `seq` of its latest request for an approval or an answer
    # Numbers its trips through the queue. A claim or a result from an earlier one is stale.
    dispatch: int = 1
    not_before: float = 0.0
    attempt: int = 1
    losses: int = 0  # leases that expired
    misdeliveries: int = 0  # times that it reached an executor which lacked its tool
    approved: bool = False
    edited: bool = False
    uncertain_writes_shown: tuple[str, ...] = field(default=(), name="holds_shown")
    reason: str | None = None  # why it needs an approval, or why it is uncertain
    expires_at: float | None = None
    claim: str | None = None
    identity: str = ""
    child: str | None = None
    parking: Parking | None = None
    once: bool = False  # it has taken its identity
    pauses: bool = False
    may_be_running: bool = False  # it became uncertain without its function having ended
    of: str | None = None  # for a `reconcile`, the id of the write
    early: str | None = None  # a callback's body that came before the tool had returned
    background: bool = False
    detached: bool = False  # the model has been told that it goes on in the background
    recorded: int | None = None  # the `seq`, in its root's log, of the result that it is to get
    subagent: str = ""  # in a dry run: how the keys of its subagent's recorded results begin

    @property
    def outlasts_failure(self) -> bool:
        """A failed job starts nothing, but it takes the result of what it has started."""
        return self.detached and (self.stage == "started" or self.is_parked("signal"))

    def is_parked(self, kind: str) -> bool:
        return self.parking is not None and self.parking.kind == kind


class PausingWrite(Value, frozen=True, kw_only=True):
    """An uncertain write that must be settled before the next turn."""

    tool: str
    since: float


class Fact(Value, frozen=True, kw_only=True):
    """Whether the latest result met one `Requires`, for one set of arguments."""

    met: bool
    turn: int
    at: float


class Attachment(Value, frozen=True, kw_only=True):
    """A file, and the event that contains its bytes."""

    seq: int
    size: int
    media_type: str
    origin: Literal["user", "agent"]


class Context(Value, frozen=True, kw_only=True):
    """What is in the model's context, which begins at the event `start`."""

    start: int = 1
    tokens: int = 0
    cached: int = 0  # how many of them the last request sent, and so left in the API's cache
    media_count: int = 0
    media_bytes: int = 0
    media_nearly_full: bool = field(default=False, name="crowded")  # as of the last reply
    fresh_media: bool = False  # it has media that the API has not accepted yet
    # The last reply must be continued before the user may speak.
    reply_unfinished: bool = field(default=False, name="paused")
    postponed_until: int = 0  # after summaries failed, do not compact below this many tokens
    drop_mismatched_thinking: bool = False
    container: str | None = None
    replies_abandoned: int = 0  # because their container was gone


class LoopHistory(Value, frozen=True, kw_only=True):
    """Fingerprints of the latest turns' calls and results, for the loop guard."""

    turns: tuple[str, ...] = field(default=(), name="done")  # one for each finished turn
    calls: tuple[str, ...] = ()  # one for each result of the current turn


class Job(Value, frozen=True, kw_only=True):
    """A job's state. A field with a `name` is stored under that name."""

    id: str
    nonce: str
    seq: int
    agent: str
    definition: str
    created_at: float
    updated_at: float
    request_digest: str = ""
    traceparent: str | None = None
    model: str
    effort: Effort
    max_turns: int
    budget_usd: float | None = None
    metadata: dict[str, Any] = {}
    notify: tuple[str, ...] = ()
    check_in_seconds: float | None = None
    checked_in_at: float = 0.0
    parent: Parent | None = None
    delegates: bool = False  # it has started a subagent
    title: str | None = None  # release 0.1 stored none
    owner: str | None = None
    place: int | None = None  # among its owner's `max_running`, for as long as it works
    has_instructions: bool = False  # they can be long, so only its first event has them
    tools: tuple[str, ...] | None = None
    secrets: tuple[str, ...] = ()  # their names. A subagent uses its root's
    has_rubric: bool = False  # of its own
    redefine: Redefinition | None = None  # it waits until no call is open
    dry_run: bool = False
    forked_from: Origin | None = None
    begins_at: int = 1  # the last `seq` of what it was created with
    inherited_turns: int = 0
    inherited_writes: tuple[InheritedWrite, ...] = ()
    recorded: dict[str, tuple[int, ...]] = {}  # the results that no call has had, by `recorded_key`
    delegations: dict[str, int] = {}  # in a dry run: how many it has made to each agent

    ending: Ending | None = None
    output: Any = None
    error: Failure | None = None
    ungraded: tuple[Any, ...] = ()  # the answer that waits for its grade, if there is one
    grade: Grade | None = None

    turn: Turn = Turn()
    turns: int = 0
    turns_since_message: int = 0
    attempts: int = 0  # counts attempts at all turns, and so fences the holders of earlier ones
    unread: bool = False  # a message or a note has not been sent to the model yet
    nudges: int = 0
    repairs: int = 0
    revisions: int = 0
    context: Context = Context()
    cache: CacheEntry = CacheEntry()
    loop_history: LoopHistory = field(default=LoopHistory(), name="laps")

    calls: dict[str, Call] = {}
    # A `reconcile` goes on whatever else its job does, even after the job has ended.
    hooks: dict[str, Call] = {}
    paused_by: dict[str, PausingWrite] = {}  # by call id
    # Uncertain writes that a signal would settle, as calls that are parked on its key.
    listeners: dict[str, Call] = {}
    start_at: float | None = None  # None once that time has come
    reply: str | None = None  # set while the model has nothing to do but wait for background calls
    detach_at: float | None = None  # when to detach the background calls that no executor has seen
    call_count: int = 0
    turn_width: int = 0  # how many calls the latest turn made
    errors: int = 0
    # It has made an uncertain write, or an approver has accepted one for it.
    has_uncertain_writes: bool = False
    facts: dict[str, Fact] = {}
    decisions: dict[str, str] = {}  # the latest for each call, and those sent with a key
    message_ids: dict[str, int] = {}  # each with its `seq`
    interrupted_seq: int = 0  # no message up to this one can interrupt any more
    files: dict[str, Attachment] = {}
    skills: tuple[str, ...] = ()  # those that it has loaded, the latest last
    viewed: dict[str, int] = {}  # the version that it has seen of each file in its memory

    usage: Usage = Usage()
    cost_usd: float = 0.0
    unpriced: bool = False

    @property
    def status(self) -> Status:
        if self.ending:
            return self.ending
        if any(call.stage in ("approval", "question") for call in self.calls.values()):
            return "waiting"
        if any(self.reconciler(call_id) is None for call_id in self.paused_by):
            return "waiting"
        return "running" if self.attempts else "queued"

    @property
    def root(self) -> str:
        return self.parent.root if self.parent else self.id

    @property
    def in_tree(self) -> bool:
        return self.delegates or self.parent is not None

    @property
    def needs_place(self) -> bool:
        """Whether its next turn is subject to `max_running`. Subagents share their root's place."""
        return self.owner is not None and self.parent is None and self.place is None

    @property
    def is_idle(self) -> bool:
        """Whether it has ended, or only waits for people, times and signals."""
        working = any(c.stage in ("queued", "started", "delegated") for c in self.calls.values())
        return bool(self.ending) or (self.holds_back_turn and not (working or self.validator))

    def is_above(self, other: "Job") -> bool:
        """Whether `other` is its subagent, at any of the three depths."""
        if other.parent is None:
            return False
        above = other.parent
        return self.id in (above.root, above.job) or above.job.startswith(child_id(self.nonce))

    @property
    def only_delegates(self) -> bool:
        """Whether every call that the model waits for is a `delegate` call."""
        return all(call.child or call.detached for call in self.calls.values())

    @property
    def awaits_results(self) -> bool:
        """Whether the model's last turn has calls that it has had no answer to."""
        return any(not call.detached for call in self.calls.values())

    @property
    def may_have_unsettled(self) -> bool:
        """A root answers for its subagents' uncertain writes too."""
        return self.has_uncertain_writes or (self.delegates and not self.parent)

    @property
    def holds_back_turn(self) -> bool:
        idle = self.reply is not None and not self.unread
        return (
            self.awaits_results or idle or bool(self.paused_by or self.validator or self.start_at)
        )

    @property
    def awaits_turn(self) -> bool:
        return not (self.ending or self.turn.runner or self.holds_back_turn)

    @property
    def validator(self) -> Call | None:
        """The hook that is judging its final answer."""
        return next((hook for hook in self.hooks.values() if hook.of is None), None)

    @property
    def active_calls(self) -> dict[str, Call]:
        """Its calls, hooks and listeners, less those that stand still because it has ended."""
        calls = self.calls | self.hooks if self.hooks else self.calls
        if self.ending:
            calls = {key: call for key, call in calls.items() if call.of or call.outlasts_failure}
        return calls | self.listeners if self.listeners else calls

    def calls_at(self, stage: Stage) -> int:
        return sum(call.stage == stage for call in self.calls.values())

    def call(self, call_id: str) -> Call | None:
        """The open call of a tool or a hook."""
        return self.calls.get(call_id) or self.hooks.get(call_id)

    def reconciler(self, call_id: str) -> Call | None:
        return self.hooks.get(reconciler_id(call_id))

    @property
    def max_tokens(self) -> int:
        return self.turn.max_tokens or MAX_TOKENS[self.effort]


def reconciler_id(call_id: str) -> str:
    return f"{call_id}-reconcile"


def recorded_key(subagent: str, tool: str, given: dict[str, Any] | None) -> str:
    return subagent + digest([tool, given])[:16]


def child_id(nonce: str, call_id: str = "") -> str:
    """The id of a `delegate` call's subagent. Without the call: how all a job's children begin."""
    return f"sub_{nonce}_{call_id}"
