"""The services, run in the test's own event loop against real servers and a simulated model."""

import asyncio
import contextlib
import json
import logging
from dataclasses import dataclass

import aiohttp
import nats

from longturn.service.probes import listen
from longturn.service.settings import Settings
from longturn_agent_runner import service as runner
from longturn_agent_runner.settings import RunnerSettings
from longturn_gateway import service as gateway
from longturn_gateway.settings import GatewaySettings
from longturn_simulator import Simulator
from longturn_tool_executor import service as executor
from tests.support.waiting import until

AT_REST_SECONDS = 90


@dataclass
class Service:
    url: str
    stopping: asyncio.Event
    task: asyncio.Task

    async def stop(self):
        """As SIGTERM does."""
        self.stopping.set()
        await self.task

    async def kill(self):
        """No draining, though unlike SIGKILL it closes its connections."""
        self.task.cancel()
        await asyncio.wait([self.task])


class Errors(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.records = []

    def emit(self, record):
        self.records.append(self.format(record))


class Stack:
    """Fails the test if a service logs an error or the strict simulator refuses a request."""

    def __init__(self, database_url, nats_url):
        self.settings = {"database_url": database_url, "nats_url": nats_url}
        self.model = Simulator([])
        self.services = []
        self.url = None
        self.errors = Errors()
        self.expect_refusals = False
        self._exits = contextlib.AsyncExitStack()

    async def __aenter__(self):
        await self._exits.enter_async_context(self.model)
        self.http = await self._exits.enter_async_context(aiohttp.ClientSession())
        logging.getLogger().addHandler(self.errors)
        return self

    async def __aexit__(self, *_):
        crashed = [s.task for s in self.services if s.task.done() and not s.task.cancelled()]
        await asyncio.gather(*(service.kill() for service in self.services))
        logging.getLogger().removeHandler(self.errors)
        await self._exits.aclose()
        assert not [task.exception() for task in crashed if task.exception()]
        assert not self.errors.records, "\n".join(self.errors.records)
        refusals = [refusal.message for refusal in self.model.refused]
        assert self.expect_refusals or not refusals, refusals

    async def start(self, agent, script=(), **settings):
        """Start a gateway, a runner and an executor. `settings` hold for later services too."""
        self.settings |= settings
        self.model.script = script if callable(script) else list(script)
        self.gateway = await self.add_gateway()
        self.runner = await self.add_runner()
        self.executor = await self.add_executor(agent)
        return self

    async def add(self, serve, settings=None, *, ready=True, **options):
        """Start any service's `serve`."""
        given = {
            k: v
            for k, v in (self.settings | (settings or {})).items()
            if k in Settings.model_fields
        }
        listener, stop = listen("127.0.0.1", 0), asyncio.Event()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._exits.callback(listener.close)
        task = asyncio.create_task(serve(Settings(**given), stop, listener, **options))
        self.services.append(service := Service(url, stop, task))
        if ready:
            await until(lambda: self.is_ready(service))
        return service

    def own(self, kind, settings=None):
        """A service's own settings, picked out of all that were given."""
        given = self.settings | (settings or {})
        return kind(**{k: v for k, v in given.items() if k in kind.model_fields})

    async def add_gateway(self, *, ready=True, **settings):
        own = self.own(GatewaySettings, settings)
        service = await self.add(gateway.serve, settings, ready=ready, own=own)
        self.url = service.url
        return service

    async def add_runner(self, concurrency=100, *, ready=True, api_key="simulated", **settings):
        own = self.own(RunnerSettings, settings)
        return await self.add(
            runner.serve,
            settings,
            ready=ready,
            own=own,
            concurrency=concurrency,
            api_key=api_key,
            base_url=self.model.url,
        )

    async def add_executor(self, *agents, pools=(), concurrency=32, ready=True, **settings):
        options = {"agents": agents, "pools": pools, "concurrency": concurrency}
        return await self.add(executor.serve, settings, ready=ready, **options)

    async def is_ready(self, service):
        if service.task.done():
            service.task.result()
        with contextlib.suppress(TimeoutError, aiohttp.ClientError):
            async with self.http.get(
                f"{service.url}/readyz", timeout=aiohttp.ClientTimeout(2)
            ) as reply:
                return reply.status == 200
        return False

    async def nats(self):
        """A bare client, as a user's would be."""
        client = await nats.connect(self.settings["nats_url"], max_reconnect_attempts=-1)
        self._exits.push_async_callback(client.close)
        return client

    async def call(self, method, path, body=None, **options):
        """The status and the decoded body."""
        async with self.http.request(method, self.url + path, json=body, **options) as reply:
            data = await reply.read()
            return reply.status, json.loads(data) if data else None

    async def get(self, path):
        status, body = await self.call("GET", path)
        assert status == 200, body
        return body

    async def post(self, path, **body):
        status, answer = await self.call("POST", path, body)
        assert status in (200, 202), answer
        return answer

    async def submit(self, agent="agent", input="Go.", **body):
        return (await self.post("/v1/jobs", agent=agent, input=input, **body))["id"]

    async def job(self, job_id):
        return await self.get(f"/v1/jobs/{job_id}")

    async def at_rest(self, job_id, status="completed"):
        """The job, once it has ended or needs a person."""
        job = await self.get(f"/v1/jobs/{job_id}?wait={AT_REST_SECONDS}")
        assert job["status"] == status, job
        return job

    async def run(self, agent="agent", input="Go.", status="completed", **body):
        return await self.at_rest(await self.submit(agent, input, **body), status)

    async def decide(self, job, verb="approve", index=0, **body):
        wait = job["waiting_on"][index]
        return await self.post(f"/v1/jobs/{wait['job']}/calls/{wait['call_id']}/{verb}", **body)

    async def events(self, job_id, *types):
        """The whole log; or the `data` of the events of these types."""
        found, more = [], True
        while more:
            page = await self.get(f"/v1/jobs/{job_id}/events?after={len(found)}")
            found, more = found + page["events"], page["more"]
        return [event["data"] for event in found if event["type"] in types] if types else found

    async def seen(self, job_id, event_type):
        """Wait for an event of this type, and return the `data` of all such."""
        return await until(lambda: self.events(job_id, event_type))

    async def still_answers(self, job_id):
        """One more message gets an answer: nothing has wedged the conversation."""
        self.model.script = lambda request: "Still here."
        await self.post(f"/v1/jobs/{job_id}/messages", text="Are you there?")
        assert (await self.at_rest(job_id))["output"] == "Still here."

    @property
    def results(self):
        """Every tool result in the model's latest request."""
        return self.model.requests[-1].all_results
