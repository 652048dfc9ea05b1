"""Runs the programs that read the deployment files, away from the caller's own settings."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def required(name):
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not on PATH; scripts/check-deploy fetches it")
    return program


def run(*command, home, stdin=None, **env):
    env = {"PATH": os.environ["PATH"], "HOME": str(home), **env}
    return subprocess.run(command, input=stdin, env=env, cwd=ROOT, capture_output=True, text=True)


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
