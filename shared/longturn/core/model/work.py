"""Work items: the things that a job still needs. The store keeps a row for each until it is done.

Turns, calls and timers are derived from the job's state, and go away when the state changes.
Outbox entries follow from single events, and whoever carries one out removes it.
"""

from typing import ClassVar, Literal

from msgspec import Struct

Kind = Literal[
    "turn", "call", "parked", "recall", "expiry", "checkin", "refresh", "link", "notice", "publish"
]
JOB_TIMER = "timer"


def signal_key(owner: str | None, key: str) -> str:
    """Each owner has keys of their own. Neither an owner nor a key can contain a slash."""
    return f"{owner}/{key}" if owner else key


class WorkItem(Struct, frozen=True, kw_only=True):
    """What all kinds have in common."""

    kind: ClassVar[Kind]

    job: str
    not_before: float = 0.0  # set only on new items; the store turns it into the row's due time
    holder: str | None = None  # the holder of its lease, if it is running

    @property
    def key(self) -> str:
        """Unique within the job. A new item replaces an older one with the same key."""
        return self.kind


class TurnWork(WorkItem, frozen=True, kw_only=True):
    """Run the job's next turn."""

    kind = "turn"

    model: str
    attempts: int  # the job's count, which fences the holders of earlier attempts


class CheckInWork(WorkItem, frozen=True, kw_only=True):
    """Report the job's progress."""

    kind = "checkin"


class RefreshWork(WorkItem, frozen=True, kw_only=True):
    """Keep the prompt cache warm. A runner postpones or drops it, so quick turns need not."""

    kind = "refresh"

    seq: int


class _ForCall(WorkItem, frozen=True, kw_only=True):
    call_id: str

    @property
    def key(self) -> str:
        return self.call_id


class CallWork(_ForCall, frozen=True, kw_only=True):
    """Have an executor run a call."""

    kind = "call"

    pool: str
    dispatch: int


class ParkedWork(_ForCall, frozen=True, kw_only=True):
    """Resume or end a parked call, if what it waits for has happened."""

    kind = "parked"

    waits_for: str
    dispatch: int


class BuiltInWork(_ForCall, frozen=True, kw_only=True):
    """Answer a call that needs no executor: of a built-in tool, or with a recorded result."""

    kind = "recall"

    dispatch: int


class ExpiryWork(_ForCall, frozen=True, kw_only=True):
    """Fire a timer: a deadline of the call, or the job's own if `call_id` is `JOB_TIMER`."""

    kind = "expiry"


class _OutboxEntry(WorkItem, frozen=True, kw_only=True):
    seq: int

    @property
    def key(self) -> str:
        return f"{self.kind}.{self.seq}"


class PublishWork(_OutboxEntry, frozen=True, kw_only=True):
    """Publish the events of the decision that begins at `seq`."""

    kind = "publish"


class NotifyWork(_OutboxEntry, frozen=True, kw_only=True):
    """Tell the job's targets about the event `seq`."""

    kind = "notice"


class SubagentWork(_OutboxEntry, frozen=True, kw_only=True):
    """Start, report or cancel the subagent `child`, whichever its parent now needs."""

    kind = "link"

    child: str

    @property
    def key(self) -> str:
        return f"{self.kind}.{self.seq}.{self.child}"
