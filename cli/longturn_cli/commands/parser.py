"""The parser of the commands. `--help` runs only this, so it imports nothing slow."""

import argparse
from typing import NoReturn

from longturn_cli.commands.client_table import DOCTOR, JOBS, OWNERS, STEERING, WAITING, WRITES
from longturn_cli.commands.history_table import HISTORY
from longturn_cli.commands.service_table import LOCAL, SERVICES
from longturn_cli.errors import Exit

GROUPS = {
    "Try it": LOCAL,
    "Jobs": JOBS,
    "Steering": STEERING,
    "Improving an agent": HISTORY,
    "Writes": WRITES,
    "Signals, schedules and triggers": WAITING,
    "Owners, memory and spending": OWNERS,
    "Services": [*SERVICES, DOCTOR],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(Exit.MISTAKE, f"longturn: {message}\nSee `{self.prog} --help`.\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        from importlib.metadata import version

        print(f"longturn {version('longturn')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    listing = [
        "\n".join([f"{title}:", *(f"  {each.name:<12}{each.summary}" for each in group)])
        for title, group in GROUPS.items()
    ]
    root = _Parser(
        prog="longturn",
        usage="longturn COMMAND [--help] ...",
        description="\n\n".join(["A durable runtime for Claude agents.", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    root.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = root.add_subparsers(
        prog="longturn", metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    for command in (each for group in GROUPS.values() for each in group):
        subparser = subparsers.add_parser(
            command.name, description=f"{command.summary}.", allow_abbrev=False
        )
        subparser.set_defaults(command=command)
        for add in command.options:
            add(subparser)
    return root
