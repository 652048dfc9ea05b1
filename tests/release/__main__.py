"""Records what later releases must keep working."""

import argparse
import asyncio
import sys
from importlib.metadata import version

from tests.release import databases, surface


def freeze_surface(options):
    now, before = surface.facts(), surface.frozen()
    if (lost := sorted(before - now)) and not options.drop:
        advice = "These are gone or changed. Bring them back, or pass --drop if nothing can break."
        sys.exit("\n".join([*lost, advice]))
    surface.SNAPSHOT.write_text("".join(f"{fact}\n" for fact in sorted(now)))
    print(f"{surface.SNAPSHOT.name}: {len(now - before)} added, {len(lost)} dropped.")


def freeze_database(_):
    path = databases.STORED / f"{version('longturn')}.json.gz"
    if path.exists():
        sys.exit(f"{path.name} exists, and must stay as it is. Raise the version first.")
    with databases.own_postgres() as postgres:
        databases.save(asyncio.run(databases.record(postgres)), path)
    print(f"Wrote {path.relative_to(surface.ROOT)}.")


def main():
    parser = argparse.ArgumentParser("scripts/freeze", description=__doc__)
    add = parser.add_subparsers(required=True).add_parser
    public = add("surface", help="add what is newly public to the snapshot")
    public.add_argument("--drop", action="store_true", help="also forget what is gone or changed")
    public.set_defaults(run=freeze_surface)
    database = add("database", help="store this version's database, with a job in every state")
    database.set_defaults(run=freeze_database)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
