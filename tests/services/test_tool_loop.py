"""A job's way through the services when nothing goes wrong."""

import asyncio
import threading

import pytest

from longturn import ToolContext, ToolError, tool
from longturn_simulator import Call, Pause, RedactedThinking, Reply, Thinking, WebSearch
from tests.services.agents import add, agent
from tests.support.waiting import until


async def test_a_call_and_its_result_make_one_gap_free_log(stack):
    await stack.start(agent(add), [Reply(Thinking("Hm."), Call("add", {"a": 1, "b": 2})), "Three."])

    job = await stack.run()

    assert (job["output"], job["turns"]) == ("Three.", 2)
    assert stack.results[0].text == "3"
    events = await stack.events(job["id"])
    assert [event["seq"] for event in events] == list(range(1, 9))
    assert [event["type"] for event in events] == [
        "job.submitted",
        "turn.started",
        "turn.completed",
        "tool.requested",
        "tool.completed",
        "turn.started",
        "turn.completed",
        "job.completed",
    ]


async def test_tokens_and_dollars_add_up_over_turns(stack):
    usage = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 2000}
    usage |= {"cache_creation_input_tokens": 0, "cache_creation": None}
    script = [Reply(Call("add", {"a": 1, "b": 2}), usage=usage), Reply("Done.", usage=usage)]
    await stack.start(agent(add), script)

    job = await stack.run()

    assert (job["usage"]["input_tokens"], job["usage"]["output_tokens"]) == (2000, 200)
    assert job["cost_usd"] == pytest.approx(2 * (0.01 + 0.005 + 0.002))


async def test_each_effort_gets_its_own_max_tokens(stack):
    await stack.start(agent())

    for effort in ("low", "medium", "high", "xhigh", "max"):
        await stack.run(effort=effort)

    sent = {r.body["output_config"]["effort"]: r.body["max_tokens"] for r in stack.model.requests}
    assert sent == {"low": 16000, "medium": 32000, "high": 64000, "xhigh": 96000, "max": 128000}
    body = stack.model.requests[0].body
    assert (body["model"], body["stream"]) == ("claude-fable-5", True)
    assert body["thinking"] == {"type": "adaptive", "display": "summarized"}


async def test_parallel_calls_run_at_once_and_are_answered_in_order(stack):
    meeting = threading.Barrier(3, timeout=60)

    @tool(effect="read")
    def meet(name: str) -> str:
        """Return once all three have started."""
        meeting.wait()
        return name

    await stack.start(agent(meet), [Reply(*(Call("meet", {"name": name}) for name in "abc"))])

    await stack.run()

    assert [result.text for result in stack.results] == ["a", "b", "c"]


async def test_blocks_go_back_unchanged_after_a_restart(stack):
    @tool(effect="read", approval=True)
    def look(z: int, a: int) -> str:
        """Look."""
        return "seen"

    blocks = [Thinking("First."), Call("look", {"z": 1, "a": 2}), Thinking(""), RedactedThinking()]
    await stack.start(agent(look, add), [Reply(*blocks, Call("add", {"b": 1, "a": 1}))])
    job = await stack.run(status="waiting")
    await stack.runner.stop()
    await stack.add_runner()

    await stack.decide(job)
    await stack.at_rest(job["id"])

    received = (await stack.events(job["id"], "turn.completed"))[0]["content"]
    replayed = stack.model.requests[-1].messages[1]["content"]
    assert len(received) == 5
    assert repr(replayed) == repr(received)


async def test_unknown_tools_and_bad_arguments_are_errors_that_the_model_can_fix(stack):
    calls = [Call("subtract", {}), Call("add", {"a": "one"}), Call("send_to_user", {"txt": "Hi"})]
    await stack.start(agent(add), [Reply(*calls), Reply(Call("add", {"a": 1, "b": 1}))])

    await stack.run()

    unknown, invalid, built_in, fixed = stack.results
    assert [result.is_error for result in stack.results] == [True, True, True, False]
    assert "add" in unknown.json()["suggestion"]
    assert "a:" in invalid.json()["error"]
    assert "b:" in invalid.json()["error"]
    assert "text" in built_in.json()["error"]
    assert fixed.text == "2"


