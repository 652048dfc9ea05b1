"""The commands that talk to a gateway, and their options."""

import argparse

from longturn_cli.commands.options import (
    COUNT,
    DIRECTORY,
    SECONDS,
    Command,
    Option,
    assignment,
    flag,
    json_object,
    limit,
    number,
    option,
    secret_variable,
)


def client_command(target: str, summary: str, *options: Option) -> Command:
    shared = [
        flag("--json", "print JSON, for scripts"),
        option("--url", "the gateway (default LONGTURN_URL, else http://127.0.0.1:8700)"),
    ]
    return Command(target.partition(":")[2], target, summary, [*options, *shared])


JOB = option("job", "the job's id", metavar="JOB")
CALL = option("call", "the call's id; needed only if several wait", nargs="?", metavar="CALL")
TEXT = option("text", "or - to read standard input", metavar="TEXT")
LIMITS = [
    option("--max-turns", "model turns for each message", **COUNT),
    option("--budget-usd", "what the job may spend", type=number(float, 0, 10**9), metavar="USD"),
]
AGENT = option("agent", "the agent's name", metavar="AGENT")
FILES = option("--file", "attach a file; repeatable", action="append", default=[], metavar="PATH")
SECRETS = option(
    "--secret",
    "give the job this environment variable as a secret; repeatable",
    action="append",
    default=[],
    type=secret_variable,
    metavar="NAME",
)
PERIOD = [
    option("--since", "a day in UTC, or a time with an offset", metavar="WHEN"),
    option("--until", "likewise; a day is included", metavar="WHEN"),
]
MODEL = option("--model", "instead of the agent's")
EFFORT = option(
    "--effort", "instead of the agent's", choices=["low", "medium", "high", "xhigh", "max"]
)
REDEFINE = flag("--redefine", "move to the agent's latest definition")
TASK = [
    AGENT,
    TEXT,
    FILES,
    option("--owner", "whom the job is for"),
    option("--instructions", "added after the agent's", metavar="TEXT"),
    option(
        "--tools",
        "offer only these; '' offers none",
        type=lambda text: text.replace(",", " ").split(),
        metavar="NAME,...",
    ),
    MODEL,
    EFFORT,
    option("--metadata", "an object for the tools to read", type=json_object, metavar="JSON"),
    option("--rubric", "what a grader judges the work by", metavar="TEXT"),
    flag("--dry-run", "run only reads, and ask and notify nobody"),
    option("--notify", "a URL or a target's name; repeatable", action="append", metavar="TARGET"),
    option("--check-in", "report progress this often", **SECONDS),
    *LIMITS,
]
SUBMISSION = [
    *TASK,
    SECRETS,
    option("--id", "the job's id; submitting it again starts nothing"),
    option("--start-at", "such as 2031-03-05T07:00+01:00", metavar="TIME"),
]
VIEW = [
    option("--save", "save the files that the agent hands back here", **DIRECTORY),
    flag("--no-wait", "exit with 4 as soon as the job needs a person"),
]
STATUSES = ["queued", "running", "stuck", "waiting", "completed", "failed", "cancelled"]
FILTERS = [
    option("--status", "only jobs with this status", choices=STATUSES),
    option("--agent", "only this agent's jobs"),
    option("--owner", "only this owner's jobs"),
    option(
        "--metadata",
        "only jobs with this value; repeatable",
        action="append",
        default=[],
        type=assignment,
        metavar="KEY=VALUE",
    ),
    *PERIOD,
]

