"""Measures the figures in docs/performance.md, and prints them as Markdown tables."""

import argparse
import contextlib
import os
import resource
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks import dollars
from benchmarks.speed import chart, targets, workloads
from benchmarks.speed.contenders import PEERS, Contender, Longturn, Peer
from benchmarks.speed.load import Load
from benchmarks.speed.workloads import WORKLOADS
from longturn_embedded import GuardedProcess, free_port
from tests.support import releases

WARM_UP = Load(jobs=20, at_once=20, steps=2)
OPEN_FILES = 10_240


def cell(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


async def main(arguments: argparse.Namespace, directory: Path) -> None:
    os.environ["BENCHMARK_LEDGER"] = str(directory / "ledger")
    port, table = free_port(), {}
    stub_url = f"http://127.0.0.1:{port}"
    stub = GuardedProcess(
        [sys.executable, "-m", "benchmarks.speed.stub", str(port)], log=directory / "stub.log"
    )
    async with contextlib.AsyncExitStack() as exits:
        exits.callback(stub.kill)
        ours = await exits.enter_async_context(Longturn("longturn", directory / "ours", stub_url))
        peers: list[Contender] = []
        if commit := arguments.against:
            earlier = Longturn(f"longturn at {commit}", directory / "earlier", stub_url)
            earlier.source = releases.export(commit, directory / "source")
            peers.append(await exits.enter_async_context(earlier))
        for number, name in enumerate(
            list(PEERS)[: 0 if commit else 1 if arguments.bare else None]
        ):
            peers.append(
                await exits.enter_async_context(Peer(name, directory / str(number), stub_url))
            )
        for contender in (ours, *peers):
            await contender.run(WARM_UP)
        names = [contender.name for contender in (ours, *peers)]
        print(f"| Simulated model | {' | '.join(names)} |\n|---|{'--:|' * len(names)}", flush=True)
        for workload in arguments.workloads or WORKLOADS:
            async for figure, values in WORKLOADS[workload](ours, peers):
                table[figure] = values
                print(
                    f"| {figure} | {' | '.join(cell(values.get(n)) for n in names)} |", flush=True
                )
    if not (arguments.workloads or arguments.bare or arguments.against):
        print("\n| Ratio or figure | Target | Measured | Range | |\n|---|---|--:|--:|---|")
        for target in targets.of(table):
            verdict = "met" if target.met else "**missed**"
            ends = [cell(end(target.rounds)) for end in (min, max) if target.rounds]
            cells = target.name, target.wanted, cell(target.measured), " to ".join(ends), verdict
            print(f"| {' | '.join(cells)} |")
        print()
        dollars.report()
    if arguments.chart:
        arguments.chart.write_text(chart.draw(table))


parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
parser.add_argument("--bare", action="store_true", help="leave out the durable peers")
parser.add_argument("--against", metavar="COMMIT", help="compare with this commit, not with peers")
parser.add_argument("--rounds", type=int, default=workloads.ROUNDS, help="default: %(default)s")
parser.add_argument("--chart", type=Path, help="write an SVG; needs throughput, step and growth")
given = parser.parse_args()
if unknown := set(given.workloads) - set(WORKLOADS):
    parser.error(f"no such workload: {', '.join(unknown)}")
workloads.ROUNDS = given.rounds
soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))
with tempfile.TemporaryDirectory(prefix="longturn-benchmark-") as temporary:
    uvloop.run(main(given, Path(temporary)))
