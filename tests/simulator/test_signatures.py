import anthropic
import pytest

from longturn_simulator import Call, RedactedThinking, Reply, Thinking
from tests.simulator.api import SUMMARIZED, assistant, call, echo, result, tool, user

UNBOUND = "bound to a different conversation"
BETAS = ["compact-2026-09-04"]
COMPACT = {"betas": BETAS, "compaction": {"type": "summarize"}}


def thoughtful(request):
    return "The story so far." if request.compacting else Reply(Thinking("Hm."), "Yes.")


async def converse(api, turns):
    messages = [user("Start")]
    for _ in range(turns):
        messages += [echo(await api.streamed(*messages, thinking=SUMMARIZED)), user("Next")]
    return messages


async def test_interleaved_thinking_is_accepted_by_a_new_simulator(serve):
    blocks = Thinking("a"), Call("look", {"x": 1, "y": 2}, "a"), RedactedThinking(), Thinking()
    turn = echo(await (await serve([Reply(*blocks, Call("look", id="b"))])).streamed())
    turn["content"][1] |= {"input": {"y": 2, "x": 1}, "cache_control": {"type": "ephemeral"}}
    restarted = await serve()
    reply = await restarted.create(user("Hello"), turn, user(result("a"), result("b")))
    assert reply.stop_reason == "end_turn"


@pytest.mark.parametrize("change", [{"system": "New"}, {"tools": [tool()]}])
async def test_thinking_is_bound_to_system_and_tools(serve, change):
    api = await serve(thoughtful)
    assert UNBOUND in await api.refusal(*await converse(api, 1), **change)


async def test_thinking_is_bound_to_earlier_messages(serve):
    api = await serve(thoughtful)
    messages = await converse(api, 2)
    messages[2] = user("Edited")
    assert (await api.refusal(*messages)).startswith("messages.3.content.0: this `thinking`")


async def test_a_long_conversation_is_checked_as_strictly_as_a_short_one(serve):
    api = await serve(thoughtful)
    messages = await converse(api, 25)
    assert UNBOUND in await api.refusal(*messages, system="New")
    assert UNBOUND in await api.refusal(user("Edited"), *messages[1:])
    assert "messages.51.content.0:" in await api.refusal(*messages, user(result("orphan")))
    first, retried = await api.create(*messages), await api.create(*messages)
    assert (first.content, first.usage) == (retried.content, retried.usage)


@pytest.mark.parametrize("field", ["thinking", "signature"])
async def test_altered_thinking_is_corrupt(serve, field):
    api = await serve(thoughtful)
    messages = await converse(api, 1)
    messages[1]["content"][0][field] = ""
    assert "Invalid `signature`" in await api.refusal(*messages)


@pytest.mark.parametrize("stripped", [[1], [5], [1, 3, 5]])
async def test_thinking_may_be_removed_from_either_end(serve, stripped):
    api = await serve(thoughtful)
    messages = await converse(api, 3)
    for at in stripped:
        del messages[at]["content"][0]
    assert (await api.create(*messages)).stop_reason == "end_turn"


async def test_thinking_may_not_be_removed_from_the_middle(serve):
    api = await serve(thoughtful)
    messages = await converse(api, 3)
    del messages[3]["content"][0]
    assert UNBOUND in await api.refusal(*messages)


async def test_a_turn_may_not_end_in_thinking(serve):
    api = await serve([Reply(Thinking("Hm."))])
    turn = echo(await api.create())
    assert "cannot be `thinking`" in await api.refusal(user("Hello"), turn, user("Go on"))


async def test_drop_block_drops_only_the_unbound_thinking(serve):
    api = await serve(thoughtful)
    messages = await converse(api, 1)
    recovery = {
        "system": "New",
        "betas": ["thinking-binding-controls-2026-08-01"],
        "thinking": SUMMARIZED | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}},
    }
    messages += [echo(await api.streamed(*messages, **recovery)), user("Next")]
    reply = await api.streamed(*messages, **recovery)
    assert [change.path for change in reply.input_transformations] == ["messages.1.content.0"]


async def test_a_summary_is_one_block_billed_as_an_iteration(serve):
    api = await serve(thoughtful)
    reply = await api.streamed(user("abcd" * 50), **COMPACT)
    [block], [iteration] = reply.content, reply.usage.iterations
    assert (reply.stop_reason, block.content) == ("compaction", "The story so far.")
    assert (iteration.type, iteration.input_tokens) == ("compaction", 50)
    assert reply.usage.input_tokens == 0


async def test_a_list_script_carries_on_after_a_summary(serve):
    api = await serve(["One", "Two", "Three"])
    summary = echo(await api.create(*await converse(api, 2), **COMPACT))
    assert (await api.create(summary, betas=BETAS)).content[0].text == "Three"
    assert "Start" in api.simulator.requests[-1].summary


async def test_turns_kept_after_a_summary_keep_their_thinking(serve):
    api = await serve(thoughtful)
    messages = await converse(api, 3)
    summary = echo(await api.create(*messages[:2], **COMPACT))
    assert (await api.create(summary, *messages[2:], betas=BETAS)).stop_reason == "end_turn"


@pytest.mark.parametrize(("reply", "kinds"), [(Reply(), []), (Reply(Call("look")), ["tool_use"])])
async def test_a_failed_summary_is_sent_as_scripted(serve, reply, kinds):
    api = await serve(lambda request: reply)
    assert [block.type for block in (await api.streamed(**COMPACT)).content] == kinds


async def test_a_summary_must_come_first(serve):
    api = await serve()
    summary = echo(await api.create(**COMPACT))
    with pytest.raises(anthropic.BadRequestError, match="compaction_block_misplaced"):
        await api.create(user("Hello"), summary, user("Next"), betas=BETAS)


async def test_a_summary_needs_its_beta_and_its_own_text(serve):
    api = await serve()
    summary = echo(await api.create(**COMPACT))
    assert BETAS[0] in await api.refusal(summary)
    summary["content"][0]["content"] = "Edited"
    assert "Invalid `signature`" in await api.refusal(summary, betas=BETAS)


async def test_an_open_call_cannot_be_summarised(serve):
    api = await serve()
    assert "without `tool_result`" in await api.refusal(user("Hi"), assistant(call("a")), **COMPACT)
