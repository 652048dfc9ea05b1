"""What is public stays, and the manual says what that is."""

import re

import pytest

from longturn_cli.errors import Exit
from tests.release import surface


def test_nothing_public_has_gone_or_changed_shape():
    lost = sorted(surface.frozen() - surface.facts())

    assert not lost, "Programs may depend on these. See CONTRIBUTING.md.\n" + "\n".join(lost)


def of_function(function):
    return set(surface.signature("f", function))


@pytest.mark.parametrize(
    ("changed", "compatible"),
    [
        (lambda a, b=1, c=None, *, d=2: None, True),
        (lambda a, b=1, *, c: None, False),
        (lambda a, c=None, b=1: None, False),
        (lambda a, *, b=1: None, False),
        (lambda a, b=2: None, False),
        (lambda renamed, b=1: None, False),
    ],
)
def test_a_function_may_only_gain_optional_parameters(changed, compatible):
    assert (of_function(lambda a, b=1: None) <= of_function(changed)) == compatible


def of_schema(fields, required, taken):
    return set(surface.schemas({"S": {"properties": fields, "required": required}}, taken))


TEXT, KIND = {"type": "string"}, {"enum": ["a", "b"]}


@pytest.mark.parametrize(
    ("fields", "required", "as_reply", "as_request"),
    [
        ({"id": TEXT, "kind": {"enum": ["a", "b", "c"]}, "new": TEXT}, ["id"], True, True),
        ({"id": TEXT, "kind": KIND, "new": TEXT}, ["id", "new"], True, False),
        ({"id": {"anyOf": [TEXT, {"type": "null"}]}, "kind": KIND}, ["id"], False, False),
        ({"id": TEXT, "kind": {"enum": ["a"]}}, ["id"], False, False),
        ({"id": TEXT}, ["id"], False, False),
    ],
)
def test_a_schema_may_only_gain_fields_and_values(fields, required, as_reply, as_request):
    for taken, compatible in (((), as_reply), ({"S"}, as_request)):
        before = of_schema({"id": TEXT, "kind": KIND}, ["id"], taken)
        assert (before <= of_schema(fields, required, taken)) == compatible


def test_the_reference_lists_every_python_name_command_event_and_error_code():
    pattern = r"^(?:event|error) (\S+)"
    on_the_wire = re.findall(pattern, "\n".join(surface.facts()), re.MULTILINE)
    names = {name for pair in surface.python_names() for name in pair}
    names |= {*surface.subparsers(), *on_the_wire, *(str(code.value) for code in Exit)}

    assert names - set(re.findall(r"`([^`]+)`", surface.REFERENCE.read_text())) == set()


def settings_table():
    manual = (surface.ROOT / "docs" / "operating.md").read_text()
    return dict(re.findall(r"^\| `(LONGTURN_\w+)` \| (.*?) ?\|", manual, re.MULTILINE))


def test_the_table_of_settings_is_complete():
    assert set(settings_table()) == surface.setting_names()


def test_the_table_of_settings_has_the_real_defaults():
    table, fields = settings_table(), surface.setting_fields()
    numbers = {
        name: f"{field.default:,}"
        for name, field in fields.items()
        if type(field.default) in (int, float)
    }

    assert numbers
    assert {name: table[name] for name in numbers} == numbers
