"""One history: people use a cluster while faults strike; the faults stop; all must come to rest."""

import asyncio
import contextlib
import gc
import hashlib
import logging
import traceback
from collections import Counter
from typing import NamedTuple
from unittest import mock

from longturn.core import limits
from longturn.core.model.cache import TIMINGS, Timing
from tests.simulation import work_oracle
from tests.simulation.cluster import Cluster
from tests.simulation.loop import Loop
from tests.simulation.model import Model
from tests.simulation.people import People
from tests.simulation.world import World, current

STORM_SECONDS = (1, 2, 4, 6)
RECOVERY_SECONDS = 120
MOST_STEPS = 500_000
HOOK_RETRIES = 1  # the real number would outlast every storm
CACHE = {"5m": Timing(0.7, 2), "1h": Timing(1.5, 3)}  # and so would the real lifetimes
SCHEDULED = 10  # a history has a schedule if its seed is a multiple of this


class History(NamedTuple):
    seed: int
    failure: tuple[str, str] | None  # the promise that was broken, and how
    counts: Counter
    trace: list
    seconds: float
    steps: int

    @property
    def digest(self):
        return hashlib.sha256(repr((self.trace, self.steps)).encode()).hexdigest()[:16]

    def complaint(self):
        promise, why = self.failure
        return (
            f"Seed {self.seed}: {promise}: {why}\nReplay it: scripts/simulate --replay {self.seed}"
        )


class Errors(logging.Handler):
    """A service logs an error only for a bug of its own."""

    def emit(self, record):
        current().fail("error", self.format(record))


@contextlib.contextmanager
def simulating():
    """Yields the function that plays the history of a seed."""
    root = logging.getLogger()
    handlers, root.handlers = root.handlers, [Errors()]
    logging.disable(logging.WARNING)
    gc.disable()  # one collection after each history is much quicker
    try:
        with (
            mock.patch.object(limits, "HOOK_RETRIES", HOOK_RETRIES),
            mock.patch.dict(TIMINGS, CACHE),
        ):
            yield _play
    finally:
        gc.enable()
        logging.disable(logging.NOTSET)
        root.handlers = handlers


def _play(seed, verbose=False):
    gc.collect(1)
    loop = Loop()
    asyncio._set_running_loop(loop)
    try:
        loop.world = world = World(loop, seed, verbose)
        world.model = Model(world)
        cluster = Cluster(world)
        loop.create_task(_direct(world, cluster, seed % SCHEDULED == 0))
        try:
            if not loop.run(MOST_STEPS):
                world.fail("P1", f"nothing came to rest in {MOST_STEPS:,} steps")
        except Exception:  # noqa: BLE001 - it is reported with its seed
            world.fail("error", traceback.format_exc())
        history = History(seed, world.failure, +world.counts, world.trace, loop.now, loop.steps)
        for process in cluster.everyone:
            process.resume()
        loop.unwind()
        return history
    finally:
        asyncio._set_running_loop(None)


async def _direct(world, cluster, scheduled):
    people, loop = People(world, cluster), world.loop
    for number in range(world.model.jobs):
        people.submit(f"job{number}")
    operator = scheduled and people.operate_a_schedule()
    calm_at = max(STORM_SECONDS) if world.is_contest else world.dice.choice(STORM_SECONDS)
    world.later(calm_at, world.faults.clear)
    while True:
        await asyncio.sleep(0.2)
        firing = operator and operator.unfinished()
        waiting = work_oracle.unfinished(world)
        waiting = waiting or (people.busy and ("P1", "a person gets no answer"))
        waiting = waiting or firing or cluster.outdated_definition()
        # A process that is frozen or cut off may still do harm when it comes back.
        if not (waiting or cluster.troubled):
            break
        if loop.now > calm_at + RECOVERY_SECONDS:
            world.fail(*waiting)
            break
    loop.stopped = True
