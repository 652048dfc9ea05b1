"""Reads folders in the Agent Skills format, as people write them."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import webencodings  # type: ignore[import-untyped]
import yaml

from longturn.core import limits
from longturn.core.model.definition import Skill
from longturn.core.model.values import repair_text
from longturn.declare import checks
from longturn.declare.errors import DefinitionError

MANIFEST = "skill.md"  # in any case
FOLDER_DEPTH = 3  # how far below a given folder skills are looked for
NAME_CHARS = 64

_IGNORED = re.compile(r"\..*|__pycache__|__MACOSX|node_modules|Thumbs\.db")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^(name|description)[ \t]*:(.*(?:\n(?:[ \t].*)?$)*)", re.MULTILINE)


class Unusable(Exception):
    """Why a folder's skill is left out."""


class SkillReader:
    """Reads one agent's skills. What it had to tolerate or leave out is in `warnings`."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._bytes = 0

    def read(self, given: Iterable[Any]) -> tuple[Skill, ...]:
        found: dict[str, tuple[Path, Skill]] = {}
        for path in given:
            for folder, skill in self._skills_at(path):
                if (first := found.setdefault(skill.name, (folder, skill))[0]) != folder:
                    both = f"{first} and {folder} are both skills named {skill.name}"
                    raise DefinitionError(f"{both}. Remove or rename one.")
                if len(found) > limits.SKILLS:
                    raise DefinitionError(f"it may have {limits.SKILLS} skills. Give it fewer.")
        return tuple(skill for _, skill in found.values())

    def _skills_at(self, given: object) -> Iterator[tuple[Path, Skill]]:
        if not isinstance(given, str | os.PathLike) or not given:
            raise checks.invalid("skills", given, "a list of folders")
        path = Path(os.path.abspath(os.path.expanduser(given)))
        path = path.parent if path.name.lower() == MANIFEST else path
        if not path.is_dir():
            raise DefinitionError(f"`skills` names {path}, which is not a folder. Check the path.")
        usable, reasons = False, []
        try:
            for manifest in _manifests(path, FOLDER_DEPTH):
                try:
                    yield manifest.parent.resolve(), self._skill(manifest)
                    usable = True
                except Unusable as why:
                    reasons.append(f"{manifest} is left out: {why}")
        except OSError as error:
            raise DefinitionError(f"a skill cannot be read: {error}.") from None
        if not usable:
            raise DefinitionError(" ".join(reasons) or f"{path} has no folder with a SKILL.md.")
        self.warnings += reasons

    def _skill(self, manifest: Path) -> Skill:
        folder = manifest.parent
        if not _stays_within(manifest, folder):
            raise Unusable("it is a link that leads out of its folder. Link the folder instead.")
        text = re.sub(r"\r\n?", "\n", webencodings.decode(self._read(manifest), "utf-8")[0])
        if "\ufffd" in text:
            self.warnings.append(f"{manifest} has characters that are not UTF-8. Save it as that.")
        if not (front := _FRONT_MATTER.match(text)):
            raise Unusable("it does not begin with front matter, between two lines of `---`.")
        fields = _fields(front[1])
        if not (description := " ".join(fields.get("description", "").split())):
            raise Unusable("its front matter has no `description`. Say when to use the skill.")
        if not (name := _slug(fields.get("name", "")) or _slug(folder.name)):
            raise Unusable("its front matter has no `name`. Give it one.")
        if not name == fields.get("name") == folder.name:
            self.warnings.append(f"{manifest}: its `name` and its folder's should both be {name}.")
        if len(description) > (most := limits.SKILL_DESCRIPTION_CHARS):
            self.warnings.append(f"{manifest}: its `description` is cut to {most:,} characters.")
        return Skill(
            name=name,
            description=description[:most],
            body=text[front.end() :].strip(),
            files=self._files(folder, manifest),
        )

    def _files(self, folder: Path, manifest: Path) -> dict[str, bytes]:
        files: dict[str, bytes] = {}
        for directory, folders, names in os.walk(folder):
            folders[:] = sorted(name for name in folders if not _IGNORED.fullmatch(name))
            links = [name for name in folders if Path(directory, name).is_symlink()]
            for path in sorted(Path(directory, name) for name in (*names, *links)):
                if path == manifest or _IGNORED.fullmatch(path.name):
                    continue
                if not (path.is_file() and _stays_within(path, folder)):
                    self.warnings.append(f"{path} is left out: it is no file of {folder.name}.")
                    continue
                if len(files) == limits.SKILL_FILES:
                    raise DefinitionError(f"{folder} has over {len(files):,} files. Remove some.")
                name = repair_text(path.relative_to(folder).as_posix())
                files[name] = _runnable(name, self._read(path))
        return files

    def _read(self, path: Path) -> bytes:
        self._bytes += path.stat().st_size
        if self._bytes > limits.SKILL_BYTES:
            raise DefinitionError(
                f"with {path}, its skills take over {limits.SKILL_BYTES // limits.MIB} MiB. Move"
                " large files out of them, for example to the sandbox's `read_only`."
            )
        return path.read_bytes()


def _manifests(folder: Path, depth: int) -> Iterator[Path]:
    entries = sorted(folder.iterdir())
    if found := next((each for each in entries if each.name.lower() == MANIFEST), None):
        yield found
        return
    for entry in entries if depth else ():
        if entry.is_dir() and not _IGNORED.fullmatch(entry.name):
            yield from _manifests(entry, depth - 1)


def _stays_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _fields(front_matter: str) -> dict[str, str]:
    """Each field is read by itself, so that a mistake in another does no harm."""
    return {name: _value(written) for name, written in _FIELD.findall(front_matter)}


def _value(written: str) -> str:
    """YAML, if it is quoted or a block. Else it is taken as it stands, colons and all."""
    if not written.lstrip().startswith(("'", '"', "|", ">")):
        return written.strip()
    try:
        return repair_text(str(yaml.load(f"value: {written}", yaml.BaseLoader)["value"]))
    except yaml.YAMLError:
        return written.strip()


def _slug(name: str) -> str:
    words = re.findall(r"[^\W_]+", name.partition(" #")[0].lower())
    return "-".join(words)[:NAME_CHARS].strip("-")


def _runnable(name: str, data: bytes) -> bytes:
    """A shell cannot run a script as Windows saves it."""
    plain = data.removeprefix(b"\xef\xbb\xbf")
    is_script = plain.startswith(b"#!") or name.endswith(".sh")
    return plain.replace(b"\r\n", b"\n") if is_script and b"\0" not in plain else data
