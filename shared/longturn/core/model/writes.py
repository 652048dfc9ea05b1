"""What is kept of writes outside their jobs' states: it has no bound, and outlives the jobs."""

from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from longturn.core.model.events import SettledBy
from longturn.core.model.memory import Edit
from longturn.core.model.state import Value

# `freed`: its write did not happen. `released`: an operator freed it.
IdentityStatus = Literal["running", "uncertain", "done", "freed", "released"]
PENDING: tuple[IdentityStatus, ...] = ("running", "uncertain")
TAKEN: tuple[IdentityStatus, ...] = (*PENDING, "done")


class Verdict(Value, frozen=True, kw_only=True):
    """Whether an uncertain write took effect, and who says so."""

    happened: bool
    source: SettledBy
    by: str | None = None
    note: str | None = None


class UncertainWrite(Value, frozen=True, kw_only=True):
    """A write that started and gave no answer. Calls like it wait until it is settled."""

    job: str
    nonce: str
    root: str
    call_id: str
    seq: int  # of its `tool.uncertain`
    since: float
    tool: str
    input: dict[str, Any] | None  # None after its job's retention, and in a list if it is large
    identity: str
    claim: str
    cause: str
    why: str
    reconciling: bool = False
    running_at: float | None = None  # when it was last known to be running
    verdict: Verdict | None = None
    owner: str | None = None

    @property
    def id(self) -> str:
        return f"{self.job}/{self.call_id}"


class Identity(Value, frozen=True, kw_only=True):
    """What a `once` write acts on, and the call that has taken it. Any call with the same `key`
    or the same `alias` acts on the same thing."""

    id: str
    tool: str
    key: str  # a hash of the values that the model gave
    alias: str  # a hash of those values as the executor validated them
    owner: str = ""
    job: str
    call_id: str
    values: str  # those values, as JSON that may be cut
    input: str  # all of the call's arguments, likewise
    others: str  # a hash of the arguments that are no part of the identity
    seconds: float | None = None  # for how long it stays taken once the write is done
    since: float
    status: IdentityStatus = "running"
    result: str = ""
    failed: bool = False
    released_by: str | None = None
    note: str | None = None
    expires_at: float | None = None

    @property
    def nonce(self) -> str:
        return self.id.removesuffix(f"-{self.call_id}")

    def after(self, change: "IdentityChange") -> "Identity":
        return replace(
            self,
            status=change.status,
            result=change.result,
            failed=change.failed,
            released_by=change.by,
            note=change.note,
        )


def identity_id(nonce: str, call_id: str) -> str:
    """The same as the idempotency key of the call that took it."""
    return f"{nonce}-{call_id}"


class IdentityChange(Value, frozen=True, kw_only=True):
    """The new status of the identity that a call has taken, if it has taken one."""

    id: str
    status: IdentityStatus
    result: str = ""
    failed: bool = False  # the write ran, but `result` is an error
    by: str | None = None
    note: str | None = None


class Changes(Struct):
    """What a decision does to these tables and to a memory. Its commit stores that too."""

    added: list[UncertainWrite] = field(default_factory=list)
    # By call id. No `reconcile` is being asked any more; with a verdict, the write is settled.
    concluded: dict[str, Verdict | None] = field(default_factory=dict)
    cleared: list[str] = field(default_factory=list)  # ids of writes that an approver has accepted
    taken: Identity | None = None
    identities: list[IdentityChange] = field(default_factory=list)
    memory: Edit | None = None

    def __bool__(self) -> bool:
        return any(astuple(self))

    @property
    def woken_keys(self) -> list[str]:
        """The keys that calls may be parked on, and need wait for no longer."""
        return [change.id for change in self.identities if change.status not in PENDING]


def may_be_same(identity: str, other: str) -> bool:
    """Each is `<argument names>:<hash>`. Over different arguments they cannot be compared."""
    return identity == other or identity.partition(":")[0] != other.partition(":")[0]
