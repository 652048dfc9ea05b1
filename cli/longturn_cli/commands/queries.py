"""The commands that read: `jobs`, `show`, `inbox`, `overview`, `agents` and `download`."""

from argparse import Namespace

from longturn.client import AsyncClient
from longturn.views import AgentInfo, Job, Pool, Wait
from longturn_cli import api_client
from longturn_cli.api_client import PAGE_SIZE
from longturn_cli.errors import CommandError, Exit
from longturn_cli.view import wording, writes
from longturn_cli.view.screen import Screen, Span, status_style
from longturn_cli.view.transcript import Transcript
from longturn_cli.view.wording import how_to_end

TASK_CHARS = 40


@api_client.command
async def jobs(client: AsyncClient, arguments: Namespace) -> None:
    found, cursor = await api_client.find_jobs(client, arguments, " ".join(arguments.words))
    if arguments.json:
        api_client.print_json({"jobs": found, "cursor": cursor})
    elif found:
        header = ["JOB", "AGENT", "STATUS", "AGE", "TURNS", "COST"]
        rows = [_row(job) for job in found]
        if any(job.uncertain for job in found):
            header.append("UNSETTLED")
            rows = [[*row, _unsettled(job)] for row, job in zip(rows, found, strict=True)]
        if any(job.owner for job in found):
            header.append("OWNER")
            rows = [[*row, job.owner or "-"] for row, job in zip(rows, found, strict=True)]
        rows = [[*row, _shortened(job.title)] for row, job in zip(rows, found, strict=True)]
        Screen().table([*header, "TASK"], rows)
    else:
        print("No jobs.")


def _row(job: Job) -> list[Span]:
    cost = None if job.cost_usd is None else job.cost_usd + job.subagents_cost_usd
    numbers = [wording.age(job.created_at), str(job.turns), wording.cost(cost)]
    return [job.id, job.agent, _status(job), *numbers]


def _shortened(title: str) -> str:
    return title if len(title) <= TASK_CHARS else f"{title[: TASK_CHARS - 1]}…"


def _status(job: Job) -> Span:
    word, style = (
        ("stuck", "red") if job.progress.state == "stuck" else (job.status, status_style(job))
    )
    return f"{word} (dry run)" if job.dry_run else word, style


def _unsettled(job: Job) -> Span:
    return (wording.counted(len(job.uncertain), "write"), "yellow") if job.uncertain else "-"


@api_client.command
async def show(client: AsyncClient, arguments: Namespace) -> None:
    try:
        job = await client.wait(arguments.job, arguments.wait)
    except TimeoutError:
        job = await client.job(arguments.job)
    if arguments.json:
        return api_client.print_json(job)
    screen, progress, origin = Screen(), job.progress, job.forked_from
    facts: list[tuple[str, Span | None]] = [
        ("job", job.id),
        ("parent", job.parent),
        ("fork of", f"{origin.job}, at turn {origin.turn}" if origin else None),
        ("task", job.title),
        ("owner", job.owner),
        ("agent", f"{job.agent} · {job.model} · effort {job.effort}"),
        ("status", _status(job)),
        ("warning", (writes.count(job), "yellow") if job.uncertain else None),
        ("doing", None if progress.state == "ended" else progress.activity),
        *(
            fact
            for blocker in job.blocked_on
            for fact in [("blocked", blocker.detail), ("end it", how_to_end(job.id, blocker))]
        ),
        ("reply", job.reply),
        ("grade", f"{job.grade.result}: {job.grade.explanation}" if job.grade else None),
        ("elapsed", wording.duration(progress.elapsed_seconds)),
        ("spent", wording.usage_summary(progress)),
        ("metadata", wording.arguments(job.metadata)),
        ("tools", None if job.tools is None else ", ".join(job.tools) or "none"),
        ("secrets", ", ".join(job.secrets)),
        *(("file", f"{f.name} ({f.size:,} bytes, from the {f.origin})") for f in job.files),
        ("error", f"{job.error.message} ({job.error.code})" if job.error else None),
        (
            "output",
            job.output if isinstance(job.output, str | None) else wording.as_json(job.output),
        ),
    ]
    screen.facts(*facts)
    _list_waits(screen, job.waiting_on)
    return writes.print_all(screen, job.uncertain)


