"""Services that are separate processes find each other."""

import contextlib
import json

import pytest
from nats.js.errors import NoStreamResponseError

from longturn.bus import subjects
from tests.processes.scene import APP
from tests.support.waiting import until


@pytest.mark.parametrize("order", ["executor runner gateway", "gateway executor runner"])
async def test_a_bare_client_gets_a_whole_log_whatever_starts_first(
    stack, scene, deployment, order
):
    scene.release()
    jetstream = (await stack.nats()).jetstream()
    body = {"id": "bare", "agent": "agent", "input": "charge", "metadata": scene.metadata}

    async def publish():
        with contextlib.suppress(NoStreamResponseError):
            return await jetstream.publish(subjects.SUBMIT, json.dumps(body).encode())

    for role in order.split():
        arguments = [APP] if role == "executor" else []
        service = await deployment.add(role, *arguments, ready=False, lease_seconds=15)
        await until(service.readiness)
        if role == "runner":
            await until(publish)

    reader = await jetstream.subscribe(subjects.event("bare", ">"), ordered_consumer=True)
    carried = {}
    async for message in reader.messages:
        event = json.loads(message.data)
        carried[event["seq"]] = event
        if len(carried) == max(carried) and carried[len(carried)]["type"] == "job.completed":
            break
    stack.url = deployment.of("gateway")[0].url
    assert [carried[seq] for seq in sorted(carried)] == await stack.events("bare")
    assert len(scene.effects("charge")) == 1
