"""Tools that the model finds by search."""

import json

from longturn import Agent, Requires, tool
from longturn.mcp import MCPServer
from longturn_simulator import Call, Reply, ToolSearch


@tool(effect="read", searchable=True)
def look_up(order: str) -> dict:
    """Look an order up."""
    return {"ok": True}


@tool(requires=[Requires(look_up, same="order")], searchable=True)
def refund(order: str) -> str:
    """Pay an order back."""
    return "Paid."


AGENT = Agent(name="agent", tools=[look_up, refund])
ORDER = {"order": "1"}


async def test_a_tool_that_was_found_keeps_its_requirement_and_its_approval(stack):
    script = [Reply(ToolSearch("pay back"), Call("refund", ORDER), Call("nothing"))]
    await stack.start(AGENT, [*script, Reply(Call("look_up", ORDER)), Reply(Call("refund", ORDER))])

    job = await stack.run(status="waiting")
    await stack.decide(job)
    await stack.at_rest(job["id"])

    early, unknown, _, paid = stack.results
    assert ("requires a result" in early.text, paid.text) == (True, "Paid.")
    assert "look_up" not in unknown.text
    assert "'tool_name': 'refund'" in str(stack.model.requests[-1].messages)


async def test_500_searchable_mcp_tools_cost_the_first_request_what_one_does(stack, tmp_path):
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    listed = [
        {"name": f"t{n}", "description": "Does it.", "inputSchema": schema} for n in range(500)
    ]
    (snapshot := tmp_path / "tools.json").write_text(
        json.dumps({"tools": listed, "instructions": "Ask."})
    )
    server = MCPServer("many", command="unused")
    one = server.tools("t0", snapshot=snapshot, searchable=True)
    many = Agent(name="many", tools=server.tools(snapshot=snapshot, searchable=True))
    await stack.start(Agent(name="one", tools=one))
    await stack.add_executor(many)

    used = [sum((await stack.run(name))["usage"].values()) for name in ("one", "many")]

    assert (used[1] - used[0] <= 1, many.warnings()) == (True, [])


async def test_where_the_api_has_no_tool_search_all_tools_are_loaded(stack):
    await stack.start(AGENT, unsupported="tool_search")

    await stack.run()

    (request,) = stack.model.requests
    assert request.tools == ["look_up", "refund", "send_to_user", "ask_user", "recall"]
    assert "defer_loading" not in str(request.body)


async def test_a_job_can_move_to_a_definition_that_lacks_a_tool_that_it_found(stack):
    await stack.start(AGENT, [Reply(ToolSearch("pay back"), "Found it.")])
    job = await stack.run()
    await stack.executor.stop()
    await stack.add_executor(Agent(name="agent", tools=[look_up]))

    await stack.post(f"/v1/jobs/{job['id']}/messages", text="Go on.", redefine=True)

    assert (await stack.at_rest(job["id"]))["output"] == "Done."
    assert "refund" not in str(stack.model.requests[-1].body)