@api_client.command
async def inbox(client: AsyncClient, arguments: Namespace) -> None:
    page = await client.inbox(limit=PAGE_SIZE, owner=arguments.owner)
    waits = list(page.items)
    while page.cursor:
        page = await client.inbox(cursor=page.cursor, limit=PAGE_SIZE, owner=arguments.owner)
        waits += page.items
    unsettled = await api_client.unsettled_writes(client, arguments.owner)
    if arguments.json:
        return api_client.print_json({"items": waits, "uncertain": unsettled})
    screen = Screen()
    if not waits and all(write.reconciling for write in unsettled):
        screen.line("Nothing waits for a person.")
    _list_waits(screen, waits)
    return writes.print_all(screen, unsettled)


def _list_waits(screen: Screen, waits: list[Wait]) -> None:
    for wait in waits:
        Transcript(screen).print_wait(wait, wait.root)
        screen.paragraph(" ", (f"{wait.agent} has waited {wording.age(wait.since)}.", "dim"))
        screen.line("  ", wording.how_to_decide(wait))


@api_client.command
async def overview(client: AsyncClient, arguments: Namespace) -> None:
    me, now, waiting = await client.me(), await client.overview(), await client.inbox_counts()
    if arguments.json:
        return api_client.print_json({"me": me, "overview": now, "inbox": waiting})
    screen, counted = Screen(), wording.counted
    waits = counted(waiting.approvals, "approval"), counted(waiting.questions, "question")
    screen.facts(
        ("you", f"{me.name} ({', '.join(me.scopes)})"),
        ("jobs", ", ".join(f"{n:,} {status}" for status, n in now.jobs.items() if n) or "none"),
        ("inbox", ", ".join([*waits, counted(waiting.uncertain, "uncertain write")])),
    )
    screen.blank_line()
    header = ["POOL", "WORKERS", "BUSY", "WAITING", "OLDEST"]
    return screen.table(header, list(map(_pool_row, [now.runners, *now.pools])))


def _pool_row(pool: Pool) -> list[Span]:
    return [
        pool.name or "(runners)",
        str(pool.workers) if pool.workers else ("none", "red" if pool.waiting else "dim"),
        f"{pool.busy} of {pool.slots}",
        f"{pool.waiting:,}",
        wording.duration(pool.oldest_seconds) if pool.waiting else "-",
    ]


@api_client.command
async def agents(client: AsyncClient, arguments: Namespace) -> None:
    if arguments.remove:
        await client.delete_agent(arguments.remove)
    found = await client.agents()
    if arguments.json:
        api_client.print_json({"agents": found})
    elif found:
        rows = [
            [
                a.name if a.served else f"{a.name} (not served)",
                a.model,
                a.effort,
                _tools(a),
            ]
            for a in found
        ]
        Screen().table(["AGENT", "MODEL", "EFFORT", "TOOLS"], rows)
    else:
        print("No agents. Serve some with `longturn executor APP`.")


def _tools(agent: AgentInfo) -> str:
    names = [tool.name for tool in agent.tools if not tool.searchable]
    if searchable := len(agent.tools) - len(names):
        names.append(f"{searchable:,} searchable")
    names += [f"skill {name}" for name in agent.skills]
    return ", ".join(names + ["memory"] * agent.memory)


@api_client.command
async def download(client: AsyncClient, arguments: Namespace) -> None:
    job = await client.job(arguments.job)
    if not (names := arguments.names or api_client.agent_file_names(job)):
        raise CommandError(f"The agent of job {job.id} has handed back no file.", Exit.FAILED)
    paths = [
        str(await api_client.save_file(client, job, n, arguments.to, arguments.force))
        for n in names
    ]
    if arguments.json:
        api_client.print_json({"files": paths})
    else:
        Screen().line("\n".join(paths))
