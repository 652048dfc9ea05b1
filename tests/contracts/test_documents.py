"""The documents are current, valid under their specifications, and open to later additions."""

import gzip
import json
import re
from pathlib import Path

import msgspec
import openapi_spec_validator
import pytest
from jsonschema import Draft7Validator, Draft202012Validator

from longturn import live
from longturn.bus import messages
from longturn_gateway.http.app import ROUTES
from longturn_gateway.http.openapi import EVENT_TYPES, Schemas
from proto_schemas import asyncapi, generate
from tests.contracts.published import Document

ROOT = generate.DIRECTORY.parent
FILES = sorted(path.name for path in generate.DIRECTORY.glob("*.json"))
EVENT = {
    "specversion": "1.0",
    "source": "longturn",
    "id": "k3v9x2mq.7",
    "type": "message.sent",
    "time": "2026-12-25T11:00:00.123Z",
    "job": "refund-42",
    "seq": 7,
    "data": {"call_id": "c1", "text": "Hello.", "level": "info"},
}


def test_the_documents_have_not_drifted_from_the_types():
    made = generate.documents()

    stale = [name for name in FILES if (generate.DIRECTORY / name).read_text() != made.get(name)]

    assert (stale, FILES) == ([], sorted(made)), "Run scripts/schemas, and commit what changes."


def test_the_openapi_document_is_valid():
    document = Document("openapi.json").root
    openapi_spec_validator.validate(document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)


def test_the_asyncapi_document_is_valid():
    packed = Path(__file__).with_name("vendor") / "asyncapi-3.0.0.json.gz"
    specification = Draft7Validator(json.loads(gzip.decompress(packed.read_bytes())))
    document = Document("asyncapi.json").root

    specification.validate(document)
    assert not specification.is_valid(document | {"operations": {"submit": {"action": "shout"}}})


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".schema.json")])
def test_each_json_schema_is_valid(name):
    Draft202012Validator.check_schema(Document(name).root)


@pytest.mark.parametrize("name", FILES)
def test_every_reference_leads_somewhere(name):
    document = Document(name)
    references = set(re.findall(r'"\$ref": "([^"]+)"', json.dumps(document.root)))

    assert references
    assert all(document.follow({"$ref": reference}) for reference in references)


@pytest.mark.parametrize("name", FILES)
def test_only_request_bodies_refuse_unknown_fields(name):
    closed = {k for k, v in Document(name).named.items() if v.get("additionalProperties") is False}

    nested = {"Recording", "RecordedCall"}  # in a submission
    assert closed <= {route.body.__name__ for route in ROUTES if route.body} | nested


@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({}, True),
        ({"tenant": "acme", "data": EVENT["data"] | {"mood": "calm"}}, True),
        ({"type": "job.paused", "data": {"until": 3}}, True),
        ({"dataref": "/v1/jobs/refund-42/events/7", "data": {}}, True),
        ({"data": {"call_id": "c1"}}, False),
        ({"data": EVENT["data"] | {"text": 5}}, False),
        ({"specversion": "0.3"}, False),
        ({"seq": 0}, False),
    ],
)
def test_an_event_may_have_more_than_is_known_but_not_less(change, valid):
    assert (
        Draft202012Validator(Document("events.schema.json").root).is_valid(EVENT | change) is valid
    )


def test_every_public_bus_message_is_described():
    kinds = [kind for kind in (vars(messages) | vars(live)).values() if isinstance(kind, type)]
    declared = {kind.__name__ for kind in kinds if issubclass(kind, messages.Message | live.Live)}
    bases, internal = {"Message", "Live"}, {"Snapshot", "SnapshotRequest"}

    assert declared - Document("asyncapi.json").named.keys() == bases | internal


def test_two_types_of_one_name_are_refused():
    schemas = Schemas()
    schemas.ref(messages.Reply)

    with pytest.raises(TypeError, match="Two wire types are named Reply"):
        schemas.ref(msgspec.defstruct("Reply", ["other"]))


def test_the_manual_names_every_route_event_subject_and_error_code():
    manual = (ROOT / "docs/api.md").read_text()
    sources = [
        *ROOT.glob("services/longturn_gateway/**/*.py"),
        *ROOT.glob("shared/longturn/core/**/*.py"),
    ]
    refusals = r'Refus(?:ed|al)\(\s*[\w."]+,\s*"(\w+)"'
    codes = {code for path in sources for code in re.findall(refusals, path.read_text())}
    subjects = [
        asyncapi.CHANNELS[name].address for name in ("submit", "rejected", "events", "live")
    ]
    names = [*(f"{route.method} {route.path}" for route in ROUTES), *EVENT_TYPES, *codes, *subjects]

    assert "job_not_found" in codes
    assert [name for name in names if f"`{name}`" not in manual] == []
