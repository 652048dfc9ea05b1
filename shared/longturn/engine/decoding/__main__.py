"""Its argument is a socket. It answers each file that arrives there with a `Decoded`."""

import contextlib
import resource
import sys
from multiprocessing.connection import Connection

import msgspec

from longturn.core import limits
from longturn.engine.decoding import Decoded, Unfit, images, pdfs


def _verdict(data: bytes) -> Decoded:
    """The content says what kind of file it is, since names and media types are often wrong."""
    try:
        if parts := images.fit(data) or pdfs.fit(data):
            return parts
    except Unfit as problem:
        return str(problem)
    except MemoryError:
        return f"decoding it takes more than {limits.DECODER_BYTES // limits.MIB} MiB"
    except Exception:  # noqa: BLE001 - decoders raise all kinds
        return "it is damaged, or only a part of it was saved"
    return f"it is not a readable PDF or image ({', '.join(images.NAMES)})"


if __name__ == "__main__":
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (limits.DECODER_BYTES,) * 2)
    with Connection(int(sys.argv[1])) as parent, contextlib.suppress(EOFError, ConnectionError):
        while True:
            parent.send_bytes(msgspec.msgpack.encode(_verdict(parent.recv_bytes())))
