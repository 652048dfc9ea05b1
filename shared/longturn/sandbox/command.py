"""Runs one command inside the walls, and watches it until nothing of it is left."""

import contextlib
import json
import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from longturn.core.limits import KIB, MIB
from longturn.sandbox import usage
from longturn.sandbox.syscalls import seccomp_filter
from longturn.sandbox.walls import STARTED, Walls

LOOK_SECONDS = 0.1
FLOOD_BYTES = 64 * MIB
READ_BYTES = 64 * KIB


class NotStarted(Exception):
    """The walls could not be put up, so nothing ran."""


class Ran(NamedTuple):
    output: bytes  # standard output and standard error, as they came
    exit_code: int
    stopped: str | None  # why it was killed
    overfull: bool  # the workspace is now over its limit


def run(
    walls: Walls,
    workspace: Path,
    argv: Sequence[str],
    *,
    given: bytes = b"",
    keep: int | None = None,
    cancelled: Callable[[], bool] = lambda: False,
) -> Ran:
    """The command finds `given` at `walls.INPUT`. Of its output, `keep` bytes are kept."""
    disk = _Disk(workspace, walls.disk_bytes)
    output = _Output(keep or walls.output_bytes)
    with _started(walls, workspace, argv, given, may_write=not disk.overfull) as (process, init):
        watch = _Watch(walls, init, disk, output, cancelled)
        stopped = watch.follow(process)
    overfull = _Disk(workspace, walls.disk_bytes).overfull
    return Ran(output.kept(), process.returncode, stopped, overfull)


@contextlib.contextmanager
def _started(
    walls: Walls, workspace: Path, argv: Sequence[str], given: bytes, *, may_write: bool
) -> Iterator[tuple["subprocess.Popen[bytes]", int]]:
    """Bubblewrap, and the id of its process 1. This thread must outlive them, or they die."""
    reader, writer = os.pipe()
    with open(reader, "rb") as info:
        try:
            process = _spawn(walls, workspace, argv, given, writer, may_write)
        except OSError as error:
            raise NotStarted(str(error)) from error
        finally:
            os.close(writer)
        with process:
            assert process.stdout
            if (first := process.stdout.read(len(STARTED))) != STARTED:
                raise NotStarted((first + process.stdout.read()).decode(errors="replace").strip())
            init = json.load(info)["child-pid"]
            try:
                yield process, init
            finally:
                # Bubblewrap then exits, but only once the kernel has ended all the others.
                if process.poll() is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(init, signal.SIGKILL)


def _spawn(
    walls: Walls, workspace: Path, argv: Sequence[str], given: bytes, info: int, may_write: bool
) -> "subprocess.Popen[bytes]":
    if (bwrap := shutil.which("bwrap")) is None:
        raise NotStarted("bwrap is not on PATH")
    account = walls.account()
    with contextlib.ExitStack() as files:
        fds = {"info": info, "shell": files.enter_context(open("/bin/sh", "rb")).fileno()}
        for name, data in {"input": given, "seccomp": seccomp_filter()}.items():
            file = files.enter_context(tempfile.TemporaryFile())
            file.write(data)
            file.seek(0)
            fds[name] = file.fileno()
        return subprocess.Popen(
            [bwrap, *walls.arguments(workspace, fds, may_write=may_write), *argv],
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=list(fds.values()),
            cwd="/",
            env={},
            start_new_session=True,  # Ctrl-C drains the executor, and must not end its commands
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=[] if account else None,
        )


class _Disk:
    """A workspace that is over its limit already may still be tidied, but may not grow."""

    def __init__(self, workspace: Path, limit: int) -> None:
        self._workspace = workspace
        self._limit = limit
        self._most = max(limit, usage.disk_bytes(workspace, unreadable=limit))
        self.overfull = self._most > limit

    def is_exceeded(self, init: int) -> bool:
        named = usage.disk_bytes(self._workspace, unreadable=self._limit, enough=self._most)
        return named + usage.deleted_bytes(init) > self._most


class _Output:
    """The start and the end of a stream."""

    def __init__(self, keep: int) -> None:
        self.total = 0
        self._keep = keep
        self._data = bytearray()

    def add(self, chunk: bytes) -> None:
        self.total += len(chunk)
        self._data += chunk
        if (extra := len(self._data) - self._keep) > 0:
            del self._data[self._keep // 2 : self._keep // 2 + extra]

    def kept(self) -> bytes:
        cut, middle = self.total - len(self._data), self._keep // 2
        note = f"\n[{cut:,} bytes of output left out]\n".encode() if cut else b""
        return bytes(self._data[:middle] + note + self._data[middle:])


class _Watch:
    def __init__(
        self, walls: Walls, init: int, disk: _Disk, output: _Output, cancelled: Callable[[], bool]
    ) -> None:
        self._walls = walls
        self._init = init
        self._disk = disk
        self._output = output
        self._cancelled = cancelled
        self._deadline = time.monotonic() + walls.seconds
        self._next_look = time.monotonic() + LOOK_SECONDS

    def follow(self, process: "subprocess.Popen[bytes]") -> str | None:
        """Read until bubblewrap exits, which closes the pipe; or say why the command must stop."""
        assert process.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ)
            while not (reason := self._reason_to_stop()):
                if selector.select(LOOK_SECONDS):
                    if not (chunk := process.stdout.read(READ_BYTES)):
                        process.wait()
                        return None
                    self._output.add(chunk)
        return reason

    def _reason_to_stop(self) -> str | None:
        if self._cancelled():
            return "the call was cancelled"
        if self._output.total > FLOOD_BYTES:
            return f"it printed more than {FLOOD_BYTES // MIB} MiB"
        if (now := time.monotonic()) > self._deadline:
            return f"it ran for more than {self._walls.seconds:g} seconds"
        if now < self._next_look:
            return None
        reason = self._excess()
        self._next_look = time.monotonic() + LOOK_SECONDS
        return reason

    def _excess(self) -> str | None:
        try:
            if usage.memory_bytes(self._init) > self._walls.memory_bytes:
                return f"it used more than {self._walls.memory_bytes // MIB} MiB of memory"
            if self._disk.is_exceeded(self._init):
                return f"it filled more than {self._walls.disk_bytes // MIB} MiB of disk"
        except PermissionError:
            # So it looks, too, for the moment in which process 1 exits.
            if not usage.is_exiting(self._init):
                return "its memory could not be measured through /proc"
        return None
