"""Starts a job, whether its request came over HTTP or on the bus."""

import re

import msgspec
from msgspec.structs import replace

from longturn.core import limits
from longturn.core.model.events import CallRecorded, JobSubmitted, Origin
from longturn.core.model.log import seconds_of
from longturn.core.model.state import Job
from longturn.core.model.values import digest
from longturn.engine import job_secrets, media
from longturn.engine.apply import Engine
from longturn.engine.prices import Prices
from longturn.engine.schedules import Schedules
from longturn.engine.submissions import JobRequest, NotAccepted, Submissions
from longturn.service.system import System
from longturn.service.tracing import Tracing
from longturn_gateway import targets
from longturn_gateway.http.bodies import Submission
from longturn_gateway.http.problems import Refused
from longturn_gateway.settings import GatewaySettings
from longturn_gateway.upgrade import require_finished_upgrade

_TRACEPARENT = re.compile(r"00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Submitter:
    """Checks a submission, fills in its agent's defaults, and stores the job."""

    def __init__(
        self,
        engine: Engine,
        settings: GatewaySettings,
        default_model: str,
        prices: Prices,
        tracing: Tracing,
    ) -> None:
        self.default_model = default_model
        self.submissions = Submissions(engine, default_model, prices)
        self.schedules = Schedules(engine, self.submissions, tracing)
        self._engine = engine
        self._tracing = tracing
        self._settings = settings

    async def submit(
        self, job_id: str, body: Submission, by: str | None, traceparent: str | None
    ) -> tuple[Job, bool]:
        """The job, and whether it is new. The same id and body again make no second one."""
        given = traceparent if _TRACEPARENT.fullmatch(traceparent or "") else None
        named = {"gen_ai.agent.name": body.agent}
        with self._tracing.span("invoke_agent", body.agent, job_id, given, named) as span:
            return await self._submit(job_id, body, by, span.traceparent or given)

    async def _submit(
        self, job_id: str, body: Submission, by: str | None, traceparent: str | None
    ) -> tuple[Job, bool]:
        engine = self._engine
        request = replace(
            await self.check(body, by),
            request_digest=await _digest(engine.system, body),
            traceparent=traceparent,
            start_at=await self._start_at(body.start_at),
        )
        recorded: list[CallRecorded] = []
        if body.recording and not body.dry_run:
            raise Refused.invalid("recording", "only a dry run takes one. Set `dry_run`")
        if body.recording:
            request = replace(request, forked_from=Origin(body.recording.job, 1))
            recorded = [CallRecorded(**dict(call)) for call in body.recording.calls]
        try:
            secrets = job_secrets.seal(engine, body.secrets)
        except NotAccepted as why:
            raise Refused.by_rule(why.refusal) from None
        fitted = await media.fit(body.input, engine.system.in_thread, show_files=True)
        while True:
            if job := await engine.submit(
                job_id, request, fitted, secrets=secrets, recorded=recorded
            ):
                return job, True
            if job := await engine.store.jobs.load(job_id):
                break
        if job.request_digest != request.request_digest:
            detail = f"A job with the id {job_id} exists, and was submitted with another body."
            raise Refused(409, "id_in_use", detail, "id")
        return job, False

    async def _start_at(self, given: str | None) -> str | None:
        """None if that time has come already."""
        if given is None:
            return None
        await require_finished_upgrade(self._engine.store, "`start_at`")
        await self._engine.time.refresh()
        ahead = seconds_of(given) - self._engine.now()
        if ahead > limits.LONGEST_WAIT_SECONDS:
            raise Refused.invalid("start_at", "at most 366 days ahead")
        return given if ahead > 0 else None

    async def check(self, body: Submission, by: str | None) -> JobSubmitted:
        """The first event of the job that it would start now."""
        await targets.check(self._engine.store, self._settings, body.notify or [])
        for name in ("owner", "instructions", "tools", "secrets", "rubric", "dry_run"):
            if getattr(body, name) not in (None, False):
                await require_finished_upgrade(self._engine.store, f"`{name}`")
        try:
            return await self.submissions.accept(msgspec.convert(dict(body), JobRequest), by)
        except NotAccepted as why:
            raise Refused.by_rule(why.refusal) from None


async def _digest(system: System, body: Submission) -> str:
    size = (
        len(body.input)
        if isinstance(body.input, str) and not body.recording
        else limits.REQUEST_BYTES
    )
    return await system.compute(
        size, lambda: digest(body.model_dump(exclude={"id", "secrets"}, exclude_none=True))
    )
