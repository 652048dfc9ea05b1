"""The documents as they are in the repository, and checks of traffic against them."""

import json
import re
from urllib.parse import parse_qsl, urlsplit

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from proto_schemas.generate import DIRECTORY


class Document:
    """With `closed`, a field that the document does not describe is an error."""

    def __init__(self, name, closed=False):
        self.root = json.loads((DIRECTORY / name).read_text())
        self.named = self.root.get("$defs") or self.root["components"]["schemas"]
        for schema in self.named.values() if closed else ():
            schema["additionalProperties"] = False
        self._validator = Draft202012Validator(
            self.root, format_checker=Draft202012Validator.FORMAT_CHECKER
        )

    def follow(self, node):
        while "$ref" in node:
            path, node = node["$ref"].split("/")[1:], self.root
            for key in path:
                node = node[key]
        return node

    def error(self, value, schema):
        found = best_match(self._validator.evolve(schema=schema).iter_errors(value))
        return found and f"{found.json_path}: {found.message[:300]}"

    def check(self, value, schema):
        assert not (error := self.error(value, schema)), error


def matches(template, text, token):
    return re.fullmatch(re.sub(r"{\w+}", token, template.replace(".", r"\.")), text)


class Http(Document):
    """Checks exchanges against the OpenAPI document, and notes the operations that succeeded."""

    def __init__(self):
        super().__init__("openapi.json", closed=True)
        self.operations = {
            (method.upper(), path): operation
            for path, item in self.root["paths"].items()
            for method, operation in item.items()
        }
        self.unused = set(self.operations)

    def exchange(self, method, target, body, status, media_type, reply):
        url = urlsplit(target)
        (key,) = [k for k in self.operations if k[0] == method and matches(k[1], url.path, "[^/]+")]
        operation = self.operations[key]
        if status < 400:
            self.unused.discard(key)
            self._request(operation, url.query, body)
        response = self.follow(operation["responses"][str(status) if status < 400 else "default"])
        content = response.get("content", {})
        if not content:
            assert not reply
        elif "*/*" not in content:
            self.check(json.loads(reply), content[media_type]["schema"])

    def frame(self, event, data):
        listing = self.operations["GET", "/v1/jobs/{id}/events"]["responses"]["200"]
        self.check(data, listing["content"]["text/event-stream"]["x-events"][event])

    def _request(self, operation, query, body):
        known = {each["name"]: each["schema"] for each in operation["parameters"]}
        for name, text in parse_qsl(query):
            self.check(text if known[name]["type"] == "string" else json.loads(text), known[name])
        if body:
            self.check(body, operation["requestBody"]["content"]["application/json"]["schema"])


class Bus(Document):
    """Checks messages against the AsyncAPI document, and notes the kinds that were seen."""

    def __init__(self):
        super().__init__("asyncapi.json", closed=True)
        self._channels = self.root["channels"]
        self.unused = {(name, m) for name, each in self._channels.items() for m in each["messages"]}

    def message(self, message):
        name = self._channel_of(message.subject)
        if "reply" in self.root["operations"].get(name, {}):
            assert message.reply.startswith("_INBOX_")
        errors = {
            kind: self._error(message, self.follow(described))
            for kind, described in self._channels[name]["messages"].items()
        }
        fitting = [kind for kind, error in errors.items() if not error]
        assert len(fitting) == 1, (message.subject, errors)
        self.unused.discard((name, fitting[0]))

    def _channel_of(self, subject):
        if subject.startswith("_INBOX"):
            return "reply"
        (name,) = [
            name
            for name, channel in self._channels.items()
            if channel["address"]
            and matches(channel["address"].replace("{type}", "{one}.{two}"), subject, "[^.]+")
        ]
        return name

    def _error(self, message, described):
        headers = message.headers or {}
        if unknown := headers.keys() - described.get("headers", {}).get("properties", {}).keys():
            return f"the headers {unknown} are not described"
        if "Longturn-Upload" in headers or described["payload"].get("format") == "binary":
            return None
        return self.error(json.loads(message.data), described["payload"])
