"""Counts and logs events as they are committed, so each is counted once across all replicas."""

import logging

from prometheus_client import CollectorRegistry, Counter, Histogram

from longturn.core.model import events as ev
from longturn.core.model.state import Job
from longturn.core.model.writes import Changes, Verdict
from longturn.engine.apply import Change, Engine
from longturn.service.metrics import SECONDS, Bounded, series

log = logging.getLogger(__name__)

TOKEN_KINDS = ("input", "output", "cache_write", "cache_read")


class EventMetrics:
    """The metrics that come from events. Attach it with `listen_to`."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(f"longturn_{name}", help_text, labels, registry=registry)

        self._submitted = counter("jobs_submitted", "Jobs started.", "agent")
        self._ended = counter("jobs_ended", "Endings of jobs.", "agent", "status")
        self._failures = counter("job_failures", "Failures of jobs, by error code.", "code")
        self._turns = counter("turns", "Model turns stored.", "model")
        self._turn_retries = counter("turn_retries", "Attempts at a turn abandoned.", "cause")
        self._tokens = counter("tokens", "Tokens reported by the API.", "model", "kind")
        self._cost = counter(
            "cost_dollars", "Dollars spent, where a price is known.", "agent", "model"
        )
        self._calls = counter("tool_calls", "Results of tool calls.", "tool", "result")
        self._call_retries = counter("tool_retries", "Calls queued again.", "cause")
        self._uncertain = counter("uncertain_calls", "Writes that may have taken effect.")
        self._settled = counter(
            "uncertain_calls_settled", "Verdicts on uncertain writes.", "source", "happened"
        )
        self._contradicted = counter("verdicts_contradicted", "Verdicts that proved to be wrong.")
        self._repeats = counter("once_repeats", "Calls whose identity was taken.", "result")
        self._released = counter("identities_released", "Identities that an operator freed.")
        self._hooks = counter("hook_calls", "Endings of hooks.", "hook", "outcome")
        self._parked = counter("waits", "Calls that began to sleep or to await a signal.", "kind")
        self._signalled = counter("signalled_calls", "Results that came from outside.", "source")
        self._detached = counter("background_calls", "Calls that went on in the background.")
        self._expired_questions = counter("questions_expired", "Questions that nobody answered.")
        self._approvals = counter("approvals", "Approvals closed.", "decision")
        self._compactions = counter("compactions", "Contexts replaced by a summary.")
        self._notes = counter("notes", "Nudges, repairs and warnings to the model.", "reason")
        self._forks = counter("forks", "Forks and replays of jobs.", "dry_run")
        self._dry_calls = counter("dry_calls", "Calls that a dry run did not run.", "result")
        self._redefined = counter("jobs_redefined", "Moves of a job to a newer definition.")
        self._grades = counter("grades", "Grades of answers.", "agent", "result")
        self._remembered = counter("memory_edits", "Edits of memory by jobs.", "agent", "command")
        self._refreshes = counter("cache_refreshes", "Refreshes of the prompt cache.", "model")
        self._resumed = counter("turns_resumed", "Replies that were cut, and are continued.")
        self._turn_seconds = Histogram(
            "longturn_turn_duration_seconds",
            "From the start of a turn's last attempt to its stored reply.",
            ["model", "effort"],
            buckets=SECONDS,
            registry=registry,
        )
        self._agent, self._model, self._tool, self._cause = (Bounded() for _ in range(4))
        # A series that first appears at 1 is missed by `increase`, and so by alerts.
        for cause in ("failed", "timeout", "lease_lost", "unavailable"):
            self._call_retries.labels(cause)
        for cause in (
            "lease_lost",
            "stalled",
            "stream_cut",
            "overloaded_error",
            "rate_limit_error",
        ):
            self._turn_retries.labels(cause)

    def listen_to(self, engine: Engine) -> None:
        engine.listeners.append(self)
        engine.jobless_listeners.append(self._count_jobless)

    def _count_jobless(self, changes: Changes, earlier: Verdict | None) -> None:
        for verdict in filter(None, changes.concluded.values()):
            self._settled.labels(verdict.source, str(verdict.happened).lower()).inc()
            if earlier and earlier.happened != verdict.happened:
                self._contradicted.inc()
        self._released.inc(sum(change.status == "released" for change in changes.identities))

    def __call__(self, change: Change) -> None:
        for event in change.decision.events:
            self._count(event, change)

    def _count(self, event: ev.Event, change: Change) -> None:
        job = change.decision.job
        before = change.before or job
        match event:
            case ev.TurnCompleted():
                model = self._model(before.model)
                series(self._turns, model).inc()
                series(self._turn_seconds, model, job.effort).observe(
                    job.updated_at - before.turn.since
                )
                self._charge(before, event.usage, event.cost_usd)
            case ev.GradeCompleted():
                self._grades.labels(self._agent(job.agent), event.grade.result).inc()
                self._charge(before, event.usage, event.cost_usd)
            case ev.JobRedefined():
                self._redefined.inc()
            case ev.ToolCompleted(dry=str(result)):
                self._dry_calls.labels(result).inc()
            case ev.ToolCompleted():
                tool = event.tool if change.definition.offered(event.tool) else "unknown"
                series(self._calls, self._tool(tool), "error" if event.is_error else "ok").inc()
                if event.repeat_of:
                    self._repeats.labels("refused" if event.is_error else "repeated").inc()
            case ev.JobSubmitted():
                self._submitted.labels(self._agent(job.agent)).inc()
                if event.forked_from:
                    self._forks.labels(str(event.dry_run).lower()).inc()
                log.info("job_submitted", extra={"job": job.id, "agent": job.agent})
            case ev.JobCompleted() | ev.JobFailed() | ev.JobCancelled():
                self._end(job)
            case ev.CacheRefreshed():
                self._refreshes.labels(self._model(job.model)).inc()
                self._charge(before, event.usage, event.cost_usd)
            case ev.TurnRetried(resumption=ev.Resumption()):
                self._resumed.inc()
                self._charge(before, event.usage, event.cost_usd)
            case ev.TurnRetried():
                self._turn_retries.labels(self._cause(event.cause)).inc()
                self._charge(before, event.usage, event.cost_usd)
                about = {"job": job.id, "cause": event.cause, "request_id": event.request_id}
                log.warning("turn_retried", extra=about)
            case ev.TurnInterrupted():
                self._charge(before, event.usage, event.cost_usd)
            case ev.ContextCompacted():
                self._compactions.inc()
                self._charge(before, event.usage, event.cost_usd)
            case ev.ToolRetried():
                self._call_retries.labels(event.cause).inc()
                log.warning("tool_retried", extra={**_about(job, event), "cause": event.cause})
            case ev.ApprovalDecided():
                self._approvals.labels(event.decision).inc()
                decided = {"decision": event.decision, "by": event.by}
                log.info("approval_decided", extra={**_about(job, event), **decided})
            case ev.MemoryChanged():
                self._remembered.labels(self._agent(job.agent), event.command).inc()
            case ev.QuestionExpired():
                self._expired_questions.inc()
            case ev.NoteAdded():
                self._notes.labels(event.reason).inc()
            case ev.ToolEvent():
                self._count_call(job, event)

    def _count_call(self, job: Job, event: ev.ToolEvent) -> None:
        match event:
            case ev.ToolUncertain():
                self._uncertain.inc()
                log.warning("tool_uncertain", extra=_about(job, event))
            case ev.ToolEscalated():
                log.warning("tool_escalated", extra=_about(job, event))
            case ev.ToolResolved():
                self._settled.labels(event.source, str(event.happened).lower()).inc()
                verdict = {"happened": event.happened, "source": event.source, "by": event.by}
                log.info("tool_resolved", extra={**_about(job, event), **verdict})
            case ev.ToolLate():
                self._settled.labels("late_answer", str(not event.is_error).lower()).inc()
            case ev.ToolContradicted():
                self._contradicted.inc()
                log.error("verdict_contradicted", extra=_about(job, event))
            case ev.ToolParked(kind="once"):
                self._repeats.labels("waited").inc()
            case ev.ToolParked():
                self._parked.labels(event.kind).inc()
            case ev.ToolSignalled():
                self._signalled.labels(event.source).inc()
            case ev.ToolDetached():
                self._detached.inc()
            case ev.IdentityReleased():
                self._released.inc()
                log.info("identity_released", extra={**_about(job, event), "by": event.by})
            case ev.HookRetried() if event.cause != "not_yet":
                self._call_retries.labels(event.cause).inc()
                log.warning("hook_retried", extra={**_about(job, event), "cause": event.cause})
            case ev.HookCompleted():
                self._hooks.labels(self._tool(event.tool), event.outcome).inc()

    def _end(self, job: Job) -> None:
        self._ended.labels(self._agent(job.agent), job.status).inc()
        code = job.error and job.error.code
        if code:
            self._failures.labels(self._cause(code)).inc()
        log.info("job_ended", extra={"job": job.id, "status": job.status, "code": code})

    def _charge(self, job: Job, usage: ev.Usage | None, cost_usd: float | None) -> None:
        if usage is None:
            return
        model = self._model(job.model)
        for kind, field in zip(TOKEN_KINDS, usage.__struct_fields__, strict=True):
            series(self._tokens, model, kind).inc(max(getattr(usage, field), 0))
        series(self._cost, self._agent(job.agent), model).inc(max(cost_usd or 0.0, 0.0))


def _about(job: Job, event: ev.ToolEvent) -> dict[str, str]:
    return {"job": job.id, "call_id": event.call_id, "tool": event.tool}
