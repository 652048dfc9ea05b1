"""The sandbox as its user sets it up, and the tools that the model is given."""

import codecs
import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Unpack

import msgspec
from pydantic import Field

from longturn.core.limits import KIB, MIB
from longturn.core.model.definition import SKILLS_ROOT
from longturn.declare import checks
from longturn.declare.context import ToolContext
from longturn.declare.errors import ToolError, declaring
from longturn.declare.options import Options
from longturn.declare.results import Document, File, Image
from longturn.declare.tools import FunctionTool, Tool
from longturn.sandbox import packages
from longturn.sandbox.command import NotStarted
from longturn.sandbox.directories import Busy, WorkspaceDirectories
from longturn.sandbox.policy import WORK, SandboxPolicy
from longturn.sandbox.preflight import find_problem
from longturn.sandbox.workspace import Workspace
from longturn.service import attachments
from longturn.service.errors import Misconfigured
from longturn.service.redaction import without_credentials

CLEANUP_SECONDS = 3600

FilePath = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]+$")]


class Sandbox:
    """Gives each job a workspace in which to run code. Pass `tools()` to an `Agent`.

    Args:
        directory: Where the workspaces are kept. All executors of the pool must share it.
        pool: The executors that run the tools. The agent's name by default.
        timeout: Seconds that a command may take.
        memory_mib: Memory for all the processes of a command.
        processes: Processes and threads that a command may have at once.
        disk_mib: The size of a workspace.
        output_kib: How much of a command's output, or of a file, the model gets at once.
        keep: Seconds after its last use at which a workspace is removed. None keeps it.
        read_only: More of the host's directories that commands may read.
        env: More environment variables for commands.
        user: Whom commands run as when the executor is root.
        packages: Python packages for commands, as pip takes them. Executors install any that
            are missing as they start.
        start_from: A folder that each new workspace begins as a copy of.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        pool: str | None = None,
        timeout: float | timedelta = 120,
        memory_mib: int = 1024,
        processes: int = 64,
        disk_mib: int = 1024,
        output_kib: int = 32,
        keep: float | timedelta | None = timedelta(days=30),
        read_only: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        user: str = "nobody",
        packages: str | Sequence[str] = (),
        start_from: str | os.PathLike[str] | None = None,
    ) -> None:
        with declaring("Sandbox"):
            if (seconds := checks.seconds("timeout", timeout)) is None:
                raise checks.invalid("timeout", timeout, "a number of seconds")
            self._policy = SandboxPolicy(
                seconds=seconds,
                memory_bytes=checks.count("memory_mib", memory_mib, least=32) * MIB,
                processes=checks.count("processes", processes, least=8),
                disk_bytes=checks.count("disk_mib", disk_mib, least=1) * MIB,
                output_bytes=checks.count("output_kib", output_kib, least=1) * KIB,
                read_only=tuple(map(_read_only_path, checks.sequence("read_only", read_only))),
                env=_environment({} if env is None else env),
                user=checks.text("user", user),
            )
            template = None if start_from is None else _path("start_from", start_from)
            self._directories = WorkspaceDirectories(
                _path("directory", directory), self._policy, template
            )
            self._packages = checks.texts("packages", packages)
            self._pool = None if pool is None else checks.name("pool", pool)
            self._keep = checks.seconds("keep", keep)
        self._checked = False
        self._next_cleanup = 0.0

    def tools(self) -> list[Tool]:
        """Shell and Python; writing, editing and reading files; bringing files in and out."""
        policy = self._policy
        about = (
            " The working directory, /work, and /tmp keep their files between calls; no process"
            " outlives its call. There is no network. Calls made together run in any order. Limits:"
            f" {policy.seconds:g} seconds, {policy.memory_bytes // MIB} MiB of memory,"
            f" {policy.processes} processes, {policy.disk_bytes // MIB} MiB of files and"
            f" {policy.output_bytes // KIB} KiB of output."
        )
        shell = f"Run a bash script in the sandbox, and get what it prints.{about}"
        python = (
            "Run a Python program in the same sandbox as sandbox_shell, and get what it prints."
        )
        if self._packages:
            listed = ", ".join(map(without_credentials, self._packages))
            python += f" Besides the standard library it has: {listed}."
        return [
            self._tool(self._shell, identity="command", description=shell),
            self._tool(self._python, identity="code", description=python),
            self._tool(self._write, effect="idempotent"),
            self._tool(self._edit, identity=["path", "old", "new"]),
            self._tool(self._read, effect="read"),
            self._tool(self._import, effect="idempotent"),
            self._tool(self._export, effect="read"),
        ]

    def _check(self) -> None:
        """Raise Misconfigured, with the reason, unless commands can be confined on this machine."""
        if self._checked:
            return
        if problem := find_problem(self._policy, self._directories):
            raise Misconfigured(f"The sandbox cannot start: {problem}")
        try:
            installed = packages.provide(self._packages, self._directories.directory)
        except (packages.NotInstalled, OSError) as error:
            raise Misconfigured(f"The sandbox cannot start: {error}") from None
        self._policy = dataclasses.replace(self._policy, packages=installed)
        self._checked = True

    def _tool(self, method: Callable[..., Any], **options: Unpack[Options]) -> Tool:
        options |= {"name": f"sandbox{method.__name__}", "pool": self._pool, "approval": False}
        options["sequential"] = True  # a turn's calls share one directory, so their order matters
        tool = _SandboxTool(self._check, self._directories, method, **options)
        tool.optional_features = frozenset({"sequential"})
        return tool

    def _shell(self, command: str, ctx: ToolContext) -> str:
        with self._workspace(ctx) as workspace:
            return workspace.run("bash", command)

    def _python(self, code: str, ctx: ToolContext) -> str:
        with self._workspace(ctx) as workspace:
            return workspace.run("python3", code)

    def _write(self, path: FilePath, text: str, ctx: ToolContext) -> str:
        """Create or replace a text file in the sandbox, and any directories that it needs."""
        with self._workspace(ctx) as workspace:
            return workspace.write(path, text.encode())

    def _edit(self, path: FilePath, old: str, new: str, ctx: ToolContext) -> str:
        """Replace the text `old`, which must occur exactly once, in a file in the sandbox."""
        with self._workspace(ctx) as workspace:
            data = workspace.read_whole(path)
            codec = attachments.encoding(data)
            if (count := data.count(old.encode(codec))) != 1:
                raise ToolError(
                    f"`old` occurs {count} times in {path}.",
                    "Read the file, and quote enough of it to match one place exactly.",
                )
            return workspace.write(path, data.replace(old.encode(codec), new.encode(codec)))

    def _read(
        self, path: FilePath, ctx: ToolContext, offset: Annotated[int, Field(ge=0, le=2**53)] = 0
    ) -> str | Image | Document:
        """Read a text file in the sandbox from byte `offset`, or look at an image or a PDF."""
        kind, max_bytes = attachments.kind(path), self._policy.output_bytes
        with self._workspace(ctx) as workspace:
            if kind:
                return (Image if kind == "image" else Document)(workspace.read_whole(path))
            data = workspace.read(path, offset, max_bytes + 1)
            codec = attachments.encoding(workspace.read(path, 0, 3) if offset else data)
        decoder, is_last = codecs.getincrementaldecoder(codec)("replace"), len(data) <= max_bytes
        text = decoder.decode(data[:max_bytes], is_last).removeprefix("\ufeff")
        text = attachments.warning(text, codec) + text
        # A character that the limit would split is left for the next piece.
        used = max_bytes - len(decoder.getstate()[0])
        return text if is_last else f"{text}\n[more follows, from offset {offset + used}]"

    def _import(self, name: str, ctx: ToolContext, path: FilePath | None = None) -> str:
        """Copy a file that is attached to this job into the sandbox, by default under its name."""
        if name not in (files := [each for each in ctx.files if "/" not in each]):
            has = f"Its files are: {', '.join(files)}." if files else "It has no files."
            error = f"The job has no file named {name!r}. {has}"
            raise ToolError(error, "Give the exact name of an attached file.")
        data = ctx.read_file(name)
        with self._workspace(ctx) as workspace:
            return workspace.write(path or name, data)

    def _export(self, path: FilePath, ctx: ToolContext) -> File:
        """Hand a file in the sandbox to the user, as a download."""
        with self._workspace(ctx) as workspace:
            return File(PurePosixPath(path).name, workspace.read_whole(path))

    @contextlib.contextmanager
    def _workspace(self, ctx: ToolContext) -> Iterator[Workspace]:
        self._check()
        self._start_cleanup()
        # Not the job's id, which can be used again once the job is deleted.
        name = ctx.idempotency_key.partition("-")[0]
        deadline = time.monotonic() + 2 * self._policy.seconds

        def give_up() -> bool:
            return ctx.cancelled or time.monotonic() > deadline

        try:
            with contextlib.ExitStack() as held:
                try:
                    directory = held.enter_context(self._directories.use(name, give_up))
                    skills = next((each for each in ctx.files if each.startswith(SKILLS_ROOT)), "")
                    files = functools.partial(_skills_files, ctx, skills) if skills else dict
                    self._directories.put_skills(directory, skills, files)
                except OSError as error:  # nothing has run yet, so no write is uncertain
                    raise NotStarted(str(error)) from error
                yield Workspace(self._policy, directory, lambda: ctx.cancelled)
        except Busy:
            raise ToolError("Another call is using the sandbox.", "Call it again.") from None
        except NotStarted as error:
            raise ToolError(f"The sandbox did not start: {error}", "Tell the user.") from None

    def _start_cleanup(self) -> None:
        if self._keep is not None and time.monotonic() >= self._next_cleanup:
            self._next_cleanup = time.monotonic() + CLEANUP_SECONDS
            remove = self._directories.remove_unused
            threading.Thread(
                target=remove, args=[self._keep], name="sandbox-cleanup", daemon=True
            ).start()


class _SandboxTool(FunctionTool[Any]):
    """A tool that checks, as its executor starts, that the sandbox can run."""

    has_workspace = True

    def __init__(
        self,
        check: Callable[[], None],
        directories: WorkspaceDirectories,
        method: Callable[..., Any],
        **options: Unpack[Options],
    ) -> None:
        super().__init__(method, **options)
        self._check = check
        self._directories = directories

    def remove_workspace(self, nonce: str) -> bool:
        return self._directories.remove_named(nonce)

    def preflight(self) -> None:
        self._check()


def _skills_files(ctx: ToolContext, name: str) -> dict[str, bytes]:
    """Those of the job's own definition, which may be older than this executor's."""
    return msgspec.json.decode(ctx.read_file(name), type=dict[str, bytes])


def _path(keyword: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not value:
        raise checks.invalid(keyword, value, "a path")
    return Path(os.path.abspath(os.path.expanduser(value)))


def _read_only_path(value: object) -> Path:
    path = _path("read_only", value)
    # A command could put a link on the way to the mount point, and bubblewrap would follow it.
    if path.is_relative_to(WORK) or path.is_relative_to("/tmp"):
        raise checks.invalid("read_only", str(path), f"paths outside {WORK} and /tmp")
    return path


def _environment(env: object) -> dict[str, str]:
    if isinstance(env, Mapping) and all(isinstance(x, str) for pair in env.items() for x in pair):
        return dict(env)
    raise checks.invalid("env", env, "a dict of strings")
