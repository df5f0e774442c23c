"""A form's fields as data, which the command line asks its questions from."""

import pytest
from hypothesis import given, strategies as st

from sansmcp import SyncClient, UsageError, types
from sansmcp.forms import form_fields
from sansmcp_core import Schema
from tests import referees
from tests.properties.support import examples

TITLED = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]


def field(schema, required=()):
    return form_fields({"type": "object", "properties": {"x": schema}, "required": [*required]})[0]


@pytest.mark.parametrize(
    ("schema", "kind"),
    [
        ({"type": "string", "enum": ["r", "g"], "enumNames": ["Red", "Green"]}, "choice"),
        ({"type": "string", "oneOf": TITLED}, "choice"),
        ({"anyOf": [*TITLED, {"type": "null"}]}, "choice"),
        ({"type": "array", "items": {"anyOf": TITLED}}, "choices"),
    ],
)
def test_each_spelling_of_choices(schema, kind):
    assert (field(schema).kind, field(schema).choices) == (kind, (("r", "Red"), ("g", "Green")))


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": "string"}, {"kind": "text", "title": "x", "description": None, "required": False, "choices": ()}),
        ({"type": "string", "format": "email", "minLength": 3}, {"format": "email", "minimum": 3, "maximum": None}),
        ({"type": "integer", "title": "Age", "maximum": 9, "default": 0}, {"title": "Age", "maximum": 9, "default": 0}),
        ({"type": "integer", "maximum": 9, "default": 10}, {"kind": "integer", "default": None}),
        ({"anyOf": [{"type": "number"}, {"type": "null"}]}, {"kind": "number"}),
        ({"type": "boolean", "default": False}, {"kind": "boolean", "default": False, "hint": "y/n"}),
        ({"type": "string", "enum": ["r", "g"], "enumNames": ["Red"]}, {"choices": (("r", "Red"), ("g", "g"))}),
        ({"type": "array", "items": {"enum": ["r"]}, "minItems": 1}, {"kind": "choices", "minimum": 1}),
    ],
)
def test_what_a_field_says(schema, expected):
    assert {name: getattr(field(schema), name) for name in expected} == expected


def test_what_is_typed():
    cities = field({"type": "array", "items": {"type": "string", "enum": ["Paris", "Paris, Texas", "Rome"]}})
    assert cities.read("Rome,Paris,Texas , Paris") == ["Rome", "Paris, Texas", "Paris"]
    assert cities.read(" ") is None
    assert field({"type": "boolean", "default": False}, required="x").read("") is False
    with pytest.raises(UsageError, match="one of those listed"):
        cities.read("Texas")
    with pytest.raises(UsageError, match="It is required"):
        field({"type": "string"}, required="x").read("")


def test_a_url_has_no_fields():
    with pytest.raises(UsageError, match="no fields"):
        form_fields(types.ElicitRequestURLParams(message="Go", url="http://localhost/"))


VALUES = st.sampled_from([None, True, 0, 3, 1.5, "", "r", "3", [], ["r"], ["r", 3], {}, TITLED, {"enum": ["r", "g"]}])
KEYWORDS = [
    "default",
    "title",
    "description",
    "enum",
    "enumNames",
    "oneOf",
    "items",
    "format",
    "minimum",
    "maximum",
    "minLength",
    "maxItems",
]
TYPES = st.sampled_from(["string", "integer", "number", "boolean", "array", ["string", "null"]])


@examples(300)
@given(TYPES, st.dictionaries(st.sampled_from(KEYWORDS), VALUES, max_size=3), st.text("rg3.,y-[] ", max_size=4))
def test_any_field_gives_a_value_that_fits_or_says_why_not(kind, keywords, typed):
    made = field(schema := {"type": kind} | keywords)
    assert isinstance(made.title, str) and made.title and all(isinstance(each.title, str) for each in made.choices)
    try:
        value = made.read(typed)
    except UsageError:
        assert typed.strip()
        return
    assert made.problem(value) is None
    if value is not None and not keywords.keys() - {"default", "title", "description"}:
        assert Schema(schema).flaw(value) is None


def test_a_real_servers_form_is_filled_in_from_its_fields(tmp_path):
    kinds = set()

    def fill_in(context, params):
        fields = form_fields(params)
        kinds.update(each.kind for each in fields)
        return {"action": "accept", "content": {each.name: each.read("Ada" * each.required) for each in fields}}

    with SyncClient(referees.EVERYTHING.stdio(tmp_path), elicitation_callback=fill_in) as client:
        assert "Ada" in client.call_tool("trigger-elicitation-request").text
    assert kinds == {"text", "integer", "number", "boolean", "choice", "choices"}
