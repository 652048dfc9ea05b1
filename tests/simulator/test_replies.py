import asyncio
import json

import anthropic
import pytest

from longturn_simulator import Call, Pause, RedactedThinking, Reply, Simulator, Thinking, WebSearch
from tests.simulator.api import (
    SEARCH_TOOL,
    SUMMARIZED,
    assistant,
    call,
    echo,
    result,
    tool,
    user,
)
from tests.support.waiting import until

PAGE = {"url": "https://example.com", "title": "Example"}


def deltas(events):
    return [event["delta"] for event in events if event["type"] == "content_block_delta"]


async def test_a_streamed_reply_equals_the_whole_one(serve):
    blocks = Thinking("Let me see."), " Looking  now.\n", RedactedThinking()
    api = await serve([Reply(*blocks, Call("look", {"a": [1, "é" * 40]}, id="c1"))])
    whole, streamed = await api.create(thinking=SUMMARIZED), await api.streamed(thinking=SUMMARIZED)
    assert echo(whole) == echo(streamed)
    assert whole.usage == streamed.usage
    assert streamed.stop_reason == "tool_use"
    assert streamed.content[0].thinking == "Let me see."
    assert streamed.content[3].input == {"a": [1, "é" * 40]}


async def test_text_streams_word_by_word(serve):
    api = await serve(["one two three"], pace=0.001)
    assert [delta["text"] for delta in deltas(await api.events())] == ["one", " two", " three"]


async def test_huge_content_takes_a_bounded_number_of_deltas(serve):
    words = "word " * 400_000
    api = await serve([Reply(words, Call("look", {"a": words}), usage={"output_tokens": 9})])
    sent = deltas(await api.events())
    assert len(sent) <= 5200
    assert "".join(delta.get("text", "") for delta in sent) == words
    assert json.loads("".join(delta.get("partial_json", "") for delta in sent)) == {"a": words}


async def test_omitted_thinking_streams_only_its_signature(serve):
    api = await serve([Reply(Thinking("Secret."))])
    assert [delta["type"] for delta in deltas(await api.events())] == ["signature_delta"]


async def test_nul_and_lone_surrogates_can_be_sent(serve):
    odd = "a\x00\ud800"
    api = await serve([Reply(odd, Call("look", {odd: odd}))])
    first, *pieces = deltas(await api.events())
    assert first["text"] == odd
    assert json.loads("".join(piece["partial_json"] for piece in pieces)) == {odd: odd}


async def test_a_call_can_stream_malformed_json(serve):
    api = await serve([Reply(Call("look", '{"a": nope'))])
    assert "".join(delta["partial_json"] for delta in deltas(await api.events())) == '{"a": nope'


async def test_an_unknown_block_is_sent_whole_and_accepted_back(serve):
    block = {"type": "hologram", "depth": 3}
    api = await serve([Reply(block, stop_reason="invented")])
    message = (await api.post()).json()
    assert (message["content"], message["stop_reason"]) == ([block], "invented")
    assert (await api.post(user("Hello"), assistant(block), user("More"))).status_code == 200


async def test_a_long_reply_is_cut_at_max_tokens(serve):
    api = await serve([Reply("abcd" * 10, Call("look"))])
    message = await api.streamed(max_tokens=3)
    assert [block.text for block in message.content] == ["abcd" * 3]
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 3)


async def test_a_reply_is_cut_where_the_window_ends(serve):
    api = await serve(["word " * 100], context_window=20)
    assert (await api.create()).stop_reason == "model_context_window_exceeded"


async def test_a_list_is_indexed_by_turn_and_ends_in_plain_text(serve):
    api = await serve(["First"])
    replies = [await api.create(), await api.create()]
    replies.append(await api.create(user("Hello"), assistant("First"), user("More")))
    assert [reply.content[0].text for reply in replies] == ["First", "First", "Done."]


async def test_a_script_sees_results_beside_their_calls(serve):
    async def script(request):
        return f"{request.results[0].json()['n']}"

    api = await serve(script)
    reply = await api.create(
        *(user("Start"), assistant(call("a")), user(result("a", "no", is_error=True))),
        *(assistant(call("b", q=1)), user(result("b", '{"n": 7}')), user("Hurry")),
        system="Be brief.",
        tools=[tool()],
    )
    [seen] = api.simulator.requests
    assert reply.content[0].text == "7"
    assert (seen.turn, seen.system, seen.tools) == (2, "Be brief.", ["look"])
    assert (seen.first_text, seen.last_text) == ("Start", "Hurry")
    assert [(r.name, r.input) for r in seen.results] == [("look", {"q": 1})]
    assert [r.is_error for r in seen.all_results] == [True, False]


async def test_a_failing_script_gives_an_error_that_is_not_retried(serve):
    api = await serve(lambda request: request.results[0])
    with pytest.raises(anthropic.BadRequestError, match="script failed: IndexError"):
        await api.create()


async def test_a_pause_holds_the_stream_until_its_event(serve):
    go = asyncio.Event()
    api = await serve([Reply("Before", Pause(go), "After")])
    async with api.stream() as stream:
        assert await anext(stream.text_stream) == "Before"
        assert api.simulator.open_streams == 1
        go.set()
        assert await anext(stream.text_stream) == "After"
    await until(lambda: api.simulator.open_streams == 0)


async def test_a_pause_can_ping(serve):
    go = asyncio.Event()
    api = await serve([Reply(Pause(go, pings=True), "After")])
    opened = api.client.messages.with_streaming_response.create(
        model="m", max_tokens=9, messages=[user("Hello")], stream=True
    )
    pings = 0
    async with opened as response:
        async for line in response.iter_lines():
            pings += line == "event: ping"
            if pings == 4:
                go.set()
    assert pings >= 4


async def test_an_unanswered_search_pauses_the_turn_and_is_answered_in_the_next(serve):
    api = await serve([Reply(WebSearch("q", answered=False)), Reply(WebSearch("q", [PAGE]), "So")])
    paused = await api.streamed(tools=[SEARCH_TOOL])
    resumed = await api.streamed(user("Hello"), echo(paused), tools=[SEARCH_TOOL])
    assert (paused.stop_reason, resumed.stop_reason) == ("pause_turn", "end_turn")
    assert resumed.content[0].tool_use_id == paused.content[0].id
    assert resumed.content[0].content[0].url == PAGE["url"]
    assert resumed.usage.server_tool_use.web_search_requests == 1


async def test_a_paused_turn_that_ends_in_text_may_be_continued(serve):
    api = await serve([Reply("Half", stop_reason="pause_turn"), "Rest"])
    resumed = await api.create(user("Hello"), echo(await api.create()))
    assert resumed.content[0].text == "Rest"


async def test_a_lenient_simulator_accepts_what_a_strict_one_refuses(serve):
    api = await serve(["Fine"], strict=False)
    response = await api.post(user("\ud800", result("orphan")), temperature=1)
    assert response.json()["content"][0]["text"] == "Fine"


async def test_stats_count_without_recording(serve):
    api = await serve([Reply("Hi", usage={"input_tokens": 70, "output_tokens": 5})], record=False)
    await api.create()
    message = await api.refusal(top_k=1)
    stats = await api.stats()
    assert api.simulator.requests == []
    assert (stats["requests"], stats["refused"], stats["refusals"]) == (1, 1, [message])
    assert (stats["input_tokens"], stats["output_tokens"]) == (70, 5)


def test_mistakes_in_a_script_are_named_at_once():
    with pytest.raises(TypeError, match="cannot hold a list"):
        Reply(["text"])
    with pytest.raises(TypeError, match="list of replies"):
        Simulator(Reply("text"))
