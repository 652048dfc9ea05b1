"""The command `memory`."""

import sys
from argparse import Namespace

from longturn.client import AsyncClient
from longturn.views import Memory, MemoryFile
from longturn_cli import api_client
from longturn_cli.errors import CommandError
from longturn_cli.text import escape_controls
from longturn_cli.view import wording
from longturn_cli.view.screen import Screen, Span

SHOWN_CHANGES = 10


@api_client.command
async def memory(client: AsyncClient, arguments: Namespace) -> None:
    agent, path, owner, text = arguments.agent, arguments.path, arguments.owner, arguments.write
    writes = text is not None
    if (writes and arguments.delete) or (path is None and (writes or arguments.delete)):
        raise CommandError("Give a PATH, and either --write or --delete.")
    if text == "-":
        try:
            text = sys.stdin.buffer.read().decode()
        except UnicodeDecodeError:
            raise CommandError("Standard input is not UTF-8. Save the text as that.") from None
    if arguments.delete:
        await client.delete_memory(agent, path, owner=owner)
        return api_client.print_json({"deleted": path}) if arguments.json else print("Deleted.")
    found: Memory | MemoryFile
    if path is None:
        found = await client.memory(agent, owner=owner)
    elif text is None:
        found = await client.read_memory(agent, path, owner=owner)
    else:
        found = await client.write_memory(agent, path, text, owner=owner)
    if arguments.json:
        return api_client.print_json(found)
    if isinstance(found, Memory):
        return _list(found)
    return _print_text(found.text or "") if text is None else print("Written.")


def _print_text(text: str) -> None:
    """A pipe gets it exactly, so that it can be edited and written back."""
    if sys.stdout.isatty():
        print(escape_controls(text.removesuffix("\n")))
    else:
        sys.stdout.buffer.write(text.encode())


def _list(found: Memory) -> None:
    screen = Screen()
    if found.files:
        rows: list[list[Span]] = [
            [f.path, f"{f.size:,}", wording.age(f.updated_at), f.job or f.by or ""]
            for f in found.files
        ]
        screen.table(["PATH", "BYTES", "CHANGED", "BY"], rows)
    else:
        whose = found.owner or "the jobs that have no owner. For an owner's, add --owner"
        screen.line(f"{found.agent} remembers nothing for {whose}.")
    if found.changes:
        rows = [
            [
                c.command,
                " → ".join(filter(None, (c.path, c.new_path))),
                wording.age(c.at),
                c.job or c.by or "",
            ]
            for c in found.changes[:SHOWN_CHANGES]
        ]
        screen.blank_line()
        screen.table(["LATEST CHANGES", "PATH", "WHEN", "BY"], rows)
