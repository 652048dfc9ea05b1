"""Publishes on the bus what follows from a commit. The outbox relay resends whatever is lost."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence

from longturn.bus import subjects
from longturn.bus.connection import Bus, Outgoing
from longturn.bus.messages import CallMessage, CancelCall, WorkDue, call_key
from longturn.bus.topology import Topology
from longturn.core import limits
from longturn.core.decide import Decision
from longturn.core.model.definition import SKILLS_ROOT, Definition
from longturn.core.model.inputs import CallEnded, Cancel, ClaimCall, Input, SendMessage
from longturn.core.model.log import Entry, cloud_event, event_id
from longturn.core.model.state import Job
from longturn.core.model.values import encode
from longturn.core.model.work import CallWork, Kind, PublishWork, WorkItem
from longturn.core.model.writes import Changes
from longturn.core.rules.calls import alone_seconds
from longturn.engine import stalls
from longturn.engine.callbacks import Callback
from longturn.service.errors import Unavailable
from longturn.store import Store
from longturn.store.stalls import Subject

log = logging.getLogger(__name__)

RESEND_SECONDS = 3.0
LONGEST_RESEND_SECONDS = 600.0
UNANSWERED_SECONDS = 2.0  # less than the time until a call is resent again
WARNING_SECONDS = 60.0
CLOUD_EVENT = "application/cloudevents+json"

_WAKEUP_SUBJECTS: dict[Kind, str] = {
    "turn": subjects.TURN_READY,
    "recall": subjects.WORK_DUE,
    "link": subjects.WORK_DUE,
    "notice": subjects.NOTIFICATION_DUE,
}


class Outbox:
    """Publishes without waiting, and collects JetStream's acknowledgements for `flush_acks`."""

    def __init__(self, store: Store, bus: Bus, topology: Topology, lease_seconds: float) -> None:
        self._store = store
        self._bus = bus
        self._topology = topology
        self._lease = lease_seconds
        self._published: list[PublishWork] = []
        self._resent: list[CallWork] = []
        self._unanswered: dict[CallWork, float] = {}  # resent calls, with when they were sent
        self._refused: dict[CallWork, str] = {}  # resent calls, with JetStream's reason
        self._clock = asyncio.get_running_loop().time
        self._warn_at = 0.0
        self._withdrawn: list[str] = []  # the subjects of calls that nobody waits for any more
        self._woken: list[str] = []  # the keys that parked calls need not wait for any more

    def due_in(self, item: WorkItem, now: float) -> float:
        """Seconds until this new work item is due, unless something removes it first."""
        if item.holder:
            return self._lease
        if item.not_before > now:
            return item.not_before - now
        if isinstance(item, CallWork):
            return self._lease
        return RESEND_SECONDS if isinstance(item, PublishWork) else 0.0

    async def send_calls(self, decision: Decision, definition: Definition) -> bool:
        """Queue the calls that a stored decision has made ready. False if there are none."""
        calls = [item for item in _ready(decision) if isinstance(item, CallWork)]
        for item in calls:
            secret = await self._store.database_id.secret()
            call = _call(decision.job, definition, item.call_id, secret, resent=False)
            await self._bus.publish(call.subject, call.payload)
        return bool(calls)

    async def publish(
        self,
        before: Job | None,
        decision: Decision,
        entries: Sequence[Entry],
        happened: Input | None,
    ) -> None:
        """Publish all else that follows from a stored decision."""
        job = decision.job
        if decision.changes:
            self.wake(decision.changes)
        await (self._publish_dry if job.dry_run else self.publish_events)(
            job.id, job.nonce, entries
        )
        kinds = [item.kind for item in _ready(decision)]
        if before and before.place is not None and job.place is None:
            kinds.append("turn")  # another job of its owner's may start now
        for subject in dict.fromkeys(map(_WAKEUP_SUBJECTS.get, kinds)):
            if subject:
                due = WorkDue(job=job.id, seq=job.seq, has_targets=bool(job.notify))
                await self._bus.publish(subject, encode(due))
        if before and before.turn.runner and isinstance(happened, Cancel | SendMessage):
            await self._bus.publish(subjects.runner(before.turn.runner, "changed"), job.id.encode())
        # An executor that ended or claimed a call learns the outcome from the reply.
        answered = happened.call_id if isinstance(happened, CallEnded | ClaimCall) else None
        for item in decision.removed:
            if isinstance(item, CallWork) and item.call_id != answered:
                await self._withdraw(job, item)

    def wake(self, changes: Changes) -> None:
        """Call this after storing them. If the wakeup is lost, parked calls look by themselves."""
        self._woken += changes.woken_keys

    async def publish_events(self, job_id: str, nonce: str, entries: Sequence[Entry]) -> None:
        """Publish the events of one decision. Its outbox entry is removed once all are stored."""
        messages = [
            Outgoing(
                subjects.event(job_id, entry.type),
                cloud_event(job_id, nonce, entry, limits.BUS_MESSAGE_BYTES),
                {"Nats-Msg-Id": event_id(nonce, entry.seq), "Content-Type": CLOUD_EVENT},
            )
            for entry in entries
        ]
        done = PublishWork(job=job_id, seq=entries[0].seq)
        await self._bus.store(messages, lambda: self._published.append(done), self._warn_of_events)

    async def _publish_dry(self, job_id: str, nonce: str, entries: Sequence[Entry]) -> None:
        """No stream has them, so not even a consumer of a whole stream can act on one."""
        for entry in entries:
            event = cloud_event(job_id, nonce, entry, limits.BUS_MESSAGE_BYTES)
            await self._bus.publish(subjects.event(job_id, entry.type, dry=True), event)

    async def resend_call(self, item: CallWork, job: Job, definition: Definition) -> None:
        """A call's first publication asks for no answer, so only this finds that it is refused."""
        secret = await self._store.database_id.secret()
        message = _call(job, definition, item.call_id, secret, resent=True)

        def confirm() -> None:
            self._unanswered.pop(item, None)
            self._resent.append(item)

        def refuse(reason: str) -> None:
            self._unanswered.pop(item, None)
            self._refused[item] = reason

        self._unanswered.setdefault(item, self._clock())
        await self._bus.store([message], confirm, refuse)

    async def flush_acks(self) -> None:
        """Record what JetStream has acknowledged since last time, in one statement for all jobs."""
        published, self._published = self._published, []
        resent, self._resent = self._resent, []
        withdrawn, self._withdrawn = self._withdrawn, []
        woken, self._woken = self._woken, []
        await self._store.work_queue.wake(woken)
        await self._store.work_queue.finish(published)
        await self._store.work_queue.postpone(resent, self._lease, LONGEST_RESEND_SECONDS)
        if resent:
            await self._store.stalls.clear([Subject.of(call) for call in resent])
        await self._report_unqueued()
        try:
            for subject in withdrawn:
                await self._topology.purge(subjects.TOOLS_STREAM, subject)
        except Unavailable:
            # Harmless: such a call only reads, or is refused at its claim.
            log.info("withdrawn_calls_left_queued")

    async def purge_events(self, job_id: str) -> None:
        await self._topology.purge(subjects.EVENTS_STREAM, subjects.event(job_id, ">"))

    async def _report_unqueued(self) -> None:
        refused, self._refused = self._refused, {}
        for call, sent_at in list(self._unanswered.items()):
            if self._clock() > sent_at + UNANSWERED_SECONDS:
                del self._unanswered[call]
                refused[call] = "JetStream did not answer"
        by_detail = defaultdict(list)
        for call, reason in refused.items():
            detail = f"NATS does not accept a call for the pool {call.pool}: {reason}."
            by_detail[detail].append(Subject.of(call))
        for detail, calls in by_detail.items():
            await stalls.report(self._store, calls, "not_queued", detail)

    def _warn_of_events(self, reason: str) -> None:
        if self._clock() >= self._warn_at:
            self._warn_at = self._clock() + WARNING_SECONDS
            log.warning("events_refused", extra={"cause": reason})

    async def _withdraw(self, job: Job, call: CallWork) -> None:
        cancel = CancelCall(nonce=job.nonce, call_id=call.call_id, dispatch=call.dispatch)
        await self._bus.publish(subjects.cancel(call.pool), encode(cancel))
        key = call_key(job.nonce, call.call_id, call.dispatch)
        self._withdrawn.append(subjects.call(call.pool, key))


