"""The events of a job. Their JSON is both the stored format and each CloudEvent's `data`.

Stored events are read by every later release: add fields with defaults, and never change a field's
meaning. If an event has `sent`, the model gets that instead of the original content.
"""

from longturn.core.model.events.calls import (
    HookCompleted,
    HookRequested,
    HookRetried,
    IdentityReleased,
    MemoryChanged,
    MemoryViewed,
    SubagentStarted,
    ToolCompleted,
    ToolContradicted,
    ToolDetached,
    ToolEscalated,
    ToolLate,
    ToolParked,
    ToolRequested,
    ToolResolved,
    ToolResumed,
    ToolRetried,
    ToolSignalled,
    ToolStarted,
    ToolUncertain,
)
from longturn.core.model.events.forks import CallRecorded, EventInherited, InheritedWrite, JobForked
from longturn.core.model.events.jobs import (
    JobCancelled,
    JobCheckin,
    JobCompleted,
    JobFailed,
    JobRedefined,
    JobReplied,
    JobResumed,
    JobStarted,
    JobSubmitted,
    ScheduleSkipped,
)
from longturn.core.model.events.parts import (
    ApprovalOutcome,
    Base,
    Blocker,
    ErrorKind,
    Failure,
    Grade,
    HookOutcome,
    Level,
    Origin,
    Parent,
    Progress,
    Redefinition,
    Resumption,
    RetryCause,
    SettledBy,
    StopCause,
    SummaryRequest,
    ToolEvent,
    Unsettled,
    Usage,
)
from longturn.core.model.events.people import (
    ApprovalDecided,
    ApprovalRequested,
    MessageReceived,
    MessageSent,
    QuestionAnswered,
    QuestionAsked,
    QuestionExpired,
    SecretsReplaced,
)
from longturn.core.model.events.turns import (
    CacheRefreshed,
    ContextCompacted,
    ContextTrimmed,
    GradeCompleted,
    GradeRequested,
    NoteAdded,
    TurnCompleted,
    TurnInterrupted,
    TurnRetried,
    TurnStarted,
)

__all__ = [
    "ApprovalDecided",
    "ApprovalOutcome",
    "ApprovalRequested",
    "AttemptEnded",
    "Base",
    "Blocker",
    "CacheRefreshed",
    "CallRecorded",
    "ContextCompacted",
    "ContextTrimmed",
    "ErrorKind",
    "Event",
    "EventInherited",
    "Failure",
    "Grade",
    "GradeCompleted",
    "GradeRequested",
    "HookCompleted",
    "HookOutcome",
    "HookRequested",
    "HookRetried",
    "IdentityReleased",
    "InheritedWrite",
    "JobCancelled",
    "JobCheckin",
    "JobCompleted",
    "JobFailed",
    "JobForked",
    "JobRedefined",
    "JobReplied",
    "JobResumed",
    "JobStarted",
    "JobSubmitted",
    "Level",
    "MemoryChanged",
    "MemoryViewed",
    "MessageReceived",
    "MessageSent",
    "NoteAdded",
    "Origin",
    "Parent",
    "Progress",
    "QuestionAnswered",
    "QuestionAsked",
    "QuestionExpired",
    "Redefinition",
    "Resumption",
    "RetryCause",
    "ScheduleSkipped",
    "SecretsReplaced",
    "SettledBy",
    "StopCause",
    "SubagentStarted",
    "SummaryRequest",
    "ToolCompleted",
    "ToolContradicted",
    "ToolDetached",
    "ToolEscalated",
    "ToolEvent",
    "ToolLate",
    "ToolParked",
    "ToolRequested",
    "ToolResolved",
    "ToolResumed",
    "ToolRetried",
    "ToolSignalled",
    "ToolStarted",
    "ToolUncertain",
    "TurnCompleted",
    "TurnInterrupted",
    "TurnRetried",
    "TurnStarted",
    "Unsettled",
    "Usage",
]

Event = (
    JobSubmitted
    | JobStarted
    | JobReplied
    | JobCompleted
    | JobFailed
    | JobCancelled
    | JobResumed
    | JobCheckin
    | ScheduleSkipped
    | TurnStarted
    | TurnRetried
    | TurnInterrupted
    | TurnCompleted
    | ToolRequested
    | ToolStarted
    | ToolRetried
    | ToolParked
    | ToolResumed
    | ToolSignalled
    | ToolDetached
    | ToolCompleted
    | ToolUncertain
    | ToolEscalated
    | ToolResolved
    | ToolLate
    | ToolContradicted
    | IdentityReleased
    | HookRequested
    | HookRetried
    | HookCompleted
    | ApprovalRequested
    | ApprovalDecided
    | QuestionAsked
    | QuestionAnswered
    | QuestionExpired
    | MessageReceived
    | MessageSent
    | SecretsReplaced
    | NoteAdded
    | MemoryViewed
    | MemoryChanged
    | SubagentStarted
    | ContextCompacted
    | ContextTrimmed
    | CacheRefreshed
    | CallRecorded
    | EventInherited
    | JobForked
    | JobRedefined
    | GradeCompleted
    | GradeRequested
)
AttemptEnded = TurnCompleted | TurnRetried | TurnInterrupted | ContextCompacted | GradeCompleted
