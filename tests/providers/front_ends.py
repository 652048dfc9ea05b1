"""Each provider's wire format and rules, as its documentation gives them, before the simulator.

A front end authenticates a request, turns it into a Messages request, and translates the answer.
"""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from dataclasses import dataclass

import aiohttp
from aiohttp import web

KEY = "dummy-key"
AWS_ID, AWS_SECRET, AWS_REGION = "AKIADUMMY", "dummy-secret", "us-east-1"
PROJECT, WORKSPACE, IDENTITY = "dummy-project", "wrkspc_dummy", "dummy.identity.token"
VERSION = "2026-10-21"
CURRENT = [
    f"claude-{name}"
    for name in (
        *("fable-5", "fable-5-1", "fable-5-2", "opus-4-7", "opus-4-8", "opus-5", "opus-5-5"),
        *("sonnet-5", "sonnet-5-5", "haiku-5-5"),
    )
]


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


def require(condition, status, message):
    if not condition:
        raise Refusal(status, message)


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict


class FrontEnd:
    """`refuse` makes it answer the next request with an error of its own."""

    max_bytes = 32 * 2**20
    content_type = "text/event-stream"

    def __init__(self, simulator):
        self.simulator = simulator
        self.seen = []
        self.refused = []
        self.tokens = []  # those that it has issued, and still takes
        self._issued = 0
        self._refusals = []

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._http = aiohttp.ClientSession()
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()
        await self._http.close()

    def refuse(self, status, message):
        self._refusals.append(Refusal(status, message))

    def issue_token(self):
        self._issued += 1
        self.tokens.append(f"dummy-token-{self._issued}")
        return {"access_token": self.tokens[-1], "token_type": "Bearer", "expires_in": 3600}

    def has_token(self, http):
        return http.headers.get("authorization", "").removeprefix("Bearer ") in self.tokens

    async def _serve(self, http):
        raw = await http.read()
        try:
            if http.path.endswith("/token"):
                return web.json_response(await self.exchange(http))
            self.authenticate(http, raw)
            if self._refusals:
                raise self._refusals.pop()
            require(len(raw) <= self.max_bytes, 400, "The payload exceeds the limit.")
            if http.method == "GET":
                return await self._forward(http, None, [])
            self.seen.append(Seen(http.path, http.headers, json.loads(raw)))
            body = json.loads(raw)
            betas = self.translate(http, body)
        except Refusal as refusal:
            self.refused.append(refusal.message)
            return self.error(refusal.status, refusal.message)
        return await self._forward(http, body, betas)

    async def _forward(self, http, body, betas):
        headers = {"x-api-key": "simulated", "anthropic-version": VERSION}
        headers |= {"anthropic-beta": ",".join(betas)} if betas else {}
        url = self.simulator.url + ("/v1/messages" if body else http.path_qs)
        async with self._http.request(http.method, url, json=body, headers=headers) as answer:
            if answer.status != 200:
                return self.model_error(answer.status, await answer.json())
            if not (body and body.get("stream")):
                return web.json_response(await answer.json())
            response = web.StreamResponse(headers={"content-type": self.content_type})
            await response.prepare(http)
            while event := await answer.content.readuntil(b"\n\n"):
                await response.write(self.encode(event))
            return response

    def encode(self, event):
        return event

    def model_error(self, status, body):
        return web.json_response(body, status=status)

    def error(self, status, message):
        kind = {400: "invalid_request", 401: "authentication", 403: "permission", 404: "not_found"}
        error = {"type": f"{kind.get(status, 'api')}_error", "message": message}
        return web.json_response({"type": "error", "error": error}, status=status)

    def translate(self, http, body):
        """Check the request, make `body` the Claude API's, and return its betas."""
        require(http.path == "/v1/messages", 404, "Not found")
        return betas_of(http)


def betas_of(http):
    return [b.strip() for b in http.headers.get("anthropic-beta", "").split(",") if b.strip()]


def check_tools(body, allowed=()):
    for index, tool in enumerate(body.get("tools", ())):
        kind = tool.get("type", "custom")
        known = kind in ("custom", *allowed) or kind.startswith("tool_search")
        require(known, 400, f"tools.{index}: Input tag '{kind}' does not match any expected tag")


def refuse_fields(body, *names):
    for name in names:
        require(name not in body, 400, f"{name}: Extra inputs are not permitted")


