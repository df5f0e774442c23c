"""What a schema means: as the standard has it, and as real servers write it."""

import sys
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings, strategies as st

from sansmcp_core import ProtocolError, Schema, follow_ref, map_subschemas
from sansmcp_core.jsonschema.native import Native

ITSELF = {"$ref": "#"}
D4, D7 = ({"$schema": f"http://json-schema.org/draft-0{number}/schema#"} for number in (4, 7))
TEXT = {"type": "string"}


@pytest.fixture(params=["with the library", "in Python"])
def either_way(request, monkeypatch):
    if request.param == "in Python":
        monkeypatch.setattr(Native, "verdict", lambda *_: None)


STANDARD = [
    ({"prefixItems": [TEXT]}, ["a"], [1]),  # 2020-12 is the default
    (D7 | {"items": [TEXT], "additionalItems": False}, ["a"], ["a", 1]),
    (D7 | {"$ref": "#/definitions/a", "maxLength": 0, "definitions": {"a": TEXT}}, "a", 1),
    (D7 | {"dependencies": {"a": ["b"], "c": {"required": ["d"]}}}, {"a": 1, "b": 1}, {"c": 1}),
    (D4 | {"minimum": 1, "exclusiveMinimum": True}, 2, 1),
    (D7 | TEXT | {"format": "uri"}, "http://a/Köln", 1),
    (D7 | TEXT | {"contentEncoding": "base64", "contentMediaType": "application/json"}, "?", 1),
    ({"type": "integer"}, 1.0, True),
    ({"type": "integer", "minimum": 0}, 10**400, -(10**400)),
    ({"multipleOf": 0.01}, 19.99, 19.999),
    ({"uniqueItems": True}, [1, True, "1", [1], {"1": 1}], [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}]),
    ({"anyOf": [TEXT], "items": {"$ref": "#/anyOf/0"}}, "a", 1),
    ({"$defs": {"a/b c": TEXT}, "$ref": "#/$defs/a~1b%20c"}, "a", 1),
    ({"components": {"a": {"items": {"$ref": "#/components/b"}}, "b": TEXT}, "$ref": "#/components/a"}, ["a"], [1]),
    ({"$id": "https://a.test/", "$defs": {"a": TEXT | {"$id": "inner"}}, "$ref": "https://a.test/inner"}, "a", 1),
    ({"$dynamicAnchor": "a", "type": "array", "items": {"$dynamicRef": "#a"}}, [[]], [[1]]),
    ({"$ref": "https://json-schema.org/draft/2020-12/schema"}, TEXT, 1),
    ({"additionalProperties": {"maxLength": 2, "pattern": "^a"}}, {"\ud83d": "a\ud83d"}, {"a": "ab\ud83d"}),
    ({"enum": [{"a": None}, "\ud83d"]}, {"a": None}, {}),
]
DEPARTING = [
    ({"type": "object", "required": None, "properties": {"a": {"const": None, "items": None}}}, {}, {"a": 1}),
    ({"properties": {"enum": {"type": "object", "required": None}}}, {"enum": {}}, {"enum": 1}),
    ({"type": "object", "properties": [], "additionalProperties": []}, {"a": 1}, 1),
    ({"type": "object", "properties": {"a": []}, "additionalProperties": False}, {"a": 1}, {"b": 1}),
    ({"items": [TEXT]}, ["a", 1], [1]),
    ({"maximum": 1, "exclusiveMaximum": True}, 0, 1),
    *(
        ({"properties": {name: TEXT, "b": {"$ref": f"#/properties/{name}"}}}, {"b": "x"}, {"b": 1})
        for name in ("Billing Address", "住所", "100%", "km / h", "a ~1")
    ),
    ({"pattern": r"(?i)\A(?P<id>[a-z]+)\Z"}, "Ab", "1"),
]


@pytest.mark.parametrize(("source", "good", "bad"), STANDARD + DEPARTING, ids=lambda value: "")
def test_a_value_fits_or_is_told_where_it_does_not(source, good, bad, either_way):
    for schema in Schema(source), Schema(Schema(source).normalized()):
        assert schema.flaw(good) is None
        assert schema.flaw(bad).startswith("at /")
        assert len(schema.flaw(bad)) < 320


