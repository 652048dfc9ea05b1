"""The base classes of events, and the values that events carry."""

from typing import Literal

from msgspec import Struct

from longturn.core.model.definition import Effort
from longturn.core.model.values import Block

Level = Literal["info", "action_required", "warning"]
ApprovalOutcome = Literal["approved", "denied", "expired", "withdrawn"]
StopCause = Literal["cancelled", "interrupted"]
RetryCause = Literal["failed", "timeout", "lease_lost", "unavailable"]
# How a call ended with an error. `stopped` changed nothing; `uncertain` may have taken effect.
ErrorKind = Literal["not_run", "stopped", "uncertain", "failed"]
HookOutcome = Literal["ok", "error", "failed", "withdrawn"]
SettledBy = Literal["person", "reconcile", "late_answer"]


class Usage(Struct, frozen=True):
    """Tokens, as the API counts them."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_creation_input_tokens + other.cache_creation_input_tokens,
            self.cache_read_input_tokens + other.cache_read_input_tokens,
        )

    @property
    def total(self) -> int:
        cached = self.cache_creation_input_tokens + self.cache_read_input_tokens
        return self.input_tokens + cached + self.output_tokens


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why a job failed."""

    code: str
    message: str
    request_id: str | None = None


class Parent(Struct, frozen=True):
    """The `delegate` call that a subagent's job answers."""

    job: str
    call_id: str
    root: str
    depth: int


class Origin(Struct, frozen=True):
    """The job that a fork was made of, and the turn that it asks for afresh."""

    job: str
    turn: int


class Grade(Struct, frozen=True):
    """What a grader made of a job's latest answer."""

    result: Literal["satisfied", "unsatisfied", "error"]
    explanation: str


class Redefinition(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A definition to move to, with each default that changes and that the job had not set."""

    definition: str
    by: str | None = None
    model: str | None = None
    effort: Effort | None = None
    max_turns: int | None = None
    # Thinking is signed together with the system prompt and the tools, so it must go with them.
    drop_thinking: bool = False


class Blocker(Struct, frozen=True, omit_defaults=True):
    """Something other than a person that a job waits for. `cure` is what an operator can do."""

    kind: str
    detail: str
    since: str
    cure: str | None = None
    until: str | None = None  # when it ends by itself, at the latest
    call_id: str | None = None  # the call that waits


class Unsettled(Struct, frozen=True, kw_only=True):
    """An uncertain write of a job or of its subagents that is not settled."""

    job: str
    call_id: str
    tool: str
    cause: str
    since: str


class Progress(Struct, frozen=True, kw_only=True):
    """How a job is doing. It has no message content, so it is safe to send anywhere."""

    state: Literal["working", "waiting", "stuck", "ended"]
    activity: str
    activity_seconds: float
    elapsed_seconds: float
    effort: Effort
    turns: int
    steps: int
    errors: int
    usage: Usage
    cost_usd: float | None


class SummaryRequest(Struct, frozen=True, omit_defaults=True):
    """How a summary is asked for: of the API's compaction, or `by_turn`, as a last message."""

    instructions: str
    by_turn: bool = False
    tools_off: bool = False


class Resumption(Struct, frozen=True, omit_defaults=True):
    """What the API needs to continue a reply: its complete blocks so far, and its token."""

    content: list[Block]
    token: str
    container: str | None = None


class Base(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    pass


class ToolEvent(Base, frozen=True, kw_only=True):
    call_id: str
    tool: str
