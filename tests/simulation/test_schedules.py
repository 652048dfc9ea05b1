"""The contract of the schedules' table, and what the simulation catches if firing is broken."""

import re
import time

import pytest
from msgspec.structs import replace

from longturn.core.model.schedules import Schedule
from longturn.core.model.values import encode
from longturn.core.rules import schedules as rules
from longturn.store import Commit
from longturn.store.schedules import ScheduleChange
from tests.simulation import schedules
from tests.simulation.history import SCHEDULED, simulating
from tests.simulation.test_store import job, store  # noqa: F401 - a fixture

PAST, FUTURE = 1_000_000_000.0, 4_000_000_000.0


def change(revision, base, next_at=FUTURE, name="s"):
    fixed = {"cron": "@daily", "timezone": "UTC", "job": {"a": "\0"}, "definition": "d"}
    return ScheduleChange(Schedule(name=name, revision=revision, next_at=next_at, **fixed), base)


async def test_a_schedule_changes_only_from_the_revision_that_was_read(store):  # noqa: F811
    table = store.schedules

    assert not await table.save(change("r1", None, PAST))
    assert await table.save(change("r1", None))
    assert not await table.save(change("r2", None))
    assert not await table.save(change("r2", "r0"))
    assert await table.save(change("r2", "r1"))
    assert await table.get("s") == change("r2", "r1").schedule
    assert [await table.delete("s"), await table.delete("s")] == [True, False]
    assert not await table.save(change("r3", "r2"))
    assert await table.get("s") is None


async def test_the_longest_due_are_taken_first_and_not_again_at_once(store):  # noqa: F811
    table = store.schedules
    for name, next_at in {"a": PAST + 1, "b": PAST, "later": FUTURE, "paused": None}.items():
        await table.save(change("r1", None, None, name))
        await table.save(change("r2", "r1", next_at, name))
    assert (await store.work_queue.status([])).due_schedules

    ((first, now),), ((second, _),) = await table.take_due(1, 0), await table.take_due(1, 3_600)

    assert (first.name, second.name) == ("b", "a")
    assert time.time() - 3_600 < now <= await store.clock.read()
    assert [each.name for each, _ in await table.take_due(9, 3_600)] == ["b"]
    assert not (await store.work_queue.status([])).due_schedules


async def test_a_job_and_its_schedule_are_stored_together_or_not_at_all(store):  # noqa: F811
    async def fire(new, fired):
        return await store.commit(Commit(new, encode(new), [b"event"], [], [], None, fired))

    await store.schedules.save(change("r1", None))

    assert await fire(job("one"), change("r2", "r1"))
    assert not await fire(job("two"), change("r3", "r1"))
    assert not await fire(replace(job("one"), nonce="other"), change("r3", "r2"))
    assert (await store.schedules.get("s")).revision == "r2"
    assert await store.jobs.load("two") is None


def first_failure():
    with simulating() as play:
        failures = (play(seed).failure for seed in range(SCHEDULED, 2_000, SCHEDULED))
        return next(why for promise, why in filter(None, failures) if promise == "P11")


@pytest.mark.soak
def test_firing_a_schedule_that_has_changed_since_it_was_read_is_caught(monkeypatch):
    def exists_as_expected(table, change):
        return (change.base is None) == (change.schedule.name not in table.rows)

    monkeypatch.setattr(schedules.Schedules, "allows", exists_as_expected)
    assert re.search("fired again|lost count", first_failure())


def test_ignoring_the_previous_job_is_caught(monkeypatch):
    monkeypatch.setattr(rules, "overlap", lambda *_: None)
    assert "overlaps" in first_failure()
