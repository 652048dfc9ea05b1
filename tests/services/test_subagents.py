"""Trees of jobs: one inbox, one budget, one cancel, and shared doubt about a write."""

import asyncio

from longturn.core import limits
from longturn_simulator import Call, HttpError, Pause, Reply
from tests.services.agents import add, agent, charging
from tests.support.waiting import until

TEN_CENTS = {"input_tokens": 0, "output_tokens": 2000, "cache_read_input_tokens": 0}
TEN_CENTS |= {"cache_creation_input_tokens": 0, "cache_creation": None}


def delegating(*tasks):
    return Reply(*(Call("delegate", {"agent": "helper", "task": task}) for task in tasks))


def by_task(scripts):
    """Each job follows the list that its input names, and then repeats its last result."""

    def script(request):
        steps = scripts[request.first_text]
        if request.turn < len(steps):
            return steps[request.turn]
        return request.results[-1].text if request.results else "Done."

    return script


async def children(stack, root):
    return (await stack.get(f"/v1/jobs?root={root}"))["jobs"]


async def test_a_subagent_that_waits_through_a_restart_repeats_nothing(stack):
    charge, ledger = charging(approval=False)
    lead = agent(subagents=[agent(charge, name="helper")])
    work = [Reply(Call("charge", {"amount": 1})), Reply(Call("ask_user", {"question": "Why?"}))]
    await stack.start(lead, by_task({"Go.": [delegating("work")], "work": work}))
    job = await stack.run(status="waiting")
    assert [item["root"] for item in (await stack.get("/v1/inbox"))["items"]] == [job["id"]]
    assert [blocker["kind"] for blocker in job["blocked_on"]] == ["subagents"]

    for service in list(stack.services):
        await service.kill()
    await stack.start(lead, stack.model.script)
    await stack.decide(job, "answer", text="Because.")

    assert (await stack.at_rest(job["id"]))["output"] == "Because."
    (child,) = await children(stack, job["id"])
    assert (ledger, len(await stack.events(child["id"], "question.asked"))) == ([1], 1)
    assert (await stack.call("DELETE", f"/v1/jobs/{job['id']}"))[0] == 204
    assert (await stack.get("/v1/jobs"))["jobs"] == []


async def test_children_run_in_parallel_up_to_the_fan_out_and_a_failure_is_a_result(stack):
    release, width = asyncio.Event(), limits.SUBAGENT_FAN_OUT
    scripts = {
        "Go.": [delegating("fail", *["work"] * width)],
        "work": [Reply(Pause(release), "Worked.")],
        "fail": [HttpError(404)],
    }
    await stack.start(agent(subagents=[agent(name="helper")]), by_task(scripts))
    job_id = await stack.submit()

    await until(lambda: stack.model.open_streams == width - 1)
    release.set()

    await stack.at_rest(job_id)
    failed, *worked, refused = stack.results
    assert "The subagent failed" in failed.json()["error"]
    assert {result.text for result in worked} == {"Worked."}
    assert f"at most {width}" in refused.json()["error"]


async def test_cancel_stops_the_whole_tree_however_far_the_spawning_has_got(stack):
    charge, ledger = charging()
    scripts = {
        "Go.": [delegating("pay", *["think"] * 4)],
        "pay": [Reply(Call("charge", {"amount": 1}))],
        "think": [Reply(Pause(asyncio.Event()))],
    }
    await stack.start(agent(subagents=[agent(charge, name="helper")]), by_task(scripts))
    early, late = await stack.submit(), await stack.submit()

    await stack.seen(early, "subagent.started")
    await stack.post(f"/v1/jobs/{early}/cancel")
    await stack.at_rest(late, "waiting")
    await stack.post(f"/v1/jobs/{late}/cancel")

    async def all_stopped():
        jobs = (await stack.get("/v1/jobs"))["jobs"]
        return {job["status"] for job in jobs} == {"cancelled"} and not stack.model.open_streams

    await until(all_stopped)
    assert ((await stack.get("/v1/inbox"))["items"], ledger) == ([], [])
    await stack.still_answers(late)


async def test_one_budget_covers_the_tree_and_a_higher_one_continues_it(stack):
    work = [Reply(Call("add", {"a": n, "b": 1}), usage=TEN_CENTS) for n in range(6)]
    scripts = {"Go.": [delegating(*["work"] * 4)], "work": work}
    await stack.start(agent(subagents=[agent(add, name="helper")]), by_task(scripts))
    job = await stack.run(budget_usd=1, status="failed")

    async def all_ended():
        found = await children(stack, job["id"])
        return all(child["status"] == "failed" for child in found) and found

    spent = sum(child["cost_usd"] for child in await until(all_ended))
    assert job["error"]["code"] == "budget_exceeded"
    assert 0.9 <= spent <= 1.4
    assert (await stack.job(job["id"]))["subagents_cost_usd"] == round(spent, 9)
    await stack.runner.stop()
    await stack.add_runner()
    asked = len(stack.model.requests)
    await stack.post(f"/v1/jobs/{job['id']}/retry")
    await stack.at_rest(job["id"], "failed")
    assert len(stack.model.requests) == asked

    await stack.post(f"/v1/jobs/{job['id']}/retry", budget_usd=10)

    await stack.at_rest(job["id"])
    assert [child["turns"] for child in await children(stack, job["id"])] == [7] * 4
    assert not any(result.is_error for result in stack.results)


async def test_an_uncertain_write_in_one_job_holds_that_tool_in_the_whole_tree(stack):
    charge, ledger = charging(approval=False)
    scripts = {
        "Go.": [delegating("doubt"), delegating("again"), Reply(Call("charge", {"amount": 2}))],
        "doubt": [Reply(Call("charge", {"amount": 13}))],
        "again": [Reply(Call("charge", {"amount": 1}))],
    }
    await stack.start(agent(charge, subagents=[agent(charge, name="helper")]), by_task(scripts))

    job = await stack.run(status="waiting")

    assert ledger == [13]
    assert "may have taken effect" in job["waiting_on"][0]["reason"]
    await stack.decide(job)
    await stack.at_rest(job["id"])
    assert ledger == [13, 1, 2]


async def test_a_subagents_own_budget_ends_it_and_not_its_parent(stack):
    work = [Reply(Call("add", {"a": n, "b": 1}), usage=TEN_CENTS) for n in range(6)]
    helper = agent(add, name="helper", budget_usd=0.15)
    await stack.start(
        agent(subagents=[helper]), by_task({"Go.": [delegating("work")], "work": work})
    )

    job = await stack.run()

    assert "its own budget" in job["output"]
    assert [child["turns"] for child in await children(stack, job["id"])] == [2]
