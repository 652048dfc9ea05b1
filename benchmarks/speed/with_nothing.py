"""The `anthropic` client's streaming loop, with no durability."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import anthropic

from benchmarks.speed.tools import TOOLS

Json = dict[str, Any]
Run = Callable[[str, str, bool], Awaitable[object]]  # given an id, a task, and whether to resume

SCHEMA = {"type": "object", "properties": {"step": {"type": "integer"}}, "required": ["step"]}
DECLARED = [{"name": n, "description": f.__doc__, "input_schema": SCHEMA} for n, f in TOOLS.items()]

client = anthropic.AsyncAnthropic()


async def ask(messages: list[Json]) -> list[Json]:
    async with client.messages.stream(
        model="claude-fable-5", max_tokens=64_000, system="Help.", tools=DECLARED, messages=messages
    ) as stream:
        reply = await stream.get_final_message()
    return [block.to_dict() for block in reply.content]


async def use(call: Json) -> Json:
    result = await TOOLS[call["name"]](**call["input"])
    return {"type": "tool_result", "tool_use_id": call["id"], "content": result}


async def converse(task: str, ask: Callable[..., Any] = ask, use: Callable[..., Any] = use) -> None:
    messages: list[Json] = [{"role": "user", "content": task}]
    while True:
        content = await ask(messages)
        if not (calls := [block for block in content if block["type"] == "tool_use"]):
            return
        messages.append({"role": "assistant", "content": content})
        messages.append({"role": "user", "content": [await use(call) for call in calls]})


@contextlib.asynccontextmanager
async def started(database_url: str) -> AsyncIterator[Run]:
    yield lambda job_id, task, resume: converse(task)
