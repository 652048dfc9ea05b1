"""What a command can see and use, as arguments for bubblewrap."""

import os
import pwd
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from longturn.core.limits import MIB
from longturn.core.model.definition import SKILLS_ROOT

WORK = "/work"
INPUT = "/run/input"
PACKAGES = "/run/packages"
OPEN_FILES = 256
SHARED_MEMORY_BYTES = 64 * MIB

# Not all of /usr: applications are often kept in /usr/src, and their secrets in /usr/local/etc.
SYSTEM_PATHS = (
    *(
        f"{prefix}/{name}"
        for prefix in ("", "/usr")
        for name in ("bin", "sbin", "lib", "lib64", "libexec")
    ),
    *("/usr/include", "/usr/share", "/usr/local/bin", "/usr/local/lib"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/etc/matplotlibrc"),
)
ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": WORK,
    "LANG": "C.UTF-8",
    "PYTHONPATH": WORK,
    "XDG_CACHE_HOME": "/tmp",  # or libraries clutter the working directory
    "XDG_CONFIG_HOME": "/tmp",
    "PYTHONUNBUFFERED": "1",  # or a command that is stopped loses what it printed
    "OMP_NUM_THREADS": "2",  # or numpy starts a thread for each of the host's cores
}

# The sandbox's process 1, whose exit ends all the others. It first prints a dot, to show that the
# sandbox is set up. That write fails if the executor died too early for `--die-with-parent`.
_INIT = ("/run/sh", "-c", 'printf . || exit; "$@"; exit', "sandbox")
STARTED = b"."


@dataclass(frozen=True, kw_only=True)
class SandboxPolicy:
    """The limits, mounts, environment and user of every command in one sandbox."""

    seconds: float
    memory_bytes: int
    processes: int
    disk_bytes: int
    output_bytes: int
    read_only: tuple[Path, ...]
    env: Mapping[str, str]
    user: str
    packages: Path | None = None

    def account(self) -> pwd.struct_passwd | None:
        """The user that commands run as if we are root, whom the process limit does not bind."""
        return pwd.getpwnam(self.user) if os.geteuid() == 0 else None

    def arguments(self, workspace: Path, fds: Mapping[str, int], *, may_write: bool) -> list[str]:
        """All that goes between `bwrap` and the command."""
        rows: list[tuple[object, ...]] = [
            ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
            ("--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "sandbox"),
            ("--seccomp", fds["seccomp"], "--info-fd", fds["info"]),
            *(("--setenv", *pair) for pair in self._environment().items()),
            *(("--ro-bind-try", path, path) for path in SYSTEM_PATHS),
            ("--proc", "/proc", "--dev", "/dev"),
            ("--size", SHARED_MEMORY_BYTES, "--tmpfs", "/dev/shm"),
            ("--bind", workspace / "work", WORK, "--bind", workspace / "tmp", "/tmp"),
            *(("--ro-bind", path, path) for path in self.read_only),
            ("--ro-bind-try", workspace / "skills", SKILLS_ROOT),
            ("--ro-bind", self.packages, PACKAGES) if self.packages else (),
            ("--ro-bind-data", fds["input"], INPUT),
            # An unreadable program cannot be traced, so a command cannot make it outlive us.
            ("--perms", "0111", "--ro-bind-data", fds["shell"], _INIT[0]),
            ("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORK),
            ("--", *_INIT),
            # Set inside the user namespace, where only this command's processes are counted.
            ("/usr/bin/prlimit", f"--nproc={self.processes}", f"--data={self.memory_bytes}"),
            (f"--fsize={self.disk_bytes if may_write else 0}", f"--nofile={OPEN_FILES}"),
            ("--core=0", "--"),
        ]
        return [str(word) for row in rows for word in row]

    def _environment(self) -> dict[str, str]:
        env = {**ENVIRONMENT, **self.env}
        if self.packages:
            env["PYTHONPATH"] += f":{PACKAGES}"
            env["PATH"] += f":{PACKAGES}/bin"
        return env
