"""The routes for schedules."""

import re
from typing import Annotated, Any

from aiohttp import web
from pydantic import Field, field_validator

from longturn import views
from longturn.core import cron, limits
from longturn.core.model.log import timestamp
from longturn.core.model.schedules import Firing, Overlap, Schedule
from longturn.core.model.values import digest, encode
from longturn.core.rules import schedules as rules
from longturn_gateway.http import bodies
from longturn_gateway.http.problems import Refused
from longturn_gateway.http.routing import RequestContext, Routes
from longturn_gateway.upgrade import require_finished_upgrade

routes = Routes()

UPCOMING = 5


class ScheduleSettings(bodies.Body):
    """When to start which job."""

    cron: str = Field(max_length=limits.CRON_CHARS, description=f"Five fields: {cron.EXAMPLE}.")
    timezone: str = Field(max_length=100, description="An IANA time zone, such as Europe/Berlin.")
    job: bodies.Submission = Field(
        description="A submission without `id`, `start_at` and `secrets`."
    )
    overlap: Overlap = Field(default="skip", description="While the previous job has not ended.")
    paused: bool = False

    @field_validator("cron")
    @classmethod
    def _is_an_expression(cls, given: str) -> str:
        if problem := cron.expression_problem(given):
            raise ValueError(problem)
        return " ".join(given.split())

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, given: str) -> str:
        if problem := cron.zone_problem(given):
            raise ValueError(problem)
        return given

    @field_validator("job", mode="before")
    @classmethod
    def _can_repeat(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("must be an object with `agent` and `input`, as for POST /v1/jobs")
        for name in ("id", "start_at", "recording"):
            if given.get(name) is not None:
                raise ValueError(f"must have no `{name}`: the schedule gives each job its own")
        if given.get("secrets"):
            raise ValueError(
                "must have no `secrets`, since a schedule can be read. Let the tool"
                " look them up by `ctx.owner`"
            )
        if len(encode(given)) > limits.SCHEDULE_BYTES:
            size = f"{limits.SCHEDULE_BYTES // limits.KIB} KiB"
            raise ValueError(f"must be at most {size} of JSON. Let a tool fetch what is large")
        return given


class SchedulesQuery(bodies.Query):
    cursor: bodies.Name | None = None
    limit: Annotated[int, Field(ge=1, le=bodies.PAGE_JOBS)] = 50


def _name(ctx: RequestContext) -> str:
    name = ctx.request.match_info["name"]
    if not re.fullmatch(limits.NAME_PATTERN, name):
        raise Refused.invalid("name", "must be 1 to 64 of A-Z, a-z, 0-9, `_` and `-`")
    return name


@routes.on("PUT /v1/schedules/{name}", "admin", ScheduleSettings, views.Schedule)
async def put_schedule(ctx: RequestContext, body: ScheduleSettings) -> views.Schedule:
    """Create a schedule, or replace its settings. It keeps the record of its firings."""
    gateway, name = ctx.gateway, _name(ctx)
    await require_finished_upgrade(gateway.store, "a schedule")
    try:
        request = await gateway.submitter.check(body.job, ctx.by)
    except Refused as refused:
        raise Refused(
            refused.status, refused.code, f"job.{refused}", f"job.{refused.field}"
        ) from None
    if not await gateway.store.schedules.get(name):
        counts, _ = await gateway.store.schedules.counts()
        if sum(counts.values()) >= limits.SCHEDULES:
            detail = f"There may be at most {limits.SCHEDULES:,} schedules. Delete one first."
            raise Refused(409, "too_many_schedules", detail)
    settings = body.model_dump(exclude_none=True)
    schedule = Schedule(name=name, **settings, by=ctx.by, definition=request.definition)
    return _view(await gateway.submitter.schedules.put(schedule))


@routes.on("GET /v1/schedules", "read", SchedulesQuery, views.SchedulePage)
async def list_schedules(ctx: RequestContext, query: SchedulesQuery) -> views.SchedulePage:
    """Schedules in order of name. Each has only its latest firing."""
    found = await ctx.gateway.store.schedules.page(query.cursor or "", query.limit + 1)
    page = found[: query.limit]
    cursor = page[-1].name if len(found) > query.limit else None
    return views.SchedulePage(items=[_view(each, firings=1) for each in page], cursor=cursor)


@routes.on("GET /v1/schedules/{name}", "read", reply=views.Schedule)
async def get_schedule(ctx: RequestContext) -> views.Schedule:
    """A schedule, with its next five times and its latest firings."""
    return _view(await ctx.gateway.submitter.schedules.get(_name(ctx)))


@routes.on("DELETE /v1/schedules/{name}", "admin", status=204)
async def delete_schedule(ctx: RequestContext) -> web.Response:
    """Remove a schedule. The jobs that it has started go on."""
    if not await ctx.gateway.store.schedules.delete(name := _name(ctx)):
        raise Refused(404, "schedule_not_found", f"No schedule is named {name}.")
    return web.Response(status=204)


@routes.on("POST /v1/schedules/{name}/pause", "admin", reply=views.Schedule)
async def pause_schedule(ctx: RequestContext) -> views.Schedule:
    """Stop a schedule from firing."""
    return _view(await ctx.gateway.submitter.schedules.pause(_name(ctx), True, ctx.by))


@routes.on("POST /v1/schedules/{name}/resume", "admin", reply=views.Schedule)
async def resume_schedule(ctx: RequestContext) -> views.Schedule:
    """Let a paused schedule fire again. It does not catch up."""
    return _view(await ctx.gateway.submitter.schedules.pause(_name(ctx), False, ctx.by))


@routes.on("POST /v1/schedules/{name}/run", "submit", reply=views.Job, status=202)
async def run_schedule(ctx: RequestContext) -> views.Job:
    """Start a schedule's job now. With an `Idempotency-Key`, a repeat starts nothing."""
    gateway = ctx.gateway
    gateway.bus.require_connection()
    given = ctx.key()
    key = digest(given)[:16] if given else gateway.engine.system.token(16)
    return await gateway.show_one(await gateway.submitter.schedules.run(_name(ctx), ctx.by, key))


def _view(schedule: Schedule, firings: int = limits.FIRINGS_KEPT) -> views.Schedule:
    return views.Schedule(
        name=schedule.name,
        cron=schedule.cron,
        timezone=schedule.timezone,
        job=schedule.job,
        overlap=schedule.overlap,
        paused=schedule.paused,
        status=schedule.status,
        next=list(map(timestamp, rules.upcoming(schedule, UPCOMING))),
        firings=list(map(_firing, schedule.firings[:firings])),
        not_started=schedule.not_started,
        by=schedule.by,
        updated_at=timestamp(schedule.updated_at),
    )


def _firing(firing: Firing) -> views.Firing:
    return views.Firing(
        at=timestamp(firing.at),
        fired_at=timestamp(firing.fired_at),
        outcome=firing.outcome,
        job=firing.job,
        missed=firing.missed,
        error=firing.error,
        by=firing.by,
    )
