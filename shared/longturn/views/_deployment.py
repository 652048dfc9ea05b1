"""The views of what is not one job's: schedules, owners, spending, pools and so on."""

from typing import Any

from longturn.core.model.events import Failure, Usage
from longturn.views._jobs import View


class Firing(View, frozen=True, kw_only=True):
    """What became of a schedule's instant `at`. `missed` counts those just before, in an outage."""

    at: str
    fired_at: str
    outcome: str  # started, skipped or refused
    job: str | None  # the one that started, was in the way, or announces the refusal
    missed: int
    error: Failure | None
    by: str | None  # whoever ran it by hand


class Schedule(View, frozen=True, kw_only=True):
    """A schedule, with its `next` five times and its latest `firings`, newest first."""

    name: str
    cron: str
    timezone: str
    job: dict[str, Any]
    overlap: str  # skip or allow
    paused: bool
    status: str  # active, paused, skipping or refused
    next: list[str]
    firings: list[Firing]
    not_started: int  # firings in a row that were skipped or refused
    by: str | None  # whoever changed it last
    updated_at: str


class SchedulePage(View, frozen=True, kw_only=True):
    """Schedules in order of name, each with only its latest firing."""

    items: list[Schedule]
    cursor: str | None


class Token(View, frozen=True, kw_only=True):
    """An owner's token, for their browser."""

    token: str
    expires_at: str


class Owner(View, frozen=True, kw_only=True):
    """An owner's limits, and what they have spent in this month."""

    owner: str
    monthly_budget_usd: float | None
    max_running: int | None
    spent_usd: float


class UsageGroup(View, frozen=True, kw_only=True):
    """What one group has spent. A field that the report is not grouped by is null."""

    owner: str | None = None
    day: str | None = None
    agent: str | None = None
    model: str | None = None
    turns: int
    usage: Usage
    cost_usd: float


class UsageReport(View, frozen=True, kw_only=True):
    """What has been spent. `cost_usd` leaves out the models that have no price."""

    cost_usd: float
    turns: int
    usage: Usage
    groups: list[UsageGroup]


class Pool(View, frozen=True, kw_only=True):
    """Live workers, and the calls or turns that wait for them. The runners' `name` is empty."""

    name: str
    workers: int
    slots: int
    busy: int
    waiting: int
    oldest_seconds: float


class Overview(View, frozen=True, kw_only=True):
    """The deployment as it stands. `jobs` counts each status, subagents included."""

    jobs: dict[str, int]
    runners: Pool
    pools: list[Pool]


class Caller(View, frozen=True, kw_only=True):
    """Whose token it is. `scopes` includes those that another one implies."""

    name: str
    scopes: list[str]


class Identity(View, frozen=True, kw_only=True):
    """What a `once` write acts on, and the call that took it. Long texts are cut."""

    id: str
    tool: str
    values: str  # the identity's arguments, as JSON
    status: str  # running, uncertain, done or released
    owner: str
    job: str
    call_id: str
    input: str  # all of the call's arguments, as JSON
    result: str | None
    since: str
    expires_at: str | None
    released_by: str | None
    note: str | None


class IdentityPage(View, frozen=True, kw_only=True):
    """Identities that are taken or were released, newest first."""

    items: list[Identity]
    cursor: str | None


class SignalReceipt(View, frozen=True, kw_only=True):
    """The signal is stored. If it is not the `first` for its key, it changes nothing."""

    key: str
    first: bool


class MemoryFile(View, frozen=True, kw_only=True):
    """A file in an agent's memory. It was last changed by a `job`, or `by` a person."""

    path: str
    size: int
    version: int
    job: str | None
    by: str | None
    updated_at: str
    text: str | None  # null in a list


class MemoryChange(View, frozen=True, kw_only=True):
    """One edit of a memory, by a `job` or `by` a person."""

    version: int
    command: str  # one of the `memory` tool's, or a person's `write`
    path: str
    new_path: str | None
    job: str | None
    by: str | None
    at: str


class Memory(View, frozen=True, kw_only=True):
    """What an agent keeps for one owner, and the latest `changes` of it, newest first."""

    agent: str
    owner: str | None
    files: list[MemoryFile]
    changes: list[MemoryChange]
