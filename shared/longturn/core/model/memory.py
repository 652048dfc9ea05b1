"""What an agent remembers for one owner: text files, and a record of who changed them."""

import re
import unicodedata

from msgspec import Struct

from longturn.core import limits

ROOT = "/memories"  # where the model sees the files. Stored paths are relative to it
# Each command, with the arguments that it needs.
COMMANDS = {
    "view": ("path",),
    "create": ("path", "file_text"),
    "str_replace": ("path", "old_str"),
    "insert": ("path", "insert_line", "insert_text"),
    "delete": ("path",),
    "rename": ("old_path", "new_path"),
}

_TRAVERSAL = re.compile(r"(^|/)\.{0,2}(/|$)|\\|%(2e|2f|5c)", re.IGNORECASE)


class Scope(Struct, frozen=True):
    """Whose memory it is. An agent's jobs that have no owner share the one whose owner is empty."""

    agent: str
    owner: str


class Change(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One edit, by a `job` or `by` a person. Each takes the next `version` of its memory."""

    version: int
    command: str
    path: str
    new_path: str | None = None
    job: str | None = None
    by: str | None = None
    at: float


class File(Struct, frozen=True, kw_only=True):
    """A file, without its text. The last four fields are those of its latest change."""

    path: str
    size: int
    version: int
    job: str | None
    by: str | None
    at: float

    @classmethod
    def after(cls, last: Change, path: str, size: int) -> "File":
        return cls(path=path, size=size, version=last.version, job=last.job, by=last.by, at=last.at)


class Memory(Struct, frozen=True, kw_only=True):
    """A memory as one statement read it. `text` is that of the file that was asked for."""

    scope: Scope
    version: int = 0
    files: dict[str, File] = {}  # in order of path
    text: str | None = None

    def under(self, path: str) -> list[File]:
        """The file at `path`, or all the files of that directory."""
        return [file for file in self.files.values() if is_within(file.path, path)]


class Edit(Struct, frozen=True, kw_only=True):
    """A change, ready to be stored. It is stored only if no other has taken its version."""

    scope: Scope
    change: Change
    text: str | None = None  # the new text of the change's path
    moved: dict[str, str] = {}  # the new path of each file that moves
    deleted: tuple[str, ...] = ()


def is_within(path: str, directory: str) -> bool:
    return not directory or path == directory or path.startswith(f"{directory}/")


def checked_path(given: str) -> str:
    """A path below the root, in the one form that is stored. Raises ValueError."""
    path = unicodedata.normalize("NFC", given).removesuffix("/")
    if len(path) > limits.MEMORY_PATH_CHARS:
        raise ValueError(f"A path may have {limits.MEMORY_PATH_CHARS} characters.")
    if _TRAVERSAL.search(path) or not path.isprintable():
        raise ValueError(
            "A path is plain names with one slash between them: no `.` or `..`, no backslash and"
            " no control character."
        )
    return path