def _ready(decision: Decision) -> list[WorkItem]:
    return [w for w in decision.added if not w.holder and w.not_before <= decision.job.updated_at]


def skills_file(job: Job) -> str:
    """The name under which a tool with a workspace can fetch the files of the job's skills."""
    return f"{SKILLS_ROOT}/{job.definition}"


def _call(job: Job, definition: Definition, call_id: str, secret: bytes, resent: bool) -> Outgoing:
    call = job.call(call_id)
    spec = call and definition.runnable(call.tool)
    assert call
    assert spec
    small = len(encode(call.input)) <= limits.BUS_MESSAGE_BYTES
    has_skills = spec.workspace and definition.agent.skills
    message = CallMessage(
        job=job.id,
        nonce=job.nonce,
        call_id=call.id,
        dispatch=call.dispatch,
        agent=job.agent,
        tool=call.tool,
        input=call.input if small else None,
        attempt=call.attempt,
        of=call.of,
        callback_path=Callback(job.id, job.nonce, call.of or call.id).path(secret),
        idempotency_key=f"{job.nonce}-{call.of or call.id}",
        needs_approval=spec.approval == "always",
        approved=call.approved,
        # A plain read skips the claim, unless it may be running already or be killing executors.
        must_claim=job.dry_run or resent or call.losses > 0 or not spec.is_plain_read,
        timeout=spec.timeout,
        identity=spec.identity,
        metadata=job.metadata,
        owner=job.owner,
        dry_run=job.dry_run,
        files=(*job.files, skills_file(job)) if has_skills else tuple(job.files),
        traceparent=job.traceparent,
        alone_seconds=alone_seconds(call),
    )
    return Outgoing(subjects.call(spec.pool, message.key), encode(message))