def test_strict_refuses_each_departure_and_nothing_else():
    for source, _, _ in STANDARD:
        Schema(source, strict=True)
    for source, _, _ in DEPARTING:
        with pytest.raises(ProtocolError, match="departs from JSON Schema"):
            Schema(source, strict=True)
    with pytest.raises(ProtocolError, match=r"`required` cannot be null; .*`properties` cannot be \[\]"):
        Schema({"required": None, "properties": []}, strict=True)


def test_a_unicode_word_is_a_misfit_only_if_strict():
    assert Schema({"pattern": r"^\w+$"}).flaw("José") is None
    assert Schema({"pattern": r"^\w+$"}, strict=True).flaw("José")


def test_nullable_is_honoured_and_is_a_departure():
    assert Schema(TEXT | {"nullable": True}).flaw(None) is None
    with pytest.raises(ProtocolError, match="OpenAPI's `nullable`"):
        Schema(TEXT | {"nullable": True}, strict=True)
    assert Schema({"type": ["string", "null"], "nullable": True}, strict=True).flaw(None) is None


def test_departures_that_are_too_many_to_name_are_counted():
    with pytest.raises(ProtocolError, match="; and 3 more"):
        Schema({"allOf": [{"title": number} for number in range(13)]}, strict=True)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\w-.]+$", "a-.", "a b"),
        (r"^[^]$", "\n", "ab"),
        (r"^a[]?$", "a", "ab"),
        (r"^[[&&~~]+$", "[&~", "a"),
        (r"^[+--]$", ",", "a"),
        (r"^{a}]{,2}$", "{a}]{,2}", "a"),
        (r"^\<\/\e\cJ\0[\b]$", "</e\n\0\b", "a"),
        (r"^\ud83d\ude00\u{1F600}[\u0020-\udfff]$", "😀😀é", "😀😀😀"),
        (r"^(?<$a>.)\k<$a>\1$", "aaa", "aab"),
        (r"(?<=\d{2})x\b(?!-)", "12x", "12x-"),
        (r"^\W\D\S$", "é٣a", "aaa"),
        (r"^\p{L}\P{L}[\p{Script=Greek}]$", "é1λ", "a1a"),
        (r"^[^\P{Lu}]$", "A", "a"),
    ],
)
def test_patterns_are_read_as_javascript_reads_them(pattern, good, bad):
    for strict in False, True:
        schema = Schema({"pattern": pattern}, strict=strict)
        assert schema.flaw(good) is None
        assert "does not match" in schema.flaw(bad)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"^(?=.{1,253}$)[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?(?:\.[a-z0-9][a-z0-9-]{0,62})*$", "www.example.test"),
        (r"^(?!\.)(?!.*\.\.)[\w.+-]+@(?:[a-z0-9-]+\.)+[a-z]{2,}$", "first.last@example.test"),
    ],
)
def test_many_values_can_be_checked_against_an_everyday_look_ahead(pattern, text):
    assert Schema({"items": {"pattern": pattern}}).flaw([text] * 3000) is None


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    name: Annotated[str, pydantic.Field(pattern=r"^\w{1,64}$")]
    friends: list["Pet"] = []


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    price: Decimal
    born: datetime | None
    place: tuple[float, float]
    tags: set[int]
    friends: list["Pet"] = []


Pet = Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


def test_what_pydantic_writes_fits_the_schema_that_it_writes():
    pets = pydantic.TypeAdapter(Pet)
    dog = {"kind": "dog", "price": "1.50", "born": None, "place": [1, 2], "tags": [1, 2]}
    pet = pets.validate_python(dog | {"friends": [{"kind": "cat", "name": "Żółć", "friends": [dog]}] * 200})
    schema, value = Schema(pets.json_schema(mode="serialization")), pets.dump_python(pet, mode="json")
    assert schema.flaw(value) is None
    value["friends"][7]["friends"][0]["place"][1] = "north"
    assert schema.flaw(value) == 'at /friends/7/friends/0/place/1: "north" is not of type "number"'


