"""The rules of memory: the model's commands, and a person's corrections.

A command is decided on the memory as it stands, and its edit is stored with its result. If another
edit is stored first, the command is decided again. So `str_replace` and `create` never overwrite
what they have not seen, and `insert` and `delete` are refused where they might.
"""

import contextlib
from typing import Any

from longturn.core import limits
from longturn.core.model import events as ev
from longturn.core.model.inputs import MemoryRead
from longturn.core.model.memory import (
    COMMANDS,
    ROOT,
    Change,
    Edit,
    File,
    Memory,
    checked_path,
    is_within,
)
from longturn.core.model.state import Call, Job
from longturn.core.rules import dry_runs, results
from longturn.core.rules.draft import Draft

SNIPPET_LINES = 4  # shown on each side of an edit
LISTED_DEPTH = 2


def path_in(given: dict[str, Any]) -> str:
    """The path whose text a command may need. Empty if it names no valid one."""
    with contextlib.suppress(ValueError):
        return _relative(str(given.get("path", "")))
    return ""


def run(draft: Draft, read: MemoryRead) -> None:
    call = draft.job.calls.get(read.call_id)
    if call is None or call.stage != "queued" or draft.job.ending:
        return
    command = call.input["command"]
    try:
        if missing := [name for name in COMMANDS[command] if name not in call.input]:
            raise ValueError(f"{command} needs `{missing[0]}`.")
        if command == "view":
            _view(draft, call, read.memory)
        elif draft.job.dry_run:
            dry_runs.skip(draft, call)
        else:
            _change(draft, call, read.memory)
    except ValueError as problem:
        results.fail(draft, call, "not_run", str(problem), "Nothing was changed.")


def write(memory: Memory, change: Change, text: str) -> Edit:
    """Create or replace a file. Raises ValueError."""
    if (size := len(text.encode())) > limits.MEMORY_FILE_BYTES:
        most = f"{limits.MEMORY_FILE_BYTES:,}"
        raise ValueError(f"It would have {size:,} bytes, and a file may have {most}. Split it.")
    if change.path not in memory.files:
        _require_free(memory, change.path)
        if len(memory.files) >= limits.MEMORY_FILES:
            raise ValueError(f"A memory has at most {limits.MEMORY_FILES} files. Delete some.")
    return Edit(scope=memory.scope, change=change, text=text)


def delete(memory: Memory, change: Change) -> Edit:
    """Remove a file, or a directory with all its files. Raises ValueError."""
    deleted = tuple(file.path for file in _existing(memory, change.path))
    return Edit(scope=memory.scope, change=change, deleted=deleted)


def _relative(path: str) -> str:
    if not is_within(path, ROOT):
        raise ValueError(f"A path must begin with {ROOT}.")
    below = path[len(ROOT) + 1 :]
    return checked_path(below) if below else ""


def _existing(memory: Memory, path: str) -> list[File]:
    if not (files := memory.under(path)):
        raise ValueError(f"{ROOT}/{path} does not exist. View {ROOT} to see what does.")
    return files


def _require_free(memory: Memory, path: str) -> None:
    clashes = (each for each in memory.files if is_within(each, path) or is_within(path, each))
    if clash := next(clashes, None):
        raise ValueError(f"{ROOT}/{clash} exists. View it and edit it, or choose another path.")


def _require_seen(job: Job, files: list[File]) -> None:
    """Refuse if a file has changed since this job viewed it or, if it never did, began."""
    for file in files:
        seen = job.viewed.get(file.path)
        if seen != file.version and (seen is not None or file.at >= job.created_at):
            raise ValueError(f"{ROOT}/{file.path} has changed meanwhile. View it first.")


def _view(draft: Draft, call: Call, memory: Memory) -> None:
    path = _relative(call.input["path"])
    if memory.text is None:
        shown = _listing(_existing(memory, path) if path else memory.under(""), path)
    else:
        shown = _numbered(memory.text, *_line_range(memory.text, call.input.get("view_range")))
        draft.emit(ev.MemoryViewed(call_id=call.id, path=path, version=memory.files[path].version))
    results.complete(draft, call, shown or f"{call.input['path']} is empty.", is_error=False)


