"""A directory for each job, which one call at a time may use, whichever executor runs it.

A command can write only to `work` and `tmp` in it. Once one may have, the executor itself never
opens a file below those.
"""

import contextlib
import fcntl
import logging
import math
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from longturn.core import limits
from longturn.sandbox import command
from longturn.sandbox.policy import WORK, SandboxPolicy

log = logging.getLogger(__name__)

PREFIX = "job-"
LOCK = "lock"  # its modification time is that of the last use
COPYING = "copying"
WAIT_SECONDS = 0.02
# This runs in the sandbox, because the model controls the links and modes in there.
_DELETE_CONTENTS = ("sh", "-c", f"chmod -R u+rwx {WORK} /tmp; find {WORK} /tmp -mindepth 1 -delete")


class Busy(Exception):
    """Another call has the workspace."""


class WorkspaceDirectories:
    """Creates, locks and removes the jobs' directories under `directory`."""

    def __init__(self, directory: Path, policy: SandboxPolicy, template: Path | None) -> None:
        self.directory = directory
        self.template = template
        self._policy = policy

    @contextlib.contextmanager
    def use(self, name: str, give_up: Callable[[], bool]) -> Iterator[Path]:
        """Create the job's directory if it is missing, and wait for its lock. Raises Busy."""
        if not re.fullmatch(limits.ID_PATTERN, name):
            raise ValueError(f"{name!r} cannot name a workspace")
        path = self.directory / f"{PREFIX}{name}"
        with self._wait_for(path, give_up) as lock:
            os.utime(lock.fileno())
            if self.template and not (path / "work").exists():
                self._copy(self.template, path)
            self._prepare(path)
            yield path

    def create(self) -> None:
        with contextlib.suppress(FileExistsError):
            self.directory.mkdir(parents=True)
            self.directory.chmod(0o711)

    def put_skills(self, path: Path, version: str, files: Callable[[], dict[str, bytes]]) -> None:
        """Give a job's directory this version of its skills. The caller must have its lock."""
        skills, marker = path / "skills", path / "skills.version"
        if (marker.read_text() if marker.exists() else "") == version:
            return
        _remove_skills(path)
        for name, data in files().items():
            if not (file := Path(os.path.abspath(skills / name))).is_relative_to(skills):
                raise ValueError(f"{name!r} cannot name a skill's file")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        for each in (skills, *skills.rglob("*")) if skills.exists() else ():
            each.chmod(0o755)
        marker.write_text(version)

    def remove_unused(self, seconds: float) -> None:
        for path in self.directory.glob(f"{PREFIX}*"):
            self._remove_if_unused(path, seconds)

    def remove_named(self, name: str) -> bool:
        """Whether it is gone. It stays while a call is using it."""
        path = self.directory / f"{PREFIX}{name}"
        self._remove_if_unused(path, -math.inf)
        return not (path / LOCK).exists()

    def _remove_if_unused(self, path: Path, seconds: float) -> None:
        try:
            with open(path / LOCK, "r+b") as lock:
                if _try_lock(lock) and time.time() - os.fstat(lock.fileno()).st_mtime > seconds:
                    self.remove(path)
        except FileNotFoundError:
            return  # not ours, or removed by another executor
        except (OSError, command.NotStarted) as error:
            log.warning("workspace_not_removed", extra={"path": str(path), "cause": str(error)})

    def remove(self, path: Path) -> None:
        """Delete a job's directory. The caller must have its lock."""
        self._prepare(path)
        if os.listdir(path / "work") or os.listdir(path / "tmp"):
            command.run(self._policy, path, _DELETE_CONTENTS)
        (path / "work").rmdir()
        (path / "tmp").rmdir()
        shutil.rmtree(path / COPYING, ignore_errors=True)
        _remove_skills(path)
        (path / LOCK).unlink()
        path.rmdir()

    def _wait_for(self, path: Path, give_up: Callable[[], bool]) -> IO[bytes]:
        while True:
            self.create()
            path.mkdir(0o700, exist_ok=True)
            with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as unless_taken:
                lock = unless_taken.enter_context(open(path / LOCK, "ab"))
                if _try_lock(lock):
                    unless_taken.pop_all()
                    return lock
            if give_up():
                raise Busy
            time.sleep(WAIT_SECONDS)

    def _copy(self, template: Path, path: Path) -> None:
        """It becomes `work` only when it is whole. A link stays a link, which a command follows."""
        copy, account = path / COPYING, self._policy.account()
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(template, copy, symlinks=True)
        for each in (copy, *copy.rglob("*")):
            if not each.is_symlink():
                each.chmod(each.stat().st_mode & 0o777 | stat.S_IWUSR)
            if account:
                os.lchown(each, account.pw_uid, account.pw_gid)
        copy.rename(path / "work")

    def _prepare(self, path: Path) -> None:
        account = self._policy.account()
        for inner in (path / "work", path / "tmp"):
            inner.mkdir(exist_ok=True)
            inner.chmod(0o700)  # a command may have locked itself out
            if account:
                os.chown(inner, account.pw_uid, account.pw_gid)
        if account:
            os.chown(path, -1, account.pw_gid)
            path.chmod(0o710)


def _remove_skills(path: Path) -> None:
    (path / "skills.version").unlink(missing_ok=True)
    shutil.rmtree(path / "skills", ignore_errors=True)


def _try_lock(lock: IO[bytes]) -> bool:
    """Take the lock, unless it is taken or its workspace was removed. It ends with the process."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return os.fstat(lock.fileno()).st_nlink > 0
