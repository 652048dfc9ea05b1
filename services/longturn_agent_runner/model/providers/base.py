"""What all providers share."""

import functools
import math
from collections.abc import AsyncIterator, Mapping
from typing import Any, ClassVar

import anthropic
import httpx2
import msgspec

from longturn.core.model.capabilities import Feature
from longturn_agent_runner.model import errors
from longturn_agent_runner.model.errors import Fault
from longturn_agent_runner.model.request import Request

CONNECT_SECONDS = 10.0

Client = (
    anthropic.AsyncAnthropic
    | anthropic.AsyncAnthropicBedrock
    | anthropic.AsyncAnthropicBedrockMantle
    | anthropic.AsyncAnthropicVertex
)
Json = dict[str, Any]

_NOT_CACHEABLE = ("thinking", "redacted_thinking")


def client_options(connections: int, *, use_proxies: bool = True) -> dict[str, Any]:
    """The arguments that every client gets. Retries are the job's, so that they are durable."""
    pool = httpx2.Limits(max_connections=connections + 8, max_keepalive_connections=connections)
    return {
        "max_retries": 0,
        # A read timeout would set two timers for each delta. The reader watches for silence.
        "timeout": httpx2.Timeout(None, connect=CONNECT_SECONDS),
        "http_client": anthropic.DefaultAioHttpClient(limits=pool, trust_env=use_proxies),
    }


class Provider:
    """Sends a Messages request as one provider wants it, and reads that provider's errors."""

    title: ClassVar[str]
    unsupported: ClassVar[tuple[Feature, ...]] = ()
    max_request_bytes: ClassVar[float] = math.inf  # past it, some clouds give no clear answer
    request_id_header: ClassVar[str] = "request-id"
    # What the client raises when it can get no token or signature, and so sends nothing.
    credential_errors: ClassVar[tuple[type[Exception], ...]] = ()
    # Whether the client hands over one event at a time, however many have arrived.
    splits_events: ClassVar[bool] = False

    def __init__(self, client: Client, model_ids: Mapping[str, str]) -> None:
        self.client = client
        self._model_ids = model_ids
        self._beta_header = functools.lru_cache(beta_header)
        self._url = "/v1/messages"  # The clouds' clients rewrite only this exact, relative path.

    async def close(self) -> None:
        await self.client.close()

    def model_id(self, model: str) -> str:
        """What the provider calls this model."""
        return self._model_ids.get(model) or self._default_id(model)

    def _default_id(self, model: str) -> str:
        return model

    async def post(self, request: Request) -> httpx2.Response:
        """Start a request. The response's body is server-sent events, or a refresh's JSON."""
        fields: Json = msgspec.json.decode(request.body)
        model = fields["model"]
        fields["model"] = self.model_id(model)
        stream = "stream" in fields  # Bedrock's client would read a whole answer as binary frames
        client = self._adapt(model, fields)
        if request.held_until:
            await request.held_until.wait()
        headers = self._beta_header(client, request.betas)
        return await self._send(client, headers, stream=stream, body=fields)

    def _adapt(self, model: str, fields: Json) -> Client:
        """Change the request as this provider needs, and choose the client for it."""
        return self.client

    async def _send(
        self, client: Client, headers: dict[str, str], **payload: Any
    ) -> httpx2.Response:
        response: httpx2.Response = await client.post(
            self._url,
            cast_to=httpx2.Response,
            options={"headers": headers},
            **payload,
        )
        return response

    def read(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        return response.aiter_bytes()

    async def list_models(self) -> list[Any] | None:
        """The `data` of the Models API's list, which no cloud has."""
        return None

    def fault(self, error: anthropic.APIStatusError) -> Fault:
        return errors.of_response(error.status_code, error.body, error.response.headers)

    def stream_error(self, error: Json) -> Json:
        """The `error` event that the Claude API would have sent."""
        return error


def beta_header(client: Client, betas: tuple[str, ...]) -> dict[str, str]:
    """A request's header replaces the client's, which may come from ANTHROPIC_CUSTOM_HEADERS."""
    given = [str(v) for k, v in client.default_headers.items() if k.lower() == "anthropic-beta"]
    names = (name.strip() for name in ",".join([*given, *betas]).split(","))
    merged = ",".join(dict.fromkeys(filter(None, names)))
    return {"anthropic-beta": merged} if merged else {}


def mark_last_block(fields: Json) -> None:
    """Move the request's `cache_control` to the block that it stands for, which all clouds take."""
    if control := fields.pop("cache_control", None):
        for message in reversed(fields["messages"]):
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            for block in reversed(message["content"]):
                if block["type"] not in _NOT_CACHEABLE:
                    block["cache_control"] = control
                    return
