"""Has a child process decode images and PDFs, so that none can exhaust or crash a service."""

import asyncio
import atexit
import logging
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import msgspec

from longturn.core import limits
from longturn.engine.decoding import Decoded, Part, Unfit

log = logging.getLogger(__name__)

COMMAND = (sys.executable, "-P", "-W", "ignore", "-m", "longturn.engine.decoding")


class Decoder:
    """A child process that takes one file at a time. It starts when it is first needed."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "decoder")
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    async def fit(self, data: bytes) -> list[Part]:
        """What the model is to be shown for this image or PDF."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._fit, data)

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            process, connection = child
            process.kill()
            process.wait()
            connection.close()

    def _fit(self, data: bytes) -> list[Part]:
        try:
            child = self._connection()
            child.send_bytes(data)
            if not child.poll(limits.DECODER_SECONDS):
                raise TimeoutError
            verdict: Decoded = msgspec.msgpack.decode(child.recv_bytes(), type=Decoded)
        except (OSError, EOFError) as error:
            log.warning("image_decoder_failed", extra={"cause": type(error).__name__})
            self.stop()
            raise Unfit("its decoder crashed, or took too long") from None
        if isinstance(verdict, str):
            raise Unfit(verdict)
        return verdict

    def _connection(self) -> Connection:
        if self._child is None or self._child[0].poll() is not None:
            self.stop()
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                # It exits when the socket closes. In its own session, Ctrl-C does not reach it.
                process = subprocess.Popen(
                    [*COMMAND, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    start_new_session=True,
                )
            self._child = process, ours
        return self._child[1]


# One for the whole process, because memory is limited by the process.
DECODER = Decoder()
atexit.register(DECODER.stop)
