"""An MCP server whose one tool answers when the test says so. The argument is its directory."""

import asyncio
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("library")


@server.tool(structured_output=False)
async def look_up() -> str:
    """Find something."""
    directory = Path(sys.argv[1])
    (directory / "looking").touch()
    while not (directory / "release").exists():
        await asyncio.sleep(0.02)
    return "Found."


server.run()
