"""One job, four kinds of tool, and the death of each one's executor in the middle of its call."""

import asyncio
import json
from pathlib import Path

from longturn_simulator import Call, Reply
from tests.processes.scene import LEASE
from tests.sandbox.conftest import directory  # noqa: F401
from tests.support.deployment import Deployment
from tests.support.waiting import until

APP = "tests.protocol.every_kind"
NODE = (Path(__file__).with_name("tools.mjs"), "1")
SNAPSHOT = {"tools": [{"name": "look_up", "inputSchema": {"type": "object"}}]}
SCRIPT = [
    Reply(
        Call("reserve"),
        Call("look_up"),
        Call("sandbox_shell", {"command": "echo Saved. >draft; touch begun; sleep 600"}),
        Call("hold"),
    ),
    # The two writes are now uncertain. Another command may run, but the same call needs a person.
    Reply(Call("sandbox_shell", {"command": "cat draft"}), Call("hold")),
]
SIGNS_OF_LIFE = ("ledger", "looking", "workspaces/*/work/begun", "notes")


async def test_a_job_with_every_kind_of_tool_completes_though_each_executor_is_killed(
    stack,
    start_node,
    directory,  # noqa: F811
    database_url,
    nats_url,
    monkeypatch,
):
    monkeypatch.setenv("EVERY_KIND_DIRECTORY", str(directory))
    (directory / "library.json").write_text(json.dumps(SNAPSHOT))
    paths = {
        "directory": directory,
        "ledger": directory / "ledger",
        "release": directory / "release",
    }
    stack.settings["lease_seconds"], stack.model.script = LEASE, SCRIPT
    urls = (database_url, nats_url, stack.model.url)
    async with Deployment(directory, *urls, proxied=False) as deployment:
        for pool in ("agent", "library", "sandbox"):
            await deployment.add("executor", APP, "--pool", pool, ready=False)
        node = start_node(*NODE)
        await stack.add_gateway()
        await stack.add_runner()
        await deployment.ready()
        job = await stack.submit(metadata={name: str(path) for name, path in paths.items()})
        await until(lambda: all(any(directory.glob(sign)) for sign in SIGNS_OF_LIFE))

        await asyncio.to_thread(node.kill)
        await asyncio.gather(*(executor.kill() for executor in deployment.services))
        paths["release"].touch()
        start_node(*NODE)
        await asyncio.gather(*(executor.start() for executor in deployment.services))

        await stack.decide(await stack.at_rest(job, "waiting"))
        await stack.at_rest(job)
        assert not deployment.errors()

    results = {e["call_id"]: e["content"] for e in await stack.events(job, "tool.completed")}
    assert results["c1"] == f"Receipt {deployment.services[0].pid}."
    assert "Found." in str(results["c2"])
    assert (results["c5"], results["c6"]) == ("Saved.\n[exit code 0]", "Held.")
    assert {e["call_id"] for e in await stack.events(job, "tool.uncertain")} == {"c3", "c4"}
    assert [e["call_id"] for e in await stack.events(job, "approval.requested")] == ["c6"]
    assert (directory / "notes").read_text().split() == ["started", "started", "finished"]
