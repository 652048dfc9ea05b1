"""Turns the core's state into what the HTTP API shows."""

from collections.abc import Mapping, Sequence

from longturn import views
from longturn.core import limits
from longturn.core.model.content import excerpt
from longturn.core.model.definition import Definition
from longturn.core.model.log import timestamp
from longturn.core.model.state import Job
from longturn.core.model.writes import Identity, UncertainWrite
from longturn.core.projections import progress
from longturn.engine.blockers import WaitReasons


def waits(jobs: Sequence[Job], titles: Mapping[str, str]) -> list[views.Wait]:
    return [
        views.Wait(
            job=job.id,
            root=job.root,
            agent=job.agent,
            call_id=call.id,
            kind=call.stage,
            tool=call.tool,
            input=call.input,
            since=timestamp(call.since),
            seq=call.asked_seq,
            owner=job.owner,
            title=titles[job.id],
            reason=call.reason,
            expires_at=timestamp(call.expires_at) if call.expires_at else None,
        )
        for job in jobs
        for call in job.calls.values()
        if call.stage == "approval" or call.stage == "question"
    ]


def uncertain(write: UncertainWrite, job: Job | None, titles: Mapping[str, str]) -> views.Uncertain:
    """`job` is None if retention has deleted it."""
    return views.Uncertain(
        job=write.job,
        root=write.root,
        call_id=write.call_id,
        tool=write.tool,
        input=write.input,
        cause=write.cause,
        message=write.why,
        since=timestamp(write.since),
        seq=write.seq,
        reconciling=write.reconciling,
        owner=write.owner,
        agent=job.agent if job else None,
        title=titles[job.id] if job else "",
    )


def identity(taken: Identity) -> views.Identity:
    return views.Identity(
        id=taken.id,
        tool=taken.tool,
        values=taken.values,
        status=taken.status,
        owner=taken.owner,
        job=taken.job,
        call_id=taken.call_id,
        input=taken.input,
        result=excerpt(taken.result, limits.ERROR_CHARS) if taken.status == "done" else None,
        since=timestamp(taken.since),
        expires_at=timestamp(taken.expires_at) if taken.expires_at else None,
        released_by=taken.released_by,
        note=taken.note,
    )


def job(
    job: Job,
    reasons: WaitReasons,
    unsettled: list[views.Uncertain],
    subagents_cost_usd: float,
    titles: Mapping[str, str],
    now: float,
) -> views.Job:
    blockers, below, unstarted = reasons
    return views.Job(
        id=job.id,
        agent=job.agent,
        owner=job.owner,
        title=titles[job.id],
        status="waiting" if below and not job.ending else job.status,
        dry_run=job.dry_run,
        forked_from=job.forked_from,
        definition=job.definition,
        grade=job.grade,
        output=job.output,
        reply=job.reply,
        error=job.error,
        waiting_on=waits([job, *below], titles),
        blocked_on=list(blockers),
        queued_calls=unstarted,
        uncertain=unsettled,
        turns=job.turns,
        usage=job.usage,
        cost_usd=None if job.unpriced else job.cost_usd,
        subagents_cost_usd=round(subagents_cost_usd, 9),
        progress=progress.progress(job, now, blockers, bool(below)),
        model=job.model,
        effort=job.effort,
        max_turns=job.max_turns,
        budget_usd=job.budget_usd,
        metadata=job.metadata,
        tools=None if job.tools is None else list(job.tools),
        secrets=list(job.secrets),
        files=[
            views.FileInfo(name=name, size=f.size, media_type=f.media_type, origin=f.origin)
            for name, f in job.files.items()
        ],
        parent=job.parent.job if job.parent else None,
        root=job.root,
        seq=job.seq,
        created_at=timestamp(job.created_at),
        updated_at=timestamp(job.updated_at),
    )


def agent(key: str, definition: Definition, default_model: str, *, served: bool) -> views.AgentInfo:
    spec = definition.agent
    return views.AgentInfo(
        name=spec.name,
        definition=key,
        model=spec.model or default_model,
        effort=spec.effort,
        instructions=spec.instructions,
        tools=[
            views.ToolInfo(
                name=tool.name,
                description=tool.description,
                pool=tool.pool,
                effect=tool.effect,
                approval=tool.approval,
                input_schema=tool.input_schema,
                secrets=list(tool.secrets),
                searchable=tool.searchable,
            )
            for tool in spec.tools
        ],
        subagents=list(definition.subagents),
        max_turns=spec.max_turns,
        served=served,
        skills=[skill.name for skill in spec.skills],
        memory=spec.memory,
    )
