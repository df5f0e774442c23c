"""No tool or result makes a provider refuse the request, and what is done about that loses as little as it can."""

import json
import struct
from base64 import b64encode

import jsonschema
import pytest
from hypothesis import example, given, strategies as st

from sansmcp.providers import (
    AnthropicTools,
    GeminiTools,
    ImageLimit,
    Media,
    OpenAIChatTools,
    OpenAIResponsesTools,
    Toolbox,
    ToolCall,
    model_content,
    plain_schema,
)
from sansmcp.types import CallToolResult, ImageContent
from tests.providers import rules, schemas
from tests.providers.test_definitions import NULL, NUMBER, TEXT, TREE, gemini, record, strict, tool

FORMATS = [AnthropicTools, GeminiTools, OpenAIChatTools, OpenAIResponsesTools]
OBJECT, LIST = {"type": "object"}, {"type": "array"}
NOT_A = {"type": "string", "pattern": "^(?!a)"}


def offered(schema):
    return Toolbox([tool(schema)]).tools[0].input_schema


@given(schemas.input_schemas, st.lists(schemas.values, min_size=6, max_size=6))
@example(record(x={"not": NOT_A}), ["a"])
@example(record(x={"not": record(a=False)}), [{"a": 1}])
@example(record(x={"oneOf": [NOT_A, TEXT]}), ["a"])
@example(record(x={"if": {"$ref": "#/$defs/D"}, "then": NUMBER}) | {"$defs": {"D": NOT_A}}, ["a"])
@example(record(x={"contains": NOT_A, "maxContains": 1}), [["a", "b"]])
@example(record(x={"patternProperties": {"^(?!a)": TEXT}, "additionalProperties": False}), [{"b": ""}])
@example(record(x={"allOf": [{"patternProperties": {"^(?!a)": {}}}], "unevaluatedProperties": False}), [{"b": ""}])
def test_any_schema_is_taken_by_each_provider_and_forbids_no_valid_call(schema, values):
    common = offered(schema)
    forms = {rules.check_gemini: gemini(schema), rules.check_plain: plain_schema(common)}
    for check, form in (forms | {rules.check_strict: strict(schema)}).items():
        if form is not None:
            check(form)
            rules.check_any("t", form)
    rules.check_any("t", common)
    valid = [{"x": each} for each in values if jsonschema.Draft202012Validator(schema).is_valid({"x": each})]
    for form in common, *forms.values():
        assert all(map(jsonschema.Draft202012Validator(form).is_valid, valid)), form


@pytest.mark.parametrize("pattern", schemas.PLAIN_PATTERNS + schemas.ODD_PATTERNS)
def test_a_pattern_is_kept_if_every_engine_has_its_syntax(pattern):
    told = {"description": f"(pattern: {json.dumps(pattern)})"}
    expected = {"pattern": pattern} if pattern in schemas.PLAIN_PATTERNS else told
    assert offered(record(a=TEXT | {"pattern": pattern}))["properties"]["a"] == TEXT | expected


@pytest.mark.parametrize(
    ("given", "kind", "words", "refused"),
    [
        ({"enum": ["\n", '"']}, TEXT, r'(enum: ["\n", "\""])', "x"),
        ({"const": "\t"}, TEXT, r'(const: "\t")', "x"),
        (NUMBER | {"maximum": 2**63 - 1}, NUMBER, "(maximum: 9223372036854775807)", 2**64),
        (NUMBER | {"default": float("inf")}, NUMBER, "(default: Infinity)", "x"),
        (NUMBER | {"examples": [float("nan")]}, NUMBER, "(examples: [NaN])", "x"),
    ],
)
def test_a_value_in_words_is_still_checked_and_the_tool_still_strict(given, kind, words, refused):
    schema = record("a", a=given)
    assert offered(schema)["properties"] == strict(schema)["properties"] == {"a": kind | {"description": words}}
    assert Toolbox([tool(schema)]).call("t", {"a": refused}).problem


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("description", [None, "", " \n"])
def test_a_missing_description_is_left_out(kind, description):
    assert "description" not in json.dumps(kind([tool(record(a=TEXT), description=description)]).definitions)


