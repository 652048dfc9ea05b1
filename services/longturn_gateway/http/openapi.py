"""The HTTP API as OpenAPI 3.1, and the JSON Schema of any wire type, made from the types.

What longturn sends is described openly: fields and event types of a later release are valid too.
"""

import functools
import inspect
import json
import re
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from types import UnionType
from typing import Any, get_args

import msgspec
from aiohttp import web
from pydantic import BaseModel

from longturn import views
from longturn.core import limits
from longturn.core.model import events
from longturn.core.model.state import Status
from longturn.live import Delta, ToolProgress
from longturn_gateway.http.routing import UNKNOWN_PARAMETERS, Route

Json = dict[str, Any]

COMPONENTS = "#/components/schemas/"
EVENT_TYPES: dict[str, type] = {e.__struct_config__.tag: e for e in get_args(events.Event)}

_PATH_PARAMETERS = {
    "id": {"type": "string", "pattern": limits.ID_PATTERN},
    "seq": {"type": "integer", "minimum": 1},
    "owner": {"type": "string", "pattern": limits.OWNER_PATTERN},
}
_UNKNOWN_PARAMETERS = {
    "description": "The query parameters that this route does not have, and so ignored.",
    "schema": {"type": "string"},
}


class StreamHeartbeat(
    events.Progress, frozen=True, kw_only=True, tag_field="type", tag="heartbeat"
):
    """How the job is doing, and what it waits for."""

    job: str
    status: Status
    blocked_on: list[events.Blocker]


STREAMED = {"delta": Delta, "progress": ToolProgress, "heartbeat": StreamHeartbeat}


class Schemas:
    """Collects the named schemas of one document, in which they are found under `prefix`."""

    def __init__(self, prefix: str = COMPONENTS) -> None:
        self._prefix = prefix
        self._named: Json = {}
        self._seen: set[type] = set()
        self.sparse: set[str] = set()  # the schemas whose fields with defaults may be left out

    def named(self) -> Json:
        return dict(sorted(self._named.items()))

    def ref(self, kind: type) -> Json:
        """A reference to a struct or a model, which is added with all that it refers to."""
        if kind not in self._seen:
            self._seen.add(kind)
            for name, schema in self._describe(kind).items():
                if self._named.setdefault(name, schema) != schema:
                    raise TypeError(f"Two wire types are named {name}. Rename one.")
        return {"$ref": self._prefix + kind.__name__}

    def _describe(self, kind: type) -> Json:
        if issubclass(kind, BaseModel):
            own = kind.model_json_schema(ref_template=self._prefix + "{model}")
            self.sparse |= {*own.get("$defs", ()), kind.__name__}
            return {**own.pop("$defs", {}), kind.__name__: own}
        self.sparse |= _omitting_defaults(kind)
        _, found = msgspec.json.schema_components([kind], ref_template=self._prefix + "{name}")
        # Only Python's `$` needs this lookahead, and some languages' patterns cannot have one.
        named: Json = json.loads(json.dumps(found).replace(r"(?!\\n)", ""))
        if kind in EVENT_TYPES.values():
            # A CloudEvent has its type beside its data.
            del named[kind.__name__]["properties"]["type"]
            named[kind.__name__]["required"].remove("type")
        if "Event" in named:
            self._as_cloud_event(named["Event"])
        return named

    def _as_cloud_event(self, schema: Json) -> None:
        fields = schema["properties"]
        fields["specversion"]["const"] = "1.0"
        fields["time"]["format"] = "date-time"
        fields["seq"]["minimum"] = 1
        self.sparse.add("Event")  # it is encoded by hand, without a null `dataref`
        # Conditions rather than a union, so that a type which is not listed meets them all.
        by_type = [
            {
                "if": {"properties": {"type": {"const": tag}}},
                "then": {"properties": {"data": self.ref(kind)}},
            }
            for tag, kind in EVENT_TYPES.items()
        ]
        schema["if"] = {"properties": {"dataref": {"type": "string"}}, "required": ["dataref"]}
        schema["else"] = {"allOf": by_type}


def _omitting_defaults(kind: type) -> set[str]:
    """The names of such structs, in a type and in all that it contains."""
    structs: set[type[msgspec.Struct]] = set()
    unseen: list[Any] = [msgspec.inspect.type_info(kind)]
    while unseen:
        if isinstance(info := unseen.pop(), msgspec.inspect.StructType):
            unseen += () if info.cls in structs else info.fields
            structs.add(info.cls)
        elif isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field):
            unseen += msgspec.structs.astuple(info)
        elif isinstance(info, tuple):
            unseen += info
    return {struct.__name__ for struct in structs if struct.__struct_config__.omit_defaults}


def _for_generators(schemas: Schemas) -> Json:
    """The same schemas, spelt so that generators of clients do not misread them."""
    named: Json = json.loads(json.dumps(schemas.named()), object_hook=_open_object)
    for name in schemas.sparse:
        for field in named[name].get("properties", {}).values():
            # openapi-typescript takes a field with a `default` for one that is always there.
            if (default := field.pop("default", None)) is not None:
                said = f"If it is left out, it is `{json.dumps(default)}`."
                field["description"] = f"{field.get('description', '')} {said}".lstrip()
    return named


