"""Looks at processes and servers from the outside."""

import subprocess

import asyncpg


def running():
    """Map each live process to its parent."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat="])
    rows = (line.split() for line in table.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith(b"Z")}


def descendants(pid):
    parents = running()
    family = {pid}
    while more := {child for child, parent in parents.items() if parent in family} - family:
        family |= more
    return family - {pid}


def all_gone(pids):
    return running().keys().isdisjoint(pids)


async def query(url, statement):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetchval(statement)
    finally:
        await connection.close()