JOBS = [
    client_command("commands.watch:run", "Start a job and watch it", *SUBMISSION, *VIEW),
    client_command("commands.job_control:submit", "Start a job and print its id", *SUBMISSION),
    client_command(
        "commands.watch:watch", "Show a job's history, and then follow it live", JOB, *VIEW
    ),
    client_command(
        "commands.queries:jobs",
        "List or find jobs, newest first",
        option("words", "in the task, the metadata or the id", nargs="*", metavar="WORD"),
        *FILTERS,
        option("--limit", "at most this many (default 50)", default=50, **COUNT),
    ),
    client_command(
        "commands.queries:show",
        "Show where a job stands",
        JOB,
        option("--wait", "first wait for it to end or need a person", default=0, **SECONDS),
    ),
    client_command(
        "commands.queries:download",
        "Save a job's files",
        JOB,
        option("names", "default: all that the agent handed back", nargs="*", metavar="NAME"),
        option("--to", "default: the current directory", default=".", **DIRECTORY),
        flag("--force", "replace files that exist"),
    ),
    client_command("commands.queries:overview", "Count the jobs, and show each pool's backlog"),
    client_command(
        "commands.queries:agents",
        "List the agents that executors serve",
        option("--remove", "first remove this agent, which nobody serves", metavar="NAME"),
    ),
]

ON_BEHALF = option("--on-behalf-of", "record who really decided", metavar="NAME")
DECISION = (
    option("--seq", "decide only on the request with this number", type=int, metavar="N"),
    ON_BEHALF,
)

STEERING = [
    client_command(
        "commands.queries:inbox",
        "List what waits for a person",
        option("--owner", "only this owner's"),
    ),
    client_command(
        "commands.job_control:approve",
        "Let a call run",
        JOB,
        CALL,
        option(
            "--set", "edit one argument", action="append", type=assignment, metavar="NAME=VALUE"
        ),
        option("--input", "replace all the arguments", type=json_object, metavar="JSON"),
        *DECISION,
    ),
    client_command(
        "commands.job_control:deny",
        "Refuse a call",
        JOB,
        CALL,
        option("--reason", "the model is told"),
        *DECISION,
    ),
    client_command(
        "commands.job_control:answer", "Answer the agent's question", JOB, CALL, TEXT, *DECISION
    ),
    client_command(
        "commands.job_control:send",
        "Send a job a message",
        JOB,
        option("text", "or - to read standard input", nargs="?", metavar="TEXT"),
        FILES,
        SECRETS,
        flag("--interrupt", "stop what it is doing, instead of joining its next turn"),
        REDEFINE,
    ),
    client_command("commands.job_control:cancel", "Stop a job", JOB),
    client_command(
        "commands.job_control:retry",
        "Continue a failed job",
        JOB,
        *LIMITS,
        option("--model", "go on with another model"),
        REDEFINE,
    ),
    client_command("commands.job_control:delete", "Remove a job that has ended", JOB),
]

WRITES = [
    client_command(
        "commands.writes:resolve",
        "Say whether an uncertain write took effect",
        JOB,
        option("call", "the call's id; with no verdict, you are asked for one", metavar="CALL"),
        flag("--happened", "it took effect"),
        flag("--did-not-happen", "it did not take effect, and never will"),
        option(
            "--result",
            "what it would have returned, or - for standard input",
            dest="text",
            metavar="TEXT",
        ),
        option("--note", "how you know; the model is told"),
        option("--since", "which write, if the job's id has been used again", metavar="TIME"),
        ON_BEHALF,
    ),
    client_command(
        "commands.writes:identities",
        "List or find the identities that `once` writes have taken",
        option("tool", "only this tool's", nargs="?", metavar="TOOL"),
        option(
            "values", "find the one with these", nargs="*", type=assignment, metavar="NAME=VALUE"
        ),
        option("--owner", "whose it is, if the tool has `once_per_owner`"),
        option("--limit", "at most this many (default 50)", default=50, **COUNT),
    ),
    client_command(
        "commands.writes:release",
        "Free an identity, so that its write may run once more",
        option("identity", "its id, from `longturn identities`", metavar="IDENTITY"),
        option("--note", "why, for the record"),
    ),
]

