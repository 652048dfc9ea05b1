import functools
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def directory():
    """Not `tmp_path`, which the user that root becomes could not reach."""
    if reason := _why_nothing_can_be_confined():
        pytest.skip(reason)
    path = Path(tempfile.mkdtemp(prefix="longturn-sandbox-", dir="/var/tmp"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@functools.cache
def _why_nothing_can_be_confined():
    """Asks bubblewrap, not the sandbox's own trial: a fault in that must fail tests, not skip."""
    if not (bwrap := shutil.which("bwrap")):
        return "The sandbox needs Linux, with bubblewrap on PATH."
    probe = [bwrap, "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "--proc", "/proc"]
    user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
    done = subprocess.run([*probe, "true"], user=user, cwd="/", capture_output=True, text=True)
    if done.returncode:
        return f"The sandbox needs user namespaces, which are refused here: {done.stderr.strip()}"
    return None
