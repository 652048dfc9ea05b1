"""The commands `schedule`, `schedules` and `trigger`."""

import asyncio
from argparse import Namespace
from datetime import datetime
from zoneinfo import ZoneInfo

from longturn.client import AsyncClient
from longturn.client.files import attach
from longturn.views import Firing, Job, Schedule
from longturn_cli import api_client
from longturn_cli.errors import CommandError
from longturn_cli.view import wording
from longturn_cli.view.screen import Screen, Span

FIRINGS_SHOWN = 10
STYLES = {"active": "green", "started": "green", "skipping": "yellow", "skipped": "yellow"}
STYLES["refused"] = "red"


@api_client.command
async def schedule(client: AsyncClient, arguments: Namespace) -> None:
    text, files = arguments.text, arguments.file
    with api_client.reading_files():
        task = await asyncio.to_thread(attach, text, files) if files else text
    same = ("agent", "effort", "metadata", "notify", "max_turns", "budget_usd")
    own = ("owner", "instructions", "tools", "model", "rubric")
    job = {name: getattr(arguments, name) for name in (*same, *own)}
    job["dry_run"] = arguments.dry_run or None
    stored = await client.put_schedule(
        arguments.name,
        cron=arguments.cron,
        timezone=arguments.timezone,
        job=job | {"input": task, "check_in_seconds": arguments.check_in},
        overlap=arguments.overlap,
        paused=arguments.paused,
    )
    _show(arguments, stored)


@api_client.command
async def schedules(client: AsyncClient, arguments: Namespace) -> None:
    name = arguments.name
    actions = [each for each in ("pause", "resume", "run", "remove") if getattr(arguments, each)]
    if len(actions) > 1:
        raise CommandError("Give only one of --pause, --resume, --run and --remove.")
    if actions and name is None:
        raise CommandError(f"Name the schedule: longturn schedules NAME --{actions[0]}")
    if name is None:
        await _list(client, arguments)
    elif arguments.run:
        _show_job(arguments, await client.run_schedule(name))
    elif arguments.remove:
        await client.delete_schedule(name)
        if arguments.json:
            api_client.print_json({"deleted": name})
        else:
            print(f"Removed the schedule {name}.")
    elif arguments.pause:
        _show(arguments, await client.pause_schedule(name))
    elif arguments.resume:
        _show(arguments, await client.resume_schedule(name))
    else:
        _show(arguments, await client.schedule(name))


@api_client.command
async def trigger(client: AsyncClient, arguments: Namespace) -> None:
    _show_job(arguments, await client.trigger(arguments.agent, arguments.text, key=arguments.key))


def _show_job(arguments: Namespace, job: Job) -> None:
    if arguments.json:
        api_client.print_json(job)
    else:
        print(job.id)


async def _list(client: AsyncClient, arguments: Namespace) -> None:
    page = await client.schedules(limit=api_client.PAGE_SIZE)
    found = list(page.items)
    while page.cursor:
        page = await client.schedules(cursor=page.cursor, limit=api_client.PAGE_SIZE)
        found += page.items
    if arguments.json:
        api_client.print_json({"items": found})
    elif found:
        header = ["SCHEDULE", "AGENT", "STATUS", "CRON", "ZONE", "NEXT"]
        Screen().table(header, [_row(each) for each in found])
    else:
        print("No schedules. Add one with `longturn schedule`.")


def _row(found: Schedule) -> list[Span]:
    upcoming = _local(found.next[0], found) if found.next else "-"
    when = [found.cron, found.timezone, upcoming]
    return [found.name, found.job["agent"], _styled(found.status), *when]


def _show(arguments: Namespace, found: Schedule) -> None:
    if arguments.json:
        return api_client.print_json(found)
    screen, firings = Screen(), found.firings[:FIRINGS_SHOWN]
    streak = f"{wording.counted(found.not_started, 'firing')} in a row started no job."
    facts: list[tuple[str, Span | None]] = [
        ("schedule", found.name),
        ("status", _styled(found.status)),
        ("why", f"{streak} {error.message}" if firings and (error := firings[0].error) else None),
        ("when", f"{found.cron} in {found.timezone}"),
        ("overlap", found.overlap),
        ("agent", found.job["agent"]),
        ("task", wording.truncate(wording.plain_text(found.job["input"]))),
        ("next", "\n".join(_local(at, found) for at in found.next)),
    ]
    screen.facts(*facts)
    if firings:
        screen.blank_line()
        rows = [[_local(f.at, found), _styled(f.outcome), f.job or "-", _note(f)] for f in firings]
        screen.table(["FIRING", "OUTCOME", "JOB", "NOTE"], rows)
    return None


def _note(firing: Firing) -> str:
    notes = [
        firing.error.code if firing.error else "",
        f"{firing.missed:,} missed before it" if firing.missed else "",
        f"run by {firing.by}" if firing.by else "",
    ]
    return ", ".join(filter(None, notes))


def _styled(word: str) -> Span:
    return word, STYLES.get(word, "dim")


def _local(at: str, found: Schedule) -> str:
    return f"{datetime.fromisoformat(at).astimezone(ZoneInfo(found.timezone)):%a %Y-%m-%d %H:%M %Z}"