class ClaudeApi(FrontEnd):
    """The key belongs to several workspaces. A token comes from federation or from a login."""

    async def exchange(self, http):
        grant = await http.json()
        if grant["grant_type"] == "refresh_token":
            require(grant["refresh_token"] == "dummy-refresh", 400, "invalid_grant")
            return self.issue_token() | {"refresh_token": "dummy-refresh"}
        require(grant["grant_type"].endswith(":jwt-bearer"), 400, "unsupported_grant_type")
        ours = (grant["assertion"], grant["federation_rule_id"]) == (IDENTITY, "fdrl_dummy")
        require(ours, 401, "The identity token matches no rule.")
        return self.issue_token()

    def authenticate(self, http, raw):
        if self.has_token(http):
            require("oauth-2025-04-20" in betas_of(http), 401, "OAuth needs its beta header.")
            return
        key = http.headers.get("x-api-key") or http.headers.get("authorization", "")[7:]
        require(key == KEY, 401, "invalid x-api-key")
        workspace = http.headers.get("anthropic-workspace-id")
        needed = "anthropic-workspace-id is required when authenticating with an identity-linked"
        require(workspace, 400, f"{needed} API key")
        require(workspace == WORKSPACE, 404, f"Workspace `{workspace}` not found.")

    def translate(self, http, body):
        return [beta for beta in super().translate(http, body) if not beta.startswith("oauth-")]


def check_aws(http, raw, service):
    """A Bedrock API key, or Signature Version 4."""
    given = http.headers.get("authorization", "")
    if given == f"Bearer {KEY}":
        return
    parts = re.fullmatch(
        rf"AWS4-HMAC-SHA256 Credential={AWS_ID}/(\S+), SignedHeaders=(\S+), Signature=(\w+)", given
    )
    require(parts, 403, "The security token included in the request is invalid.")
    date = http.headers["x-amz-date"]
    scope, names = f"{date[:8]}/{AWS_REGION}/{service}/aws4_request", parts[2]
    path = http.raw_path.replace("%", "%25").replace(":", "%3A")
    headers = "".join(f"{name}:{http.headers[name].strip()}\n" for name in names.split(";"))
    request = "\n".join(["POST", path, "", headers, names, hashlib.sha256(raw).hexdigest()])
    text = f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{AWS_SECRET}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    require(key.hex() == parts[3], 403, "The request signature we calculated does not match.")


def check_no_compaction(body, betas):
    refuse_fields(body, "compaction")
    require("compact-2026-09-04" not in betas, 400, "invalid beta flag")


