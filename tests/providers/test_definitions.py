"""Tools reach each provider in a form that it takes, and what the model writes for that form fits the tool again."""

import copy
import json

import jsonschema
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis_jsonschema import from_schema

from sansmcp import UsageError
from sansmcp.providers import AnthropicTools, Budget, GeminiTools, OpenAIChatTools, OpenAIResponsesTools, Toolbox
from sansmcp.types import ListToolsResult, Tool
from tests.providers import rules

WHOLE = Budget(definitions=None)  # some of the schemas here are past the default by themselves
TEXT, NUMBER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tool(schema, name="t", **fields):
    return Tool(name=name, input_schema=schema, **fields)


def strict(schema):
    [definition] = OpenAIResponsesTools([tool(schema)], strict=True, budget=WHOLE).definitions
    return definition["parameters"] if definition["strict"] else None


def gemini(schema):
    return GeminiTools([tool(schema)], budget=WHOLE).definitions[0]["function_declarations"][0][
        "parameters_json_schema"
    ]


def nested(levels):
    return record("a", a=nested(levels - 1)) if levels else TEXT


NODE = {"$ref": "#/$defs/Node"}
TREE = record("top", top=NODE) | {"$defs": {"Node": record("kids", name=TEXT, kids={"type": "array", "items": NODE})}}
CAT = record("kind", "age", kind={"const": "cat"}, age={"type": ["integer", "null"]})
DOG = record("kind", kind={"const": "dog"}, age=NUMBER)
STRICT = {
    "no arguments": {"type": "object"},
    "optional": record("a", a=TEXT, b=NUMBER | {"default": 3}, c={"enum": ["x", "y"]}),
    "in a list": record(rows={"type": "array", "items": record("a", a=TEXT, b=TEXT)}),
    "null by default": record(a={"anyOf": [record(b=TEXT), NULL], "default": None}),
    "a union": record("pet", pet={"oneOf": [CAT, DOG]}),
    "a described reference": record(a=NODE | {"description": "A"}) | {"$defs": {"Node": record(b=TEXT)}},
    "a wrapped reference": record(a={"allOf": [NODE], "title": "A"}) | {"$defs": {"Node": record(b=TEXT)}},
    "a reference at the top": {"type": "object", **NODE, "$defs": {"Node": record("a", a=TEXT, b=TEXT)}},
    "all of at the top": {"type": "object", "allOf": [record("a", a=TEXT), record(b=TEXT)]},
    "a tree": TREE,
    "itself": record(**{"$next": {"$ref": "#"}, "a": TEXT}),
    "names like keywords": record("type", type=TEXT, default=TEXT, properties=record(required=TEXT)),
    "odd names": record("ids[]", **{"ids[]": TEXT, "$filter": TEXT, "größe": NUMBER}),
    "draft 4": record(a=NUMBER | {"minimum": 0, "exclusiveMinimum": True}),
    "a forbidden name": record(a=False, b=TEXT),
    "ten levels": nested(10),
}
NOT_STRICT = {
    "a map": record(a={"type": "object", "additionalProperties": TEXT}),
    "a map at the top": {"type": "object", "additionalProperties": True},
    "any object": record(a={"type": "object"}),
    "any value": record(a={"description": "anything"}),
    "true": record(a=True),
    "any list": record(a={"type": "array"}),
    "a tuple": record(a={"type": "array", "prefixItems": [TEXT, NUMBER]}),
    "all of": record(a={"allOf": [record(b=TEXT), record(c=TEXT)]}),
    "a reference and a union": record(a=NODE | {"anyOf": [record("b"), record("c")]}) | {"$defs": {"Node": record()}},
    "a condition": record(a=TEXT) | {"if": record("a"), "then": record("b", b=TEXT)},
    "required and undeclared": record("b", a=TEXT),
    "null or silence": record(due={"type": ["string", "null"]}),
    "an enum of lists": record(a={"enum": [[1], [2]]}),
    "patterns": record() | {"patternProperties": {"^x": TEXT}, "additionalProperties": False},
    "a lost reference, so it may lack arguments": {"type": "object", "$ref": "#/$defs/missing"},
    "eleven levels": nested(11),
    "many properties": record(**{f"p{n}": TEXT for n in range(5001)}),
    "many enum values": record(a={"enum": list(range(1001))}),
    "a long enum": record(a={"enum": [f"{n:060}" for n in range(251)]}),
    "long values": record(a={"enum": ["x" * 120_001]}),
}


