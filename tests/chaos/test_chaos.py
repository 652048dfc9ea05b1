"""A short run keeps every promise."""

import re
import subprocess
import sys

from tests.support.deployment import ROOT

FAULTS = ["runner-kill", "executor-kill", "gateway-kill", "notifier-kill"]
FAULTS += ["postgres-crash", "nats-wipe"]


def test_a_short_run_keeps_every_promise():
    options = ["--jobs", "24", "--faults", str(len(FAULTS)), "--seed", "1", "--only", *FAULTS]

    run = subprocess.run(
        [sys.executable, "-m", "tests.chaos", *options], cwd=ROOT, capture_output=True, text=True
    )

    assert run.returncode == 0, run.stdout + run.stderr
    figures = {name: int(n) for name, n in re.findall(r"^(\S.*?) +(\d+)$", run.stdout, re.M)}
    assert (figures["jobs acknowledged"], figures["faults"]) == (24, len(FAULTS))
    exercised = ("subagents", "compactions", "approvals and questions", "writes", "webhooks")
    assert all(figures[name] for name in exercised), run.stdout