STRAYS = [{"required": False}, {"minLength": "1"}, {"enum": "a"}, {"items": 3}, {"anyOf": {}}, {"minimum": True}]
STRAYS += [{"$ref": "#/nowhere"}, {"$ref": "https://example.com/other.json"}, {"properties": "none"}]


@given(schemas.input_schemas, st.sampled_from(STRAYS))
def test_a_stray_keyword_costs_only_itself(schema, stray):
    def beside(other):
        return schema | {"properties": schema["properties"] | {"other": other}}

    assert offered(beside(TEXT | stray)) == offered(beside(TEXT))


@pytest.mark.parametrize("stray", [{"$schema": "http://json-schema.org/draft-03/schema#"}, {"required": True}])
def test_the_rest_is_still_offered_and_checked(stray):
    schema = {"type": "object", "properties": {"order": record(by={"enum": ["new", "old"]})}}
    assert strict(schema | stray) == strict(schema)
    assert "/order/by" in Toolbox([tool(schema | stray)]).call("t", {"order": {"by": "size"}}).problem


def test_a_plain_schema_has_a_copy_for_each_reference_within_bounds():
    top = plain_schema(offered(TREE))["properties"]["top"]
    assert top["properties"]["name"] == TEXT and top["properties"]["kids"]["items"]["type"] == "object"
    steps = {f"d{n}": record(**{key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"}) for n in range(60)}
    plain = plain_schema(offered(record(a={"$ref": "#/$defs/d0"}) | {"$defs": steps | {"d60": TEXT}}))
    assert 1000 < len(json.dumps(plain)) < 200_000


CHOICE = {"oneOf": [record(kind={"const": "raw"}, body=TEXT), record(kind={"const": "json"}, body=OBJECT)]}


@pytest.mark.parametrize(
    ("schema", "written", "sent"),
    [
        (OBJECT, ' {"a": "[1]"}', {"a": "[1]"}),
        ({"anyOf": [LIST, NULL]}, "[1]", [1]),
        ({"allOf": [OBJECT, {"description": "A"}]}, "{}", {}),
        (LIST | {"items": OBJECT}, '["{}"]', [{}]),
        (LIST | {"prefixItems": [TEXT], "items": LIST}, ["[]", "[]"], ["[]", []]),
        (OBJECT | {"additionalProperties": LIST}, {"k": "[]"}, {"k": []}),
        (CHOICE, {"kind": "json", "body": "{}"}, {"kind": "json", "body": {}}),
        (CHOICE, {"kind": "raw", "body": "{}"}, None),
        ({"anyOf": [record(b=OBJECT), OBJECT]}, {"b": "{}"}, None),
        ({"type": ["object", "string"]}, "{}", None),
        ({}, "{}", None),
        (OBJECT, "[]", None),
        (OBJECT, '{"cut": ', None),
        (NUMBER, "1", None),
    ],
)
def test_json_text_is_read_only_where_no_string_may_stand(schema, written, sent):
    call = Toolbox([tool(record(a=schema))]).call("t", {"a": written})
    assert call.arguments == {"a": written if sent is None else sent}
    assert sent is None or call.problem is None


def test_arguments_that_were_encoded_twice_are_read_and_keep_their_digits():
    call = Toolbox([tool(record(a=LIST))]).call("t", json.dumps('{"a": "[0.12345678901234567890123]"}'))
    assert call.problem is None and call.arguments["a"][0].digits == "0.12345678901234567890123"


@given(schemas.input_schemas, schemas.values, st.booleans())
def test_a_valid_call_is_never_changed(schema, value, is_inside):
    written = {"x": {"a": json.dumps(value)} if is_inside else json.dumps(value)}
    if jsonschema.Draft202012Validator(schema).is_valid(written):
        call = Toolbox([tool(schema)]).call("t", written)
        assert (call.arguments, call.problem) == (written, None)


def jpeg(width, height):
    def frame(*size):
        return b"\xff\xc2" + struct.pack(">HBHH", 7, 8, *size)

    thumbnail = b"\xff\xe1" + struct.pack(">H", 11) + frame(1, 1)
    return b"\xff\xd8" + thumbnail + b"\xff\xc4\x00\x02\xff" + frame(height, width)


HEADERS = [
    lambda *size: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", *size),
    lambda *size: b"GIF89a" + struct.pack("<HH", *size),
    jpeg,
    lambda *size: b"RIFF\0\0\0\0WEBPVP8 \0\0\0\0\0\0\0\x9d\x01\x2a" + struct.pack("<HH", *size),
    lambda w, h: b"RIFF\0\0\0\0WEBPVP8L\0\0\0\0\x2f" + struct.pack("<I", w - 1 | h - 1 << 14 | 1 << 28),
    lambda *size: b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + b"".join((n - 1).to_bytes(3, "little") for n in size),
]
SIDES = st.integers(1, 16383) | st.sampled_from([1, 8000, 8001])


def picture(data):
    return CallToolResult(content=[ImageContent(data=b64encode(data).decode(), mime_type="image/png")])


@given(st.sampled_from(HEADERS), SIDES, SIDES)
def test_an_image_is_held_to_each_providers_pixels(header, width, height):
    result = picture(header(width, height))
    patches = -(-width // 32) * -(-height // 32)
    for kind, fits in (AnthropicTools, max(width, height) <= 8000), (OpenAIResponsesTools, patches <= 30_000):
        sent = json.dumps(kind([]).messages([ToolCall("1", "t", {}, "t")], [result]))
        assert (result.content[0].data in sent, f"{width:,} by {height:,} pixels" in sent) == (fits, not fits)


@given(st.sampled_from(HEADERS), st.integers(0, 30), st.binary(max_size=20))
def test_a_damaged_header_raises_nothing(header, kept, rest):
    assert len(model_content(picture(header(9000, 9000)[:kept] + rest))) == 1


@pytest.mark.parametrize("header", HEADERS)
def test_an_image_that_ends_inside_its_header_is_not_sent(header):
    whole, media = header(10, 10), {f"image/{kind}": 100 for kind in ("png", "gif", "jpeg", "webp")}
    given = [model_content(picture(whole[:n]), media)[0] for n in range(len(whole) + 1)]
    assert [each.data for each in given if isinstance(each, Media)] == [whole]


@pytest.mark.parametrize(
    ("sides", "padding", "sent"),
    [
        ([2001] * 20, 0, range(20)),
        ([2001] + [2000] * 21, 0, range(1, 22)),
        ([2000] * 21 + [2001], 0, range(2, 22)),
        ([10] * 101, 0, range(1, 101)),
        ([10] * 7, 3_400_000, range(1, 7)),
    ],
)
def test_a_conversation_keeps_the_latest_images_that_one_request_to_anthropic_takes(sides, padding, sent):
    tools, messages = AnthropicTools([]), [{"role": "user", "content": "Go"}]
    for side in sides:
        messages += tools.messages([ToolCall("1", "t", {}, "t")], [picture(HEADERS[0](1, side) + bytes(padding))])

    def images_in(messages):
        return [n for n, each in enumerate(messages[1:]) if each["content"][0]["content"][0]["type"] == "image"]

    assert images_in(tools.fitted(messages)) == list(sent) and len(images_in(messages)) == len(sides)


def test_the_hosts_own_limits():
    def is_shown(side, limit):
        return isinstance(model_content(picture(HEADERS[0](side, 1)), {"image/png": limit})[0], Media)

    assert is_shown(8000, 100) and not is_shown(8001, 100) and not is_shown(0, 100)
    assert is_shown(2000, ImageLimit(100, max_side=2000)) and not is_shown(2001, ImageLimit(100, max_side=2000))