@pytest.mark.parametrize("case", STRICT | NOT_STRICT)
def test_each_provider_gets_a_schema_by_its_rules(case):
    schema = (STRICT | NOT_STRICT)[case]
    before = copy.deepcopy(schema)
    [plain] = AnthropicTools([tool(schema)], budget=WHOLE).definitions
    for each in filter(None, (plain["input_schema"], gemini(schema), strict(schema))):
        rules.check_any("t", each)
        if len(each["properties"]) < 100:
            jsonschema.Draft202012Validator.check_schema(each)
    rules.check_gemini(gemini(schema))
    [offered] = OpenAIChatTools([tool(schema)], strict=True, budget=WHOLE).definitions
    assert offered["function"]["strict"] is (case in STRICT)
    if case in STRICT:
        rules.check_strict(offered["function"]["parameters"])
    else:
        assert offered["function"]["parameters"] == plain["input_schema"]
    assert schema == before


@pytest.mark.parametrize("case", [case for case in STRICT if case not in ("a tree", "itself")])  # those have no end
@settings(max_examples=15)
@given(data=st.data())
def test_whatever_strict_mode_lets_a_model_write_fits_the_tool(case, data):
    written = data.draw(from_schema(strict(STRICT[case])))
    assert OpenAIResponsesTools([tool(STRICT[case])], strict=True).call("t", json.dumps(written)).problem is None


@pytest.mark.parametrize(
    ("case", "written", "sent"),
    [
        ("optional", {"a": "", "b": None, "c": None}, {"a": ""}),
        ("optional", {"a": "", "b": 0, "c": "x"}, {"a": "", "b": 0, "c": "x"}),
        ("in a list", {"rows": [{"a": "1", "b": None}]}, {"rows": [{"a": "1"}]}),
        ("null by default", {"a": None}, {"a": None}),
        ("null by default", {"a": {"b": None}}, {"a": {}}),
        ("a union", {"pet": {"kind": "cat", "age": None}}, {"pet": {"kind": "cat", "age": None}}),
        ("a union", {"pet": {"kind": "dog", "age": None}}, {"pet": {"kind": "dog"}}),
        ("a tree", {"top": {"name": None, "kids": [{"name": None, "kids": []}]}}, {"top": {"kids": [{"kids": []}]}}),
        ("itself", {"next_890e5b7783ff": {"$next": None, "a": "x"}, "a": None}, {"$next": {"a": "x"}}),
        ("null or silence", {"due": None}, {"due": None}),
        ("any object", {"a": {"b": None}}, {"a": {"b": None}}),
    ],
)
def test_only_the_added_nulls_are_removed(case, written, sent):
    schema = (STRICT | NOT_STRICT)[case]
    if case in STRICT:
        jsonschema.validate(written, strict(schema))
    call = OpenAIResponsesTools([tool(schema)], strict=True).call("t", written)
    assert (call.arguments, call.problem) == (sent, None)


@pytest.mark.parametrize(
    "kind", [Toolbox, AnthropicTools, GeminiTools, OpenAIChatTools, lambda tools: OpenAIChatTools(tools, strict=True)]
)
def test_a_null_that_was_not_offered_is_removed_only_for_a_tool_that_reads(kind):
    schema = record(where=record(status=TEXT, owner=TEXT), free={"type": "object"})  # which cannot be strict
    written = {"where": {"status": "done", "owner": None}}
    call = kind([tool(schema)]).call("t", written)
    assert call.arguments == written and "at /where/owner: null is not" in call.problem and "left out" in call.problem
    call = kind([tool(schema, annotations={"readOnlyHint": True})]).call("t", written)
    assert (call.arguments, call.problem) == ({"where": {"status": "done"}}, None)


