"""The events of approvals, questions and messages."""

from typing import Any

from msgspec import field

from longturn.core.model.events.parts import (
    ApprovalOutcome,
    Base,
    Level,
    Redefinition,
    ToolEvent,
)
from longturn.core.model.values import Block, Content


class ApprovalRequested(ToolEvent, frozen=True, kw_only=True, tag="approval.requested"):
    """A call waits for a person. `reason` is set unless the tool's own policy is why."""

    input: dict[str, Any]
    reason: str | None = None
    uncertain_writes: tuple[str, ...] = field(default=(), name="holds")
    timeout: float | None = None


class ApprovalDecided(ToolEvent, frozen=True, kw_only=True, tag="approval.decided"):
    """The wait is over. `input` is set when the approver edited the arguments."""

    decision: ApprovalOutcome
    by: str | None
    input: dict[str, Any] | None = None
    reason: str | None = None
    on_behalf_of: str | None = None
    idempotency_key: str | None = None


class QuestionAsked(Base, frozen=True, kw_only=True, tag="question.asked"):
    """The agent waits for an answer."""

    call_id: str
    question: str
    options: tuple[str, ...] = ()
    timeout: float | None = None


class QuestionExpired(Base, frozen=True, kw_only=True, tag="question.expired"):
    """Nobody answered in time."""

    call_id: str


class QuestionAnswered(Base, frozen=True, kw_only=True, tag="question.answered"):
    """A person answered."""

    call_id: str
    text: str
    by: str | None
    on_behalf_of: str | None = None
    idempotency_key: str | None = None


class MessageReceived(Base, frozen=True, kw_only=True, tag="message.received"):
    """A message from the user, which joins the next turn. With blocks, `text` is their text."""

    text: str
    input: list[Block] | None = None
    id: str | None = None
    by: str | None = None
    interrupt: bool | None = None  # release 0.1 did not record it
    redefine: Redefinition | None = None  # it takes effect with `job.redefined`
    sent: Content | None = None


class SecretsReplaced(Base, frozen=True, kw_only=True, tag="secrets.replaced"):
    """The job has new values for the secrets of these `names`."""

    names: tuple[str, ...]
    by: str | None = None


class MessageSent(Base, frozen=True, kw_only=True, tag="message.sent"):
    """What the agent passed to `send_to_user`, character for character."""

    call_id: str
    text: str
    level: Level
