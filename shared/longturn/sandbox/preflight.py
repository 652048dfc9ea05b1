"""Finds out whether this machine can confine a command, by confining one."""

import os
import platform
import re
import sys
from dataclasses import replace

from longturn.sandbox import command
from longturn.sandbox.syscalls import MACHINES
from longturn.sandbox.walls import SYSTEM, Walls
from longturn.sandbox.workspaces import Workspaces
from longturn.service import ids

# Before this, the limit on processes counted all of a user's, and not those of one sandbox.
LEAST_KERNEL = (5, 14)
TRIAL_SECONDS = 60
# It lasts long enough to be measured.
_TRIAL = ("bash", "-c", f"python3 -V && touch trial && sleep {2 * command.LOOK_SECONDS}")


def obstacle(walls: Walls, workspaces: Workspaces) -> str | None:
    """The cause and the cure, if commands cannot be run here."""
    kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if sys.platform != "linux" or kernel < LEAST_KERNEL or platform.machine() not in MACHINES:
        return (
            f"this is {platform.system()} {platform.release()} on {platform.machine()}. Serve its"
            f" pool from Linux 5.14 or newer, on {' or '.join(MACHINES)}."
        )
    for shown in (*SYSTEM, *map(str, walls.read_only)):
        if workspaces.directory.resolve().is_relative_to(os.path.realpath(shown)):
            return f"every job could read the others' files in {shown}. Choose another directory."
    try:
        account = walls.account()
    except KeyError:
        return f"there is no user {walls.user} for root to become. Name another with `user`."
    if account and 0 in (account.pw_uid, account.pw_gid):
        return f"{walls.user} has the rights of root. Name an ordinary user with `user`."
    if problem := _try(walls, workspaces):
        whom = walls.user if account else "the executor's user"
        return (
            f"{problem}. It needs bubblewrap 0.8 or newer, and bash, python3 and prlimit under"
            f" /usr; and {whom} must be allowed to create user namespaces, and to reach"
            f" {workspaces.directory}."
        )
    return None


def _try(walls: Walls, workspaces: Workspaces) -> str | None:
    try:
        # Only another executor's sweep can have it, and only for a moment.
        with workspaces.use(f"trial-{ids.token()}", give_up=lambda: False) as path:
            try:
                ran = command.run(replace(walls, seconds=TRIAL_SECONDS), path, _TRIAL)
            finally:
                workspaces.remove(path)
    except (OSError, command.NotStarted) as error:
        return str(error).rstrip(".")
    if ran.exit_code or ran.stopped:
        return (
            f"a trial command failed: {ran.stopped or ran.output.decode(errors='replace').strip()}"
        )
    return None
