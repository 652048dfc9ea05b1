"""What is measured. Each workload yields rows of a figure's name and its value by contender."""

import asyncio
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from statistics import median, quantiles

import asyncpg
import psutil
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.speed.contenders import APP, Contender, Longturn, Measured
from benchmarks.speed.load import Load
from benchmarks.speed.scale import Rows, agents, wide
from tests.support.waiting import until

Runs = dict[str, list[Measured]]

ROUNDS = 5
RESTING_JOBS = 100_000
IDLE_SECONDS = 30
WEBHOOKS = 40


async def taking_turns(field: Sequence[Contender], load: Load, rounds: int | None = None) -> Runs:
    runs: Runs = {contender.name: [] for contender in field}
    for number in range(rounds or ROUNDS):
        # Every other round is in reverse, so that no contender gains from its place.
        for contender in field[:: -1 if number % 2 else 1]:
            runs[contender.name].append(
                await contender.measure(replace(load, name=f"{load.name}r{number}"))
            )
    return runs


def step_ms(runs: list[Measured], after: int = 0) -> list[float]:
    return [seconds * 1000 for run in runs for step, seconds in run.steps if step > after]


class Median(float):
    """The median of the rounds. It remembers them, for the range of a ratio."""

    rounds: list[float]

    @classmethod
    def of(cls, runs: Runs, figure: Callable[[Measured], float]) -> dict[str, float]:
        found = {name: cls(median(map(figure, each))) for name, each in runs.items()}
        for name, value in found.items():
            value.rounds = list(map(figure, runs[name]))
        return dict(found)


def p99(values: list[float]) -> float:
    return quantiles(values, n=100, method="inclusive")[-1]


def cpu_ms(runs: list[Measured], load: Load, process: str | None = None) -> float:
    used = [run.cpu[process] if process else sum(run.cpu.values()) for run in runs]
    return median(used) * 1000 / load.turns


def shares(ours: Longturn, runs: Runs, load: Load) -> Iterator[tuple[str, dict[str, float]]]:
    for process in ours.pids:
        if process != "notifier":  # which has nothing to deliver here
            split = {name: r for name, r in runs.items() if ours.pids.keys() <= r[0].cpu.keys()}
            yield f"- of that, {process}", {n: cpu_ms(r, load, process) for n, r in split.items()}


async def throughput(ours: Longturn, peers: list[Contender]) -> Rows:
    load = Load(jobs=200, at_once=50, steps=5)
    runs = await taking_turns([ours, *peers], load)
    yield "Turns a second", Median.of(runs, lambda run: load.turns / run.seconds)
    yield "CPU per turn, ms", {name: cpu_ms(r, load) for name, r in runs.items()}
    for row in shares(ours, runs, load):
        yield row


async def step(ours: Longturn, peers: list[Contender]) -> Rows:
    load = Load(jobs=40, steps=5)
    runs = await taking_turns([ours, *peers], load)
    yield "Step, median ms", Median.of(runs, lambda run: median(step_ms([run])))
    yield "Step, p99 ms", {name: p99(step_ms(r)) for name, r in runs.items()}
    yield "CPU per turn, one at a time, ms", {name: cpu_ms(r, load) for name, r in runs.items()}
    for row in shares(ours, runs, load):
        yield row
    writes = step_ms((await taking_turns([ours], Load(jobs=40, steps=5, tool="write")))[ours.name])
    yield "Write step, median ms", {ours.name: median(writes)}
    yield "Write step, p99 ms", {ours.name: p99(writes)}


async def growth(ours: Longturn, peers: list[Contender]) -> Rows:
    runs = await taking_turns([ours, *peers], Load(jobs=1, steps=200))
    yield "Step 200, ms", Median.of(runs, lambda run: median(step_ms([run], after=185)))
    database = await asyncpg.connect(ours.servers.database_url)
    for steps, field in ((200, [ours]), (2_000, [ours, *peers[:1]])):
        size = "SELECT pg_total_relation_size('longturn.log')"
        await database.execute("VACUUM FULL longturn.log")
        before = await database.fetchval(size)
        runs = await taking_turns(field, Load(jobs=1, steps=steps), rounds=1)
        await database.execute("VACUUM FULL longturn.log")
        stored = await database.fetchval(size) - before
        yield (
            f"Bytes stored for each 1,024 of results, {steps:,} steps",
            {ours.name: stored / steps},
        )
    await database.close()
    yield "Step 2,000, ms", {name: median(step_ms(r, after=1_950)) for name, r in runs.items()}