WAITING = [
    client_command(
        "commands.waits:signal",
        "Give a result to the calls that wait on a key",
        option("key", "the key that a tool returned in `Pending`", metavar="KEY"),
        TEXT,
        flag("--error", "the calls ran and failed, and TEXT says why"),
        option("--owner", "whose jobs wait on it, if they have an owner"),
    ),
    client_command(
        "commands.waits:wake",
        "End a job's wait for a time or a signal",
        JOB,
        CALL,
        option(
            "--result",
            "for a call that waits for a signal, or - for standard input",
            dest="text",
            metavar="TEXT",
        ),
        flag("--error", "the call ran and failed, and --result says why"),
    ),
    client_command(
        "commands.schedules:schedule",
        "Add or replace a schedule",
        option("name", "the schedule's name", metavar="NAME"),
        option("cron", "five fields, in quotes: '0 7 * * MON-FRI'", metavar="CRON"),
        option("--timezone", "such as Europe/Berlin or UTC", required=True, metavar="ZONE"),
        option(
            "--overlap",
            "while the previous job has not ended (default skip)",
            choices=["skip", "allow"],
            default="skip",
        ),
        flag("--paused", "do not fire yet"),
        *TASK,
    ),
    client_command(
        "commands.schedules:schedules",
        "List schedules, or show or control one",
        option("name", "default: list them all", nargs="?", metavar="NAME"),
        flag("--pause", "stop it from firing"),
        flag("--resume", "let it fire again"),
        flag("--run", "start its job now, and print the id"),
        flag("--remove", "delete it"),
    ),
    client_command(
        "commands.schedules:trigger",
        "Start a job from data, as a webhook would",
        AGENT,
        TEXT,
        option("--key", "sending the same key again starts nothing"),
    ),
]

OWNER = option("owner", "the owner's name", metavar="OWNER")
UNCHANGED = {"default": argparse.SUPPRESS}

OWNERS = [
    client_command(
        "commands.memory:memory",
        "Show, correct or delete what an agent remembers",
        option("agent", "the agent's name", metavar="AGENT"),
        option("path", "a file; without it, all are listed", nargs="?", metavar="PATH"),
        option("--owner", "whose memory (default: that of the jobs with no owner)"),
        option("--write", "its new text, or - for standard input", metavar="TEXT"),
        flag("--delete", "delete the file, or a whole directory"),
    ),
    client_command(
        "commands.owners:usage",
        "Show what has been spent",
        option(
            "--by",
            "any of owner, day, agent and model (default agent,model)",
            default="agent,model",
            metavar="NAME,...",
        ),
        option("--owner", "only this owner's"),
        option("--agent", "only this agent's"),
        *PERIOD,
        option("--top", "only this many rows, the costliest first", **COUNT),
    ),
    client_command(
        "commands.owners:owner",
        "Show or change an owner's limits",
        OWNER,
        option(
            "--monthly-budget-usd",
            "or none",
            type=limit(number(float, 0, 10**9)),
            metavar="USD",
            **UNCHANGED,
        ),
        option(
            "--max-running",
            "jobs at once, or none",
            type=limit(number(int, 1, 10**4)),
            metavar="N",
            **UNCHANGED,
        ),
    ),
    client_command(
        "commands.owners:token",
        "Make a token for an owner's browser",
        OWNER,
        option(
            "--scope",
            "repeatable (default read)",
            action="append",
            choices=["read", "submit", "answer"],
        ),
        option("--expires-in", "default 3,600", default=3_600, **SECONDS),
        option("--agent", "it may start only this agent's jobs; repeatable", action="append"),
        option("--metadata", "for the jobs that it starts", type=json_object, metavar="JSON"),
    ),
    client_command(
        "commands.owners:erase",
        "Erase all that is an owner's",
        OWNER,
        flag("--yes", "do it; without this, nothing is erased"),
    ),
]

DOCTOR = client_command(
    "doctor.command:doctor",
    "Check the database, the bus, the key and the pools",
    option("--timeout", "for each server's answer (default 5)", default=5, **SECONDS),
    flag("--live", "check the model instead, with one real job that costs a few cents"),
)
