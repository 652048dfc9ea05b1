"""Checks a value against a JSON Schema."""

from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from longturn.core.content import excerpt


def violation(value: Any, schema: dict[str, Any]) -> str | None:
    """Say where `value` breaks `schema`, if it does."""
    # An empty registry, so that a `$ref` is never fetched.
    validator = Draft202012Validator(schema, registry=Registry())
    try:
        error = best_match(validator.iter_errors(value))
    except Unresolvable as unresolved:
        return f"the schema refers to {unresolved.ref}, which it does not contain"
    if error is None:
        return None
    path = ".".join(map(str, error.absolute_path))
    return excerpt(f"{path}: {error.message}" if path else error.message, 1_000)
