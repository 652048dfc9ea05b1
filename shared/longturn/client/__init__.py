"""The HTTP API from Python."""

from longturn.bus.messages import Delta, ToolProgress
from longturn.client.api import AsyncClient
from longturn.client.blocking import Client
from longturn.client.errors import ClientError
from longturn.client.stream import Heartbeat, Update

__all__ = ["AsyncClient", "Client", "ClientError", "Delta", "Heartbeat", "ToolProgress", "Update"]
