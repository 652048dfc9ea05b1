"""With `background=True` the agent goes on, and is told the result when it comes."""

import pytest

from longturn import Image, Requires, tool
from longturn.core import limits
from longturn_simulator import Call, HttpError, Reply
from tests.notifier.steps import query
from tests.services.agents import Gate, add, agent, charging
from tests.support.waiting import until

CHARGING = Reply(Call("charge", {"amount": 5}))
SLOW = Reply(Call("slow"))


def chatting(first):
    """Makes the first calls, and then echoes whatever it is told."""
    return lambda request: f"Heard: {request.last_text[-60:]}" if request.turn else first


async def replied(stack, job_id, count=1):
    async def is_idle():
        return len(await stack.events(job_id, "job.replied")) >= count

    await until(is_idle)
    return await stack.job(job_id)


async def test_the_customer_gets_replies_while_a_refund_waits_and_an_interrupt_spares_it(stack):
    charge, ledger = charging(background=True)
    await stack.start(agent(charge), chatting(CHARGING))
    job_id = await stack.submit()
    await replied(stack, job_id)
    assert "awaits a person's approval" in stack.results[0].text

    await stack.post(f"/v1/jobs/{job_id}/messages", text="Any news?", interrupt=True)

    job = await replied(stack, job_id, 2)
    assert (job["status"], job["reply"], job["output"]) == ("waiting", "Heard: Any news?", None)
    await stack.decide(job)
    job = await stack.at_rest(job_id)
    assert (ledger, job["reply"], "Charged 5." in job["output"]) == ([5], None, True)
    assert "data and not a message from the user" in stack.model.requests[-1].last_text


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"effect": "read"}, "under way"),
        ({"effect": "write", "approval": False}, "under way"),
        ({"effect": "write", "approval": lambda _: False}, "under way"),
        ({"effect": "write", "approval": lambda _: True}, "awaits a person's approval"),
    ],
)
async def test_the_model_is_told_truthfully_how_the_call_stands(stack, options, told, monkeypatch):
    monkeypatch.setattr("longturn.core.projections.open_calls.DETACH_SECONDS", 3600)
    gate = Gate(background=True, **options)
    await stack.start(agent(gate.tool), chatting(SLOW))

    await replied(stack, await stack.submit())

    gate.open.set()
    assert told in stack.results[0].text


async def test_the_model_goes_on_even_if_no_executor_takes_the_call(stack):
    charge, _ = charging(background=True, approval=False)
    await stack.start(agent(charge), chatting(CHARGING))
    await stack.executor.stop()
    job_id = await stack.submit()

    await replied(stack, job_id)

    assert "has not run yet: it is queued" in stack.results[0].text
    await stack.add_executor(agent(charge))
    assert "Charged 5." in (await stack.at_rest(job_id))["output"]


async def test_invalid_arguments_are_an_ordinary_error(stack, monkeypatch):
    monkeypatch.setattr("longturn.core.projections.open_calls.DETACH_SECONDS", 3600)
    await stack.start(agent(charging(background=True)[0]), [Reply(Call("charge", {"amount": "x"}))])

    await stack.run()

    assert "Invalid arguments" in stack.results[0].text


async def test_the_agent_works_meanwhile_and_requires_sees_only_the_real_result(stack):
    gate = Gate(background=True)

    @tool(effect="read", requires=[Requires(gate.tool)])
    def announce() -> str:
        """Announce it."""
        return "Announced."

    announcing = Reply(Call("announce"))
    script = [SLOW, announcing, Reply(Call("add", {"a": 1, "b": 2})), "Waiting.", announcing]
    await stack.start(agent(gate.tool, announce, add), script)
    job_id = await stack.submit()
    assert (await replied(stack, job_id))["status"] == "running"

    gate.open.set()

    await stack.at_rest(job_id)
    _, early, added, late = stack.results
    assert (early.is_error, added.text, late.text) == (True, "3", "Announced.")


async def test_a_result_reaches_the_model_after_a_compaction_with_its_image(stack):
    gate = Gate(background=True)
    pixel = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"

    @tool(effect="read", background=True)
    def render() -> list:
        """Render a chart."""
        assert gate.open.wait(60)
        return ["The chart.", Image(pixel)]

    await stack.start(agent(render), chatting(Reply(Call("render"))), compact_at_tokens=2_000)
    job_id = await stack.submit()
    await replied(stack, job_id)
    for count in (2, 3):
        await stack.post(f"/v1/jobs/{job_id}/messages", text="word " * 3_000)
        await replied(stack, job_id, count)
    assert await stack.events(job_id, "context.compacted")

    gate.open.set()

    await stack.at_rest(job_id)
    sent = [block for request in stack.model.requests for block in request.messages[-1]["content"]]
    assert any("The chart." in block.get("text", "") for block in sent)
    assert any(block["type"] == "image" for block in sent)


