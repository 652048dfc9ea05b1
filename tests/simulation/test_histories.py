"""The promises hold in every history; and where the code is broken on purpose, they do not."""

import os
import subprocess
import sys
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from longturn.core.model import events
from longturn.core.model.state import Stage
from longturn.core.rules import calls, turns, user_commands
from longturn.engine.clock import PostgresTime
from longturn_agent_runner.maintenance import outbox_relay
from longturn_agent_runner.maintenance.reaper import Reaper
from longturn_agent_runner.tool_versions import ToolVersions
from longturn_tool_executor.invocation import Invocation
from tests.simulation import command, deployment_tables, memory, write_tables
from tests.simulation.history import simulating
from tests.simulation.model import Model
from tests.simulation.world import (
    FAULTS,
    FIRST_ASKING_TWICE,
    FIRST_DEPLOY,
    FIRST_EXPERIMENT,
    FIRST_REMEMBERING,
    OWNED_EVERY,
    RARE_EVERY,
)

ROOT = Path(__file__).parents[2]
HISTORIES = 500  # enough to reach the rarest situation, which one history in fifty does
SEARCHED = 2_000  # for one that catches a broken rule
SITUATIONS = (
    *(f"a call is {stage}" for stage in get_args(Stage)),
    *(f"{who} says that it happened" for who in ("person", "reconcile")),
    *(f"{who} says that it did not happen" for who in ("person", "reconcile")),
    *(f"reconcile: {how}" for how in ("not_yet", "failed", "withdrawn")),
    *(f"validator: {how}" for how in ("ok", "error", "failed")),
    *(f"an identity is taken again after it was {why}" for why in ("freed", "expired", "released")),
    *(f"a repeat has {which} arguments" for which in ("the same", "other")),
    *(f"a call waits for a {what}" for what in ("signal", "sleep")),
    *(f"a signal by {how}" for how in ("key", "callback", "callback is early", "person")),
    *("a call gets its secret", "an owner's budget is spent", "a job waits for a place"),
    *("a dry run reads", "a dry call is skipped", "a dry call is recorded"),
    *("a skill outlasts a summary", "a reply is resumed"),
    "a wait for a signal times out",
    "a signal settles an uncertain write",
    "a call meets another job's identity",
    "a write follows one that was settled",
    "an ending or a check-in lists a write",
)


def test_every_promise_is_kept_under_every_fault():
    counts, complaints = command.play_batch(range(1, HISTORIES + 1), give_up_after=1)
    assert not complaints, "\n".join(complaints)
    kinds = [event.__struct_config__.tag for event in get_args(events.Event)]
    assert not [name for name in (*FAULTS, *kinds, *SITUATIONS) if not counts[name]]


def first_failure(every=1, first=None, saying=""):
    """A broken rule can show in several ways. This is the first history in which it shows so."""
    seeds = range(first or every, SEARCHED, every)
    with simulating() as play:
        return next(h for seed in seeds if (h := play(seed)).failure and saying in h.failure[1])


def test_a_dry_run_that_is_taken_for_a_real_one_is_caught(monkeypatch):
    monkeypatch.setattr(calls.dry_runs, "AT_ONCE", {})
    assert first_failure(OWNED_EVERY, FIRST_EXPERIMENT).failure[0] == "P13"


def test_an_edit_of_memory_that_is_decided_on_an_old_text_is_caught(monkeypatch):
    read = memory.Memories.read
    monkeypatch.setattr(memory.Memories, "read", lambda *given: replace(read(*given), text="END"))
    assert first_failure(OWNED_EVERY, FIRST_REMEMBERING).failure[0] == "memory"


def test_without_fencing_a_stale_reply_is_caught(monkeypatch):
    monkeypatch.setattr(turns, "_holds_lease", lambda job, _: job.turn.runner is not None)
    assert first_failure().failure[0] == "P4"


def test_a_request_that_does_not_wait_for_its_commit_is_caught(monkeypatch):
    stream = Model.stream

    def at_once(model, request, *rest):
        return stream(model, request._replace(held_until=None), *rest)

    monkeypatch.setattr(Model, "stream", at_once)
    assert first_failure().failure[0] == "P4"


