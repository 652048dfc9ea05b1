"""People who have left are told what a job needs, and how it is getting on."""

import asyncio
import threading
import time
from datetime import datetime

import pytest

from longturn import tool
from longturn_simulator import Call, Reply
from tests.notifier.steps import add_notifier, agent, settled, start
from tests.support.waiting import until


@pytest.fixture
def silent_tool():
    release = threading.Event()

    @tool(effect="read")
    def crunch() -> str:
        """Work without a word."""
        release.wait()
        return "Crunched."

    yield crunch, release
    release.set()


async def test_announced_approvals_outlast_a_stop_of_every_service_or_expire(stack, receiver):
    ran = []

    @tool(approval_timeout=3)
    def hurried() -> str:
        """Needs a quick decision."""
        ran.append("hurried")
        return "Ran."

    @tool
    def patient() -> str:
        """Waits for ever."""
        ran.append("patient")
        return "Ran."

    await start(stack, [Reply(Call("hurried"), Call("patient")), "Done."], [hurried, patient])
    job_id = await stack.submit(notify=[receiver.url()])
    first, second = (request.verified() for request in (await receiver.got(2))[:2])
    await asyncio.gather(*(service.stop() for service in stack.services))
    await until(lambda: time.time() > datetime.fromisoformat(first["time"]).timestamp() + 3)
    await start(stack, lambda request: "Done.", [hurried, patient])

    route = f"/v1/jobs/{job_id}/calls/{{call_id}}/approve"
    status, problem = await stack.call("POST", route.format(**first["data"]), {})
    await stack.post(route.format(**second["data"]))

    await stack.at_rest(job_id)
    assert [first["type"], second["type"]] == ["approval.requested"] * 2
    assert (status, ran) == (409, ["patient"])
    assert "expired" in problem["detail"]
    assert "expired" in stack.results[0].text
    assert (await receiver.got(3))[2].verified()["type"] == "job.completed"


async def test_check_ins_outlast_a_failing_receiver_and_a_restart(stack, receiver, silent_tool):
    crunch, release = silent_tool
    notifier = await start(
        stack, [Reply(Call("crunch")), "Done."], [crunch], notify_retry_seconds=[1] * 3
    )
    job_id = await stack.submit(notify=[receiver.url("/hook", 500, 500, 204)], check_in_seconds=1)

    failed = {request.id for request in (await receiver.got(2))[:2]}
    await notifier.stop()
    await add_notifier(stack)
    await until(lambda: failed <= {request.id for request in receiver.requests[2:]})

    def about_the_tool():
        reports = [request.verified()["data"]["progress"] for request in receiver.requests]
        return [report for report in reports if report["activity"] == "running crunch"]

    report = (await until(about_the_tool))[-1]
    release.set()
    await stack.at_rest(job_id)
    await settled(stack, job_id)

    assert report["elapsed_seconds"] >= 1
    firsts = {request.id: request.verified()["type"] for request in receiver.requests}
    assert list(firsts.values())[-1] == "job.completed"
    assert len({(request.id, request.body) for request in receiver.requests}) == len(firsts)


async def test_only_the_latest_of_a_backlog_of_check_ins_is_sent(stack, receiver, silent_tool):
    crunch, _ = silent_tool
    await stack.start(agent(crunch), [Reply(Call("crunch"))])
    job_id = await stack.submit(notify=[receiver.url()], check_in_seconds=1)

    async def two_check_ins():
        return len(await stack.events(job_id, "job.checkin")) >= 2

    await until(two_check_ins)
    await stack.runner.kill()
    await add_notifier(stack)

    *older, latest = await settled(stack, job_id)
    assert {delivery["status"] for delivery in older} == {"skipped"}
    assert [request.id for request in receiver.requests] == [latest["id"]]


async def test_a_check_in_is_not_sent_once_its_job_has_ended(stack, receiver, silent_tool):
    crunch, _ = silent_tool
    await stack.start(agent(crunch), [Reply(Call("crunch"))])
    job_id = await stack.submit(notify=[receiver.url()], check_in_seconds=1)
    await stack.seen(job_id, "job.checkin")
    await stack.post(f"/v1/jobs/{job_id}/cancel")

    await add_notifier(stack)

    assert (await settled(stack, job_id))[0]["detail"] == "the check-in is out of date"
    assert [request.json["type"] for request in receiver.requests] == ["job.cancelled"]
