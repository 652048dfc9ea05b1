"""Everything that can happen to a job. Any of it may arrive twice, late or out of order."""

from collections.abc import Callable, Collection
from typing import Any, Literal

from msgspec import Struct, field

from longturn.core.model.cache import CachePrices
from longturn.core.model.capabilities import Capabilities
from longturn.core.model.definition import Effect
from longturn.core.model.events import Blocker, CallRecorded, Failure, Redefinition, Usage
from longturn.core.model.memory import Memory
from longturn.core.model.state import Ending
from longturn.core.model.values import Block, Content, Sealed
from longturn.core.model.writes import Identity, UncertainWrite

Outcome = Literal[
    "ok", "error", "invalid", "failed", "timeout", "needs_approval", "unavailable", "pending"
]
FaultKind = Literal[
    "wait", "retry", "overflow", "mismatch", "thinking", "container", "invalid", "fatal"
]


class Base(Struct, frozen=True, kw_only=True):
    pass


class UsageCost(Base, frozen=True, kw_only=True):
    """What an attempt used, as the API reported it. `cost_usd` is None with no price."""

    usage: Usage | None = None
    cost_usd: float | None = 0.0


class PartialTurn(Base, frozen=True, kw_only=True):
    """What a running attempt has streamed so far."""

    attempts: int
    text: str
    cost: UsageCost = field(name="bill")  # the name on the bus


class JobTree(Base, frozen=True, kw_only=True):
    """What a decision needs to know about the other jobs under the same root."""

    spent_usd: float = 0.0
    budget_usd: float | None = None
    wanted: bool = True  # every job above this one still waits for it


class OwnerStanding(Base, frozen=True, kw_only=True):
    """An owner's limits, and what their jobs have used of them. With no limit, nothing is read."""

    monthly_budget_usd: float | None = None
    spent_usd: float = 0.0  # in this month
    max_running: int | None = None
    places: tuple[int, ...] = ()  # those that are taken
    erasing: bool = False

    @property
    def is_full(self) -> bool:
        return self.max_running is not None and len(self.places) >= self.max_running


class Once(Base, frozen=True, kw_only=True):
    """The identity that a `once` call wants, and the one that another call has taken, if any."""

    wanted: Identity
    taken: Identity | None = None


# From a runner. `attempts` is the job's count when the turn started: the fencing token.


class StartTurn(Base, frozen=True, kw_only=True):
    """A runner offers to run the job's next turn."""

    runner: str
    compact_at: int
    # A function of the model, because the same decision may move the job to a fallback model.
    capabilities: Callable[[str], Capabilities] = lambda _: Capabilities()
    cache_prices: Callable[[str], CachePrices] = lambda _: CachePrices()
    keeps_warm: bool = False  # runners refresh the prompt cache
    tree: JobTree = JobTree()
    owner: OwnerStanding = OwnerStanding()
    priced: bool = True  # the job's model has a price


class ReplyReceived(Base, frozen=True, kw_only=True):
    """A stream reached `message_stop`."""

    attempts: int
    model: str
    content: list[Block]
    stop_reason: str
    stop_details: dict[str, Any] | None = None
    request_id: str | None = None
    cost: UsageCost
    context_tokens: int | None = None
    container: str | None = None
    resumption_token: str | None = None
    max_output: int = Capabilities().max_output  # the model's limit on `max_tokens`
    used_ids: Collection[str] = ()
    task: str = ""
    unanswered_text: list[Block] = []


class TurnFaulted(Base, frozen=True, kw_only=True):
    """A request ended without a whole reply.

    A `wait` fault is temporary, and is retried without limit. A `retry` fault is retried a limited
    number of times. A `fatal` fault fails the job. The others are requests that may be repaired.
    """

    attempts: int
    kind: FaultKind
    failure: Failure
    retry_after: float | None = None
    text: str = ""
    cost: UsageCost = UsageCost()
    unfinished_calls: str = ""  # the calls of a reply that is to be continued, and their results
    refused_medium: tuple[int, ...] = ()  # where the image or document is that the API named


class TurnLost(Base, frozen=True, kw_only=True):
    """The turn's lease ran out, or its runner released it to shut down."""

    attempts: int
    released: bool = False
    cost: UsageCost = UsageCost()


class RefreshAnswered(Base, frozen=True, kw_only=True):
    """The API has answered a refresh of the prompt cache."""

    sent_at: float
    cost: UsageCost


# From an executor. `dispatch` fences earlier dispatches, and `claim` fences other executors.


class ClaimCall(Base, frozen=True, kw_only=True):
    """An executor asks to start a call."""

    pool: str
    call_id: str
    dispatch: int
    claim: str
    effect: Effect
    identity: str = ""
    unmet: str | None = None  # a requirement that only the executor's version of the tool has
    missing_secret: str | None = None  # one that the tool declares, and cannot be given
    # Who has the job's version of the tool's approval predicate, if it has one.
    predicate_at: Literal["here", "elsewhere", "nowhere"] = "here"
    uncertain_writes: tuple[UncertainWrite, ...] = ()  # in the job tree, that this call may repeat
    tree: JobTree = JobTree()
    once: Once | None = None
    pauses: bool = False  # the executor's version of the tool does so if the call is uncertain


