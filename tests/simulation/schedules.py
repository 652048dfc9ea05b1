"""Schedules in a history: their table, an operator who changes one, and the checks of P11."""

import contextlib
from dataclasses import dataclass

import msgspec

from longturn.core.model.schedules import Schedule
from longturn.engine.submissions import NotAccepted
from tests.simulation.oracle import ENDINGS

# Only the gateway's routes refuse a sixth field, and a history lasts seconds.
EVERY_SECOND = "* * * * * *"


@dataclass
class Row:
    schedule: Schedule
    due: float | None


class Schedules:
    def __init__(self, clock):
        self.rows = {}
        self.on_saved = lambda old, new: None
        self._clock = clock

    def get(self, name):
        return self.rows[name].schedule if name in self.rows else None

    def allows(self, change):
        new, old = change.schedule, self.get(change.schedule.name)
        if change.base is None:
            return old is None and (new.next_at is None or new.next_at > self._clock())
        return old is not None and old.revision == change.base

    def save(self, change):
        if not self.allows(change):
            return False
        new = msgspec.json.decode(msgspec.json.encode(change.schedule), type=Schedule)
        self.on_saved(self.get(new.name), new)
        self.rows[new.name] = Row(new, new.next_at)
        return True

    def delete(self, name):
        return self.rows.pop(name, None) is not None

    def due(self):
        due = [row for row in self.rows.values() if row.due and row.due <= self._clock()]
        return sorted(due, key=lambda row: row.due)

    def take_due(self, limit, retry_in):
        taken = self.due()[:limit]
        for row in taken:
            row.due = self._clock() + retry_in
        return [(row.schedule, self._clock()) for row in taken]


class Operator:
    """Sets up a schedule and meddles with it. After a few firings, it deletes it for good."""

    def __init__(self, world, act):
        self._world = world
        self._act = act
        self._table = world.tables.schedules
        self._table.on_saved = self._check
        self._overlap = world.dice.choice(("skip", "skip", "allow"))
        self._firings_left = world.dice.randint(2, 3)
        self._whims = [self._put, self._recreate, self._pause_and_resume]
        self._fired_up_to = 0
        self._latest_job = None
        act(world.dice.random() * 0.1, self._put)
        act(world.dice.random() * 3, world.dice.choice(self._whims))

    def unfinished(self):
        if self._firings_left <= 0:
            self._table.delete("tick")
        return self._firings_left > 0 and ("P11", "the schedule has stopped firing")

    async def _put(self, gateway):
        if (definition := await gateway.store.definitions.current("lead")) is None:
            return self._act(0.2, self._put)
        job = {"agent": "lead", "input": "task-tick", "max_turns": 2}
        when = {"cron": EVERY_SECOND, "timezone": "Europe/Berlin", "overlap": self._overlap}
        schedule = Schedule(name="tick", **when, job=job, definition=definition)
        return await gateway.submitter.schedules.put(schedule)

    async def _recreate(self, gateway):
        await gateway.store.schedules.delete("tick")
        await self._put(gateway)

    async def _pause_and_resume(self, gateway):
        with contextlib.suppress(NotAccepted):
            for paused in (True, False):
                await gateway.submitter.schedules.pause("tick", paused, "operator")

    def _check(self, old, new):
        world = self._world
        if old is None:
            self._latest_job = None
        if old is None or new.firings == old.firings:
            return
        firing = new.firings[0]
        world.note("schedule", firing.outcome, firing.at, firing.missed, firing.job)
        world.counts[f"schedule_{firing.outcome}"] += 1
        latest = world.oracle.jobs.get(self._latest_job)
        broken = {
            "fired again": firing.at <= self._fired_up_to,
            "fired early": firing.at > world.clock(),
            "lost count of those before it": firing.at - firing.missed != old.next_at,
            "was refused for no reason": firing.outcome == "refused",
            "was skipped for no reason": firing.outcome == "skipped" and not latest,
            "overlaps the previous job": firing.outcome == "started"
            and self._overlap == "skip"
            and latest
            and not any(event["type"] in ENDINGS for event in latest.events),
        }
        for why in (why for why, is_so in broken.items() if is_so):
            world.fail("P11", f"the instant {firing.at:.0f} {why}")
        self._fired_up_to, self._firings_left = firing.at, self._firings_left - 1
        if firing.outcome == "started":
            self._latest_job = firing.job