def frame(headers, payload):
    """One message of AWS's event stream encoding."""
    head = b"".join(
        struct.pack(f"!B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    data = json.dumps(payload).encode()
    message = struct.pack("!II", 16 + len(head) + len(data), len(head))
    message += struct.pack("!I", zlib.crc32(message)) + head + data
    return message + struct.pack("!I", zlib.crc32(message))


class Bedrock(FrontEnd):
    """`bedrock-runtime`. Models are reached through inference profiles."""

    max_bytes = 20_000_000
    content_type = "application/vnd.amazon.eventstream"
    ARN = f"arn:aws:bedrock:{AWS_REGION}:000000000000:application-inference-profile/dummy"
    OLD = {  # noqa: RUF012
        "claude-opus-4-6-v1": "claude-opus-4-6",
        "claude-sonnet-4-6": "claude-sonnet-4-6",
        "claude-opus-4-5-20251101-v1:0": "claude-opus-4-5",
        "claude-haiku-4-5-20251001-v1:0": "claude-haiku-4-5",
    }
    EXCEPTIONS = {  # noqa: RUF012
        "rate_limit_error": "throttlingException",
        "overloaded_error": "serviceUnavailableException",
        "invalid_request_error": "validationException",
    }
    corrupt = False

    def authenticate(self, http, raw):
        check_aws(http, raw, "bedrock")

    def translate(self, http, body):
        path = re.fullmatch(r"/model/(.+)/invoke(-with-response-stream)?", http.path)
        require(path, 404, "Unknown operation")
        given = "us.anthropic.claude-haiku-4-5-20251001-v1:0" if path[1] == self.ARN else path[1]
        direct = f"Invocation of model ID {given} with on-demand throughput isn't supported."
        require(not given.startswith("anthropic."), 400, direct)
        profile, _, name = given.partition(".anthropic.")
        known = profile in ("global", "us", "eu") and (name in CURRENT or name in self.OLD)
        require(known, 400, "The provided model identifier is invalid.")
        version = body.pop("anthropic_version", None)
        versions = ("bedrock-2023-05-31",) if name in self.OLD else ("bedrock-2023-05-31", VERSION)
        require(version in versions, 400, f"Invalid API version: {version}")
        refuse_fields(body, "model", "stream", "cache_control")
        betas = body.pop("anthropic_beta", [])  # It ignores the header.
        check_no_compaction(body, betas)
        check_tools(body)
        body |= {"model": self.OLD.get(name, name), "stream": bool(path[2])}
        return betas

    def encode(self, event):
        data = event.partition(b"data: ")[2].strip()
        headers = {":content-type": "application/json"}
        if error := json.loads(data).get("error"):
            kind = self.EXCEPTIONS.get(error["type"], "modelStreamErrorException")
            headers |= {":message-type": "exception", ":exception-type": kind}
            return frame(headers, {"message": error["message"]})
        headers |= {":message-type": "event", ":event-type": "chunk"}
        message = frame(headers, {"bytes": base64.b64encode(data).decode()})
        return message[:-4] + b"\0\0\0\0" if self.corrupt else message

    def error(self, status, message):
        headers = {"x-amzn-requestid": "dummy-request"}
        return web.json_response({"message": message}, status=status, headers=headers)

    def model_error(self, status, body):
        return self.error(503 if status == 529 else status, body["error"]["message"])


class Mantle(FrontEnd):
    """`bedrock-mantle`, which has the Claude API's wire format."""

    MODELS = frozenset({*CURRENT, "claude-haiku-4-5"} - {"claude-fable-5-2"})

    def authenticate(self, http, raw):
        check_aws(http, raw, "bedrock-mantle")

    def translate(self, http, body):
        require(http.path == "/anthropic/v1/messages", 404, "Not found")
        maker, _, name = body["model"].partition(".")
        require(maker == "anthropic" and name in self.MODELS, 404, "The model does not exist")
        refuse_fields(body, "cache_control", "anthropic_version")
        check_no_compaction(body, betas_of(http))
        check_tools(body)
        body["model"] = name
        return betas_of(http)


class Vertex(FrontEnd):
    max_bytes = 30_000_000
    MODELS = frozenset(
        {*CURRENT, "claude-opus-4-6", "claude-sonnet-4-6"}
        | {"claude-opus-4-5@20251101", "claude-haiku-4-5@20251001"}
    )

    async def exchange(self, http):
        grant = await http.post()
        claims = json.loads(base64.urlsafe_b64decode(grant["assertion"].split(".")[1] + "=="))
        require(claims["iss"].startswith("runner@"), 400, "invalid_grant: account not found")
        require(claims["scope"].endswith("/auth/cloud-platform"), 400, "invalid_scope")
        return self.issue_token()

    def authenticate(self, http, raw):
        require(self.has_token(http), 401, "Request had invalid authentication credentials.")

    def translate(self, http, body):
        models = f"/v1/projects/{PROJECT}/locations/global/publishers/anthropic/models"
        path = re.fullmatch(rf"{models}/(.+):(streamR|r)awPredict", http.path)
        require(path and path[1] in self.MODELS, 404, "Publisher Model was not found.")
        version = body.pop("anthropic_version", None)
        require(version in ("vertex-2023-10-16", VERSION), 400, "anthropic_version: Field required")
        refuse_fields(body, "model", "cache_control")
        check_tools(body, ["web_search_20250305"])
        body["model"] = path[1].partition("@")[0]
        return betas_of(http)

    def error(self, status, message):
        if message.startswith("invalid_"):
            return web.json_response({"error": message}, status=status)
        return web.json_response([{"error": {"code": status, "message": message}}], status=status)


class Foundry(FrontEnd):
    """A resource with a deployment named after each model, and one named `cheap`."""

    DEPLOYMENTS = frozenset(
        {*CURRENT, "claude-opus-4-6", "claude-sonnet-4-6", "claude-opus-4-5", "claude-haiku-4-5"}
    )

    async def exchange(self, http):
        """App Service's managed identity."""
        require(http.headers.get("x-identity-header") == IDENTITY, 401, "No identity.")
        require(http.query["resource"] == "https://ai.azure.com", 400, "Wrong audience.")
        return self.issue_token() | {"expires_on": "4102444800", "resource": http.query["resource"]}

    def authenticate(self, http, raw):
        has_key = KEY in (http.headers.get("api-key"), http.headers.get("x-api-key"))
        require(has_key or self.has_token(http), 401, "Access denied due to invalid key.")

    def translate(self, http, body):
        require(http.path == "/anthropic/v1/messages", 404, "Resource not found")
        require(http.headers.get("anthropic-version"), 400, "anthropic-version is required")
        body["model"] = "claude-haiku-4-5" if body["model"] == "cheap" else body["model"]
        require(body["model"] in self.DEPLOYMENTS, 404, "The API deployment does not exist.")
        return betas_of(http)

    def error(self, status, message):
        error = {"code": str(status), "message": message}
        return web.json_response({"error": error}, status=status)
