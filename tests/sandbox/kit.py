"""Calls the sandbox's tools as an executor would, without one."""

import contextlib
from pathlib import Path

from longturn import ToolContext
from longturn.sandbox import Sandbox


class Kit:
    """`kit.shell(command="ls")` calls `sandbox_shell`."""

    def __init__(self, directory, **options):
        self.sandbox = Sandbox(directory / "workspaces", **options)
        self.sandbox._checked = True  # the trial takes a while, and has tests of its own
        self.tools = {each.name: each for each in self.sandbox.tools()}

    def __getattr__(self, name):
        def call(ctx=None, **arguments):
            tool = self.tools[f"sandbox_{name}"]
            return tool.invoke(tool.validate(arguments), ctx or ToolContext())

        return call


def preflight(sandbox):
    """What an executor does as it starts."""
    for each in sandbox.tools():
        each.preflight()


def running(marker):
    """Whether any process has `marker` as its name."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "cmdline").read_bytes().startswith(marker.encode() + b"\0"):
                return True
    return False
