"""Questions, messages, interrupts and cancelling; and what a viewer sees of them."""

import asyncio
import contextlib
import json

from longturn import ToolContext, tool
from longturn.bus import subjects
from longturn_simulator import Call, Cut, Pause, Reply, Stall, Thinking
from tests.services.agents import Gate, add, agent, charging, frames
from tests.support.waiting import until

FIFTY_WORDS = " ".join(f"w{n}" for n in range(50))


@contextlib.asynccontextmanager
async def watching(stack, job_id, **headers):
    url = f"{stack.url}/v1/jobs/{job_id}/events"
    async with (
        stack.http.get(url, headers={"Accept": "text/event-stream", **headers}) as response,
        contextlib.aclosing(frames(response)) as stream,
    ):
        yield stream


async def read_text(stream, length):
    text = ""
    async for _, kind, data in stream:
        if kind == "delta" and data["kind"] == "text":
            assert data["offset"] == len(text)
            if len(text := text + data["text"]) >= length:
                return text
    raise AssertionError(f"The stream ended after {text!r}.")


async def test_an_answer_given_the_instant_a_question_appears_is_used_once(stack):
    ask = Reply(Call("ask_user", {"question": "Which?", "options": ["a", "b"]}))
    await stack.start(agent(), lambda request: request.results[0].text if request.results else ask)

    async def answer(message):
        event = json.loads(message.data)
        path = f"/v1/jobs/{event['job']}/calls/{event['data']['call_id']}/answer"
        await stack.post(path, text=event["job"])

    client = await stack.nats()
    await client.subscribe("longturn.events.*.question.asked", cb=answer)
    await client.flush()
    jobs = [await stack.submit() for _ in range(200)]

    for job_id in jobs:
        assert await stack.seen(job_id, "job.completed") == [{"output": job_id}]
    assert len(stack.model.requests) == 400


async def test_an_answer_is_kept_while_no_runner_runs(stack):
    await stack.start(agent(), [Reply(Call("ask_user", {"question": "Which?"}))])
    job = await stack.run(status="waiting")
    assert job["waiting_on"][0]["kind"] == "question"
    await stack.runner.stop()

    await stack.decide(job, "answer", text="This one.")

    async def blockers():
        return [blocker["kind"] for blocker in (await stack.job(job["id"]))["blocked_on"]]

    assert await until(blockers) == ["no_runner"]
    await stack.add_runner()
    await stack.at_rest(job["id"])
    assert stack.results[0].text == "This one."


async def test_corrections_during_a_slow_tool_follow_its_result_in_order(stack):
    gate = Gate()
    await stack.start(agent(gate.tool), [Reply(Call("slow", {}))])
    job_id = await stack.submit()
    await until(lambda: gate.entered)

    for text in ("First.", "Second."):
        await stack.post(f"/v1/jobs/{job_id}/messages", text=text)
    gate.open.set()

    await stack.at_rest(job_id)
    blocks = stack.model.requests[1].messages[-1]["content"]
    assert [block.get("text") or block["type"] for block in blocks] == [
        "tool_result",
        "First.",
        "Second.",
    ]
    assert len(gate.entered) == 1


async def test_an_interrupt_cuts_the_turn_short_and_starts_the_next(stack):
    await stack.start(agent(), lambda request: request.last_text)
    stack.model.inject(Reply("Going the wrong way", Pause(asyncio.Event())))
    job_id = await stack.submit()
    async with watching(stack, job_id) as stream:
        await read_text(stream, len("Going the wrong way"))

    await stack.post(f"/v1/jobs/{job_id}/messages", text="Turn round.", interrupt=True)

    assert (await stack.at_rest(job_id))["output"].endswith("Turn round.")
    assert (await stack.events(job_id, "turn.interrupted"))[0]["text"] == "Going the wrong way"
    await until(lambda: stack.model.open_streams == 0)


async def test_cancel_keeps_the_words_seen_closes_the_stream_and_resends_no_half_block(stack):
    half_a_call = Reply(FIFTY_WORDS, Call("add", {"a": 1, "b": 2}), fault=Stall(after=51))
    await stack.start(agent(add), [half_a_call])
    job_id = await stack.submit()
    async with watching(stack, job_id) as stream:
        await read_text(stream, len(FIFTY_WORDS))

    job = await stack.post(f"/v1/jobs/{job_id}/cancel")

    assert job["status"] == "cancelled"
    assert job["usage"]["input_tokens"] + job["usage"]["cache_creation_input_tokens"] > 0
    assert (await stack.events(job_id, "turn.interrupted"))[0]["text"] == FIFTY_WORDS
    await until(lambda: stack.model.open_streams == 0)
    await stack.still_answers(job_id)
    assert "w49" not in str(stack.model.requests[-1].messages)


