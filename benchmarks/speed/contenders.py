"""Starts each contender on servers of its own, with fsync on, and measures loads on it."""

import asyncio
import contextlib
import json
import os
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import aiohttp
import psutil

from benchmarks.speed.load import Load
from longturn_embedded import GuardedProcess, Postgres, Servers, free_port
from tests.support.deployment import Deployment

APP = "benchmarks.speed.with_longturn"
PEERS = {
    "bare loop": ("with_nothing",),
    "Restate": ("with_restate",),
    "DBOS": ("with_dbos",),
    "LangGraph": ("with_langgraph",),
    "LangGraph, DeltaChannel": ("with_langgraph", "delta"),
}


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu: dict[str, float]  # seconds, by process
    steps: list[tuple[int, float]]  # each step's number and seconds


def cpu_seconds(pid: int) -> float:
    """Of a process and its descendants, the dead ones included."""
    total, root = 0.0, psutil.Process(pid)
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


class Contender(contextlib.AsyncExitStack):
    def __init__(self, name: str, directory: Path, stub_url: str) -> None:
        super().__init__()
        self.name = name
        self.pids: dict[str, int] = {}
        self.directory = directory
        self.stub_url = stub_url
        directory.mkdir()

    async def __aenter__(self) -> Self:
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
        self.http = aiohttp.ClientSession(
            connector=connector, timeout=timeout, raise_for_status=True
        )
        await self.enter_async_context(self.http)
        try:
            await self.start()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def start(self) -> None:
        raise NotImplementedError

    async def run(self, load: Load) -> None:
        raise NotImplementedError

    async def crash_and_restart(self) -> None:
        """SIGKILL the process that runs the tools, and start it again."""
        raise NotImplementedError

    async def measure(self, load: Load) -> Measured:
        await self._steps()
        before, began = self.cpu(), time.perf_counter()
        await self.run(load)
        seconds = time.perf_counter() - began
        cpu = {name: used - before[name] for name, used in self.cpu().items()}
        return Measured(seconds, cpu, await self._steps())

    def cpu(self) -> dict[str, float]:
        return {name: cpu_seconds(pid) for name, pid in self.pids.items()}

    async def _steps(self) -> list[tuple[int, float]]:
        async with self.http.get(f"{self.stub_url}/steps") as reply:
            return await reply.json()


class Peer(Contender):
    async def start(self) -> None:
        self._address = self._start_restate() if self.name == "Restate" else self._start_postgres()
        await self._start_worker()
        self.push_async_callback(self._kill_worker)

    def _start_postgres(self) -> str:
        postgres = self.enter_context(Postgres(self.directory / "postgres"))
        self.pids["Postgres"] = postgres.pid
        return postgres.url

    def _start_restate(self) -> str:
        """One node, with its default durability. It listens on loopback, and reports to nobody."""
        (program,) = Path(sys.prefix).glob("node_modules/@restatedev/*-*-*-*/bin/restate-server")
        node, ingress, admin, worker = (free_port() for _ in range(4))
        (config := self.directory / "restate.toml").write_text(
            f"""
            base-dir = "{self.directory / "data"}"
            disable-telemetry = true
            listen-mode = "tcp"
            bind-address = "127.0.0.1:{node}"
            advertised-address = "http://127.0.0.1:{node}/"
            log-filter = "warn"
            ingress.bind-address = "127.0.0.1:{ingress}"
            ingress.advertised-address = "http://127.0.0.1:{ingress}/"
            admin.bind-address = "127.0.0.1:{admin}"
            admin.advertised-address = "http://127.0.0.1:{admin}/"
            """
        )
        server = GuardedProcess([program, "--config-file", config], log=self.directory / "log")
        self.callback(server.kill)
        self.pids["server"] = server.pid
        return f"{ingress},{admin},{worker}"

    async def run(self, load: Load) -> None:
        self._worker.stdin.write(json.dumps(asdict(load)).encode() + b"\n")
        await self._expect(b"done\n")

    async def crash_and_restart(self) -> None:
        await self._kill_worker()
        await self._start_worker()

    async def _start_worker(self) -> None:
        module, *variant = PEERS[self.name]
        model = {"ANTHROPIC_API_KEY": "stub", "ANTHROPIC_BASE_URL": self.stub_url}
        self._worker = await asyncio.create_subprocess_exec(
            *(
                sys.executable,
                "-m",
                "benchmarks.speed.worker",
                module,
                self._address,
                *variant,
            ),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC", "LANG"))}
            | model,
        )
        self.pids["worker"] = self._worker.pid
        await self._expect(b"ready\n")

    async def _kill_worker(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._worker.kill()
        await self._worker.wait()

    async def _expect(self, word: bytes) -> None:
        while (line := await self._worker.stdout.readline()) != word:
            if not line:
                raise SystemExit(f"The worker of {self.name} died. Are the peers installed?")


class Longturn(Contender):
    """Each service is a process. Jobs go in over HTTP; a tenth of the paced ones are watched."""

    source: Path | None = None  # another version's tree, to run instead of this one

    async def start(self) -> None:
        self.servers = servers = self.enter_context(Servers(self.directory / "data"))
        urls = servers.database_url, servers.nats_url, self.stub_url
        self.deployment = Deployment(self.directory, *urls, proxied=False)
        await self.enter_async_context(self.deployment)
        for role in ("gateway", "runner", "notifier"):
            await self.deployment.add(role, ready=False, source=self.source)
        executor = ("executor", APP, "--pool=bench", "--concurrency=64")
        await self.deployment.add(*executor, ready=False, source=self.source)
        await self.deployment.ready()
        self.url = self.deployment.of("gateway")[0].url
        self.pids = {service.role: service.pid for service in self.deployment.services}
        self.pids |= {"Postgres": servers.postgres.pid, "NATS": servers.nats.pid}
        self.delays: list[float] = []  # from the stub to a viewer, of each delta

    async def run(self, load: Load) -> None:
        async def one(job_id: str, task: str, resume: bool) -> None:
            body = {
                "agent": "scaled" if load.tool == "dawdle" else "bench",
                "id": job_id,
                "input": task,
            }
            async with self.http.post(f"{self.url}/v1/jobs", json=body) as reply:
                await reply.read()
            if load.deltas and job_id.endswith("0"):
                await self._watch(job_id)
            async with self.http.get(f"{self.url}/v1/jobs/{job_id}?wait=3600") as reply:
                status = (await reply.json())["status"]
            assert status == ("waiting" if load.tool == "ask" else "completed"), status

        await load.drive(one)

    async def crash_and_restart(self) -> None:
        await (executor := self.deployment.of("executor")[0]).restart()
        self.pids["executor"] = executor.pid

    async def _watch(self, job_id: str) -> None:
        url, accept = f"{self.url}/v1/jobs/{job_id}/events", {"Accept": "text/event-stream"}
        async with self.http.get(url, headers=accept) as reply:
            joined = time.time()
            async for line in reply.content:
                if line.startswith(b'data: {"type":"delta"'):
                    now, sent = time.time(), map(float, json.loads(line[6:])["text"].split())
                    self.delays += [now - at for at in sent if at > joined]
