"""Short ways to say a request, all sent through the real client."""

import json
from dataclasses import dataclass

import anthropic
import httpx2
import pytest

from longturn_simulator import Simulator

DEFAULTS = {"model": "claude-fable-5", "max_tokens": 4000}
SUMMARIZED = {"type": "adaptive", "display": "summarized"}
SEARCH_TOOL = {"type": "web_search_20250305", "name": "web_search"}


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def _message(role, blocks):
    return {"role": role, "content": [text(b) if isinstance(b, str) else b for b in blocks]}


def user(*blocks):
    return _message("user", blocks)


def assistant(*blocks):
    return _message("assistant", blocks)


def call(call_id, **arguments):
    return {"type": "tool_use", "id": call_id, "name": "look", "input": arguments}


def result(call_id, content="ok", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def tool(name="look", schema=None, **fields):
    return {"name": name, "input_schema": schema or {"type": "object"}, **fields}


def echo(message):
    return assistant(*(block.to_dict() for block in message.content))


@dataclass
class Api:
    simulator: Simulator
    client: anthropic.AsyncAnthropic

    async def create(self, *messages, **fields):
        messages = list(messages or [user("Hello")])
        return await self.client.beta.messages.create(messages=messages, **DEFAULTS | fields)

    def stream(self, *messages, **fields):
        messages = list(messages or [user("Hello")])
        return self.client.beta.messages.stream(messages=messages, **DEFAULTS | fields)

    async def streamed(self, *messages, **fields):
        async with self.stream(*messages, **fields) as stream:
            return await stream.get_final_message()

    async def post(self, *messages, betas=(), headers=None, **fields):
        """Send a body that the client's typed methods might not let through."""
        body = DEFAULTS | {"messages": list(messages or [user("Hello")])} | fields
        return await self.client.post(
            "/v1/messages",
            cast_to=httpx2.Response,
            content=json.dumps(body).encode(),
            options={"headers": {"anthropic-beta": ",".join(betas), **(headers or {})}},
        )

    async def events(self, *messages, **fields):
        lines = (await self.post(*messages, stream=True, **fields)).text.split("\n")
        return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]

    async def refusal(self, *messages, **fields):
        with pytest.raises(anthropic.BadRequestError) as caught:
            await self.post(*messages, **fields)
        assert caught.value.body["error"]["message"] == self.simulator.refused[-1].message
        return self.simulator.refused[-1].message

    async def stats(self):
        return await self.client.get("/stats", cast_to=object)
