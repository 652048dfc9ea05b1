"""Checks the promises, at every step that stores, publishes, runs a tool or asks the model.

Nothing else can break one. The oracle keeps its own ledger of what tools, people and the model
really did, reads events as plain JSON, and uses none of the core's rules. The fold appears only
where it is the thing being checked.
"""

import re

from msgspec.json import decode

from longturn.core.projections import fold
from tests.simulation import work_oracle
from tests.simulation.experiments import DryOracle
from tests.simulation.ledger import CallRecord, Exchange, JobRecord, task_in
from tests.simulation.memory import MemoryOracle
from tests.simulation.owner_oracle import OwnerOracle
from tests.simulation.policies import (
    APPROVAL_SECONDS,
    CHECK_SECONDS,
    ONCE_SECONDS,
    PENDING,
    SEQUENTIAL,
    TYPED,
    WRITES,
    needs_a_check,
    needs_approval,
)
from tests.simulation.wait_oracle import WaitOracle
from tests.simulation.write_oracle import WriteOracle

CLOCK_ERROR_SECONDS = 30  # a commit can be slow, but a wrong clock is wrong by minutes
BUILT_IN = ("ask_user", "send_to_user", "recall", "delegate", "sleep", "memory", "load_skill")

ENDINGS = ("job.completed", "job.failed", "job.cancelled")


