"""From typed text to the value that a schema asks for."""

import json
from decimal import Decimal

import pytest
from hypothesis import given

from sansmcp import UsageError
from sansmcp.forms.properties import properties_of
from tests.properties.support import examples
from tests.properties.test_exact_values import NUMBERS


def field(schema):
    definitions = {"Size": {"enum": [1, 2]}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}] * 3}}
    return properties_of({"properties": {"x": schema}, "$defs": definitions})["x"]


def either(*types):
    return {"anyOf": [{"type": each} for each in types]}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, '"quoted"', '"quoted"'),
        ({"type": "string"}, "", ""),
        ({"type": "integer"}, "007", 7),
        ({"type": "integer"}, "9007199254740993", 9007199254740993),
        ({"type": "number"}, "19", 19),
        ({"type": "number"}, ".5", 0.5),
        ({"type": "boolean"}, "False", False),
        ({"type": ["boolean", "null"]}, "yes", True),
        (either("string", "null"), "123", "123"),
        (either("string", "null"), "null", None),
        (either("string", "integer"), "123", 123),
        (either("string", "integer"), "007", "007"),
        (either("string", "integer"), "true", "true"),
        ({"$ref": "#/$defs/Size"}, "2", 2),
        ({"enum": ["1", "2"]}, "2", "2"),
        ({"type": "array", "items": {"type": "number"}}, "[1, 2]", [1, 2]),
        ({"type": "array", "items": {"type": "number"}}, "1", [1]),
        ({"type": "array", "items": {"type": "object"}}, '{"a": 1}', [{"a": 1}]),
        ({"type": "object"}, '{"a": [1]}', {"a": [1]}),
        ({}, "12", 12),
        ({}, "1.5", 1.5),
        ({}, "1.10", "1.10"),
        ({}, "1234e56", "1234e56"),
        ({}, "-0", "-0"),
        ({}, "9007199254740993", "9007199254740993"),
        ({}, "[1.10, 2]", [1.1, 2]),
        ({"type": "number"}, "1.10", 1.1),
        ({"type": "array", "items": {"type": "string"}}, "0.1234567890123456789", ["0.1234567890123456789"]),
        ({}, "NaN", "NaN"),
        (True, "words", "words"),
        ({"$ref": "#/$defs/Loop"}, "true", True),
        ({"type": {"odd": 1}, "anyOf": 3, "$ref": 4}, "1", 1),
    ],
)
def test_a_value(schema, text, value):
    assert repr(field(schema).read(text)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "text"),
    [("integer", "true"), ("integer", ""), ("number", "inf"), ("boolean", "2"), ("object", "{a: 1}"), ("array", "[a]")],
)
def test_a_mistake(kind, text):
    with pytest.raises(UsageError, match=f"x must be of type {kind}"):
        field({"type": kind}).read(text)


@pytest.mark.parametrize("schema", [{}, {"type": "object"}])
def test_a_name_with_two_values_is_refused(schema):
    with pytest.raises(UsageError, match='"dry" is given two values'):
        field(schema).read('{"dry": true, "dry": false}')


@examples(200)
@given(NUMBERS)
def test_where_text_is_allowed_what_is_sent_reads_as_what_was_typed(digits):
    for schema in {}, either("number", "string"):
        assert json.dumps(field(schema).read(digits)).strip('"') == digits


@examples(200)
@given(NUMBERS)
def test_a_number_is_sent_as_that_number_or_refused(digits):
    fits = digits.lstrip("-").isdigit() or Decimal(repr(float(digits))) == Decimal(digits)
    numbers = {"type": "array", "items": {"type": "number"}}
    for schema, text in ({"type": "number"}, digits), (numbers, digits), (numbers, f"[{digits}]"), ({}, f"[{digits}]"):
        if fits:
            assert Decimal(json.dumps(field(schema).read(text)).strip("[]")) == Decimal(digits)
        else:
            with pytest.raises(UsageError, match="x has a number that would be rounded"):
                field(schema).read(text)
