"""How the events of a fork, and of a redefinition, change a job's state."""

from msgspec.structs import replace

from longturn.core.model import events as ev
from longturn.core.model.state import Job, Turn, recorded_key
from longturn.core.projections.open_calls import with_call

# What a fork has of the state that its inherited events made. Everything else starts afresh.
_KEPT = (
    *("id", "nonce", "seq", "agent", "definition", "created_at", "updated_at", "request_digest"),
    *("traceparent", "metadata", "title", "owner", "has_instructions", "has_rubric", "tools"),
    *("dry_run", "turns", "unread", "call_count", "files", "recorded", "delegations", "skills"),
)


def forked(job: Job, event: ev.JobForked, at: float) -> Job:
    context = job.context
    if not context.reply_unfinished:
        context = replace(context, container=None)  # the original may still use it
    return Job(
        **{name: getattr(job, name) for name in _KEPT},
        forked_from=event.origin,
        begins_at=job.seq,
        inherited_turns=job.turns,
        inherited_writes=event.unsettled,
        model=event.model,
        effort=event.effort,
        max_turns=event.max_turns,
        budget_usd=event.budget_usd,
        secrets=event.secrets,
        redefine=event.redefine,
        context=context,
        turn=Turn(since=at, compacted=job.turn.compacted),
        facts=job.facts if job.dry_run else {},  # the world has moved on since those results
    )


def recorded(job: Job, event: ev.CallRecorded) -> Job:
    key = recorded_key(event.subagent, event.tool, event.input)
    return replace(job, recorded={**job.recorded, key: (*job.recorded.get(key, ()), job.seq)})


def result_for(job: Job, tool: str, given: dict[str, object]) -> tuple[str, int] | None:
    """The key and the `seq` of the next recorded result that fits a call."""
    for key in (recorded_key("", tool, each) for each in (given, None) if job.recorded):
        if left := job.recorded.get(key):
            return key, left[0]
    return None


def requested(job: Job, event: ev.ToolRequested) -> Job:
    """For a dry run, once the call is open."""
    if event.recorded and (found := result_for(job, event.tool, event.input)):
        job = replace(job, recorded={**job.recorded, found[0]: job.recorded[found[0]][1:]})
    if event.tool != "delegate":
        return job
    delegations = dict(job.delegations)
    subagent = next_subagent(delegations, event)
    return with_call(replace(job, delegations=delegations), event.call_id, subagent=subagent)


def next_subagent(delegations: dict[str, int], event: ev.ToolRequested) -> str:
    """Counts a `delegate` call, and names it in a way that a rerun of the job would too."""
    agent = str(event.input.get("agent"))[:64]
    delegations[agent] = delegations.get(agent, 0) + 1
    return f"{agent}#{delegations[agent]}/"


def redefined(job: Job, to: ev.Redefinition) -> Job:
    return replace(
        job,
        definition=to.definition,
        redefine=None,
        cache=replace(job.cache, timer=None),
        model=to.model or job.model,
        effort=to.effort or job.effort,
        max_turns=to.max_turns or job.max_turns,
        context=replace(job.context, cached=0) if to.drop_thinking else job.context,
    )