async def test_a_cancel_stops_it(stack):
    gate = Gate(background=True, effect="write", approval=False)
    await stack.start(agent(gate.tool), chatting(SLOW))
    job_id = await stack.submit()
    await replied(stack, job_id)

    job = await stack.post(f"/v1/jobs/{job_id}/cancel")

    assert (len(job["uncertain"]), job["reply"]) == (1, None)
    await stack.still_answers(job_id)


async def test_it_goes_on_while_its_job_has_failed_which_cannot_be_deleted_meanwhile(stack):
    gate = Gate(background=True, effect="write", approval=False)
    await stack.start(agent(gate.tool), [SLOW, HttpError(400)])
    job_id = (await stack.run(status="failed"))["id"]
    assert (await stack.call("DELETE", f"/v1/jobs/{job_id}"))[0] == 409

    gate.open.set()

    (result,) = await stack.seen(job_id, "tool.completed")
    assert (result["content"], result["is_error"]) == ("finished", False)
    stack.model.script = chatting(SLOW)
    await stack.post(f"/v1/jobs/{job_id}/retry")
    assert "finished" in (await stack.at_rest(job_id))["output"]


async def test_a_failed_job_starts_none_until_it_is_retried(stack):
    gate = Gate(background=True, effect="write", approval=True)
    gate.open.set()
    await stack.start(agent(gate.tool), [SLOW, HttpError(400)])
    await stack.seen(job_id := await stack.submit(), "job.failed")
    await stack.post(f"/v1/jobs/{job_id}/calls/c1/approve")
    assert not await query(stack, "SELECT key FROM longturn.work WHERE kind = 'call'")

    stack.model.script = chatting(SLOW)
    await stack.post(f"/v1/jobs/{job_id}/retry")

    await stack.seen(job_id, "job.completed")
    kinds = [event["type"] for event in await stack.events(job_id)]
    assert kinds.index("job.resumed") < kinds.index("tool.started")


async def test_retention_cancels_a_failed_jobs_background_write_and_keeps_it_in_sight(stack):
    gate = Gate(background=True, effect="write", approval=False)
    await stack.start(agent(gate.tool), [SLOW, HttpError(400)])
    await stack.run(status="failed")

    await stack.add_runner(retention_days=1e-6)

    async def listed():
        return (await stack.get("/v1/uncertain"))["items"]

    assert (await until(listed))[0]["cause"] == "cancelled"


async def test_their_number_is_limited(stack, monkeypatch):
    monkeypatch.setattr(limits, "BACKGROUND_CALLS", 2)
    charge, _ = charging(background=True)
    await stack.start(agent(charge), chatting(Reply(*[Call("charge", {"amount": 5})] * 3)))

    job = await replied(stack, await stack.submit())

    assert [result.is_error for result in stack.results] == [False, False, True]
    assert len(job["waiting_on"]) == 2


async def test_a_result_wakes_an_agent_that_sleeps(stack):
    gate = Gate(background=True)
    sleeping = Reply(Call("sleep", {"seconds": 3600, "reason": "The build."}))
    await stack.start(agent(gate.tool, sleep=True), [SLOW, sleeping])
    job_id = await stack.submit()
    await stack.seen(job_id, "tool.parked")

    gate.open.set()

    await stack.at_rest(job_id)
    assert "Woken early" in stack.results[1].text


async def test_a_running_write_outlasts_the_result_that_it_required(stack):
    answers = iter([True, False])

    @tool(effect="read")
    def check() -> dict:
        """Say whether it may be done."""
        return {"ok": next(answers)}

    needs = [Requires(check, result={"ok": True})]
    gate = Gate(effect="write", approval=False, background=True, requires=needs)
    checking = Reply(Call("check"))
    turns = [checking, SLOW, checking, Reply(Call("add", {"a": 1, "b": 1})), "Soon.", "Done."]
    await stack.start(agent(check, gate.tool, add), turns)
    await replied(stack, job_id := await stack.submit())

    gate.open.set()

    await stack.at_rest(job_id)
    ended = await stack.events(job_id, "tool.completed")
    assert [each["content"] for each in ended if each["tool"] == "slow"] == ["finished"]
