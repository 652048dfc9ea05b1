"""The table of commands. `--help` runs only this, so it imports nothing slow."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from longturn_cli.errors import Exit

PORTS = {"gateway": 8700, "runner": 8701, "executor": 8702, "notifier": 8703, "simulator": 8704}

Option = Callable[[argparse.ArgumentParser], object]


class Command(NamedTuple):
    """`target` is a `module:function` of this package, which takes the parsed arguments.

    With `drains`, those include `stop`, and a signal no longer raises KeyboardInterrupt.
    """

    name: str
    target: str
    summary: str
    options: Sequence[Option] = ()
    drains: bool = False


def option(name: str, help: str, **how: Any) -> Option:
    return lambda parser: parser.add_argument(name, help=help, **how)


def flag(name: str, help: str) -> Option:
    return option(name, help, action="store_true")


def number(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            noun = "whole number" if kind is int else "number"
            raise argparse.ArgumentTypeError(f"must be a {noun} from {least:,} to {most:,}")
        return value

    return read


SECONDS = {"type": number(float, 0, 10**8), "metavar": "SECONDS"}
COUNT = {"type": number(int, 1, 10**6), "metavar": "N"}
APP = "a Python file or module; every Agent in it is served"
GRACE = option("--grace", "how long a stop waits for work in hand", **SECONDS)


def address(service: str) -> list[Option]:
    return [
        option("--host", "the address to listen on (default 127.0.0.1)", default="127.0.0.1"),
        option("--port", f"default {PORTS[service]}; 0 takes any", type=number(int, 0, 65_535)),
    ]


def service(name: str, summary: str, *options: Option) -> Command:
    return Command(name, f"services:{name}", summary, [*options, *address(name)], drains=True)


SERVICES = [
    service("gateway", "Serve the HTTP API and the console", GRACE),
    service(
        "runner",
        "Run model turns",
        option("--concurrency", "turns at once (default 1,000)", **COUNT),
        GRACE,
    ),
    service(
        "executor",
        "Run your tools",
        option("apps", APP, nargs="+", metavar="APP"),
        option("--pool", "serve only this pool; repeatable", action="append", default=[]),
        option("--concurrency", "calls at once in each pool (default 32)", **COUNT),
        GRACE,
    ),
    service("notifier", "Deliver webhooks, chat and mail", GRACE),
    Command(
        "migrate",
        "migrate:migrate",
        "Bring the schema and the streams up to date",
        [option("--wait", "how long to wait for each server (default 30)", default=30, **SECONDS)],
    ),
    service(
        "simulator",
        "Serve a simulated Messages API",
        option(
            "--script",
            "the model's script (default: the demo's); NAME is `script` unless given",
            default="longturn_cli.demo.model",
            metavar="FILE_OR_MODULE[:NAME]",
        ),
        option("--pace", "the time between deltas (default 0)", default=0, **SECONDS),
    ),
]

GROUPS = {"Run in production": SERVICES}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(Exit.MISTAKE, f"longturn: {message}\nSee `{self.prog} --help`.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"longturn {version('longturn')}")
        parser.exit()


def parser() -> argparse.ArgumentParser:
    listing = [
        "\n".join([f"{title}:", *(f"  {each.name:<12}{each.summary}" for each in group)])
        for title, group in GROUPS.items()
    ]
    top = _Parser(
        prog="longturn",
        usage="longturn COMMAND [--help] ...",
        description="\n\n".join(["A durable runtime for Claude agents.", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    choices = top.add_subparsers(
        prog="longturn", metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    for command in (each for group in GROUPS.values() for each in group):
        own = choices.add_parser(
            command.name, description=f"{command.summary}.", allow_abbrev=False
        )
        own.set_defaults(command=command)
        for add in command.options:
            add(own)
    return top
