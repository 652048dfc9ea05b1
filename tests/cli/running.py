"""The `longturn` command as a process, on a pipe or a terminal."""

import contextlib
import os
import re
import subprocess
import sys
import threading
from typing import NamedTuple

PATIENCE = 120
STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Ran(NamedTuple):
    code: int
    out: str
    err: str


class Running:
    def __init__(self, arguments, environment, terminal):
        self.ours, theirs = os.openpty() if terminal else os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "longturn_cli", *map(str, arguments)],
            stdin=theirs if terminal else subprocess.PIPE,
            stdout=theirs,
            stderr=theirs,
            env=environment | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"},
            start_new_session=True,
        )
        os.close(theirs)
        self.raw, self._from, self._ended = b"", 0, False
        self._grew = threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):  # how a terminal says that it is closed
            while data := os.read(self.ours, 65536):
                with self._grew:
                    self.raw += data
                    self._grew.notify_all()
        with self._grew:
            self._ended = True
            self._grew.notify_all()

    @property
    def text(self):
        return STYLE.sub("", self.raw.decode(errors="replace"))

    def expect(self, pattern):
        """The next match in the output, after the previous one."""

        def search():
            return re.compile(pattern).search(self.text, self._from)

        with self._grew:
            self._grew.wait_for(lambda: search() or self._ended, PATIENCE)
            found = search()
        assert found, f"No {pattern!r} in:\n{self.text[-3000:]}"
        self._from = found.end()
        return found

    def reply(self, prompt, keys):
        self.expect(re.escape(prompt))
        os.write(self.ours, f"{keys}\r".encode())

    def wait(self):
        code = self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return code

    def close(self):
        with self.process:
            self.process.kill()
        self._reader.join(PATIENCE)
        os.close(self.ours)
