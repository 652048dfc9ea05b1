"""How a work item is stored. Two columns, `token` and `lane`, serve every kind.

| kind            | token    | lane  |
|-----------------|----------|-------|
| turn            | attempts | model |
| call            | dispatch | pool  |
| parked          | dispatch | key   |
| recall          | dispatch |       |
| publish, notice | seq      |       |
| refresh         | seq      |       |
| link            | seq      | child |

The turn queue is fair between the values of a third column, `share`: a job's owner, or else its
agent. Code outside the store uses the items' own fields, and never these three names.
"""

from typing import assert_never

from longturn.core.model import work
from longturn.core.model.state import Job
from longturn.core.model.work import Kind, WorkItem

# Before an owner's name. No agent's name can begin with either.
NEEDS_PLACE, OWNED = "@", "+"


def share(job: Job) -> str:
    """Jobs that `max_running` may hold back are kept apart, so that they delay no other."""
    if job.owner is None:
        return job.agent
    return (NEEDS_PLACE if job.needs_place else OWNED) + job.owner


def token_and_lane(item: WorkItem) -> tuple[int, str]:
    match item:
        case work.PublishWork() | work.NotifyWork() | work.RefreshWork():
            return item.seq, ""
        case work.TurnWork():
            return item.attempts, item.model
        case work.CallWork():
            return item.dispatch, item.pool
        case work.ParkedWork():
            return item.dispatch, item.waits_for
        case work.BuiltInWork():
            return item.dispatch, ""
        case work.SubagentWork():
            return item.seq, item.child
    return 0, ""


def to_item(job: str, key: str, token: int, kind: Kind, lane: str, holder: str | None) -> WorkItem:
    match kind:
        case "turn":
            return work.TurnWork(job=job, model=lane, attempts=token, holder=holder)
        case "call":
            return work.CallWork(job=job, call_id=key, pool=lane, dispatch=token, holder=holder)
        case "parked":
            return work.ParkedWork(job=job, call_id=key, waits_for=lane, dispatch=token)
        case "recall":
            return work.BuiltInWork(job=job, call_id=key, dispatch=token)
        case "expiry":
            return work.ExpiryWork(job=job, call_id=key)
        case "checkin":
            return work.CheckInWork(job=job)
        case "refresh":
            return work.RefreshWork(job=job, seq=token)
        case "publish":
            return work.PublishWork(job=job, seq=token)
        case "notice":
            return work.NotifyWork(job=job, seq=token)
        case "link":
            return work.SubagentWork(job=job, seq=token, child=lane)
        case _:
            assert_never(kind)