def _open_object(schema: Json) -> Json:
    """A bare `object` is any object, but openapi-typescript takes it for an empty one."""
    if schema.get("type") == "object" and "properties" not in schema:
        schema.setdefault("additionalProperties", True)
    return schema


def document(described: Iterable[Route]) -> Json:
    schemas = Schemas()
    paths: dict[str, Json] = {}
    for route in described:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    problem = {
        "description": "The request was refused. `code` says why.",
        "content": {"application/problem+json": {"schema": schemas.ref(views.Problem)}},
    }
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "longturn",
            "version": "1",
            "description": "Ignore the fields and the event types that you do not know.",
            "license": {"name": "MIT", "identifier": "MIT"},
        },
        # Relative to this document, so it is right behind a proxy's path too.
        "servers": [{"url": "."}],
        "paths": paths,
        "components": {
            "schemas": _for_generators(schemas),
            "headers": {UNKNOWN_PARAMETERS: _UNKNOWN_PARAMETERS},
            "responses": {"Problem": problem},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def routes(described: Sequence[Route]) -> list[web.RouteDef]:
    """`GET /openapi.json`. It has no job's data, so it needs no token."""
    text = functools.cache(lambda: json.dumps(document(described)))

    async def serve(_: web.Request) -> web.Response:
        return web.Response(text=text(), content_type="application/json")

    return [web.get("/openapi.json", serve)]


def _operation(route: Route, schemas: Schemas) -> Json:
    description = inspect.getdoc(route.handler) or ""
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": description.partition(". ")[0].rstrip("."),
        "description": description,
        # The empty alternative is a gateway that has no token set.
        "security": [{"token": [route.scope]}, {}] if route.scope else [],
        "parameters": _parameters(route),
        "responses": _responses(route, schemas),
    }
    if route.for_owners is not None:
        operation["x-owner-fields"] = list(route.for_owners)
    if route.body:
        operation["requestBody"] = {
            "required": any(field.is_required() for field in route.body.model_fields.values()),
            "content": {"application/json": {"schema": schemas.ref(route.body)}},
        }
    text = {"schema": {"type": "string"}}
    if route.path.endswith(("/trigger", "/callbacks/{token}")):
        operation["requestBody"] = {"content": {"application/json": {"schema": {}}, "*/*": text}}
    if route.path.endswith("/trigger"):
        keys = ("Idempotency-Key", "webhook-id")
        operation["parameters"] += [{"name": key, "in": "header", **text} for key in keys]
    return operation


def _parameters(route: Route) -> list[Json]:
    text = {"type": "string"}
    found: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": _PATH_PARAMETERS.get(name, text)}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    if route.query:
        for name, schema in route.query.model_json_schema()["properties"].items():
            # A query has no null: an optional parameter is left out.
            found.append({"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]})
    if route.reply is views.EventPage:
        found.append({"name": "Last-Event-ID", "in": "header", "schema": _PATH_PARAMETERS["seq"]})
    return found


def _responses(route: Route, schemas: Schemas) -> Json:
    success: Json = {
        "description": HTTPStatus(route.status).phrase,
        "headers": {UNKNOWN_PARAMETERS: {"$ref": f"#/components/headers/{UNKNOWN_PARAMETERS}"}},
    }
    if route.reply is bytes:
        success["content"] = {"*/*": {}}
    elif isinstance(route.reply, UnionType):  # a struct, or null
        nullable = {"anyOf": [schemas.ref(get_args(route.reply)[0]), {"type": "null"}]}
        success["content"] = {"application/json": {"schema": nullable}}
    elif route.reply:
        success["content"] = {"application/json": {"schema": schemas.ref(route.reply)}}
    responses = {str(route.status): success}
    if (route.method, route.path) == ("POST", "/v1/jobs") or route.path.endswith("/trigger"):
        responses["200"] = success | {"description": "This job had been submitted already."}
    if route.reply is views.EventPage:
        success["content"]["text/event-stream"] = _event_stream(schemas)
        responses["204"] = {"description": "A stream has nothing more to send: the job has ended."}
    if (route.method, route.path) == ("DELETE", "/v1/owners/{owner}"):
        responses["202"] = {
            "description": "The erasure goes on. Ask again until it answers 204.",
            "content": {"application/json": {"schema": schemas.ref(views.Owner)}},
        }
    return responses | {"default": {"$ref": "#/components/responses/Problem"}}


def _event_stream(schemas: Schemas) -> Json:
    """OpenAPI 3.1 cannot describe a stream's items, so they go in an extension."""
    by_name = STREAMED | dict.fromkeys(EVENT_TYPES, views.Event)
    return {
        "schema": {
            "type": "string",
            "description": "Server-sent events. `x-events` has the JSON `data` of each `event`.",
        },
        "x-events": {name: schemas.ref(kind) for name, kind in by_name.items()},
    }
