"""Which lifetime a request buys, and for how long an entry is refreshed."""

import json

import pytest
from msgspec.structs import replace

from benchmarks.dollars import MINUTE, Run, Step
from longturn.core.model.capabilities import Capabilities
from longturn.core.model.events import CacheRefreshed, TurnStarted, Usage
from longturn.core.model.inputs import CallEnded, RefreshAnswered, UsageCost
from longturn_agent_runner.model import request

QUICK = Step(seconds=5, output=100, pause=5, tokens=1_000)


class Watched(Run):
    """A job against the simulator's cache. It notes what each request buys and reads."""

    def __init__(self, hint="auto", keeps_warm=True, model="claude-fable-5"):
        self.events = []
        super().__init__(model, hint, keeps_warm)

    def _take(self, decision):
        self.events += decision.events
        super()._take(decision)

    def of(self, *steps):
        self.play(list(steps))
        return self

    @property
    def lifetimes(self):
        return [event.cache for event in self.events if isinstance(event, TurnStarted)]

    @property
    def refreshes(self):
        return [event for event in self.events if isinstance(event, CacheRefreshed)]

    @property
    def ends_with_a_hit(self):
        return self.events[-2].usage.cache_read_input_tokens > 0


def waiting(minutes, **more):
    return QUICK._replace(pause=minutes * MINUTE, **more)


def test_quick_steps_buy_five_minutes_and_no_refresh():
    run = Watched().of(*[QUICK] * 100)

    assert (set(run.lifetimes), run.refreshes) == ({"5m"}, [])


@pytest.mark.parametrize(
    ("hint", "step", "refreshes"),
    [
        ("5m", waiting(20), 4),
        ("5m", QUICK._replace(seconds=20 * MINUTE), 4),
        ("1h", waiting(50), 0),
        ("1h", waiting(61), 1),
    ],
)
def test_a_wait_or_a_long_turn_finds_its_cache_warm(hint, step, refreshes):
    run = Watched(hint).of(QUICK, step)

    assert (len(run.refreshes), run.ends_with_a_hit) == (refreshes, True)
    assert all(each.usage.total == each.usage.cache_read_input_tokens for each in run.refreshes)


@pytest.mark.parametrize(
    ("model", "hint", "refreshes"),
    [("claude-fable-5", "5m", 11), ("claude-fable-5", "1h", 19), ("claude-fable-5-1", "5m", 49)],
)
def test_refreshes_stop_when_they_have_cost_what_a_miss_would(model, hint, refreshes):
    run = Watched(hint, model=model).of(waiting(7 * 24 * 60))

    assert (len(run.refreshes), run.ends_with_a_hit) == (refreshes, False)


def test_a_pause_earns_an_hour_until_the_context_has_outgrown_it():
    run = Watched().of(QUICK, waiting(10, ends=True), *[QUICK] * 20)

    assert run.refreshes == []
    assert (run.lifetimes[1:4], run.lifetimes[-1]) == (["5m", "1h", "1h"], "5m")


def test_a_pause_that_an_hour_would_not_have_bridged_earns_none():
    assert set(Watched(keeps_warm=False).of(waiting(90), QUICK).lifetimes) == {"5m"}


def test_a_refresh_that_is_reported_twice_is_charged_once_even_across_a_turn():
    run = Watched()
    run._turn(QUICK, 0)
    refresh = RefreshAnswered(
        sent_at=run.now, cost=UsageCost(usage=Usage(input_tokens=9), cost_usd=1.0)
    )
    run.now += 1
    run._apply(CallEnded(pool="p", call_id="c1", dispatch=1, claim="c", outcome="ok", content="."))
    run._turn(QUICK, 1)

    run._apply(refresh)
    run._apply(refresh)

    assert len(run.refreshes) == 1


@pytest.mark.parametrize(("effort", "of_messages"), [("low", "5m"), ("high", "1h")])
def test_a_job_of_0_1_keeps_its_lifetimes(effort, of_messages):
    run = Watched()
    run.job = replace(run.job, effort=effort, attempts=1)  # 0.1's state says nothing of the cache
    run._apply(run._start)

    sent = json.loads(
        request.build(run.job, run._definition, run._conversation, Capabilities()).body
    )

    assert sent["system"][0]["cache_control"]["ttl"] == "1h"
    assert sent["cache_control"]["ttl"] == of_messages
