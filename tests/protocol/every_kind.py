"""An agent with one tool of each kind, each in its own pool."""

import os
import sys
from pathlib import Path

from longturn import Agent, tool
from longturn.mcp import MCPServer
from longturn.sandbox import Sandbox
from tests.processes.app import reserve
from tests.protocol.tools import POOL, hold

directory = Path(os.environ["EVERY_KIND_DIRECTORY"])
script = Path(__file__).with_name("mcp_server.py")
library = MCPServer("library", command=sys.executable, args=[script, directory])

agent = Agent(
    name="agent",
    tools=[
        reserve,
        *library.tools(pool="library", effect="read", snapshot=directory / "library.json"),
        *Sandbox(directory / "workspaces", pool="sandbox").tools(),
        tool(hold, remote=True, pool=POOL, approval=False),
    ],
)
