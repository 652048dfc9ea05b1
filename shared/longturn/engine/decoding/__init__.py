"""The program that decodes images and PDFs. `engine/decoder.py` runs it as a child process."""

from typing import NamedTuple

NOTE = "text/plain"


class Unfit(Exception):
    """A block that the model cannot be sent."""


class Part(NamedTuple):
    """An image, a PDF or a `NOTE` for the model."""

    media_type: str
    data: bytes | None = None  # None if the file can be sent as it is

    @classmethod
    def note(cls, text: str) -> "Part":
        return cls(NOTE, f"[{text}]".encode())


Decoded = list[Part] | str  # what stands for a file, or why nothing can
