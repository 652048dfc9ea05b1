"""The views of jobs, their events and their agents."""

from typing import Any, Literal, TypeVar, overload

from msgspec import Struct

from longturn.core.model.definition import Effect, Effort
from longturn.core.model.events import Blocker, Failure, Grade, Origin, Progress, Usage
from longturn.core.model.state import Status
from longturn.core.model.values import encode

T = TypeVar("T")


class View(Struct, frozen=True, kw_only=True):
    pass


class Wait(View, frozen=True, kw_only=True):
    """A call that waits for a person. `job` is the one to answer, which may be a subagent."""

    job: str
    root: str
    agent: str
    call_id: str
    kind: Literal["approval", "question"]
    tool: str
    input: dict[str, Any]
    since: str
    reason: str | None = None
    expires_at: str | None = None
    seq: int | None = None  # of the request; send it with the decision. Release 0.1 has none.
    owner: str | None = None
    title: str = ""  # of its job


class Uncertain(View, frozen=True, kw_only=True):
    """A write that may have taken effect, and is not settled. `job` may be a subagent."""

    job: str
    root: str
    call_id: str
    tool: str
    input: dict[str, Any] | None  # null after retention, or if it is large: see the event `seq`
    cause: str
    message: str
    since: str
    seq: int
    reconciling: bool  # its `reconcile` is being asked, so nobody needs to act yet
    owner: str | None = None
    agent: str | None = None  # null after retention
    title: str = ""  # of its job


class UncertainPage(View, frozen=True, kw_only=True):
    """Unsettled writes, newest first unless another `order` is asked for."""

    items: list[Uncertain]
    cursor: str | None


class FileInfo(View, frozen=True, kw_only=True):
    """A file that the user attached or the agent handed back."""

    name: str
    size: int
    media_type: str
    origin: Literal["user", "agent"]


class Job(View, frozen=True, kw_only=True):
    """A job as it stands. `usage` and `cost_usd` are its own; the budget covers subagents too."""

    id: str
    agent: str
    owner: str | None = None
    title: str = ""  # the start of the task
    status: Status
    dry_run: bool = False
    forked_from: Origin | None = None
    definition: str = ""  # the hash of its agent, as it has it
    output: Any
    grade: Grade | None = None  # of its latest answer, if it has a rubric
    reply: str | None = None  # what the agent has said, while it waits for background calls
    error: Failure | None
    waiting_on: list[Wait]
    blocked_on: list[Blocker]
    queued_calls: list[str] = []  # the ids of its calls that wait to begin
    uncertain: list[Uncertain] = []  # a root lists its subagents' too
    turns: int
    usage: Usage
    cost_usd: float | None
    subagents_cost_usd: float = 0.0  # of a root job: all that its subagents have spent
    progress: Progress
    model: str
    effort: Effort
    max_turns: int
    budget_usd: float | None
    metadata: dict[str, Any]
    tools: list[str] | None = None  # if it is offered only some
    secrets: list[str] = []  # their names
    files: list[FileInfo]
    parent: str | None
    root: str
    seq: int
    created_at: str
    updated_at: str

    @overload
    def output_as(self, kind: type[T]) -> T: ...
    @overload
    def output_as(self, kind: object) -> Any: ...
    def output_as(self, kind: Any) -> Any:
        """The answer as the agent's `output` type. Raises ValueError if there is no such answer."""
        from pydantic import TypeAdapter  # slow to import, and the command never needs it

        if self.status != "completed":
            why = f": {self.error.message}" if self.error else "."
            raise ValueError(f"Job {self.id} has no answer, since it is {self.status}{why}")
        return TypeAdapter(kind).validate_json(encode(self.output))


class JobPage(View, frozen=True, kw_only=True):
    """Jobs, newest first. `cursor` asks for the next page, if there is one."""

    jobs: list[Job]
    cursor: str | None


class Inbox(View, frozen=True, kw_only=True):
    """What waits for a person, newest job first unless another `order` is asked for."""

    items: list[Wait]
    cursor: str | None


class InboxCounts(View, frozen=True, kw_only=True):
    """How much waits for a person. `uncertain` leaves out the writes that are `reconciling`."""

    approvals: int
    questions: int
    uncertain: int
    reconciling: int


class Event(View, frozen=True, kw_only=True):
    """A CloudEvent. With `dataref`, `data` is shortened, and that route serves it whole."""

    specversion: str
    source: str
    id: str
    type: str
    time: str
    job: str
    seq: int
    dataref: str | None = None
    data: dict[str, Any]


class EventPage(View, frozen=True, kw_only=True):
    """A job's events in order. With `more`, ask again after the last of them."""

    events: list[Event]
    more: bool


DeliveryStatus = Literal["pending", "delivered", "failed", "gone", "skipped"]


class Delivery(View, frozen=True, kw_only=True):
    """The event `seq` on its way to one target. `id` is the `webhook-id` of every attempt."""

    id: str
    seq: int
    type: str
    target: str
    status: DeliveryStatus
    attempts: int
    detail: str | None
    created_at: str
    updated_at: str
    next_attempt_at: str | None


class DeliveryPage(View, frozen=True, kw_only=True):
    """A job's deliveries, oldest first. `cursor` asks for the next page, if there is one."""

    deliveries: list[Delivery]
    cursor: str | None


class ToolInfo(View, frozen=True, kw_only=True):
    """One of an agent's tools."""

    name: str
    description: str
    pool: str
    effect: Effect
    approval: Literal["always", "never", "ask"]
    input_schema: dict[str, Any]
    secrets: list[str] = []  # those that it declares
    searchable: bool = False


class AgentInfo(View, frozen=True, kw_only=True):
    """An agent, as new jobs get it. `definition` is the hash that `job.submitted` records."""

    name: str
    definition: str
    model: str
    effort: Effort
    instructions: str
    tools: list[ToolInfo]
    subagents: list[str]
    max_turns: int | None = None
    served: bool = True  # false while no live executor declares it
    skills: list[str] = []
    memory: bool = False


class AgentList(View, frozen=True, kw_only=True):
    """Every agent that an executor has registered."""

    agents: list[AgentInfo]


class Export(View, frozen=True, kw_only=True):
    """A job as `longturn export` writes it: all its events, and the same of each subagent."""

    format: Literal[1]
    job: Job
    agent: AgentInfo
    events: list[Event]
    subagents: list["Export"]


class Problem(View, frozen=True, kw_only=True):
    """An RFC 9457 problem document. `code` is stable; `field` names the one at fault, if any."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    field: str | None = None