NAMES = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, 2.5, "", "a", "ab"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)
RULES = [
    *({"type": name} for name in ("object", "array", "integer", ["string", "null"])),
    *({bound: 1} for bound in ("minimum", "exclusiveMaximum", "minLength", "maxItems", "minProperties", "const")),
    *({"enum": [True, [1], "a"]}, {"required": ["a"]}, {"dependentRequired": {"a": ["b"]}}, {"multipleOf": 2}),
    *({"uniqueItems": True}, {"pattern": "b"}, {"maxContains": 1}, {"minContains": 0}, {"items": ITSELF}),
]
HOLD_ONE = "not if then else items contains additionalProperties propertyNames unevaluatedItems unevaluatedProperties"


def around(inner):
    inner |= st.booleans()
    keywords = (
        st.tuples(st.sampled_from(HOLD_ONE.split()), inner)
        | st.tuples(
            st.sampled_from(["allOf", "anyOf", "oneOf", "prefixItems"]), st.lists(inner, min_size=1, max_size=2)
        )
        | st.tuples(
            st.sampled_from(["properties", "patternProperties", "dependentSchemas"]), st.dictionaries(NAMES, inner)
        )
    )
    return st.builds(lambda rule, more: rule | dict(more), st.sampled_from(RULES), st.lists(keywords, max_size=3))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from(RULES), around, max_leaves=6), st.lists(VALUES, min_size=4, max_size=4))
def test_the_verdict_is_that_of_an_independent_validator(source, values):
    schema, referee = Schema(source), jsonschema.Draft202012Validator(source)
    assert [schema.flaw(value) is None for value in values] == [referee.is_valid(value) for value in values]


def test_no_reference_reaches_the_disk_or_the_network(tmp_path):
    (path := tmp_path / "schema.json").write_text("{}")
    for reference in path.as_uri(), "https://schemas.test/a", "schema.json":
        with pytest.raises(ProtocolError, match="is to another document"):
            Schema({"$defs": {"unused": {"$ref": reference}}})


@pytest.mark.parametrize(
    "source",
    [
        ITSELF,
        {"not": ITSELF},
        {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"anyOf": [{"$ref": "#/$defs/a"}]}}},
        {"$defs": {"a": {"id": "A", "allOf": [{"$ref": "#/$defs/a"}]}}},
        D4 | {"items": {"id": "http://a.test/", "allOf": [ITSELF]}},
        {"$dynamicAnchor": "a", "if": {"$dynamicRef": "#a"}},
        {"$id": "https://a.test/", "items": {"$id": "inner", "allOf": [ITSELF]}},
    ],
)
def test_references_that_go_round_in_a_circle_are_refused(source):
    with pytest.raises(ProtocolError, match="round in a circle"):
        Schema(source, strict=True)


def test_a_broken_definition_that_nothing_uses_matters_only_if_strict():
    source = TEXT | {"$defs": {"unused": {"$ref": "#/nowhere"}}}
    assert Schema(source).flaw(1)
    with pytest.raises(ProtocolError, match="leads nowhere"):
        Schema(source, strict=True)


def test_without_the_library_all_but_patterns_are_checked(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema_rs", None)
    schema = Schema({"items": TEXT | {"pattern": "a"}})
    assert schema.flaw([]) is None
    assert schema.flaw([1]) == 'at /0: 1 is not of type "string"'
    with pytest.raises(ProtocolError, match="jsonschema-rs, which is not installed"):
        schema.flaw(["a"])


def test_a_schema_can_be_walked_by_public_names():
    source = D7 | {"properties": {"default": TEXT | {"default": {"a": 1}}, "b": {"$ref": "#/properties/default"}}}
    root = Schema(source).normalized()
    assert follow_ref(root, root["properties"]["b"]["$ref"]) == source["properties"]["default"]
    assert follow_ref(root, "#/nowhere") is follow_ref(root, "other.json") is None
    assert map_subschemas(source, lambda inner: True) == D7 | {"properties": {"default": True, "b": True}}
    assert map_subschemas(source["properties"]["default"], lambda inner: True) == source["properties"]["default"]
