"""The tools of MCP servers, for `Agent(tools=...)`. Needs the `mcp` extra."""

from longturn.mcp.config import servers
from longturn.mcp.server import MCPServer

__all__ = ["MCPServer", "servers"]
