"""The rules of moving a job to its agent's latest definition."""

from typing import TypeVar

from longturn.core.model import events as ev
from longturn.core.model.definition import Definition
from longturn.core.model.state import Job
from longturn.core.rules.draft import Draft

T = TypeVar("T")


def between(
    job: Job, old: Definition, new: Definition, key: str, default_model: str, by: str | None
) -> ev.Redefinition:
    """`key` is the hash of `new`. A setting follows the agent's unless the job has its own."""

    def followed(now: T, was: T, becomes: T) -> T | None:
        return becomes if now == was != becomes else None

    models = (each.agent.model or default_model for each in (old, new))
    return ev.Redefinition(
        definition=key,
        by=by,
        model=followed(job.model, *models),
        effort=followed(job.effort, old.agent.effort, new.agent.effort),
        max_turns=followed(job.max_turns, old.agent.max_turns, new.agent.max_turns),
        drop_thinking=(old.system, old.tools) != (new.system, new.tools),
    )


def apply_if_due(draft: Draft) -> None:
    """Call before a turn. What is under way ends under the definition that it began with."""
    job = draft.job
    under_way = job.calls or job.hooks or job.context.reply_unfinished or job.turn.resumable
    if job.redefine and not under_way and job.redefine.definition != job.definition:
        draft.emit(ev.JobRedefined(previous=job.definition, to=job.redefine))