def test_a_rule_that_is_not_taken_is_told_and_still_checked():
    schema = record("a", a=TEXT | {"description": "Where", "minLength": 2, "format": "uri", "pattern": "^(?!x)"})
    assert strict(schema)["properties"]["a"] == TEXT | {
        "description": 'Where (pattern: "^(?!x)") (minLength: 2, format: "uri")'
    }
    assert gemini(schema)["properties"]["a"]["description"] == 'Where (pattern: "^(?!x)") (minLength: 2)'
    assert "do not fit" in Toolbox([tool(schema)]).call("t", {"a": "xy"}).problem


def test_a_choice_at_the_top_becomes_one_object():
    choice = {"type": "object", "anyOf": [record("id", id=NUMBER), record("slug", slug=TEXT)]}
    toolbox = OpenAIChatTools([tool(choice)], strict=True)
    schema = toolbox.tools[0].input_schema
    assert schema["properties"] == {"id": NUMBER, "slug": TEXT}
    assert "required" not in schema and "anyOf" in schema["description"]
    assert toolbox.call("t", {"id": None, "slug": "a"}).arguments == {"slug": "a"}
    assert toolbox.call("t", {}).problem


def test_gemini_gets_no_circle_through_a_required_property():
    [node] = gemini(TREE)["$defs"].values()
    assert node["required"] == [] and node["description"] == '(required: ["kids"])'


def test_a_schema_past_the_limits_leaves_an_outline():
    toolbox = Toolbox([tool(record("a", a={"allOf": [nested(40)], "description": "A"}, b=TEXT))])
    assert toolbox.tools[0].input_schema == record("a", a={"description": "A"}, b=TEXT) | {"additionalProperties": True}
    assert toolbox.call("t", {"a": 1}).problem is None


def test_half_an_emoji_does_not_keep_a_request_from_being_encoded():
    cut = {"description": "Fun \ud83d"}
    [definition] = AnthropicTools([tool(record(a=TEXT | cut), **cut)]).definitions
    assert definition["description"] == definition["input_schema"]["properties"]["a"]["description"] == "Fun ?"


def test_references_that_fan_out_cost_no_more_than_their_text():
    steps = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"} for _ in "ab"]} for n in range(60)}
    schema = record(a={"$ref": "#/$defs/d0"}) | {"$defs": steps | {"d60": TEXT}}
    assert len(json.dumps(strict(schema))) < 2 * len(json.dumps(schema))
    assert OpenAIChatTools([tool(schema)], strict=True).call("t", {"a": None}).arguments == {}


@given(st.lists(st.text(max_size=80) | st.sampled_from(["a.b", "a_b", "a b", "1a", "a" * 65]), unique=True, max_size=6))
def test_any_name_is_accepted_and_leads_back(names):
    toolbox = Toolbox(tool(record(), name) for name in names)
    for each in toolbox.tools:
        rules.check_any(each.name, each.input_schema)
    assert [toolbox.call(each.name, {}).name for each in toolbox.tools] == names


def test_names_stay_as_stored_conversations_have_them():
    names = ["files__read-file", "fs.read", "1password__get"]
    assert [each.name for each in Toolbox(tool(record(), name) for name in names).tools] == [
        "files__read-file",
        "fs_read_6aacb1df9507",
        "_1password_get_25faff368df4",
    ]


@pytest.mark.parametrize(
    ("ui", "is_offered"),
    [({}, True), ("odd", True), ({"visibility": ["app", "model"]}, True)]
    + [({"visibility": each}, False) for each in (["app"], [], "app")],
)
def test_a_tool_for_an_app_alone_is_neither_offered_nor_callable(ui, is_offered):
    for kind in AnthropicTools, OpenAIResponsesTools, OpenAIChatTools, GeminiTools:
        tools = kind([tool(record(), meta={"ui": ui})])
        assert len(tools.definitions) == is_offered
        assert tools.call("t", {}).problem == (None if is_offered else "There is no tool 't'.")


def test_tools_may_be_plain_json_and_the_first_of_a_name_stays():
    listed = [{"name": "t", "title": title, "inputSchema": {"type": "object"}} for title in ("First", "Second")]
    assert [each["description"] for each in AnthropicTools(listed).definitions] == ["First"]
    with pytest.raises(UsageError, match="list of tools"):
        Toolbox(ListToolsResult(tools=[]))
