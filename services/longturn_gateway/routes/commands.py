"""The routes that change a job. Each answers only once the change is stored."""

import re
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from longturn import views
from longturn.core import limits
from longturn.core.model import content, inputs
from longturn.core.model.events import Redefinition
from longturn.core.model.state import Job
from longturn.core.model.values import Content, digest
from longturn.engine import deletion, erasure, job_secrets, job_tree, media
from longturn.service import ids
from longturn_gateway.http import bodies, owner_tokens
from longturn_gateway.http.owner_tokens import Grant
from longturn_gateway.http.problems import Refused
from longturn_gateway.http.routing import RequestContext, Routes, json
from longturn_gateway.upgrade import require_finished_upgrade

routes = Routes()


@routes.on(
    "POST /v1/jobs",
    "submit",
    bodies.Submission,
    views.Job,
    202,
    for_owners=("agent", "input", "id"),
)
async def submit_job(ctx: RequestContext, body: bodies.Submission) -> web.Response:
    """Start a job. The same `id` and body again answer 200, and start nothing."""
    gateway = ctx.gateway
    # The job could be stored, but none of its tools could run.
    gateway.bus.require_connection()
    if ctx.grant:
        job, new = await _submit_for_owner(ctx, ctx.grant, body)
    else:
        job_id, traceparent = body.id or ids.job_id(), ctx.request.headers.get("traceparent")
        job, new = await gateway.submitter.submit(job_id, body, ctx.by, traceparent)
    response = json(await gateway.show_one(job), 202 if new else 200)
    response.headers["Location"] = f"jobs/{job.id}"
    return response


async def _submit_for_owner(
    ctx: RequestContext, grant: Grant, body: bodies.Submission
) -> tuple[Job, bool]:
    engine = ctx.gateway.engine
    if grant.agents is not None and body.agent not in grant.agents:
        raise owner_tokens.forbidden(f"start a job of {body.agent}", "agent")
    if not await engine.store.definitions.current(body.agent):  # without naming the others
        raise Refused(404, "agent_not_found", f"agent: no agent is named {body.agent}.", "agent")
    job_id = await owner_tokens.job_id(engine, grant, body.id) if body.id else ids.job_id()
    theirs = body.model_copy(update={"owner": grant.owner, "metadata": grant.metadata})
    job, new = await ctx.gateway.submitter.submit(job_id, theirs, ctx.by, None)
    # An erasure that began meanwhile may have looked for jobs before this one was stored.
    if new and await owner_tokens.is_revoked(engine, grant):
        await erasure.erase_jobs(engine, [job])
        raise owner_tokens.revoked()
    return job, new


async def apply(ctx: RequestContext, happened: inputs.Input) -> views.Job:
    decision = await ctx.gateway.engine.apply(ctx.job_id, happened, ctx.nonce)
    if decision.refusal:
        raise Refused.by_rule(decision.refusal)
    return await ctx.gateway.show_one(decision.job)


async def _partial_turn(ctx: RequestContext) -> inputs.PartialTurn | None:
    return (await ctx.gateway.snapshot(await ctx.job(), freeze=True)).partial


def _response(ctx: RequestContext, body: bodies.Response) -> dict[str, Any]:
    key = ctx.key()
    return {
        **dict(body),
        "call_id": ctx.call_id,
        "by": ctx.by,
        "idempotency_key": digest(key) if key else None,
    }


@routes.on(
    "POST /v1/jobs/{id}/messages",
    "submit",
    bodies.Message,
    views.Job,
    202,
    for_owners=("text", "input", "id", "interrupt"),
)
async def send_message(ctx: RequestContext, body: bodies.Message) -> views.Job:
    """Send the agent a message. It joins the next turn, and reopens a job that has ended."""
    said = body.input or body.text or ""
    if body.text and body.input:
        raise Refused.invalid("input", "give either `text` or `input`. Put the text in a block")
    if not said and (body.interrupt or body.redefine or not body.secrets):
        raise Refused.invalid("text", "a message needs `text` or `input`")
    if body.input and not isinstance(said, str):
        await require_finished_upgrade(ctx.gateway.store, "`input`")
    if body.secrets:
        await require_finished_upgrade(ctx.gateway.store, "`secrets`")
    message = replace(
        await as_message(ctx, said),
        secrets=job_secrets.seal(ctx.gateway.engine, body.secrets),
        id=body.id,
        interrupt=body.interrupt,
        redefine=await _redefinition(ctx) if body.redefine else None,
        partial=await _partial_turn(ctx) if body.interrupt else None,
    )
    return await apply(ctx, message)


