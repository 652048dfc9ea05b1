"""Installs the Python packages that a sandbox's commands may import."""

import contextlib
import importlib.util
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from longturn.core.model.values import digest
from longturn.sandbox.policy import ENVIRONMENT
from longturn.service.redaction import without_credentials

log = logging.getLogger(__name__)

INSTALL_SECONDS = 900


class NotInstalled(Exception):
    """The packages could not be installed. The message says why, and what to do."""


def provide(requirements: Sequence[str], directory: Path) -> Path | None:
    """The folder that has the packages. None if the system's Python has them all already."""
    if not requirements:
        return None
    if (python := shutil.which("python3", path=ENVIRONMENT["PATH"])) is None:
        raise NotInstalled(f"there is no python3 in {ENVIRONMENT['PATH']}. Install it.")
    target = directory / f"packages-{digest([sorted(requirements), os.path.realpath(python)])}"
    if target.is_dir():
        return target
    looking = ["--dry-run", "--no-index", "--break-system-packages", "--report=-"]
    with contextlib.suppress(NotInstalled):
        if not json.loads(_pip(python, looking, requirements))["install"]:
            return None
    log.info(
        "installing_sandbox_packages",
        extra={"packages": list(map(without_credentials, requirements))},
    )
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        _pip(python, ["--target", f"{scratch}/packages"], requirements)
        try:
            os.rename(f"{scratch}/packages", target)
        except OSError:
            if not target.is_dir():  # else another executor was first
                raise
    return target


def _pip(python: str, options: Sequence[str], requirements: Sequence[str]) -> str:
    """What it printed. From an index it takes only wheels, so none of their code runs here."""
    if importlib.util.find_spec("pip") is None:
        raise NotInstalled("`packages` needs pip. Install longturn with its `sandbox` extra.")
    install = ["--python", python, "install", "--quiet", "--no-input", "--only-binary=:all:"]
    try:
        done = subprocess.run(
            [sys.executable, "-m", "pip", *install, *options, "--", *requirements],
            # Commands see neither of these, so what is in them must not count as installed.
            env=os.environ | {"PYTHONNOUSERSITE": "1", "PYTHONPATH": ""},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=INSTALL_SECONDS,
            umask=0o022,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise NotInstalled(f"pip took over {INSTALL_SECONDS} seconds.") from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if line.upper().startswith("ERROR")]
        raise NotInstalled(
            f"pip could not install its `packages`: {(errors or [done.stderr[-500:]])[-1]}. Correct"
            f" them, or install them for {python} beforehand."
        )
    return done.stdout
