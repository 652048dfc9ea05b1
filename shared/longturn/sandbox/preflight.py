"""Checks that this machine can run the sandbox, by running a trial command in it."""

import contextlib
import os
import platform
import re
import sys
from dataclasses import replace
from pathlib import Path

from longturn.sandbox import command, usage
from longturn.sandbox.directories import WorkspaceDirectories
from longturn.sandbox.policy import SYSTEM_PATHS, SandboxPolicy
from longturn.sandbox.syscalls import MACHINES
from longturn.service import ids

# Older kernels apply the process limit to all of a user's processes, not to one sandbox.
MIN_KERNEL = (5, 14)
TRIAL_SECONDS = 60
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
# It lasts long enough to be measured.
_TRIAL = ("bash", "-c", f"python3 -V && touch /tmp/trial && sleep {2 * command.POLL_SECONDS}")


def find_problem(policy: SandboxPolicy, directories: WorkspaceDirectories) -> str | None:
    """If commands cannot run here, the cause and how to fix it."""
    kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if sys.platform != "linux" or kernel < MIN_KERNEL or platform.machine() not in MACHINES:
        return (
            f"this is {platform.system()} {platform.release()} on {platform.machine()}. Serve its"
            f" pool from Linux 5.14 or newer, on {' or '.join(MACHINES)}."
        )
    for shown in (*SYSTEM_PATHS, *map(str, policy.read_only)):
        if directories.directory.resolve().is_relative_to(os.path.realpath(shown)):
            return f"every job could read the others' files in {shown}. Choose another directory."
    if directories.template and (why := _unusable(directories.template, policy, directories)):
        return f"its `start_from`, {directories.template}, {why}"
    try:
        account = policy.account()
    except KeyError:
        return f"there is no user {policy.user} for root to become. Name another with `user`."
    if account and 0 in (account.pw_uid, account.pw_gid):
        return f"{policy.user} has the rights of root. Name an ordinary user with `user`."
    if problem := _run_trial(policy, directories):
        whom = policy.user if account else "the executor's user"
        return (
            f"{problem}. It needs bubblewrap 0.8 or newer, and bash, python3 and prlimit under"
            f" /usr; and {whom} must be allowed to create user namespaces, and to reach"
            f" {directories.directory}.{_advice()}"
        )
    return None


def _unusable(template: Path, policy: SandboxPolicy, directories: WorkspaceDirectories) -> str:
    if not template.is_dir():
        return "is not a folder. Check the path."
    if directories.directory.resolve().is_relative_to(template.resolve()):
        return "contains the workspaces themselves. Keep them in another directory."
    if usage.bytes_in([template], unreadable=0, stop_after=policy.disk_bytes) > policy.disk_bytes:
        return "is larger than `disk_mib`. Raise that, or give large files as `read_only`."
    return ""


def _advice() -> str:
    with contextlib.suppress(OSError):
        if APPARMOR_SWITCH.read_text().strip() == "1":
            return " AppArmor restricts user namespaces here: load apparmor/longturn-sandbox."
    return ""


def _run_trial(policy: SandboxPolicy, directories: WorkspaceDirectories) -> str | None:
    try:
        # Only another executor's cleanup can have this lock, and only briefly.
        with directories.use(f"trial-{ids.token()}", give_up=lambda: False) as path:
            try:
                result = command.run(replace(policy, seconds=TRIAL_SECONDS), path, _TRIAL)
            finally:
                directories.remove(path)
    except (OSError, command.NotStarted) as error:
        return str(error).rstrip(".")
    if result.exit_code or result.stop_reason:
        cause = result.stop_reason or result.output.decode(errors="replace").strip()
        return f"a trial command failed: {cause}"
    return None