async def pace(ours: Longturn, peers: list[Contender]) -> Rows:
    load = Load(jobs=100, at_once=100, deltas=200)
    runs = await taking_turns([ours, *peers[:1]], load)
    yield "CPU per turn of 200 deltas, ms", {name: cpu_ms(r, load) for name, r in runs.items()}
    for row in shares(ours, runs, load):
        yield row


async def many(ours: Longturn, peers: list[Contender]) -> Rows:
    ours.delays.clear()
    runner, peak = psutil.Process(ours.pids["runner"]), 0
    running = asyncio.create_task(taking_turns([ours], Load(1_000, at_once=1_000, deltas=200)))
    while not (await asyncio.wait([running], timeout=0.25))[0]:
        peak = max(peak, runner.memory_info().rss)
    running.result()
    lost = ours.deployment.of("runner")[0].logged(event="turn_retried")
    yield "1,000 turns at once: turns retried", {ours.name: len(lost)}
    yield "1,000 turns at once: runner's memory, MB", {ours.name: peak / 1e6}
    yield "1,000 turns at once: delta to viewer, median ms", {ours.name: median(ours.delays) * 1000}
    yield "1,000 turns at once: delta to viewer, p99 ms", {ours.name: p99(ours.delays) * 1000}


async def pools(ours: Longturn, peers: list[Contender]) -> Rows:
    seconds, executors = [], []
    for count in (1, 4):
        while len(executors) < count:
            options = ("--pool=scaled", "--concurrency=2")
            executors.append(await ours.deployment.add("executor", APP, *options))
        seconds.append((await ours.measure(Load(160, at_once=160, steps=1, tool="dawdle"))).seconds)
    for executor in executors:
        await executor.kill()
    yield (
        "A tool-bound load: four executors' speed against one's",
        {ours.name: seconds[0] / seconds[1]},
    )


async def rest(ours: Longturn, peers: list[Contender]) -> Rows:
    """Against a second deployment that holds only one page of such jobs, taking turns."""
    waiting = Load(jobs=60, at_once=10, steps=1, tool="ask")
    async with Longturn("empty", ours.directory.with_name("empty"), ours.stub_url) as empty:
        for deployment in (empty, ours):
            await deployment.run(waiting)
            await deployment.run(Load(jobs=100, at_once=20, steps=5))
        await _multiply(ours, f"{waiting.name}_0")
        runs = await taking_turns([ours, empty], Load(jobs=5, steps=5), rounds=10)
        ratio = median(step_ms(runs[ours.name])) / median(step_ms(runs[empty.name]))
        yield "At rest: step, against an empty database's", {ours.name: ratio}
        for label, path in (("job list", "/v1/jobs?status=waiting"), ("inbox", "/v1/inbox")):
            times = [[await _seconds(each, path) for each in (ours, empty)] for _ in range(200)]
            full, bare = map(median, zip(*times, strict=True))
            yield f"At rest: {label}, against an empty database's", {ours.name: full / bare}
    before = sum(ours.cpu().values())
    await asyncio.sleep(IDLE_SECONDS)
    idle = (sum(ours.cpu().values()) - before) / IDLE_SECONDS
    yield "At rest: idle CPU of all processes, % of a core", {ours.name: idle * 100}


