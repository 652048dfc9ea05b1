import base64
import io

import anthropic
import pytest
from PIL import Image

from tests.simulator.api import SEARCH_TOOL, assistant, call, result, text, tool, user

HI = user("Hello")
NOTE = {"role": "system", "content": "Be brief."}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "q"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []}
MARK = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}


def inline(kind, media_type, data):
    encoded = base64.b64encode(data).decode()
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": encoded}}


def png(width=1, media_type="image/png"):
    data = io.BytesIO()
    Image.new("1", (width, 1)).save(data, "PNG")
    return inline("image", media_type, data.getvalue())


def strict(**properties):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return tool(schema=schema, strict=True)


BAD_PARAMETERS = [
    ({"headers": {"anthropic-version": "2001-01-01"}}, "anthropic-version"),
    ({"colour": "red"}, "unknown field `colour`"),
    ({"temperature": 1}, "temperature: is no longer accepted"),
    ({"thread": {"type": "create"}}, "thread: is unsupported"),
    ({"max_tokens": 128_001}, "max_tokens:"),
    ({"max_tokens": -1}, "max_tokens:"),
    ({"messages": []}, "messages:"),
    ({"messages": "Hello"}, "not a valid JSON"),
    ({"messages": [7]}, "messages.0:"),
    ({"system": " "}, "system.0: text content"),
    ({"thinking": {"type": "disabled"}}, "thinking.type:"),
    ({"thinking": {"type": "adaptive", "block_binding": {}}}, "thinking-binding-controls"),
    ({"output_config": {"effort": "extreme"}}, "output_config.effort:"),
    ({"output_config": {"task_budget": {"type": "tokens", "total": 20_000}}}, "task-budgets"),
    ({"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}}, "false"),
    ({"compaction": {"type": "summarize"}}, "compact-2026-09-04"),
    ({"model": "claude-fable-5-2", "tools": [tool()], "tool_choice": {"type": "any"}}, "supported"),
    ({"tools": [tool("a.b")]}, "tools.0.name:"),
    ({"tools": [tool("a" * 129)]}, "tools.0.name:"),
    ({"tools": [tool(), tool()]}, "must be unique"),
    ({"tools": [tool(schema={"type": "array"})]}, "must be 'object'"),
    ({"tools": [tool(schema={"type": "object", "anyOf": [{}]})]}, "at the top level"),
    ({"tools": [tool(schema={"type": "object", "required": "a"})]}, "not valid JSON Schema"),
    ({"tools": [tool(schema={"type": "object", "properties": {"a[b]": {}}})]}, "Property keys"),
    ({"tools": [tool(schema={"type": "object", "properties": {"a" * 65: {}}})]}, "Property keys"),
    ({"tools": [strict(a={"items": {"properties": {"größe": {}}}})]}, "Property keys"),
    ({"tools": [tool(schema={"type": "object", "items": [{}]})]}, "not valid JSON Schema"),
    ({"tools": [strict(n={"type": "integer", "minimum": 1})]}, "`minimum`"),
    ({"tools": [strict(child={"$ref": "#"})]}, "recursive"),
    ({"tools": [strict(**{f"p{n}": {} for n in range(25)})]}, "24 optional"),
    ({"system": [text("a", cache_control=MARK)] * 4, "cache_control": MARK}, "maximum of 4"),
    ({"system": [text("a", cache_control=MARK)], "cache_control": HOUR}, "must not come after"),
    ({"messages": [user(text("a", cache_control=MARK))], "cache_control": HOUR}, "conflicts"),
]

BAD_CONVERSATIONS = [
    ([user()], "non-empty content"),
    ([{"role": "user", "content": ""}], "non-empty content"),
    ([HI | {"id": "msg_1"}], "unknown field `id`"),
    ([user("a", " \n")], "messages.0.content.1: text content"),
    ([user("\ud800")], "valid Unicode"),
    ([user({"type": "hologram"})], "not allowed in user content"),
    ([user(text("a", citations=[{}]))], "citations"),
    ([HI, assistant(text("a", parsed_output=None)), HI], "unknown field `parsed_output`"),
    ([HI, assistant("The answer is")], "prefill"),
    ([HI, assistant(call("a"))], "without `tool_result`"),
    ([HI, assistant(call("a"), call("b")), user(result("a"))], "immediately after: b"),
    ([HI, assistant(call("a")), HI, assistant("x"), user(result("a"))], "immediately after: a"),
    ([HI, assistant(call("a")), HI, user(result("a"))], "before any other content"),
    ([HI, assistant(call("a")), user(result("a"), result("a"))], "unexpected `tool_use_id`"),
    ([user(result("a"))], "unexpected `tool_use_id`"),
    ([HI, *[assistant(call("a")), user(result("a"))] * 2], "must be unique"),
    ([HI, assistant(call("a:1")), user(result("a:1"))], "messages.1.content.0.id:"),
    ([HI, assistant(call("a")), user(result("a", [text("")]))], "tool_result.content.0: text"),
    ([HI, assistant(call("a")), user(result("a", "", is_error=True))], "cannot be empty"),
    ([HI, assistant(SEARCH), HI], "only `tool_result` blocks"),
    ([HI, assistant(SEARCH)], "must declare `web_search`"),
    ([HI, assistant(FOUND), HI], "no `server_tool_use`"),
    ([NOTE, HI], "must follow a user message"),
    ([HI, assistant("a"), NOTE], "must follow a user message"),
    ([HI, NOTE, HI], "must be last or precede"),
    ([user(png(media_type="image/jpeg"))], "could not process image"),
    ([user(png() | {"source": png()["source"] | {"data": "%%%"}})], "invalid base64"),
    ([user(inline("image", "image/png", bytes(4_000_000)))], "exceeds 5 MB"),
    ([user(png(8001))], "8000 pixels"),
    ([user(*[png()] * 20), assistant(call("a")), user(result("a", [png(2001)]))], "2000 pixels"),
    ([user(*[png()] * 101)], "too many images"),
    ([user(inline("document", "application/pdf", b"Hello"))], "PDF specified was not valid"),
]

GOOD_CONVERSATIONS = {
    "split turns": [HI, assistant(call("a")), assistant(call("b")), *map(user, map(result, "ba"))],
    "empty result": [HI, assistant(call("a")), user(result("a", ""), "More")],
    "nul": [user("a\x00b")],
    "system messages": [HI, NOTE, assistant(SEARCH, FOUND), NOTE],
    "open search": [HI, assistant(SEARCH, call("a")), user(result("a"))],
    "twenty wide images": [user(*[png(8000)] * 20)],
    "a hundred images": [user(*[png(2000)] * 100)],
    "pdf": [user(inline("document", "application/pdf", b"%PDF-1.7"))],
}


@pytest.mark.parametrize(("fields", "reason"), BAD_PARAMETERS, ids=[r for _, r in BAD_PARAMETERS])
async def test_a_bad_parameter_is_refused(serve, fields, reason):
    api = await serve()
    assert reason in await api.refusal(**fields)


@pytest.mark.parametrize(
    ("messages", "reason"), BAD_CONVERSATIONS, ids=[r for _, r in BAD_CONVERSATIONS]
)
async def test_a_bad_conversation_is_refused(serve, messages, reason):
    api = await serve()
    assert reason in await api.refusal(*messages)


@pytest.mark.parametrize("name", GOOD_CONVERSATIONS)
async def test_a_conversation_at_the_edge_is_accepted(serve, name):
    api = await serve()
    tools = [SEARCH_TOOL, strict(word={"type": "string", "pattern": r"\p{L}+"})]
    assert (await api.create(*GOOD_CONVERSATIONS[name], tools=tools)).stop_reason == "end_turn"


async def test_a_prompt_past_the_window_is_too_long(serve):
    api = await serve(context_window=100)
    assert await api.refusal(user("abcd" * 101)) == "prompt is too long: 101 tokens > 100 maximum"


async def test_a_body_past_32_mb_is_too_large(serve):
    api = await serve()
    with pytest.raises(anthropic.APIStatusError) as caught:
        await api.post(user("a" * 33 * 2**20))
    assert (caught.value.status_code, caught.value.type) == (413, "request_too_large")