async def test_after_cancel_the_model_can_tell_done_from_maybe_from_not_run(stack):
    gate, (charge, ledger) = Gate(effect="write", approval=False), charging()
    queued, _ = charging(name="queued", approval=False, pool="nobody")
    calls = [Call("add", {"a": 1, "b": 1}), Call("slow", {}), Call("charge", {"amount": 1})]
    declared = agent(add, gate.tool, charge, queued)
    stack.model.script = [Reply(*calls, Call("queued", {"amount": 1}))]
    await stack.add_gateway()
    await stack.add_runner()
    await stack.add_executor(declared, pools=["agent"])
    job = await stack.run(status="waiting")
    await until(lambda: gate.entered)
    await stack.seen(job["id"], "tool.completed")

    await stack.post(f"/v1/jobs/{job['id']}/cancel")

    await until(lambda: gate.entered[0].cancelled)
    assert (await stack.get("/v1/inbox"))["items"] == []
    await stack.still_answers(job["id"])
    done, midway, unapproved, unstarted = stack.results
    assert done.text == "2"
    assert "may have taken effect" in midway.json()["error"]
    assert unapproved.json()["error"].startswith("Not run")
    assert unstarted.json()["error"].startswith("Not run")
    assert ledger == []
    streams = (await stack.nats()).jetstream()

    async def queue_is_empty():
        return (await streams.stream_info(subjects.TOOLS_STREAM)).state.messages == 0

    await until(queue_is_empty)


async def test_a_viewer_resumes_on_another_gateway_in_mid_turn_and_after_the_end(stack):
    burst, more = "same " * 2000, asyncio.Event()
    await stack.start(agent(), [Reply(Thinking("Hm."), burst, Pause(more), "End.")])
    job_id = await stack.submit()
    async with watching(stack, job_id) as stream:
        seen = [await anext(stream)]
        await stack.gateway.kill()
    await stack.add_gateway()

    async with watching(stack, job_id, **{"Last-Event-ID": seen[0][0]}) as stream:
        texts = {}
        async for frame in stream:
            seen.append(frame)
            if frame[1] == "delta":
                delta = frame[2]
                assert delta["offset"] == len(texts.get(delta["block"], ""))
                texts[delta["block"]] = texts.get(delta["block"], "") + delta["text"]
                if texts.get(1) == burst:
                    more.set()

    assert (texts[0], texts[1]) == ("Hm.", burst)
    assert [frame[0] for frame in seen if frame[0]] == ["1", "2", "3", "4"]
    assert seen[-1][2]["data"]["output"] == burst + "End."
    async with watching(stack, job_id, **{"Last-Event-ID": "3"}) as stream:
        assert [kind async for _, kind, _ in stream] == ["job.completed"]
    async with watching(stack, job_id, **{"Last-Event-ID": "4"}) as stream:
        assert [frame async for frame in stream] == []


async def test_a_retried_turn_tells_viewers_before_its_new_text(stack):
    cut, finish = asyncio.Event(), asyncio.Event()
    await stack.start(agent(), [Reply("Right.", Pause(finish))])
    stack.model.inject(Reply("Wrong.", Pause(cut), "More.", fault=Cut(after=2)))
    seen = []

    async with watching(stack, await stack.submit()) as stream:
        async for _, kind, data in stream:
            if kind == "turn.retried" or (kind == "delta" and data["block"] == 0):
                seen.append((data.get("text", kind), data.get("attempt")))
                if kind == "delta":
                    (cut if data["attempt"] == 1 else finish).set()

    assert seen == [("Wrong.", 1), ("turn.retried", None), ("Right.", 2)]


async def test_a_silent_tool_still_shows_life_on_the_stream_and_on_the_bus(stack):
    gate = Gate()
    await stack.start(agent(gate.tool, effort="max"), [Reply(Call("slow", {}))])
    job_id = await stack.submit(check_in_seconds=1)
    await until(lambda: gate.entered)
    live = await (await stack.nats()).subscribe(subjects.live(job_id))

    async with watching(stack, job_id) as stream:
        beat = await anext(data async for _, kind, data in stream if kind == "heartbeat")
    on_the_bus = json.loads((await live.next_msg(30)).data)
    check_in = (await stack.seen(job_id, "job.checkin"))[-1]["progress"]

    for shown in (beat, on_the_bus):
        assert (shown["activity"], shown["effort"]) == ("running slow", "max")
        assert shown["elapsed_seconds"] >= 0
    assert (check_in["state"], len(stack.model.requests)) == ("working", 1)


async def test_a_tools_progress_reaches_viewers(stack):
    @tool(effect="read")
    async def count(ctx: ToolContext) -> str:
        """Count until stopped."""
        while True:
            ctx.progress("halfway")
            await asyncio.sleep(0.001)

    await stack.start(agent(count), [Reply(Call("count", {}))])

    async with watching(stack, await stack.submit()) as stream:
        report = await anext(data async for _, kind, data in stream if kind == "progress")

    assert (report["call_id"], report["text"]) == ("c1", "halfway")


async def test_a_viewer_who_reads_nothing_does_not_slow_the_job(stack):
    await stack.start(
        agent(add),
        [Reply("x" * 200_000, Call("add", {"a": n, "b": 1})) for n in range(15)],
        compact_at_tokens=10**8,
    )
    job_id = await stack.submit(effort="max")

    async with watching(stack, job_id):
        assert (await stack.at_rest(job_id))["turns"] == 16
