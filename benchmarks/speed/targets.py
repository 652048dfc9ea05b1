"""The targets, and how each is read from the table of figures."""

from collections.abc import Iterator, Mapping
from statistics import median
from typing import NamedTuple

from benchmarks.speed.contenders import PEERS

Table = Mapping[str, Mapping[str, float]]

BARE, *DURABLE = PEERS
CONTENT_BYTES = 1_024 + 76  # a step's result, and its call


class Target(NamedTuple):
    name: str
    measured: float
    least: float | None = None
    most: float | None = None
    rounds: tuple[float, ...] = ()  # the same ratio, in each round

    @property
    def wanted(self) -> str:
        return f"at most {self.most:.3g}" if self.least is None else f"at least {self.least:.3g}"

    @property
    def met(self) -> bool:
        return self.measured <= self.most if self.least is None else self.measured >= self.least


def of(table: Table) -> Iterator[Target]:
    """Needs every workload, and every peer."""

    def ours(figure: str) -> float:
        return table[figure]["longturn"]

    def against_bare(figure: str) -> float:
        return ours(figure) / table[figure][BARE]

    def ratio(name: str, figure: str, other: str, **bound: float) -> Target:
        mine, theirs = table[figure]["longturn"], table[figure][other]
        rounds = tuple(a / b for a, b in zip(mine.rounds, theirs.rounds, strict=True))
        return Target(name, median(rounds), rounds=rounds, **bound)

    rate, step, many = "Turns a second", "Step, median ms", "1,000 turns at once:"
    busiest, quickest = max(DURABLE, key=table[rate].get), min(DURABLE, key=table[step].get)
    yield ratio("Throughput, against the bare loop's", rate, BARE, least=1)
    yield ratio(f"Throughput, against the best peer's ({busiest})", rate, busiest, least=2.25)
    yield ratio(f"Step, against the best peer's ({quickest})", step, quickest, most=2 / 3)
    yield ratio("Step 200, against the bare loop's", "Step 200, ms", BARE, most=0.83)
    stored = ours("Bytes stored for each 1,024 of results, 2,000 steps") / CONTENT_BYTES
    yield Target("Storage at 2,000 steps, against the calls and results", stored, most=2)
    paced = against_bare("CPU per turn of 200 deltas, ms")
    yield Target("CPU for a turn at real pace, against the bare loop's", paced, most=0.5)
    for figure, most in (
        (f"{many} turns retried", 0),
        (f"{many} runner's memory, MB", 400),
        (f"{many} delta to viewer, p99 ms", 250),
        ("At rest: step, against an empty database's", 1.2),
        ("At rest: job list, against an empty database's", 1.2),
        ("At rest: inbox, against an empty database's", 1.2),
        ("At rest: idle CPU of all processes, % of a core", 1),
        ("The demo's first call, s", 3),
        ("`longturn --help`, against `import asyncio`", 3),
    ):
        yield Target(figure, ours(figure), most=most)
    pools = "A tool-bound load: four executors' speed against one's"
    yield Target(pools, ours(pools), least=3.6)