async def _multiply(ours: Longturn, job_id: str) -> None:
    """Copy a job that waits for approval, until there are a million events."""
    database = await asyncpg.connect(ours.servers.database_url)
    copies = f"FROM generate_series(1, {RESTING_JOBS}) n, longturn"
    await database.execute(
        f"""
        INSERT INTO longturn.jobs SELECT 'copy' || n, nonce, agent, root, status, seq, cost_usd,
            has_holds, created_at - n * interval '1s', updated_at, waiting_since, approvals,
            state_version, replace(convert_from(state, 'UTF8'), id, 'copy' || n)::bytea,
            owner, place, secrets, indexed, questions
        {copies}.jobs WHERE id = '{job_id}';
        INSERT INTO longturn.log SELECT at, seq + 5 * again, 'copy' || n, events
        {copies}.log, generate_series(0, 1) again WHERE job = '{job_id}';
        """
    )
    for statement in ("VACUUM ANALYZE", "CHECKPOINT"):
        await database.execute(statement)
    await database.close()


async def _seconds(ours: Longturn, path: str) -> float:
    began = time.perf_counter()
    async with ours.http.get(ours.url + path) as reply:
        await reply.read()
    return time.perf_counter() - began


async def start(ours: Longturn, peers: list[Contender]) -> Rows:
    def seconds(*arguments: str) -> float:
        began = time.perf_counter()
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    program, baseline = str(Path(sys.executable).with_name("longturn")), "import asyncio"
    ratios = [
        seconds(program, "--help") / seconds(sys.executable, "-c", baseline) for _ in range(9)
    ]
    yield "`longturn --help`, against `import asyncio`", {ours.name: median(ratios)}
    real = ("ANTHROPIC", "LONGTURN_PROVIDER")
    simulated = {k: v for k, v in os.environ.items() if not k.startswith(real)}
    began = time.perf_counter()
    with subprocess.Popen(
        [program, "demo", "--yes"], stdout=subprocess.PIPE, env=simulated
    ) as demo:
        lines = [(time.perf_counter() - began, line) for line in demo.stdout]
    yield "The demo's first line, s", {ours.name: lines[0][0]}
    yield (
        "The demo's first call, s",
        {ours.name: next(at for at, line in lines if b"lookup_order" in line)},
    )


async def crash(ours: Longturn, peers: list[Contender]) -> Rows:
    ledger, repeated = Path(os.environ["BENCHMARK_LEDGER"]), {}
    for contender in (ours, *peers[1:]):
        load = Load(jobs=20, at_once=20, steps=1, tool="charge")
        ledger.write_text("")
        running = asyncio.create_task(contender.run(load))
        await until(lambda jobs=load.jobs: ledger.read_text().count("\n") == jobs)
        await asyncio.sleep(2)  # for LangGraph, which writes its checkpoints in the background
        running.cancel()
        await contender.crash_and_restart()
        await contender.run(replace(load, resume=True))
        repeated[contender.name] = ledger.read_text().count("\n") - load.jobs
    yield "Side effects repeated, of 20 killed in mid-tool", repeated


async def webhook(ours: Longturn, peers: list[Contender]) -> Rows:
    field = [each for each in (ours, *peers) if isinstance(each, Longturn)]
    delays = {each.name: await _webhook_ms(each) for each in field}
    yield "Event to webhook, median ms", {name: median(ms) for name, ms in delays.items()}
    yield "Event to webhook, longest ms", {name: max(ms) for name, ms in delays.items()}


async def _webhook_ms(ours: Longturn) -> list[float]:
    """From the time in `job.completed` to the webhook's arrival, for one job at a time."""
    delays: asyncio.Queue[float] = asyncio.Queue()

    async def receive(request: web.BaseRequest) -> web.Response:
        now, event = time.time(), await request.json()
        delays.put_nowait((now - datetime.fromisoformat(event["time"]).timestamp()) * 1000)
        return web.Response(status=204)

    found = []
    async with RawTestServer(receive) as server:
        for number in range(WEBHOOKS):
            await asyncio.sleep(random.uniform(0.2, 0.7))  # idle, and out of step with any poll
            task = f"job=hook{number} steps=0 tool=look deltas=0"
            body = {"agent": "bench", "input": task, "notify": [str(server.make_url("/"))]}
            async with ours.http.post(f"{ours.url}/v1/jobs", json=body):
                found.append(await delays.get())
    return found


WORKLOADS = {
    w.__name__: w
    for w in (
        throughput,
        step,
        growth,
        pace,
        many,
        pools,
        rest,
        start,
        webhook,
        crash,
        wide,
        agents,
    )
}