def _listing(files: list[File], directory: str) -> str:
    depth = LISTED_DEPTH + (directory.count("/") + 1 if directory else 0)
    sizes: dict[str, int] = {}
    for file in files:
        names = file.path.split("/")
        shown = "/".join(names[:depth]) + ("/" if names[depth:] else "")
        sizes[shown] = sizes.get(shown, 0) + file.size
    return "\n".join(f"{size:,} bytes\t{ROOT}/{path}" for path, size in sizes.items())


def _lines(text: str) -> list[str]:
    """Unlike `splitlines`, it breaks at line feeds only, so joining them gives the text back."""
    return text.removesuffix("\n").split("\n") if text else []


def _line_range(text: str, given: list[int] | None) -> tuple[int, int]:
    count = len(_lines(text))
    match given:
        case None | []:
            return 1, count
        case [first, last] if 1 <= first <= max(count, 1) and (last == -1 or last >= first):
            return int(first), count if last == -1 else int(last)
    raise ValueError(f"`view_range` is a first line from 1 to {count}, and a last line or -1.")


def _numbered(text: str, first: int, last: int) -> str:
    lines = _lines(text)[first - 1 : last]
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, first))


def _change(draft: Draft, call: Call, memory: Memory) -> None:
    job, given, command = draft.job, call.input, call.input["command"]
    renames = command == "rename"
    path = _relative(given["old_path" if renames else "path"])
    new_path = _relative(given["new_path"]) if renames else None
    if "" in (path, new_path):
        raise ValueError(f"{command} takes a path below {ROOT}.")
    change = Change(
        version=memory.version + 1,
        command=command,
        path=path,
        new_path=new_path,
        job=job.id,
        at=draft.now,
    )
    draft.changes.memory, said = _edit(job, memory, change, given)
    # After its own edit, a job knows the whole file only if it did before.
    before = memory.files.get(path)
    known = command == "create" or (before is not None and job.viewed.get(path) == before.version)
    draft.emit(
        ev.MemoryChanged(
            call_id=call.id,
            command=command,
            path=path,
            new_path=new_path,
            version=change.version,
            known=known or command == "insert",
        )
    )
    results.complete(draft, call, said, is_error=False)


def _edit(job: Job, memory: Memory, change: Change, given: dict[str, Any]) -> tuple[Edit, str]:
    """The edit, and what the model is told."""
    if change.command == "create":
        _require_free(memory, change.path)
        return write(memory, change, given["file_text"]), "Created."
    files = _existing(memory, change.path)
    if change.new_path:
        _require_free(memory, change.new_path)
        below = {file.path: file.path[len(change.path) :] for file in files}
        moved = {old: checked_path(change.new_path + rest) for old, rest in below.items()}
        return Edit(scope=memory.scope, change=change, moved=moved), "Renamed."
    if change.command != "str_replace":
        _require_seen(job, files)
    if change.command == "delete":
        return delete(memory, change), "Deleted."
    if memory.text is None:
        raise ValueError(f"{ROOT}/{change.path} is a directory.")
    edited = _inserted if change.command == "insert" else _replaced
    text, line, added = edited(memory.text, given)
    first, last = max(line - SNIPPET_LINES, 1), line + added.count("\n") + SNIPPET_LINES
    return write(memory, change, text), f"Edited. It now reads:\n{_numbered(text, first, last)}"


def _replaced(text: str, given: dict[str, Any]) -> tuple[str, int, str]:
    """The new text, the line at which it differs, and what was put there."""
    old, new = given["old_str"], given.get("new_str", "")
    if (count := text.count(old)) != 1:
        raise ValueError(f"`old_str` must occur once, and occurs {count} times. View the file.")
    return text.replace(old, new), text.count("\n", 0, text.index(old)) + 1, new


def _inserted(text: str, given: dict[str, Any]) -> tuple[str, int, str]:
    lines, after, new = _lines(text), int(given["insert_line"]), given["insert_text"]
    if not 0 <= after <= len(lines):
        raise ValueError(f"`insert_line` must be from 0 to {len(lines)}.")
    lines.insert(after, new.removesuffix("\n"))
    return "\n".join(lines) + "\n", after + 1, new
