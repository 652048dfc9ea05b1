"""Changes and fires schedules. A job is stored in one statement with its schedule's next instant.

That statement needs the schedule's revision, so an instant cannot fire again even after its job has
been deleted.
"""

import contextlib
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from longturn.core.model.events import Failure, JobSubmitted
from longturn.core.model.inputs import SkipFiring
from longturn.core.model.log import timestamp
from longturn.core.model.schedules import Firing, Schedule
from longturn.core.model.state import Job
from longturn.core.rules import schedules as rules
from longturn.core.rules.draft import Refusal
from longturn.engine import media
from longturn.engine.apply import Engine, NoSuchJob
from longturn.engine.submissions import JobRequest, NotAccepted, Submissions
from longturn.service.tracing import Tracing
from longturn.store.schedules import ScheduleChange

LONG_OUTAGE_SECONDS = 3_600  # after one, counting the missed instants is left to a thread


class Schedules:
    """What gateways and runners do to schedules. All of it is safe to race or interrupt."""

    def __init__(self, engine: Engine, submissions: Submissions, tracing: Tracing) -> None:
        self._engine = engine
        self._table = engine.store.schedules
        self._clock = engine.store.clock  # it makes schedules due, and `engine.now()` may lag it
        self._submissions = submissions
        self._tracing = tracing

    async def get(self, name: str) -> Schedule:
        return _existing(name, await self._table.get(name))

    async def put(self, schedule: Schedule) -> Schedule:
        """Create it, or replace its settings and keep its record."""
        return await self._edit(schedule.name, lambda _: schedule)

    async def pause(self, name: str, paused: bool, by: str) -> Schedule:
        return await self._edit(
            name, lambda old: replace(_existing(name, old), paused=paused, by=by)
        )

    async def _edit(self, name: str, edit: Callable[[Schedule | None], Schedule]) -> Schedule:
        while True:
            # In this order, `now` is later than every instant that `old` has fired.
            old, now = await self._table.get(name), await self._clock.read()
            change = self._change(old, rules.changed(old, edit(old), now))
            if await self._table.save(change):
                return change.schedule

    async def run(self, name: str, by: str, key: str) -> Job:
        """Start its job now, even if it is paused. The same `key` again starts nothing."""
        job_id = f"{name}-run-{key}"
        while True:
            schedule = await self.get(name)
            overlap = await self._overlap(schedule)
            if job := await self._engine.store.jobs.load(job_id):
                return job
            if overlap:
                detail = f"{overlap.message} Let it end, cancel it, or set `overlap` to `allow`."
                raise NotAccepted(Refusal("conflict", overlap.code, detail))
            now = await self._clock.read()
            if job := await self._start(schedule, Firing(at=now, fired_at=now, by=by), job_id):
                return job

    async def fire(self, schedule: Schedule, now: float) -> Firing | None:
        """Fire a schedule that is due. None if somebody else has changed it meanwhile."""
        due = partial(rules.due, schedule, now)
        far_behind = now - (schedule.next_at or now) > LONG_OUTAGE_SECONDS
        schedule, firing = await self._engine.system.in_thread(due) if far_behind else due()
        if overlap := await self._overlap(schedule):
            return await self._skip(schedule, replace(firing, outcome="skipped", error=overlap))
        job_id = rules.job_id(schedule, firing.at)
        try:
            if await self._start(schedule, firing, job_id):
                return replace(firing, job=job_id)
            # Or the schedule has changed, and then this refusal is not stored either.
            error = Failure("id_in_use", f"Another job has the id {job_id}.")
        except NotAccepted as refused:
            error = Failure(refused.refusal.code, refused.refusal.message)
        return await self._refuse(schedule, replace(firing, outcome="refused", error=error))

    async def _overlap(self, schedule: Schedule) -> Failure | None:
        if schedule.latest_job is None:
            return None
        return rules.overlap(schedule, await self._engine.store.jobs.load(schedule.latest_job[0]))

    async def _start(self, schedule: Schedule, firing: Firing, job_id: str) -> Job | None:
        request = await self._submissions.accept(*_request(schedule, firing))
        after = rules.started(schedule, firing, job_id, request.nonce)
        return await self._submit(job_id, request, replace(after, definition=request.definition))

    async def _skip(self, schedule: Schedule, firing: Firing) -> Firing | None:
        """The job in the way announces it first, so a crash can repeat that, but not lose it."""
        assert schedule.latest_job
        job_id, nonce = schedule.latest_job
        if rules.must_announce(schedule, firing):
            at, in_a_row = timestamp(firing.at), schedule.not_started + 1
            skip = SkipFiring(schedule=schedule.name, at=at, in_a_row=in_a_row)
            with contextlib.suppress(NoSuchJob):
                if (await self._engine.apply(job_id, skip, nonce)).events:
                    return await self._record(schedule, replace(firing, job=job_id))
            return None  # That job has just ended, so the next try starts a new one.
        return await self._record(schedule, replace(firing, job=job_id))

    async def _refuse(self, schedule: Schedule, firing: Firing) -> Firing | None:
        """It is announced by a job that has failed from the start."""
        assert firing.error
        if not rules.must_announce(schedule, firing):
            return await self._record(schedule, firing)
        job_id = f"{rules.job_id(schedule, firing.at)}-{self._engine.system.token(4)}"
        cause = f"The schedule {schedule.name} cannot start its job. {firing.error.message}"
        failure = Failure(firing.error.code, cause)
        asked, by = _request(schedule, firing)
        request = await self._submissions.fill_in(asked, schedule.definition, by)
        after = rules.not_started(schedule, firing := replace(firing, job=job_id))
        stored = await self._submit(job_id, request, after, failure)
        return firing if stored else None

    async def _record(self, schedule: Schedule, firing: Firing) -> Firing | None:
        change = self._change(schedule, rules.not_started(schedule, firing))
        return firing if await self._table.save(change) else None

    async def _submit(
        self, job_id: str, request: JobSubmitted, after: Schedule, failure: Failure | None = None
    ) -> Job | None:
        """`after` has this firing as its newest, and still has its old revision."""
        engine, named = self._engine, {"gen_ai.agent.name": request.agent}
        with self._tracing.span("invoke_agent", request.agent, job_id, None, named) as span:
            fitted = await media.fit(request.input, engine.system.in_thread, show_files=True)
            task = rules.with_note(after, after.firings[0], fitted)
            request = replace(request, schedule=after.name, traceparent=span.traceparent)
            return await engine.submit(job_id, request, task, self._change(after, after), failure)

    def _change(self, old: Schedule | None, new: Schedule) -> ScheduleChange:
        revised = replace(new, revision=self._engine.system.token(12))
        return ScheduleChange(revised, old.revision if old else None)


def _request(schedule: Schedule, firing: Firing) -> tuple[JobRequest, str]:
    return msgspec.convert(schedule.job, JobRequest), firing.by or f"schedule:{schedule.name}"


def _existing(name: str, schedule: Schedule | None) -> Schedule:
    if schedule is None:
        raise NotAccepted(Refusal("missing", "schedule_not_found", f"No schedule is named {name}."))
    return schedule
