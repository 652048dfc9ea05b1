"""The events of calls, of uncertain writes and of hooks."""

from typing import Any, Literal

from longturn.core.model.events.parts import (
    Base,
    ErrorKind,
    HookOutcome,
    RetryCause,
    ToolEvent,
)
from longturn.core.model.values import Content


class ToolRequested(ToolEvent, frozen=True, kw_only=True, tag="tool.requested"):
    """The model called a tool. A turn's calls follow the order of its `tool_use` blocks."""

    input: dict[str, Any]
    recorded: int | None = None  # in a dry fork: the `seq` of the `call.recorded` that answers it


class ToolStarted(ToolEvent, frozen=True, kw_only=True, tag="tool.started"):
    """A `write` call was claimed by an executor. It will never start again."""

    claim: str
    identity: str = ""
    clears: tuple[str, ...] = ()  # the uncertain writes that its approver was shown
    once: bool = False  # it has taken its identity
    pauses: bool = False  # if it becomes uncertain, no turn starts until it is settled


class ToolRetried(ToolEvent, frozen=True, kw_only=True, tag="tool.retried"):
    """The call is queued again after `wait`."""

    cause: RetryCause
    message: str
    wait: float


class ToolParked(ToolEvent, frozen=True, kw_only=True, tag="tool.parked"):
    """The call stays open, holding nothing, until what `key` names has happened, or `until`.

    For a write that is uncertain already, it says which signal would settle it.
    """

    kind: Literal["once", "signal", "sleep"]
    key: str = ""
    detail: str
    until: str | None = None


class ToolSignalled(ToolEvent, frozen=True, kw_only=True, tag="tool.signalled"):
    """The call's result came from outside. It is in `early` if the tool has not returned yet."""

    source: Literal["key", "callback", "person"]
    by: str | None = None
    early: str | None = None


class ToolDetached(ToolEvent, frozen=True, kw_only=True, tag="tool.detached"):
    """The model is told `text` in place of a background call's result, and goes on."""

    text: str


class ToolResumed(ToolEvent, frozen=True, kw_only=True, tag="tool.resumed"):
    """A parked call is queued again."""


class ToolCompleted(ToolEvent, frozen=True, kw_only=True, tag="tool.completed"):
    """The call's one result."""

    content: Content
    is_error: bool
    error_kind: ErrorKind | None = None  # with `is_error`. Release 0.1 stored none
    sent: Content | None = None
    repeat_of: str | None = None  # `JOB/CALL_ID` of the call that had taken its identity
    background: bool = False  # the call was detached, so `sent` is a message and no tool result
    dry: Literal["skipped", "recorded"] | None = None  # a dry run did not run it
    would_ask: bool = False  # and a real one would have asked a person first


class ToolUncertain(ToolEvent, frozen=True, kw_only=True, tag="tool.uncertain"):
    """A `write` call started and ended without an answer. It may have taken effect."""

    input: dict[str, Any]
    cause: str
    message: str
    reconciling: bool = False  # its `reconcile` is being asked, so nobody needs to act yet


class ToolEscalated(ToolEvent, frozen=True, kw_only=True, tag="tool.escalated"):
    """An uncertain write's `reconcile` could not settle it, so a person must."""

    input: dict[str, Any]
    message: str


class ToolResolved(ToolEvent, frozen=True, kw_only=True, tag="tool.resolved"):
    """A person or its `reconcile` settled an uncertain write."""

    input: dict[str, Any]
    happened: bool
    result: Content | None = None
    source: Literal["person", "reconcile"]
    by: str | None = None
    on_behalf_of: str | None = None
    note: str | None = None
    unsettled_seconds: float


class ToolLate(ToolEvent, frozen=True, kw_only=True, tag="tool.late"):
    """The answer of an uncertain call arrived after all. That settles it."""

    content: Content
    is_error: bool
    input: dict[str, Any] | None = None
    unsettled_seconds: float = 0.0
    failed: bool = False  # it ran, so it counts as having happened, but `content` is an error


class ToolContradicted(ToolEvent, frozen=True, kw_only=True, tag="tool.contradicted"):
    """A late answer shows that an earlier verdict was wrong. `happened` is the truth."""

    input: dict[str, Any]
    happened: bool
    message: str


class IdentityReleased(ToolEvent, frozen=True, kw_only=True, tag="identity.released"):
    """An operator freed the identity that this call had taken."""

    by: str | None = None
    note: str | None = None


class HookRequested(ToolEvent, frozen=True, kw_only=True, tag="hook.requested"):
    """longturn calls an app's code for its own ends. The model sees nothing of it."""

    input: dict[str, Any]
    of: str | None = None  # the uncertain write that it asks about


class HookRetried(ToolEvent, frozen=True, kw_only=True, tag="hook.retried"):
    """The hook is queued again after `wait`. `not_yet`: the write may still take effect."""

    cause: Literal[RetryCause, "not_yet"]
    message: str
    wait: float


class HookCompleted(ToolEvent, frozen=True, kw_only=True, tag="hook.completed"):
    """The hook is closed. The events after this one say what follows from that."""

    outcome: HookOutcome


class MemoryViewed(Base, frozen=True, kw_only=True, tag="memory.viewed"):
    """The agent has read this `version` of a file in its memory."""

    call_id: str
    path: str
    version: int


class MemoryChanged(Base, frozen=True, kw_only=True, tag="memory.changed"):
    """The agent has edited its memory. The same commit stored the edit."""

    call_id: str
    command: str
    path: str
    new_path: str | None = None
    version: int
    known: bool = False  # the file has nothing that the agent has not seen


class SubagentStarted(Base, frozen=True, kw_only=True, tag="subagent.started"):
    """A `delegate` call is being answered by the job `child`."""

    call_id: str
    agent: str
    child: str