async def test_send_to_user_arrives_character_for_character(stack):
    text = "  Key:\tsk-\x00<b>é\r\n\u202e😀 \n"
    await stack.start(agent(), [Reply(Call("send_to_user", {"text": text, "level": "warning"}))])

    job = await stack.run()

    assert await stack.events(job["id"], "message.sent") == [
        {"call_id": "c1", "text": text, "level": "warning"}
    ]


async def test_max_turns_fails_the_job_and_retry_continues_it(stack):
    await stack.start(agent(add), [Reply(Call("add", {"a": n, "b": 1})) for n in range(3)])
    job = await stack.run(max_turns=2, status="failed")
    assert (job["error"]["code"], job["turns"]) == ("max_turns", 2)

    await stack.post(f"/v1/jobs/{job['id']}/retry", max_turns=10)

    assert (await stack.at_rest(job["id"]))["turns"] == 4
    assert len(stack.model.requests) == 4


async def test_a_message_reopens_an_ended_job(stack):
    await stack.start(agent(), ["One.", "Two."])
    job = await stack.run()

    for _ in range(2):
        await stack.post(f"/v1/jobs/{job['id']}/messages", text="More.", id="once")

    assert (await stack.at_rest(job["id"]))["output"] == "Two."
    assert [m["role"] for m in stack.model.requests[-1].messages] == ["user", "assistant", "user"]
    assert len(await stack.events(job["id"], "message.received")) == 1


async def test_one_runner_holds_many_turns_but_no_more_than_its_slots(stack):
    release = asyncio.Event()
    await stack.start(agent(), [Reply("Wait", Pause(release), "over.")])
    jobs = [await stack.submit() for _ in range(105)]

    await until(lambda: stack.model.open_streams == 100)

    async def is_blocked():
        return [b["kind"] for b in (await stack.job(jobs[-1]))["blocked_on"]] == ["runner_busy"]

    await until(is_blocked)
    assert stack.model.open_streams == 100
    release.set()
    for job in jobs:
        await stack.at_rest(job)


async def test_a_failing_read_is_retried_under_one_key_and_then_reported(stack):
    tries = []

    @tool(effect="read", retries=1)
    async def flaky(ctx: ToolContext) -> str:
        """Fail."""
        tries.append((ctx.attempt, ctx.idempotency_key, ctx.metadata))
        raise ConnectionError("no route")

    await stack.start(agent(flaky), [Reply(Call("flaky", {}))])

    job = await stack.run(metadata={"team": "a"})

    key = tries[0][1]
    assert tries == [(1, key, {"team": "a"}), (2, key, {"team": "a"})]
    assert "ConnectionError: no route" in stack.results[0].json()["error"]
    assert stack.results[0].json()["suggestion"]
    assert (await stack.events(job["id"], "tool.retried"))[0]["wait"] > 0


async def test_a_tool_error_is_final_and_leaves_no_doubt(stack):
    @tool(approval=False)
    def charge() -> str:
        """Charge."""
        raise ToolError("The card has expired.", suggestion="Offer credit.")

    await stack.start(agent(charge), [Reply(Call("charge", {})), Reply(Call("charge", {}))])

    job = await stack.run()

    expected = {"error": "The card has expired.", "suggestion": "Offer credit."}
    assert [result.json() for result in stack.results] == [expected, expected]
    assert not await stack.events(job["id"], "tool.uncertain", "tool.retried")


async def test_a_message_waits_while_a_server_tool_is_unanswered(stack):
    release = asyncio.Event()
    search = WebSearch("prices", [], answered=False)
    script = [
        Reply("Searching.", Pause(release), search, stop_reason="pause_turn"),
        "Found.",
        "Ok.",
    ]
    await stack.start(agent({"type": "web_search_20250305", "name": "web_search"}), script)
    job_id = await stack.submit()
    await until(lambda: stack.model.open_streams)

    await stack.post(f"/v1/jobs/{job_id}/messages", text="In euros.")
    release.set()

    await stack.at_rest(job_id)
    _, continued, told = stack.model.requests
    assert continued.messages[-1]["role"] == "assistant"
    assert told.last_text == "In euros."
