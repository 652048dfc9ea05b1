"""The API's rules for warming the cache, resuming a reply and searching for tools."""

import pytest

from longturn_simulator import Reply, Thinking
from tests.simulator.api import assistant, tool, user

BETA = {"betas": ["resumption-2026-10-08"]}
ENABLED = {"resumption": {"type": "enabled"}, **BETA}


@pytest.fixture
async def api(serve):
    return await serve()


@pytest.mark.parametrize(
    "fields",
    [
        {"stream": True},
        {"thinking": {"type": "enabled", "budget_tokens": 1024}, "model": "claude-haiku-4-5"},
        {"tool_choice": {"type": "any"}, "tools": [tool()]},
        {"output_config": {"format": {"type": "json_schema", "schema": {}}}},
        {"compaction": {"type": "summarize"}},
    ],
)
async def test_a_request_for_no_output_can_have_nothing_that_implies_some(api, fields):
    assert "max_tokens: 0 cannot" in await api.refusal(max_tokens=0, **fields)


async def test_a_token_continues_only_the_request_and_the_blocks_that_it_came_with(api):
    api.simulator.script = [Reply(Thinking("Hm."), "abc " * 30)]
    first = (await api.post(max_tokens=20, **ENABLED)).json()
    kept, token = assistant(*first["content"]), first["stop_details"]["resumption"]["token"]
    resuming = {"resumption": {"type": "enabled", "token": token}, **BETA}

    events = await api.events(user("Hello"), kept, **resuming)

    deltas = [event for event in events if "text" in event.get("delta", {})]
    assert [block["type"] for block in first["content"]] == ["thinking"]
    assert "".join(each["delta"]["text"] for each in deltas) == "abc " * 30
    assert (deltas[0].get("replayed"), deltas[-1].get("replayed")) == (True, None)
    assert "system: differs" in await api.refusal(user("Hello"), kept, system="New.", **resuming)
    assert "messages: differs" in await api.refusal(user("Hello"), **resuming)
    off = resuming | {"resumption": {"type": "disabled", "token": token}}
    assert "needs the type" in await api.refusal(user("Hello"), kept, **off)
    assert "differs" in await api.refusal(user("Hello"), {"content": "No role."}, **resuming)
    assert "is required" in await api.refusal(user("Hello"), assistant("So"), **ENABLED)
    assert "resumption-2026" in await api.refusal(resumption={"type": "enabled"})
    assert "not supported" in await api.refusal(model="claude-opus-4-7", **ENABLED)


async def test_deferred_tools_need_another_beside_them_and_a_reference_needs_its_tool(api):
    deferred, marker = tool("rare", defer_loading=True), {"cache_control": {"type": "ephemeral"}}
    search = {"type": "server_tool_use", "id": "s", "name": "tool_search_tool_bm25", "input": {}}
    found = {"tool_references": [{"type": "tool_reference", "tool_name": "gone"}]}
    result = {"type": "tool_search_tool_result", "tool_use_id": "s", "content": found}

    assert "never all" in await api.refusal(tools=[deferred])
    assert "cannot have" in await api.refusal(tools=[tool(), deferred | marker])
    assert "'gone' not found" in await api.refusal(user("a"), assistant(search, result), user("b"))
