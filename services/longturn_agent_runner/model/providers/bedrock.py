"""Amazon Bedrock. A model's id decides between its two endpoints, runtime and Mantle."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any

import anthropic
import boto3
import httpx2
from botocore.eventstream import ParserError
from botocore.exceptions import BotoCoreError, ClientError

from longturn.service.errors import Misconfigured
from longturn_agent_runner.model import credentials, errors
from longturn_agent_runner.model.errors import Fault
from longturn_agent_runner.model.providers.base import (
    Client,
    Json,
    Provider,
    client_options,
    mark_last_block,
)
from longturn_agent_runner.model.stream import BrokenStream

# The ids that are not simply `anthropic.` and the model's name.
_VERSIONED = {
    "claude-opus-4-6": "claude-opus-4-6-v1",
    "claude-opus-4-5": "claude-opus-4-5-20251101-v1:0",
    "claude-sonnet-4-5": "claude-sonnet-4-5-20250929-v1:0",
    "claude-haiku-4-5": "claude-haiku-4-5-20251001-v1:0",
}
# Models up to 4.6 refuse the version that the SDK sends.
_OLD_MODEL = re.compile(r"claude-(3|[a-z]+-4-([0-6]\b|\d{8}))")
OLD_API_VERSION = "bedrock-2023-05-31"
_MANTLE_ID = re.compile(r"anthropic\.(?!.*-v\d+(:\d+)?$).*")
_STATUS_OF_EXCEPTION = {
    "validationexception": 400,
    "throttlingexception": 429,
    "serviceunavailableexception": 529,
}
_NO_SUCH_MODEL = re.compile(r"model identifier is invalid|on-demand throughput")


class Bedrock(Provider):
    title = "Bedrock"
    unsupported = ("compaction", "memory_tool")
    max_request_bytes = 20_000_000
    request_id_header = "x-amzn-requestid"
    # The SDK raises RuntimeError when AWS's chain finds nothing.
    credential_errors = (BotoCoreError, ClientError, RuntimeError)
    splits_events = True

    def __init__(self, runtime: Client, mantle: Client, model_ids: Mapping[str, str]) -> None:
        super().__init__(runtime, model_ids)
        self._mantle = mantle  # It shares the other's connections.

    def _default_id(self, model: str) -> str:
        if not model.startswith("claude-"):
            return model
        name = f"{model}-v1:0" if re.search(r"-\d{8}$", model) else _VERSIONED.get(model, model)
        return f"global.anthropic.{name}"

    def _adapt(self, model: str, fields: Json) -> Client:
        mark_last_block(fields)
        if _MANTLE_ID.fullmatch(fields["model"]):
            return self._mantle
        if _OLD_MODEL.search(model):
            fields["anthropic_version"] = OLD_API_VERSION
        return self.client

    async def read(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        try:
            async for chunk in response.aiter_bytes():
                yield chunk
        except (ParserError, ValueError, LookupError, AttributeError) as error:
            raise BrokenStream(f"The stream is malformed ({type(error).__name__}).") from error

    def fault(self, error: anthropic.APIStatusError) -> Fault:
        message = error.body.get("message") if isinstance(error.body, dict) else None
        if (status := _exact_status(error.status_code, str(message))) == error.status_code:
            return super().fault(error)
        described = errors.described(status, str(message or error.message))
        return errors.of_error(status, described, error.response.headers, billed=False)

    def stream_error(self, error: Json) -> Json:
        if status := _STATUS_OF_EXCEPTION.get(str(error.get("type")).lower()):
            return errors.described(status, str(error.get("message") or error["type"]))
        return error


def _exact_status(status: int, message: str) -> int:
    if status == 424:  # The model failed, and AWS asks for another try.
        return 500
    return 404 if status == 400 and _NO_SUCH_MODEL.search(message) else status


def connect(model_ids: Mapping[str, str], connections: int) -> Bedrock:
    try:
        region = os.environ.get("AWS_REGION") or boto3.Session().region_name
    except BotoCoreError as error:
        raise Misconfigured(f"Cannot read AWS's configuration: {error}") from None
    if not region:
        raise Misconfigured("Bedrock needs a region. Set AWS_REGION, such as us-east-1.")
    key = credentials.header_value("AWS_BEARER_TOKEN_BEDROCK")
    options = client_options(connections)
    options.update(aws_region=region, api_key=key)
    runtime = anthropic.AsyncAnthropicBedrock(middleware=[_unchanged], **options)
    return Bedrock(runtime, anthropic.AsyncAnthropicBedrockMantle(**options), model_ids)


async def _unchanged(request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext) -> Any:
    """For a client with any middleware, the SDK turns AWS's binary frames into events."""
    return await call_next(request)