async def as_message(ctx: RequestContext, said: Content) -> inputs.SendMessage:
    blocks, in_thread = None if isinstance(said, str) else said, ctx.gateway.engine.system.in_thread
    fitted = blocks and await media.fit(blocks, in_thread, show_files=True)
    return inputs.SendMessage(text=content.text_of(said), input=blocks, fitted=fitted, by=ctx.by)


async def _redefinition(ctx: RequestContext, model: str | None = None) -> Redefinition:
    await require_finished_upgrade(ctx.gateway.store, "`redefine`")
    return await ctx.gateway.submitter.submissions.redefinition(await ctx.job(), ctx.by, model)


@routes.on("POST /v1/jobs/{id}/calls/{call_id}/approve", "approve", bodies.Approval, views.Job)
async def approve_call(ctx: RequestContext, body: bodies.Approval) -> views.Job:
    """Let a call run. The first decision wins, and a contrary one gets 409."""
    return await apply(ctx, inputs.Approve(**_response(ctx, body)))


@routes.on("POST /v1/jobs/{id}/calls/{call_id}/deny", "approve", bodies.Denial, views.Job)
async def deny_call(ctx: RequestContext, body: bodies.Denial) -> views.Job:
    """Refuse a call."""
    return await apply(ctx, inputs.Deny(**_response(ctx, body)))


@routes.on(
    "POST /v1/jobs/{id}/calls/{call_id}/answer",
    "answer",
    bodies.Answer,
    views.Job,
    for_owners=("text", "seq"),
)
async def answer_question(ctx: RequestContext, body: bodies.Answer) -> views.Job:
    """Answer the agent's question."""
    return await apply(ctx, inputs.Answer(**_response(ctx, body)))


@routes.on("POST /v1/jobs/{id}/cancel", "submit", reply=views.Job, for_owners=())
async def cancel_job(ctx: RequestContext) -> views.Job:
    """Stop a job, its tools and its subagents."""
    return await apply(ctx, inputs.Cancel(by=ctx.by, partial=await _partial_turn(ctx)))


@routes.on("POST /v1/jobs/{id}/wake", "submit", reply=views.Job)
async def wake_job(ctx: RequestContext) -> views.Job:
    """End a job's sleep now, or start it before its `start_at`."""
    return await apply(ctx, inputs.Wake(by=ctx.by))


@routes.on("POST /v1/jobs/{id}/retry", "submit", bodies.Retry, views.Job)
async def retry_job(ctx: RequestContext, body: bodies.Retry) -> views.Job:
    """Continue a failed job from its last event."""
    gateway = ctx.gateway
    job = await ctx.job()
    if job.parent:
        detail = f"A subagent is not retried by itself. Address the job it worked for: {job.root}."
        raise Refused(409, "not_root", detail)
    definition, budgeted = await gateway.engine.definition(job), body.budget_usd or job.budget_usd
    await gateway.submitter.submissions.require_prices(
        definition, body.model or job.model, bool(budgeted)
    )
    retry = inputs.Retry(
        **body.model_dump(exclude={"redefine"}),
        by=ctx.by,
        subagents_cost_usd=(await job_tree.tree_of(gateway.store, job)).spent_usd,
        redefine=await _redefinition(ctx, body.model) if body.redefine else None,
    )
    return await apply(ctx, retry)


@routes.on("DELETE /v1/jobs/{id}", "admin", status=204)
async def delete_job(ctx: RequestContext) -> web.Response:
    """Remove an ended job and its subagents, from Postgres and from the bus."""
    job = await ctx.job()
    if job.parent:
        raise Refused(409, "not_root", f"A subagent is deleted with its root job, {job.root}.")
    if not await deletion.delete(ctx.gateway.engine, job.id):
        detail = "The job, a subagent or a background call has not ended. Cancel the job first."
        raise Refused(409, "job_not_ended", detail)
    return web.Response(status=204)


@routes.on("DELETE /v1/agents/{name}", "admin", status=204)
async def delete_agent(ctx: RequestContext) -> web.Response:
    """Remove an agent that no executor serves. Its jobs go on, but no new one can start."""
    name, definitions = ctx.request.match_info["name"], ctx.gateway.store.definitions
    if not re.fullmatch(limits.NAME_PATTERN, name) or not await definitions.current(name):
        raise Refused(404, "agent_not_found", f"No agent is named {name[:200]}.")
    if not await definitions.remove(name):
        detail = f"An executor still declares {name}. Stop it, or deploy it without that agent."
        raise Refused(409, "agent_served", detail)
    return web.Response(status=204)