class CallEnded(Base, frozen=True, kw_only=True):
    """An executor reports how a call ended, or why it did not start."""

    pool: str  # empty for a built-in tool
    call_id: str
    dispatch: int
    claim: str
    outcome: Outcome
    content: Content = ""
    fitted: Content | None = None  # `content` with its media made fit for the model
    error: str = ""
    suggestion: str = ""
    identity: str = ""
    result_lost: bool = False  # the tool succeeded, but `content` is an error in place of that
    served_elsewhere: bool = False  # another live executor has the tool that this one lacks
    uncertain_writes: tuple[UncertainWrite, ...] = ()  # in the job tree, that this call may repeat
    once: Once | None = None
    write: UncertainWrite | None = None  # the one that this answers late, or that it reconciles
    lease_seconds: float = 0.0  # for how long a heartbeat shows that `write` is running
    signal_key: str | None = None  # of a `pending` call, with how long it waits
    signal_timeout: float | None = None


class RecordedResult(Base, frozen=True, kw_only=True):
    """A runner has read the result that a dry fork's call is to get."""

    call_id: str
    recorded: CallRecorded
    fitted: Content | None = None


class MemoryRead(Base, frozen=True, kw_only=True):
    """A runner has read the memory that a call of `memory` is about."""

    call_id: str
    memory: Memory


class CallLost(Base, frozen=True, kw_only=True):
    """The call's lease ran out."""

    call_id: str
    dispatch: int


class ChildEnded(Base, frozen=True, kw_only=True):
    """The subagent of a `delegate` call has ended."""

    call_id: str
    ending: Ending
    output: Any = None
    error: Failure | None = None
    budget_usd: float | None = None  # the budget that the child ran out of


class ResumeCall(Base, frozen=True, kw_only=True):
    """What a parked call waits for has happened."""

    call_id: str
    dispatch: int


class Signal(Base, frozen=True, kw_only=True):
    """A call's result, from outside. `failed`: the call ran, and `content` is its error."""

    call_id: str
    content: str
    failed: bool = False
    source: Literal["key", "callback", "person"]
    by: str | None = None
    write: UncertainWrite | None = None  # set if the call is uncertain already


# From a clock.


class Expire(Base, frozen=True, kw_only=True):
    """A timer of the job may be due. `unsignalled` names a call whose key has had no signal."""

    unsignalled: str | None = None


class CheckIn(Base, frozen=True, kw_only=True):
    blockers: tuple[Blocker, ...] = ()
    waiting_below: bool = False


class SkipFiring(Base, frozen=True, kw_only=True):
    """This job keeps its schedule from starting another, and people should hear of it."""

    schedule: str
    at: str
    in_a_row: int


# From a person.


class SendMessage(Base, frozen=True, kw_only=True):
    """With neither `text` nor `input`, it only replaces secrets."""

    text: str
    input: list[Block] | None = None
    fitted: Content | None = None  # `input`, with its media made fit for the model
    secrets: Sealed = {}
    id: str | None = None
    interrupt: bool = False
    by: str | None = None
    partial: PartialTurn | None = None
    redefine: Redefinition | None = None


class Response(Base, frozen=True, kw_only=True):
    """A person's response to a wait. With `seq`, it answers only the request of that `seq`."""

    call_id: str
    seq: int | None = None
    by: str | None = None
    on_behalf_of: str | None = None
    idempotency_key: str | None = None  # a second response with the same key changes nothing


class Approve(Response, frozen=True, kw_only=True):
    input: dict[str, Any] | None = None


class Deny(Response, frozen=True, kw_only=True):
    reason: str | None = None


class Answer(Response, frozen=True, kw_only=True):
    text: str


class Resolve(Base, frozen=True, kw_only=True):
    """A person's verdict on an uncertain write."""

    call_id: str
    write: UncertainWrite | None = None
    happened: bool
    result: str | None = None
    note: str | None = None
    by: str | None = None
    on_behalf_of: str | None = None


class ReleaseIdentity(Base, frozen=True, kw_only=True):
    identity: Identity
    note: str | None = None
    by: str | None = None


class Wake(Base, frozen=True, kw_only=True):
    """Ends a job's sleep, or its wait for `start_at`."""

    by: str | None = None


class Cancel(Base, frozen=True, kw_only=True):
    by: str | None = None
    partial: PartialTurn | None = None


class Retry(Base, frozen=True, kw_only=True):
    max_turns: int | None = None
    budget_usd: float | None = None
    model: str | None = None
    by: str | None = None
    subagents_cost_usd: float = 0.0
    redefine: Redefinition | None = None


Input = (
    StartTurn
    | ReplyReceived
    | RecordedResult
    | MemoryRead
    | TurnFaulted
    | TurnLost
    | RefreshAnswered
    | ClaimCall
    | CallEnded
    | CallLost
    | ChildEnded
    | ResumeCall
    | Signal
    | Expire
    | CheckIn
    | SkipFiring
    | SendMessage
    | Approve
    | Deny
    | Answer
    | Resolve
    | ReleaseIdentity
    | Wake
    | Cancel
    | Retry
)
