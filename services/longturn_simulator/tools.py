"""The rules for tool definitions and output schemas."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, FormatChecker, SchemaError

from longturn_simulator import schemas, signatures
from longturn_simulator.content import Block, breakpoints_of
from longturn_simulator.errors import Invalid, parse_as
from longturn_simulator.wire import Json, count_tokens, digest, encode

COMBINATORS = ("anyOf", "oneOf", "allOf")
BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems"),
)
PROPERTY_NAME = "^[a-zA-Z0-9_.-]{1,64}$"
FIXED_NAMES = {
    "memory_20250818": "memory",
    "tool_search_tool_bm25_20251119": "tool_search_tool_bm25",
    "tool_search_tool_regex_20251119": "tool_search_tool_regex",
}
MAX_DEFERRED_TOOLS = 10_000
FOUND_TOOLS = 5
MAX_STRICT_TOOLS = 20
MAX_OPTIONAL_PARAMETERS = 24
MAX_UNION_PARAMETERS = 16


@dataclass(frozen=True)
class Tools:
    """A request's validated tool definitions."""

    blocks: list[Block]
    names: set[str]
    strict_schemas: list[Json]
    deferred: dict[str, Block]  # they take no context until a search has found them


@lru_cache(maxsize=64)
def read_tools(raw: bytes) -> Tools:
    tools = Tools([], set(), [], {})
    for at, data in enumerate(msgspec.json.decode(raw)):
        path = f"tools.{at}"
        if data.get("type") in (None, "custom"):
            tool = parse_as(data, schemas.CustomTool, path)
            _check_input_schema(tool.input_schema, f"{path}.input_schema")
            if tool.strict:
                check_strict_schema(tool.input_schema, f"{path}.input_schema")
                tools.strict_schemas.append(tool.input_schema)
        else:
            parse_as(data, schemas.ServerTool, path)
            if data["name"] != FIXED_NAMES.get(data["type"], data["name"]):
                raise Invalid(f"{path}.name: must be '{FIXED_NAMES[data['type']]}'")
        if data["name"] in tools.names:
            raise Invalid(f"{path}: tool names must be unique; `{data['name']}` is repeated")
        tools.names.add(data["name"])
        if not data.get("defer_loading"):
            tools.blocks.append(_as_block(data, path))
        elif data.get("cache_control"):
            raise Invalid(f"{path}: a tool with `defer_loading` cannot have `cache_control`")
        else:
            tools.deferred[data["name"]] = _as_block(data, path)
    if len(tools.deferred) > MAX_DEFERRED_TOOLS or (tools.deferred and not tools.blocks):
        raise Invalid(f"tools: at most {MAX_DEFERRED_TOOLS} may be deferred, and never all")
    if len(tools.strict_schemas) > MAX_STRICT_TOOLS:
        raise Invalid(f"tools: at most {MAX_STRICT_TOOLS} tools may be strict")
    return tools


def search(declared: list[Json], query: str) -> list[str]:
    """The deferred tools that share the most words with the query. It stands in for BM25."""
    wanted = _words(query)
    scores = {
        tool["name"]: len(wanted & _words(encode(tool).decode()))
        for tool in declared
        if tool.get("defer_loading")
    }
    return sorted(filter(scores.get, scores), key=lambda name: -scores[name])[:FOUND_TOOLS]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))


def check_strict_schema(schema: Json, path: str) -> None:
    _check_schema(schema, path)
    for node in _nodes(schema):
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            raise Invalid(f"{path}: `additionalProperties` must be false on every object")
        if bound := next((key for key in BOUNDS if key in node), None):
            raise Invalid(f"{path}: `{bound}` is not supported in a strict schema")
        if node.get("minItems", 0) > 1:
            raise Invalid(f"{path}: `minItems` above 1 is not supported in a strict schema")
    if _is_recursive(schema):
        raise Invalid(f"{path}: a strict schema cannot be recursive")


def check_strict_totals(strict: list[Json]) -> None:
    optional = unions = 0
    for node in (node for schema in strict for node in _nodes(schema)):
        for name, field in node.get("properties", {}).items():
            optional += name not in node.get("required", ())
            if isinstance(field, dict):
                unions += "anyOf" in field or isinstance(field.get("type"), list)
    if optional > MAX_OPTIONAL_PARAMETERS or unions > MAX_UNION_PARAMETERS:
        raise Invalid(
            f"tools: strict schemas may have {MAX_OPTIONAL_PARAMETERS} optional and "
            f"{MAX_UNION_PARAMETERS} union parameters in all, not {optional} and {unions}"
        )


def _as_block(data: Json, path: str) -> Block:
    text = encode({key: value for key, value in data.items() if key != "cache_control"})
    fingerprint = signatures.fingerprint("tool", data)
    return Block(
        "tool", data, fingerprint, digest(text), count_tokens(text), breakpoints_of(data, path)
    )


def _check_input_schema(schema: Json, path: str) -> None:
    if any(key in schema for key in COMBINATORS):
        raise Invalid(f"{path}: does not support oneOf, allOf, or anyOf at the top level")
    if schema.get("type") != "object":
        raise Invalid(f"{path}.type: must be 'object'")
    _check_schema(schema, path)
    names = (name for node in _nodes(schema) for name in node.get("properties", ()))
    if not all(re.fullmatch(PROPERTY_NAME, name) for name in names):
        raise Invalid(f"{path}.properties: Property keys should match pattern '{PROPERTY_NAME}'")


def _check_schema(schema: Json, path: str) -> None:
    try:
        # No formats: they would judge patterns by Python's dialect.
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(formats=()))
    except SchemaError as error:
        raise Invalid(f"{path}: not valid JSON Schema draft 2020-12: {error.message}") from None


def _nodes(schema: Any) -> Iterator[Json]:
    if not isinstance(schema, dict):
        return
    yield schema
    children = [schema.get(key) for key in ("items", "additionalProperties", "if", "then", "else")]
    for key in ("properties", "patternProperties", "$defs", "definitions"):
        children += schema.get(key, {}).values()
    for key in (*COMBINATORS, "prefixItems"):
        children += schema.get(key, ())
    for child in children:
        yield from _nodes(child)


def _is_recursive(schema: Json) -> bool:
    targets = {"#": schema} | {
        f"#/{key}/{name}": node
        for key in ("$defs", "definitions")
        for name, node in schema.get(key, {}).items()
    }
    graph = {ref: [n["$ref"] for n in _nodes(node) if "$ref" in n] for ref, node in targets.items()}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False
