"""What the running services really send and accept, against the published documents."""

import asyncio
import contextlib
import json
import threading
from datetime import UTC, datetime, timedelta
from unittest import mock
from urllib.parse import urlsplit

from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from longturn import File, Pending, ToolContext, tool
from longturn.bus.subjects import WAKEUP_CONSUMERS
from longturn.core import limits
from longturn.core.model.cache import TIMINGS, Timing
from longturn.declare.tools import FunctionTool
from longturn.testing import verdict
from longturn_gateway.http.openapi import EVENT_TYPES, STREAMED
from longturn_gateway.routes import owners
from longturn_simulator import Call, HttpError, Pause, Reply, StreamError, Thinking
from tests.contracts.published import Bus, Document, Http
from tests.owners.steps import KEY
from tests.schedules import steps as schedules
from tests.services.agents import Gate, agent, charging, frames
from tests.services.bank import Bank, refunding, unsettled
from tests.support.waiting import until

LARGE = "word " * (limits.BUS_MESSAGE_BYTES // 5 + 1000)


def vague(ctx: ToolContext):
    if ctx.attempt == 1:
        raise ConnectionError("the line dropped")


class Tour:
    """Jobs that between them use every route, subject and type of event."""

    def __init__(self, stack):
        self.stack = stack
        self.gate = Gate()
        self.answer_late = threading.Event()
        self.streamed = []
        self.callbacks = {}
        self.bank = Bank("wait, then refuse after", once=True, reconcile=vague, timeout=0.2)

    def agent(self):
        @tool(effect="read")
        def copy(text: str) -> File:
            """Hand the text back as a file."""
            return File("copy.txt", text.encode())

        @tool(effect="read")
        def flaky(ctx: ToolContext) -> str:
            """Fail once."""
            if ctx.attempt == 1:
                raise ConnectionError("the line dropped")
            return "word " * 1000

        @tool(approval=False, timeout=0.2)
        def wire() -> str:
            """Answer too late."""
            self.answer_late.wait(120)
            return "Wired."

        @tool(approval=False, background=True)
        def deploy(key: str, ctx: ToolContext) -> Pending:
            """Leave the result to another system."""
            self.callbacks[key] = urlsplit(ctx.callback_url).path
            return Pending(key, 3_600)

        class Keeping(FunctionTool):
            has_workspace = True  # so that its executor sweeps

        copy = Keeping(copy, effect="read")
        tools = [copy, flaky, wire, charging()[0], self.gate.tool, deploy, self.bank.refund]
        return agent(*tools, subagents=[agent(name="helper", question_timeout=0.01)], memory=True)

    def script(self):
        charge, ask = Call("charge", {"amount": 1}), Call("ask_user", {"question": "Why?"})
        delegate = Call("delegate", {"agent": "helper", "task": "help"})
        note = {"path": "/memories/a"}
        replies = {
            "people": [Reply(Call("send_to_user", {"text": "Hi."}), charge, charge, ask)],
            "large": [Reply(Call("copy", {"text": LARGE}), usage={"output_tokens": 1})],
            "faults": [
                Reply("Well", fault=StreamError(after=1)),
                Reply(Call("flaky"), Call("wire"), delegate),
                HttpError(400, message="prompt is too long: 300000 tokens > 200000 maximum"),
            ],
            "watched": [Reply(Thinking("Hm."), "So", Pause(asyncio.Event())), Reply(Call("slow"))],
            "refund": [refunding()],
            "refund again": [refunding()],
            "remember": [
                Reply(*(Call("memory", note | {"command": c}) for c in ("view", "delete")), ask)
            ],
            "help": [Reply(ask)],
            "waiting": [Reply(*(Call("deploy", {"key": key}) for key in "abc"))],
            "limited": [Reply(Call("copy", {"text": "a"}))],
        }

        def script(request):
            if request.grading:
                return verdict(satisfied=True)
            if request.compacting:
                return "A summary."
            if request.first_text.startswith("Ask."):
                return Reply(ask)
            left = replies.get(request.first_text.partition("\n")[0])
            return left.pop(0) if left else "Done."

        return script

    async def take(self):
        await self.stack.start(self.agent(), self.script(), lease_seconds=4, secret_key=KEY)
        try:
            await asyncio.gather(self.people(), self.faults(), self.watched(), self.limited())
            await self.writes()
        finally:
            self.bank.go.set()
            self.answer_late.set()
        await self.large()
        await self.waiting()
        await self.scheduled()
        await self.owners()
        await self.forks()
        await self.memory()
        await self.lists_and_refusals()
        await self.removed_agent()
        await self.stack.runner.stop()  # The executor's next heartbeat is then for any runner.

    async def people(self):
        stack, nats = self.stack, await self.stack.nats()
        body = {"agent": "agent", "input": "people", "id": "people", "check_in_seconds": 1}
        await nats.request("longturn.jobs.submit", json.dumps(body).encode(), timeout=60)
        await until(lambda: self.exists("people"))
        await stack.seen("people", "job.checkin")
        decisions = {
            "c2/approve": {"input": {"amount": 2}},
            "c3/deny": {"reason": "No."},
            "c4/answer": {"text": "Because."},
        }
        for decision, given in decisions.items():
            await until(lambda decision=decision: self.is_asked(decision[:2]))
            await stack.post(f"/v1/jobs/people/calls/{decision}", **given)
        await stack.at_rest("people")
        await nats.publish("longturn.jobs.submit", json.dumps(body | {"input": "x"}).encode())

    async def is_asked(self, call_id):
        return any(
            each["call_id"] == call_id for each in (await self.stack.get("/v1/inbox"))["items"]
        )

    async def exists(self, job_id):
        return (await self.stack.call("GET", f"/v1/jobs/{job_id}"))[0] == 200

    async def faults(self):
        job = await self.stack.run(input="faults")
        self.answer_late.set()
        await self.stack.seen(job["id"], "tool.late")
        await self.stack.post(f"/v1/jobs/{job['id']}/messages", text="And?", id="m1")
        await self.stack.at_rest(job["id"])

    async def watched(self):
        stack = self.stack
        path = f"/v1/jobs/{await stack.submit(input='watched')}"

        async def watch():
            accept = {"Accept": "text/event-stream"}
            async with stack.http.get(f"{stack.url}{path}/events", headers=accept) as response:
                async for _, event, data in frames(response):
                    self.streamed.append((event, data))

        watching = asyncio.create_task(watch())
        await until(lambda: "delta" in dict(self.streamed))
        await stack.post(f"{path}/messages", text="Stop.", interrupt=True)
        (context, *_) = await until(lambda: self.gate.entered)
        context.progress("Halfway.")
        await until(lambda: "progress" in dict(self.streamed))
        live = await (await stack.nats()).subscribe("longturn.live.*")
        while json.loads((await live.next_msg(60)).data)["type"] != "heartbeat":
            pass
        await stack.post(f"{path}/cancel")
        await watching

    async def limited(self):
        job = await self.stack.run(input="limited", max_turns=1, status="failed")
        await self.stack.post(f"/v1/jobs/{job['id']}/retry", max_turns=5)
        await self.stack.at_rest(job["id"])
        assert (await self.stack.call("DELETE", f"/v1/jobs/{job['id']}"))[0] == 204

    async def large(self):
        stack = self.stack
        await stack.run(input="large", id="large")
        await stack.submit(input="large", id="large")
        for route in ("files/copy.txt", "events/1", "events?after=1", "deliveries?limit=5"):
            assert (await stack.call("GET", f"/v1/jobs/large/{route}"))[0] == 200
        await stack.post("/v1/jobs/large/messages", text="Go on.")
        await stack.at_rest("large")

    async def writes(self):
        stack = self.stack
        first = (await stack.run(input="refund"))["id"]
        await stack.seen(second := await stack.submit(input="refund again"), "tool.parked")
        assert await unsettled(stack)
        await stack.post(f"/v1/jobs/{first}/calls/c1/resolve", happened=True)
        await stack.at_rest(second)
        (identity,) = (await stack.get("/v1/identities?tool=refund"))["items"]
        await stack.post(f"/v1/identities/{identity['id']}/release", note="A mistake.")
        self.bank.go.set()
        await stack.seen(first, "tool.contradicted")

    async def waiting(self):
        stack, later = self.stack, datetime.now(UTC) + timedelta(days=1)
        job_id = await stack.submit(input="waiting", start_at=later.isoformat())

        async def all_wait():
            return len(await stack.events(job_id, "tool.parked")) == 3

        await stack.post(f"/v1/jobs/{job_id}/wake")
        await stack.seen(job_id, "job.replied")
        await until(all_wait)
        await stack.get(f"/v1/jobs/{job_id}")
        await stack.post("/v1/signals/a", result={"passed": True})
        await stack.post(self.callbacks["b"], passed=True)
        await stack.post(f"/v1/jobs/{job_id}/calls/c3/signal", error="It failed.")
        await stack.at_rest(job_id)

    async def scheduled(self):
        stack, path = self.stack, "/v1/schedules/report"
        await schedules.put(stack, job={"agent": "agent", "input": "Ask."})
        job = await stack.post(f"{path}/run")
        await schedules.fire(stack)
        await stack.post(f"/v1/jobs/{job['id']}/cancel")
        for verb in ("pause", "resume"):
            await stack.post(f"{path}/{verb}")
        await stack.get("/v1/schedules")
        assert (await stack.call("DELETE", path))[0] == 204
        await stack.post("/v1/agents/agent/trigger", status="firing")

    async def owners(self):
        stack, path = self.stack, "/v1/owners/ada"
        await stack.call("PUT", path, {"monthly_budget_usd": 5, "max_running": 1})
        await stack.post("/v1/tokens", owner="ada", scopes=["read"], expires_in=60)
        own = {"instructions": "Be brief.", "tools": ["copy"], "secrets": {"key": "hunter2"}}
        job = await stack.run(owner="ada", **own)
        await stack.post(
            f"/v1/jobs/{job['id']}/messages",
            input=[{"type": "text", "text": "Hi."}],
            secrets={"key": "hunter3"},
        )
        await stack.at_rest(job["id"])
        for route in (path, "/v1/usage?group_by=owner,day", "/v1/jobs?owner=ada&q=go"):
            await stack.get(route)
        with mock.patch.object(owners, "ERASURE_SECONDS", 0):
            await stack.call("DELETE", path)
        assert (await stack.call("DELETE", path))[0] == 204

    async def memory(self):
        stack, memory = self.stack, "/v1/agents/agent/memory"
        for path in ("a", "b"):
            await stack.call("PUT", f"{memory}/{path}?owner=bo", {"text": "Tea."})
        with mock.patch.dict(TIMINGS, {"5m": Timing(0.2, 300)}):
            job = await stack.run(input="remember\n" + "word " * 1000, owner="bo", status="waiting")
            await stack.seen(job["id"], "cache.refreshed")
        for path in ("", "/b"):
            await stack.get(f"{memory}{path}?owner=bo")
        await stack.call("DELETE", f"{memory}/b?owner=bo")

    async def removed_agent(self):
        passing = agent(name="passing")  # it uses no new feature, so it registers as in 0.1
        await (await self.stack.add_executor(passing)).stop()

        async def removed():
            return (await self.stack.call("DELETE", "/v1/agents/passing"))[0] == 204

        await until(removed)

    async def forks(self):
        stack = self.stack
        await stack.get("/v1/jobs/people/agent")
        await stack.at_rest((await stack.post("/v1/jobs/people/fork", turn=1))["id"])
        await stack.run(id="graded", rubric="Be right.")
        newer = await stack.add_executor(self.agent().replace(instructions="Newer."))
        body = {"turn": 2, "message": "And?", "redefine": True, "dry_run": False}
        await stack.at_rest((await stack.post("/v1/jobs/graded/fork", **body))["id"])
        await newer.stop()

    async def lists_and_refusals(self):
        page = await self.stack.get("/v1/jobs?limit=1&status=completed")
        await self.stack.get(f"/v1/jobs?cursor={page['cursor']}")
        for route in ("agents", "me", "overview", "inbox/counts"):
            await self.stack.get(f"/v1/{route}")
        assert (await self.stack.call("POST", "/v1/jobs", {"agent": "agent"}))[0] == 422
        assert (await self.stack.call("POST", "/v1/jobs/people/retry"))[0] == 409


def checking(stack, http):
    """A `stack.call` that checks each exchange."""

    async def call(method, path, body=None):
        async with stack.http.request(method, stack.url + path, json=body) as reply:
            data = await reply.read()
        http.exchange(method, path, body, reply.status, reply.content_type, data)
        return reply.status, json.loads(data) if "json" in reply.content_type else data

    return call


async def tapped(stack):
    """Everything on a subject that is described, and the replies to executors, as it arrives."""
    heard, tap = [], await stack.nats()

    async def hear(message):
        from_jetstream = message.subject.startswith("_INBOX") and not message.data
        redelivered = message.reply.startswith("$JS.ACK.")
        undescribed = ".internal." in message.subject and message.subject not in WAKEUP_CONSUMERS
        if not (from_jetstream or redelivered or undescribed):
            heard.append(message)

    for subject in ("longturn.>", "_INBOX_agent.>"):
        await tap.subscribe(subject, cb=hear)
    await tap.flush()
    return heard


async def test_all_traffic_is_as_the_documents_describe_and_they_describe_nothing_else(stack):
    http, bus, tour = Http(), Bus(), Tour(stack)
    stack.call, stack.settings["compact_at_tokens"] = checking(stack, http), 50_000
    stack.errors.addFilter(lambda record: record.msg != "verdict_contradicted")
    heard = await tapped(stack)

    await tour.take()

    events, schema = [], Document("events.schema.json", closed=True)

    def all_kinds_heard():
        while heard:
            bus.message(message := heard.pop())
            if message.subject.startswith(("longturn.events.", "longturn.dry.")):
                events.append(message.data)
        return not bus.unused

    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(until(all_kinds_heard), 30)
    for name, data in tour.streamed:
        http.frame(name, data)
    for event in events:
        schema.check(json.loads(event), schema.root)
    parsed = [JSONFormat().read(CloudEvent, event) for event in events]

    assert (bus.unused, http.unused) == (set(), set())
    assert {event.get_type() for event in parsed} == set(EVENT_TYPES)
    assert any(event.get_extension("dataref") for event in parsed)
    assert dict(tour.streamed).keys() >= {*STREAMED, "job.cancelled"}


async def test_the_gateway_serves_the_published_document_without_a_token(stack):
    await stack.add_gateway(token="secret")

    assert await stack.get("/openapi.json") == Document("openapi.json").root
