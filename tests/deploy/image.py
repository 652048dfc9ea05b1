"""Follows the Dockerfile's build stage without Docker, with its paths under a directory."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.deploy.programs import ROOT, output


def stages():
    """For each stage, its instructions as (keyword, rest)."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    return [
        re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE)
        for stage in re.split(r"^(?=FROM )", text, flags=re.MULTILINE)[1:]
    ]


def build(root):
    """Return the directory of the programs that the final stage would have on its PATH."""
    building, final, *_ = stages()
    source, env = root / "source", dict(os.environ)
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    source.mkdir()
    for keyword, rest in building:
        rest = rest.replace("/opt/", f"{root}/opt/")
        if keyword == "ENV":
            env |= dict(pair.split("=", 1) for pair in shlex.split(rest))
        elif keyword == "COPY":
            *names, target = rest.split()
            for name in names:
                _copy(name, source / target)
        elif keyword == "RUN":
            how = {"cwd": source, "env": env, "capture_output": True, "text": True}
            output(subprocess.run(rest, shell=True, **how))
    # Only one directory goes on to the final stage.
    kept = root / dict(final)["COPY"].split()[1].lstrip("/")
    for left in {source, *(root / "opt").iterdir()} - {kept}:
        shutil.rmtree(left)
    return root / re.search(r"PATH=/(.*?):", dict(final)["ENV"])[1]


def _copy(name, target):
    if (ROOT / name).is_dir():
        shutil.copytree(ROOT / name, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(ROOT / name, target)
