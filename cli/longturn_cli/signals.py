"""SIGTERM and SIGINT: the first asks for an orderly stop, and the second ends the process."""

import os
import signal
from collections.abc import Callable


class Stop:
    """It imports nothing slow, so that it is in place before start-up begins."""

    def __init__(self) -> None:
        self.asked = False
        self.notify: Callable[[], object] | None = None
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        if self.asked:
            # Leases move the work in hand, and guardians stop the embedded servers.
            os._exit(128 + number)
        self.asked = True
        if self.notify:
            self.notify()
