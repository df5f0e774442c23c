"""A keyword that cannot be used is skipped: the rest is still checked, and no valid value is refused for it."""

import sys

import jsonschema
import pytest
from hypothesis import given, settings, strategies as st

from sansmcp_core import ProtocolError, Schema, map_subschemas
from tests.core.schemas.test_meaning import RULES, TEXT, VALUES, around

ODD, NOWHERE = {"type": "text"}, {"$ref": "#/nowhere"}
CLOSED = {"additionalProperties": False}


def skipping(source):
    return Schema(source, skip_unusable=True)


@pytest.mark.parametrize(
    ("unusable", "reason"),
    [
        (TEXT | {"required": True}, "its `required` cannot be true"),
        (ODD, "its `type` cannot be"),
        ("string", "for a schema"),
        (NOWHERE, "leads nowhere"),
        ({"$ref": "#/properties/code"}, "round in a circle"),
        ({"pattern": "(a"}, "is not valid"),
        ({"pattern": "((a{999}){999}){999}"}, "compiles to over"),
        ({"not": ODD}, "its `type` cannot be"),
    ],
)
def test_the_other_keywords_are_still_checked(unusable, reason):
    schema = skipping({"properties": {"code": unusable, "total": {"type": "number"}, "id": {"pattern": "^a"}}} | CLOSED)
    assert schema.flaw({"code": "x", "total": 1, "id": "a"}) is None
    assert schema.flaw({"code": "x", "total": "n/a"}).startswith("at /total")
    assert schema.flaw({"code": "x", "id": "b"}).startswith("at /id")
    assert "other" in schema.flaw({"other": 1})
    assert reason in "".join(schema.skipped)


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ({"not": ODD, "minimum": 1}, 1, 0),
        ({"not": {"$ref": "#/$defs/a"}, "$defs": {"a": {"items": ODD}}, "minItems": 1}, [1], []),
        ({"oneOf": [ODD | {"minimum": 1}, {"minimum": 2}]}, 2, 0),
        ({"if": ODD, "then": False, "minimum": 1}, 1, 0),
        ({"contains": ODD, "maxContains": 1}, [1, 2], []),
        ({"contains": TEXT, "minContains": "0", "maxContains": 1}, [], ["a", "b"]),
        ({"properties": ["a"], "required": ["a"]} | CLOSED, {"a": 1}, {}),
        ({"patternProperties": {"(a": {}, "b": TEXT}} | CLOSED, {"a": 1}, {"b": 1}),
        ({"prefixItems": {"0": {}}, "items": False, "minItems": 1}, [1], []),
        ({"allOf": [NOWHERE], "unevaluatedProperties": False, "required": ["a"]}, {"a": 1}, {}),
        ({"properties": {"a": ODD}, "unevaluatedProperties": False}, {"a": 1}, {"b": 1}),
    ],
)
def test_what_depends_on_a_skipped_keyword_refuses_nothing_on_a_guess(source, good, bad):
    schema = skipping(source)
    assert schema.flaw(good) is None and schema.flaw(bad)
    with pytest.raises(ProtocolError):
        Schema(source).flaw(good)


def test_without_the_library_only_the_patterns_are_skipped(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema_rs", None)
    assert skipping({"items": TEXT | {"pattern": "a"}}).flaw(["b", 1]).startswith("at /1")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from(RULES), around, max_leaves=6), st.lists(VALUES, min_size=4, max_size=4), st.data())
def test_whatever_a_keyword_was_meant_to_say_no_valid_value_is_refused(source, values, data):
    def spoiled(part):
        if isinstance(part, bool):
            return part
        part = map_subschemas(part, spoiled)
        if keyword := data.draw(st.sampled_from([None] * 3 + sorted(part.keys() - {"const"}))):
            part[keyword] = "#/(unusable"
        return part

    schema, referee = skipping(spoiled(source)), jsonschema.Draft202012Validator(source)
    assert [value for value in values if referee.is_valid(value) and schema.flaw(value)] == []
