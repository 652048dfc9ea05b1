"""`longturn demo`: one refund, in view, on servers that are gone afterwards."""

import os
import tempfile
from argparse import Namespace
from pathlib import Path

from longturn_cli import local
from longturn_cli.errors import CommandError, Exit

GRACE_SECONDS = 0.0  # Nothing outlives the demo, so nothing is worth finishing.
SETTINGS_KEPT = {
    "LONGTURN_DEMO_STORE",
    "LONGTURN_LOG_LEVEL",
    "LONGTURN_MODEL",
    "LONGTURN_NATS_SERVER",
    "LONGTURN_PRICES",
}


def demo(arguments: Namespace) -> Exit:
    # On a deployment's servers, the demo's simulated model would answer real jobs. And the rest of
    # a deployment's settings, such as its replicas and certificates, do not fit private servers.
    for name in os.environ.keys() - SETTINGS_KEPT:
        if name.startswith("LONGTURN_"):
            del os.environ[name]
    print(local.plan(), flush=True)
    from longturn.service import logs
    from longturn.service.probes import listen
    from longturn_cli import loop

    logs.configure("demo", "error")
    how = {"grace": GRACE_SECONDS, "script": "longturn_cli.demo.model", "pace": arguments.pace}
    outcome = Exit.INTERRUPTED
    with (
        tempfile.TemporaryDirectory(prefix="longturn-demo-") as directory,
        listen("127.0.0.1", 0) as listener,
        local.prepared([local.DEMO_APP], Path(directory), listener, durable=False, **how) as stack,
    ):

        async def show() -> None:
            nonlocal outcome
            outcome = await _refund(stack.urls["gateway"], arguments)

        if not arguments.stop.asked:
            loop.run(arguments.stop, lambda stop: stack.serve(listener, stop, show))
    if outcome is Exit.WAITING:
        raise CommandError(
            "The agent needs a person, and there is no terminal to ask at.\n"
            "Run the demo in a terminal, or add --yes.",
            outcome,
        )
    return outcome


async def _refund(url: str, arguments: Namespace) -> Exit:
    from longturn.client import AsyncClient, ClientError
    from longturn_cli import remote
    from longturn_cli.view.follow import Follower, OnWait
    from longturn_cli.view.screen import Screen

    screen = Screen()
    screen.line(f"The console is at {url} while the demo runs.\n")
    request = f"Please refund order {arguments.order}: it stopped working."
    on_wait = OnWait.AGREE if arguments.yes else OnWait.ASK_OR_LEAVE
    try:
        async with AsyncClient(url) as client:
            job = await client.submit("refunds", request)
            return remote.outcome(await Follower(client, screen, job, on_wait).run())
    except ClientError as error:
        raise remote.explained(error) from None
