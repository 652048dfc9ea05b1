"""Writes this directory's JSON documents from the types. `scripts/schemas` runs it."""

import json
from collections.abc import Iterable
from pathlib import Path

from longturn import views
from longturn_gateway.http import openapi
from longturn_gateway.http.app import ROUTES
from longturn_gateway.http.openapi import Json, Schemas
from proto_schemas import asyncapi

DIRECTORY = Path(__file__).parent


def documents() -> dict[str, str]:
    """Each file's text, by its name."""
    bodies = [route.body for route in ROUTES if route.body]
    replies = [r.reply for r in ROUTES if isinstance(r.reply, type) and r.reply is not bytes]
    http = [*bodies, *replies, views.Problem, *openapi.STREAMED.values()]
    made = {
        "events.schema.json": _bundle("events", [views.Event]) | {"$ref": "#/$defs/Event"},
        "bus.schema.json": _bundle("bus messages", asyncapi.PAYLOADS),
        "http.schema.json": _bundle("HTTP bodies and replies", http),
        "asyncapi.json": asyncapi.document(),
        "openapi.json": openapi.document(ROUTES),
    }
    return {name: json.dumps(document, indent=2) + "\n" for name, document in made.items()}


def _bundle(title: str, kinds: Iterable[type]) -> Json:
    schemas = Schemas("#/$defs/")
    for kind in kinds:
        schemas.ref(kind)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"longturn's {title}",
        "$defs": schemas.named(),
    }


if __name__ == "__main__":
    for name, text in documents().items():
        (DIRECTORY / name).write_text(text)
        print(f"Wrote proto_schemas/{name}")
