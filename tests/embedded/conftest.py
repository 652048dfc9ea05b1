import subprocess
import sys
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def data_dir():
    """Unlike `tmp_path`, it can be reached by the account that runs Postgres for root."""
    with tempfile.TemporaryDirectory(prefix="longturn-") as directory:
        Path(directory).chmod(0o755)
        yield Path(directory) / "data"


@pytest.fixture
def start_owner():
    """Run Python code as a terminal's foreground job, and return it with its first line."""
    owners = []

    def start(code, *arguments):
        owner = subprocess.Popen(
            [sys.executable, "-u", "-c", code, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        owners.append(owner)
        return owner, owner.stdout.readline()

    yield start
    for owner in owners:
        owner.kill()
        owner.communicate()
