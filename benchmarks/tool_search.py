"""Counts the tokens of a first request with 500 MCP tools, searchable and not.

The tools are those of the reference Git server, repeated under different prefixes. The model is
simulated, and so is its count of tokens.
"""

import sys

from longturn import Agent
from longturn.mcp import MCPServer
from longturn.testing import serve

TOOLS = 500

git = MCPServer("git", command=sys.executable, args=["-m", "mcp_server_git"])


def agent(name: str, count: int, searchable: bool) -> Agent:
    copies = (git.tools(prefix=f"r{n}_", searchable=searchable) for n in range(count // 10))
    return Agent(name=name, tools=[tool for copy in copies for tool in copy][:count])


agents = [agent("none", 0, False), agent("loaded", TOOLS, False), agent("searchable", TOOLS, True)]
with serve(agents) as harness:
    for each in agents:
        usage = harness.wait(harness.submit(each.name, "Go.").id).usage
        print(f"{each.name}: {usage.total - usage.output_tokens:,} tokens (simulated)")
