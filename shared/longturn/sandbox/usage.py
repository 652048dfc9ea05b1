"""Measures a sandbox's total memory and disk. The kernel limits only each process or file."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from longturn.core.limits import KIB

MIN_FILE_BYTES = 4 * KIB  # so that the limit on bytes bounds the number of files too

_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB$", re.MULTILINE)
_GONE = (FileNotFoundError, NotADirectoryError, ProcessLookupError)


def disk_bytes(workspace: Path, *, unreadable: int, stop_after: float = math.inf) -> int:
    folders = [workspace / "work", workspace / "tmp"]
    return bytes_in(folders, unreadable=unreadable, stop_after=stop_after)


def bytes_in(folders: list[Path], *, unreadable: int, stop_after: float) -> int:
    """Their size, counted up to `stop_after`. An unreadable directory counts as `unreadable`."""
    total, directories = 0, list(map(str, folders))
    while directories and total <= stop_after:
        try:
            with os.scandir(directories.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(*_GONE):
                        total += _size(entry.stat(follow_symlinks=False))
                        if entry.is_dir(follow_symlinks=False):
                            directories.append(entry.path)
        except _GONE:
            continue
        except OSError:
            total += unreadable
    return total


def deleted_bytes(init: int) -> int:
    """The size of the deleted files that a process still has open."""
    sizes = {}
    for thread in _threads(init):
        # A process that is exiting, or has asked not to be traced, hides its files.
        with contextlib.suppress(OSError):
            for link in (thread / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if (status := link.stat()).st_nlink == 0:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def memory_bytes(init: int) -> int:
    """The memory of all the sandbox's processes. Raises PermissionError if /proc refuses."""
    sizes: dict[Path, int] = {}
    # Read each thread, because a process whose main thread has ended reports no memory.
    for thread in _threads(init):
        with contextlib.suppress(*_GONE):
            size = sum(map(int, _RESIDENT.findall((thread / "status").read_bytes()))) * KIB
            sizes[thread.parent] = max(size, sizes.get(thread.parent, 0))
    return sum(sizes.values())


def is_exiting(pid: int) -> bool:
    try:
        return not _RESIDENT.search(Path(f"/proc/{pid}/status").read_bytes())
    except _GONE:
        return True


def _threads(init: int) -> Iterator[Path]:
    """From the sandbox's own /proc, which lists its processes and no others."""
    with contextlib.suppress(*_GONE):
        for process in Path(f"/proc/{init}/root/proc").iterdir():
            if process.name.isdigit():
                with contextlib.suppress(*_GONE):
                    yield from (process / "task").iterdir()


def _size(status: os.stat_result) -> int:
    return max(status.st_blocks * 512, MIN_FILE_BYTES)