class Oracle:
    def __init__(self, world):
        self._world = world
        self._heads = world.tables.jobs.heads
        self.jobs = {}
        self._by_task = {}
        self._by_tag = {}
        self._keys = {}
        self._require = world.require
        self.messages = []
        self.accepted = set()  # the totals of the answers that the output type has accepted
        self.dry = DryOracle(world)
        self.owners = OwnerOracle(world)
        self.memory = MemoryOracle(world)
        self.waits = WaitOracle(world)
        self.writes = WriteOracle(world)

    # People.

    def on_acknowledged(self, job_id, text=None):
        self._require("P1", job_id in self.jobs, f"{job_id} was acknowledged but is not stored")
        if text and job_id in self.jobs:
            events = self.jobs[job_id].events
            count = sum(e["type"] == "message.received" and e["text"] == text for e in events)
            self._require("P1", count == 1, f"the message {text} is stored {count} times")
            self.messages.append((self.jobs[job_id], text))

    def on_approving(self, job_id, call_id, given, seq):
        self.jobs[job_id].calls[call_id].offered.append((given, seq))

    # Tools.

    def on_tool_start(self, process, tool, given, ctx):
        """The call's record, in which the tool notes what it does."""
        self._world.note(process.name, "runs", tool, given)
        if self.dry.owns(ctx.job_id):
            return self.dry.on_tool_start(tool, given, ctx)
        by_id = self.jobs[ctx.job_id].calls.get(ctx.call_id)
        if (call := by_id if tool in ONCE_SECONDS else self._by_tag.get(given["tag"])) is None:
            return self._world.fail("P4", f"{tool} {given} ran, but no stored turn asked for it")
        self.owners.on_tool_start(call, ctx)
        key = ctx.idempotency_key
        call.starts, call.key = call.starts + 1, call.key or key
        own_key = call.key == key and self._keys.setdefault(key, call) is call
        self._require("P2", own_key, f"{call} has no stable idempotency key of its own")
        self._require("P3", given == call.input, f"{call} ran with {given}, not {call.input}")
        versions = (call.job.version, process.version)
        if tool in SEQUENTIAL:
            calls = list(call.job.calls.values())
            early = [c for c in calls[: calls.index(call)] if c.tool in SEQUENTIAL and not c.result]
            self._require("P3", not early, f"{call} ran before an earlier sequential call ended")
        if needs_approval(tool, given, versions):
            self._require("P3", call.approved, f"{call} ran without approval")
        if needs_a_check(tool, versions):
            passed = any(ok and turn < call.turn for ok, turn, _ in _checks(call))
            self._require("P3", passed, f"{call} ran without its check")
        if tool in WRITES:
            self.writes.on_start(call)
        return call

    def on_reported_running(self, attempts):
        for job_id, call_id, claim in attempts:
            call = None if self.dry.owns(job_id) else self.jobs[job_id].calls.get(call_id)
            if call and call.uncertain_at and call.claimed == claim:
                call.running_at = self._world.clock()

    def _check_result(self, call):
        text = call.result["content"]
        if call.tool in WRITES:
            self.writes.check_result(call)
        elif call.tool not in BUILT_IN and not call.result["is_error"]:
            self._require("P2", self.is_its_answer(call, text), f"{call} never returned {text}")

    def is_its_answer(self, call, text):
        if call.tool in PENDING:
            return self.waits.was_sent(call, text)
        return decode(text) in call.returned

    # The model.

    def on_request(self, process, task, body):
        job, messages = self._by_task[task], body["messages"]
        self._world.note(process.name, "asks the model", job.id, len(messages))
        job.permits[process] -= 1
        self._require("P4", job.permits[process] >= 0, f"{job.id} paid twice for one attempt")
        setup = _setup(body)
        job.setup = job.setup or setup
        self._require("P4", job.setup == setup, f"the prompt or tools of {job.id} changed")
        # A runner that has lost its turn cannot know it at once, and may send an older request.
        if process is job.holder:
            before = job.sent.setdefault(str(messages[0]), [])
            lasting = messages[:-1] if job.asks_for_summary else messages
            same = all(old == new for old, new in zip(before, lasting, strict=False))
            self._require("P4", same, f"{job.id} rewrote what it had sent")
            before += lasting[len(before) :]
        job.exchanges.append(exchange := Exchange(process, messages))
        return exchange

    def on_refresh(self, task, body):
        job = self._by_task[task]
        same = job.setup in (None, _setup(body))
        self._require("P4", same, f"a refresh of {job.id} has another prompt or other tools")

    def _reply_stored(self, job, content):
        whole = [e for e in job.exchanges if e.process is job.holder and e.reply == content]
        self._require("P4", whole, f"{job.id} stored a reply that is not its current attempt's")
        job.holder = None
        if not whole:
            return []
        messages = whole[-1].messages
        replayed = [_without_ids(m["content"]) for m in messages if m["role"] == "assistant"]
        self._require("P4", replayed == job.replies, f"{job.id} did not replay its stored turns")
        said = [block for m in messages if m["role"] == "user" for block in m["content"]]
        results = [block for block in said if block["type"] == "tool_result"]
        calls = [call for name, call in job.calls.items() if name not in job.dropped]
        for call, result in zip(reversed(calls), reversed(results), strict=False):
            text = call.stand_in or call.result["content"].strip()
            told = call.tool == "recall" or text in result["content"]
            self._require("P4", told, f"the model got another result for {call}")
        return said

    # The bus.

    def on_sent(self, message):
        if self._world.is_experimenting:
            self.dry.on_sent(message)
        if self._world.is_owned and not message.subject.startswith("_INBOX"):
            self.owners.check_free_of_secrets(message.data.decode(), message.subject)
        if message.subject.startswith("longturn.events."):
            event = decode(message.data)
            job, seq = self.jobs.get(event["job"]), event["seq"]
            stored = job.events[seq - 1] if job and seq <= len(job.events) else None
            same = stored == {"type": event["type"], **event["data"]}
            self._require("P5", same, f"{message.subject} #{seq} was published but not stored")

    def on_published(self, message):
        if message.subject.startswith("longturn.events."):
            event = decode(message.data)
            self.jobs[event["job"]].published.add(event["seq"])

    # The store.

    def on_commit(self, process, job_id):
        if self.dry.owns(job_id):
            self.dry.on_commit(process, job_id)
            return
        tables, head = self._world.tables, self._heads[job_id]
        definition = tables.definitions.bodies[head.definition]
        entries = tables.log.decisions[job_id][-1]
        events = [decode(entry.line) for entry in entries]
        job = self.jobs.get(job_id) or self._admit(job_id, events[0])
        job.stops_in_commit = events[-1]["type"] in ("job.cancelled", "message.received")
        for entry, event in zip(entries, events, strict=True):
            self._world.note(process.name, "stores", job_id, entry.seq, entry.line)
            self._world.counts[event["type"]] += 1
            job.events.append(event)
            job.version, error = definition.agent.instructions, entry.at - self._world.clock()
            on_time = abs(error) < CLOCK_ERROR_SECONDS
            self._require("P3", on_time, f"{job_id} has an event whose time is {error:.0f} s off")
            self._require("P5", entry.seq == len(job.events), f"{job_id} has a gap or a fork")
            if event["type"].startswith("hook."):
                self._read_hook_event(job, event)
            elif "call_id" in event:
                self._read_call_event(job, event, entry.at)
            else:
                self._read_job_event(job, event, process)
                self.waits.read_job_event(job, event, entry.at)
            self.writes.on_event(event)
            self.owners.read(job, event)
            self.memory.read(job, event)
            if job.folded:
                job.folded = fold.evolve(job.folded, entry.event(), entry.at, definition)
            else:
                job.folded = fold.begin(job_id, entry.event(), entry.at)
            for listener in self._world.on_event:
                listener(job_id, event)
        self._require("P5", job.folded == head, f"the state of {job_id} is not its log's fold")
        self.writes.after_commit(job)
        self.owners.after_commit(job)
        self.memory.after_commit()
        work_oracle.check_rows(self._world, head)
        job.stored_at = self._world.clock()
        for call in head.calls.values():
            self._world.reach(f"a call is {call.stage}")

    def _admit(self, job_id, event):
        root = self.jobs[event["parent"]["job"]].root if "parent" in event else None
        task = task_in(event.get("sent", event["input"]))
        promise = "P11" if "schedule" in event else "P1"
        self._require(promise, task not in self._by_task, f"{job_id} repeats a job")
        self.jobs[job_id] = self._by_task[task] = job = JobRecord(job_id, [])
        job.root = root or job
        job.doubts = job.root.doubts
        return job

    def _read_job_event(self, job, event, process):
        match event["type"]:
            case "turn.started":
                fresh = event["turn"] == job.turns + 1 and not job.holder and not job.ended
                self._require("P4", fresh, f"{job.id} starts a turn that is not due")
                self.writes.check_turn(job)
                job.holder, job.exchanges = process, []
                job.asks_for_summary = event.get("summary", {}).get("by_turn", False)
                job.permits[process] += 1
            case "turn.completed":
                job.heard |= {b.get("text") for b in self._reply_stored(job, event["content"])}
                job.turns += 1
                job.replies += filter(None, [_as_replayed(event["content"])])
            case "context.compacted":
                reply = event["content"] or _summary_in(event["sent"])
                said = {block.get("text") for block in self._reply_stored(job, reply)}
                job.heard |= said & job.late_results  # as other results, they may be summarized
                job.replies = [_without_ids(event["content"])] if event["content"] else []
            case "turn.retried" | "turn.interrupted":
                job.holder = None
            case "context.trimmed" if event.get("abandon"):
                # A message after a dead end drops the paused replies that could not be continued.
                kept = job.turns
                while job.replies and any(b["type"] == "server_tool_use" for b in job.replies[-1]):
                    job.replies.pop()
                    kept -= 1
                job.dropped |= {name for name, call in job.calls.items() if call.turn > kept}
                job.sent.clear()
            case "context.trimmed":
                # The API refused the newest messages, so those alone may change.
                for messages in job.sent.values():
                    while messages and messages[-1]["role"] == "user":
                        messages.pop()
            case "job.resumed":
                job.ended = False
            case kind if kind in ENDINGS:
                job.ended = True
                self.writes.check_report(job, event)
                if kind == "job.completed" and job.events[0]["agent"] == TYPED:
                    accepted = event["output"]["total"] in self.accepted
                    self._require("output", accepted, f"the type never accepted {event['output']}")
            case "job.checkin":
                self.writes.check_report(job, event)

    def _read_hook_event(self, job, event):
        write = job.calls.get(event["call_id"].partition("-")[0])
        if event["type"] == "hook.retried" and write:
            write.failed_reconciles += event["cause"] != "not_yet"
        if how := event.get("cause") or event.get("outcome"):
            self._world.reach(f"{'reconcile' if write else 'validator'}: {how}")

    def _read_call_event(self, job, event, at):
        if event["type"] == "tool.requested":
            fields = (event["call_id"], event["tool"], event["input"], job.turns, len(job.doubts))
            job.calls[event["call_id"]] = call = CallRecord(job, *fields, self._world.clock())
            self._by_tag[call.input.get("tag")] = call
        call = job.calls[event["call_id"]]
        match event["type"]:
            case "approval.requested":
                call.approved, call.asked_at, call.shown = False, at, event.get("reason", "")
                call.asked_seq = len(job.events)
            case "approval.decided" if event["decision"] == "approved":
                call.approved, call.input = True, event.get("input", call.input)
                self._require(
                    "P3",
                    (call.input, call.asked_seq) in call.offered,
                    f"nobody approved this request of {call}",
                )
                in_time = call.tool != "wire" or at <= call.asked_at + APPROVAL_SECONDS
                self._require("P3", in_time, f"{call} was approved after it expired")
            case "tool.started":
                self._check_claim(call, event["claim"], at)
            case "tool.completed":
                self._require("P2", not call.result, f"{call} has two results")
                call.result = event
                self._check_result(call)
                if call.tool == "check":
                    ok = not event["is_error"] and decode(event["content"])["ok"]
                    job.checks.append((call.input.get("item"), ok, job.turns, at))
            case "message.sent":
                self._require("P6", event["text"] == call.input["text"], "a message was altered")
        self.waits.read(call, event, at)
        if call.tool in WRITES:
            self.writes.read(call, event, at)

    def _check_claim(self, call, claim, at):
        job = call.job
        self._require("P2", not call.claimed, f"{call} was claimed twice")
        self._require("P3", not job.ended, f"{call} was let start after its job had ended")
        call.claimed = claim
        if needs_a_check(call.tool, [job.version]):
            ok, _, checked_at = [(False, 0, 0), *_checks(call)][-1]
            fresh = ok and at - checked_at <= CHECK_SECONDS
            self._require("P3", fresh, f"the latest check for {call} failed or is too old")


def _setup(body):
    return [block["text"] for block in body.get("system", ())], body["tools"]


def _checks(call):
    return [check for item, *check in call.job.checks if item == call.input["item"]]


def _summary_in(sent):
    """The reply to a plain request for a summary, which is stored inside a user's message."""
    summary = re.match("<summary>.*</summary>", sent[0]["text"], re.S)[0]
    return [{"type": "text", "text": summary}]


def _without_ids(blocks):
    return [{k: v for k, v in block.items() if k != "id"} for block in blocks]


def _as_replayed(blocks):
    kept = [block for block in blocks if block.get("text", "text").strip()]
    while kept and kept[-1]["type"] == "thinking":
        kept.pop()
    return _without_ids(kept)
