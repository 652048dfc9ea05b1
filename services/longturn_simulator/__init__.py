"""A local Messages API, driven by a script, that refuses what the real one would refuse."""

from longturn_simulator.errors import HttpError, RefusedRequest
from longturn_simulator.limits import RateLimits
from longturn_simulator.request import Request, ToolResult
from longturn_simulator.script import (
    Call,
    Cut,
    EndEarly,
    Pause,
    RedactedThinking,
    Reply,
    Script,
    Stall,
    StreamError,
    Text,
    Thinking,
    ToolSearch,
    WebSearch,
)
from longturn_simulator.server import Simulator

__all__ = [
    "Call",
    "Cut",
    "EndEarly",
    "HttpError",
    "Pause",
    "RateLimits",
    "RedactedThinking",
    "RefusedRequest",
    "Reply",
    "Request",
    "Script",
    "Simulator",
    "Stall",
    "StreamError",
    "Text",
    "Thinking",
    "ToolResult",
    "ToolSearch",
    "WebSearch",
]
