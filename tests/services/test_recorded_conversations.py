"""Replays airline conversations from τ-bench (Sierra, MIT licence) through the services."""

import asyncio
import json
from pathlib import Path

import pytest

from longturn import Agent
from longturn.declare.tools import Tool
from longturn_simulator import Call, Reply

DATA = Path(__file__).parents[3] / "shared" / "tau_bench" / "airline.jsonl"


class Recorded(Tool):
    """Answers each call with the result that was recorded for it."""

    def __init__(self, name, conversations):
        writes = name.startswith(("book", "cancel", "update", "send"))
        effect = "write" if writes else "read"
        super().__init__(
            {"type": "object"},
            name=name,
            description=name,
            effect=effect,
            approval=False,
            pool="airline",
        )
        self.conversations = conversations

    def invoke(self, validated, ctx):
        messages = self.conversations[ctx.metadata["conversation"]]
        index = int(ctx.call_id[1:]) - 1
        call = [call for message in messages for call in message.get("tool_calls") or ()][index]
        assert validated == json.loads(call["function"]["arguments"])
        return [message for message in messages if message["role"] == "tool"][index]["content"]


def as_reply(message):
    calls = [
        Call(call["function"]["name"], json.loads(call["function"]["arguments"]), id=call["id"])
        for call in message.get("tool_calls") or ()
    ]
    return Reply(*filter(None, [message["content"]]), *calls)


def recorded(messages):
    for message in messages[1:]:
        if message["content"] or message["role"] == "tool":
            yield message["role"], message["content"]
        for call in message.get("tool_calls") or ():
            yield call["function"]["name"], json.loads(call["function"]["arguments"])


def sent(request):
    for message in request.messages:
        for block in message["content"]:
            if block["type"] == "tool_use":
                yield block["name"], block["input"]
            elif block["type"] == "tool_result":
                yield "tool", block.get("content", "")
            else:
                yield message["role"], block["text"]


@pytest.mark.skipif(not DATA.exists(), reason="the τ-bench recordings are not beside the checkout")
async def test_every_message_and_result_reaches_the_model_as_recorded(stack):
    conversations = [json.loads(line)["traj"] for line in DATA.read_text().splitlines()]
    names = sorted(
        {m["name"] for messages in conversations for m in messages if m["role"] == "tool"}
    )
    tools = [Recorded(name, conversations) for name in names]
    # Conversations can open with the same words, so each has its own model name to be told by.
    agents = [
        Agent(name=f"airline-{n}", instructions=messages[0]["content"], tools=tools, model=str(n))
        for n, messages in enumerate(conversations)
    ]
    last_request = {}

    def script(request):
        last_request[int(request.model)] = request
        replies = [m for m in conversations[int(request.model)] if m["role"] == "assistant"]
        return as_reply(replies[request.turn]) if request.turn < len(replies) else "The end."

    async def replay(n):
        first, *rest = [m["content"] for m in conversations[n] if m["role"] == "user"]
        job = await stack.run(f"airline-{n}", first, metadata={"conversation": n})
        for text in rest:
            await stack.post(f"/v1/jobs/{job['id']}/messages", text=text)
            job = await stack.at_rest(job["id"])
        assert job["output"] == "The end."

    stack.model.script = script
    await stack.add_gateway()
    await stack.add_runner()
    await stack.add_executor(*agents)

    await asyncio.gather(*map(replay, range(len(conversations))))

    assert len(last_request) == 50
    for n, messages in enumerate(conversations):
        assert last_request[n].system == messages[0]["content"]
        assert list(sent(last_request[n])) == list(recorded(messages))
