"""The Claude API, with a key, an auth token, a profile or a federated identity."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import anthropic
import httpx2

from longturn.service.errors import Misconfigured
from longturn_agent_runner.model import credentials
from longturn_agent_runner.model.providers.base import Provider, beta_header, client_options
from longturn_agent_runner.model.request import COMPACTION_BETA, Request


@dataclass
class _HeldBody:
    """A body whose last byte waits. Without it, the API has no request to read or to bill."""

    body: bytes
    until: asyncio.Event

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.body[:-1]
        await self.until.wait()
        yield self.body[-1:]


class ClaudeApi(Provider):
    title = "the Claude API"
    credential_errors = (anthropic.CredentialsError, anthropic.WorkloadIdentityError)

    def __init__(self, client: anthropic.AsyncAnthropic, model_ids: Mapping[str, str]) -> None:
        super().__init__(client, model_ids)
        # The client would join a relative path to its base URL like this for every request.
        base = client.base_url
        self._url = str(base.copy_with(raw_path=base.raw_path + b"v1/messages"))

    @classmethod
    def simulated(cls, api_key: str, base_url: str | None, connections: int) -> Self:
        """For a simulator in this process, which no proxy could reach."""
        options = client_options(connections, use_proxies=False)
        return cls(anthropic.AsyncAnthropic(api_key=api_key, base_url=base_url, **options), {})

    async def post(self, request: Request) -> httpx2.Response:
        """The body goes out as it is, with no decoding."""
        if self._model_ids:
            return await super().post(request)
        headers = self._beta_header(self.client, request.betas)
        if request.held_until is None:
            return await self._send(self.client, headers, stream=True, content=request.body)
        headers = headers | {"content-length": str(len(request.body))}
        held = _HeldBody(request.body, request.held_until)
        return await self._send(self.client, headers, stream=True, content=held)

    async def list_models(self) -> list[Any] | None:
        headers = beta_header(self.client, (COMPACTION_BETA,))
        page = await self.client.get(
            "/v1/models", cast_to=object, options={"params": {"limit": 1000}, "headers": headers}
        )
        data = page.get("data") if isinstance(page, dict) else None
        return data if isinstance(data, list) else None


def connect(model_ids: Mapping[str, str], connections: int) -> ClaudeApi:
    source = credentials.source()
    if source is None:
        raise Misconfigured(credentials.MISSING)
    if source == "ANTHROPIC_FEDERATION_RULE_ID":
        credentials.check_federation()
    headers = {}
    workspace = credentials.header_value("ANTHROPIC_WORKSPACE_ID")
    if source in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        credentials.header_value(source)
        if workspace:  # The SDK reads this variable only for profiles and federation.
            headers["anthropic-workspace-id"] = workspace
    try:
        client = anthropic.AsyncAnthropic(default_headers=headers, **client_options(connections))
    except anthropic.AnthropicError as error:
        raise Misconfigured(f"Cannot use the credentials of {source}: {error}") from None
    if not (client.api_key or client.auth_token or client.credentials):
        raise Misconfigured(f"{source} is not a profile that can be read. Correct or remove it.")
    return ClaudeApi(client, model_ids)