def test_a_claim_granted_to_every_delivery_is_caught_writing_twice(monkeypatch):
    monkeypatch.setattr(calls, "granted", lambda job, claim: claim.call_id in job.calls)
    promise, why = first_failure().failure
    assert promise == "P2"
    assert "started twice" in why


def test_without_remembering_it_the_repeat_of_an_uncertain_call_is_caught(monkeypatch):
    monkeypatch.setattr(write_tables.UncertainWrites, "like", lambda *_: ())
    promise, why = first_failure().failure
    assert promise == "P2"
    assert "is uncertain" in why


def test_without_the_approval_gate_an_unapproved_call_is_caught(monkeypatch):
    init = Invocation.__init__

    def approving(self, tool, call, *rest):
        init(self, tool, replace(call, approved=True), *rest)

    monkeypatch.setattr(Invocation, "__init__", approving)
    promise, why = first_failure().failure
    assert promise == "P3"
    assert "without approval" in why


def test_trusting_any_executors_predicate_is_caught_in_a_deploy(monkeypatch):
    async def trusting(*_):
        return True

    monkeypatch.setattr(ToolVersions, "_ran_predicate", trusting)
    assert "without approval" in first_failure(RARE_EVERY, FIRST_DEPLOY).failure[1]


def test_a_decision_that_answers_any_request_is_caught(monkeypatch):
    awaiting = user_commands._awaiting

    def ignoring_seq(draft, response, *rest):
        return awaiting(draft, replace(response, seq=None), *rest)

    monkeypatch.setattr(user_commands, "_awaiting", ignoring_seq)
    assert (
        "nobody approved this request" in first_failure(RARE_EVERY, FIRST_ASKING_TWICE).failure[1]
    )


def test_a_hosts_own_clock_is_caught(monkeypatch):
    monkeypatch.setattr(PostgresTime, "now", lambda self: self._host_clock())
    assert "s off" in first_failure().failure[1]


def test_a_definition_that_outlives_its_executors_is_caught(monkeypatch):
    monkeypatch.setattr(deployment_tables.Definitions, "follow_live_executors", lambda _: None)
    assert "new jobs get" in first_failure().failure[1]


def test_without_takeovers_a_stranded_job_is_caught(monkeypatch):
    monkeypatch.setattr(Reaper, "grace_elapsed", lambda _: False)
    assert first_failure().failure[0] == "P1"


def test_without_republishing_a_lost_event_is_caught_with_a_replay_that_shows_it(
    monkeypatch, capsys
):
    async def forget(engine, entry):
        await engine.store.work_queue.finish([entry])

    monkeypatch.setattr(outbox_relay, "republish_events", forget)
    history = first_failure()
    assert history.failure[0] == "P5"
    assert history.complaint().endswith(f"scripts/simulate --replay {history.seed}")

    assert command.replay(history.seed) == 1
    printed = capsys.readouterr().out
    assert "stores job0 1" in printed
    assert printed.endswith(f"{history.complaint()}\n")


def test_a_seed_gives_one_history_whatever_the_process_its_hash_seed_and_what_ran_before():
    program = (
        "from tests.simulation.history import simulating\n"
        "with simulating() as play: print(*(play(seed).digest for seed in range(1, 21)))"
    )
    # This process has a random hash seed, unless it was given one.
    other = os.environ | {"PYTHONHASHSEED": "2" if os.getenv("PYTHONHASHSEED") == "1" else "1"}
    there = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=other, text=True)
    with simulating() as play:
        here = [play(seed).digest for seed in range(20, 0, -1)][::-1]
    assert len(set(here)) == 20
    assert there.split() == here


def test_the_command_sums_up_its_histories():
    arguments = ["-m", command.__name__, "--histories", "3", "--jobs", "1", "--seed", "7"]
    printed = subprocess.check_output([sys.executable, *arguments], cwd=ROOT, text=True)
    counts, _ = command.play_batch([7, 8, 9])
    assert "3 histories, 0 failed" in printed
    assert ["turn.started", str(counts["turn.started"])] in map(str.split, printed.splitlines())
