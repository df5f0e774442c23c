import re
from typing import Any, Literal, get_args

import pytest
from hypothesis import given, settings, strategies as st

from sansmcp_core import models as m
from sansmcp_core.models.codec import ShapeError, departures, fields_of, shapes, structure, unstructure
from sansmcp_core.models.codec.rules import by_either_name
from sansmcp_core.protocol.errors import UnsupportedError, UsageError
from sansmcp_core.protocol.revisions import REVISIONS

A, B, C, D, E = REVISIONS
TEXT = {"type": "text", "text": "hi"}
AUDIO = {"type": "audio", "data": "", "mimeType": "audio/wav"}
TOOL_USE = {"type": "tool_use", "id": "1", "name": "a", "input": {}}


def sampled(content):
    return m.CreateMessageResult(role="assistant", model="m", content=content)


@pytest.mark.parametrize(
    ("raw", "shape", "message"),
    [
        (None, m.CallToolResult, "expected an object, got null"),
        ({}, m.CallToolResult, "content: missing"),
        ({"content": [], "isError": "false"}, m.CallToolResult, 'isError: expected true or false, got "false"'),
        ({"content": [TEXT, TEXT | {"text": 42}]}, m.CallToolResult, "content[1].text: expected a string, got 42"),
        ({"content": [{"text": "a"}]}, m.CallToolResult, "content[0].type: missing"),
        ({"content": "hi"}, m.CallToolResult, 'content: expected an array, got "hi"'),
        ({"name": "x", "inputSchema": "none"}, m.Tool, 'inputSchema: expected an object, got "none"'),
        ({"name": None, "inputSchema": {}}, m.Tool, "name: expected a string, got null"),
        ({"code": True, "message": ""}, m.ErrorData, "code: expected an integer, got true"),
        ({"code": 1.5, "message": ""}, m.ErrorData, "code: expected an integer, got 1.5"),
        ({"action": "ok"}, m.ElicitResult, 'action: expected "accept" or "decline" or "cancel", got "ok"'),
        ({"mode": "voice"}, m.ElicitRequestParams, 'mode: expected "form" or "url", got "voice"'),
    ],
)
def test_a_wrong_shape_is_named_with_its_path(raw, shape, message):
    with pytest.raises(ShapeError, match=f"^{re.escape(message)}$"):
        structure(raw, shape)
    assert departures(raw, shape, E) == [message]


def test_a_peers_text_stays_short_and_on_one_line():
    with pytest.raises(ShapeError) as caught:
        structure({"inputRequests": {"a\nb" * 999: "c\nd" * 999}}, m.InputRequiredResult)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    ("raw", "shape", "revision", "read", "departure"),
    [
        ({"tools": None}, m.ListToolsResult, D, {"tools": []}, "tools: expected an array, got null"),
        ({"tools": [], "nextCursor": None}, m.ListToolsResult, D, {"next_cursor": None}, "nextCursor: expected"),
        ({"code": 1.0, "message": ""}, m.ErrorData, D, {"code": 1}, "code: an integer written as 1.0"),
        ({"content": []}, m.CallToolResult, E, {"result_type": "complete"}, "resultType: missing"),
        ({"structuredContent": {}}, m.CallToolResult, D, {"content": []}, "content: missing"),
        ({"content": [], "structuredContent": 1}, m.CallToolResult, D, {"structured_content": 1}, "such a value"),
        ({"content": [AUDIO]}, m.CallToolResult, A, {}, 'content[0]: 2024-11-05 does not have content of type "audio"'),
        ({"content": [{"type": "chart"}]}, m.CallToolResult, D, {}, 'content of type "chart"'),
        ({"role": "system", "content": TEXT}, m.PromptMessage, D, {"role": "system"}, 'got "system"'),
        ({"role": "user", "content": [TEXT]}, m.SamplingMessage, C, {}, "does not have an array here"),
        ({"name": "a", "title": "A"}, m.Prompt, B, {"title": "A"}, "title: 2025-03-26 does not have this field"),
        ({"uri": "a:b"}, m.TextResourceContents | m.BlobResourceContents, D, {"text": ""}, "text: missing"),
    ],
)
def test_what_is_tolerated_is_kept_and_reported(raw, shape, revision, read, departure):
    value = structure(raw, shape)
    assert repr({name: getattr(value, name) for name in read}) == repr(read)
    assert value.to_wire() == raw
    (found,) = departures(raw, shape, revision)
    assert departure in found


def test_unknown_content_sits_beside_the_known():
    chart, text = structure({"content": [{"type": "chart", "x": 1}, TEXT]}, m.CallToolResult).content
    assert (type(chart), chart.type, chart.extra) == (m.UnknownContent, "chart", {"x": 1})
    assert text == m.TextContent(text="hi")


def test_unknown_fields_are_no_departure():
    assert departures(TEXT | {"vendor": 1}, m.TextContent, A) == []


def test_free_form_json_is_not_copied():
    raw = {"name": "a", "inputSchema": {"type": "object"}, "_meta": {}}
    tool = structure(raw, m.Tool)
    assert tool.input_schema is raw["inputSchema"]
    assert tool.meta is raw["_meta"]


def test_one_task_model_serves_both_designs():
    assert structure({"taskId": "1", "status": "working", "ttl": None, "pollInterval": 5}, m.Task).poll_interval == 5
    task = structure({"taskId": "1", "status": "completed", "ttlMs": 9, "result": {"content": []}}, m.Task)
    assert (task.ttl_ms, task.result, task.extra) == (9, {"content": []}, {})


@pytest.mark.parametrize(
    ("value", "revision", "sent"),
    [
        (m.Implementation(name="a", version="1", title="A", icons=[{"src": "a:b"}]), B, {"name": "a", "version": "1"}),
        (m.ClientCapabilities(elicitation={}, roots={"list_changed": True}), B, {"roots": {"listChanged": True}}),
        (m.ClientCapabilities(roots={"listChanged": True}), E, {"roots": {}}),
        (m.EmptyResult(result_type="complete"), D, {}),
        (m.ListToolsResult(tools=[]), E, {"tools": [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}),
        (m.ListToolsResult.from_wire({"tools": None, "nextCursor": None}), D, {"tools": []}),
        (m.CallToolResult(content=(TEXT,), structured_content=[1]), D, {"content": [TEXT]}),
        (m.CallToolRequestParams(name="a", vendor=1), E, {"name": "a", "vendor": 1}),
        (m.ElicitResult(action="accept", content={"a": 1.5}), E, {"action": "accept", "content": {"a": 1.5}}),
        (
            sampled({"type": "audio", "data": "", "mime_type": "audio/wav"}),
            B,
            {"role": "assistant", "model": "m", "content": AUDIO},
        ),
    ],
)
def test_sending_fits_the_revision(value, revision, sent):
    assert unstructure(value, revision) == sent


@pytest.mark.parametrize(
    ("value", "revision", "named"),
    [
        (sampled(AUDIO), A, '"audio"'),
        (sampled([TEXT]), C, "an array"),
        (sampled(TOOL_USE), C, '"tool_use"'),
        (sampled(m.UnknownContent(type="chart")), E, '"chart"'),
        (m.CallToolRequestParams(name="a", request_state="s"), D, "requestState"),
        (m.CallToolRequestParams(name="a", task={}), E, "task"),
        (m.CallToolResult(structured_content={"a": 1}), B, "structuredContent"),
        (m.ElicitRequestURLParams(message="", url="https://example.com"), C, '"url"'),
        (m.ElicitResult(action="accept", content={"a": ["b"]}), C, "content.a"),
        (m.InputRequiredResult(request_state="s"), D, "input_required"),
    ],
)
def test_what_a_revision_cannot_carry_is_refused(value, revision, named):
    with pytest.raises(UnsupportedError) as caught:
        unstructure(value, revision)
    assert named in str(caught.value)
    assert revision in str(caught.value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (m.CallToolRequestParams(name=1), "CallToolRequestParams.name: expected a string, got 1"),
        (m.CallToolRequestParams(name=None), "name: expected a string, got null"),
        (m.CallToolRequestParams(name="a", arguments=[1]), "arguments: expected an object, got an array"),
        (m.GetPromptRequestParams(name="a", arguments={"n": 1}), "arguments.n: expected a string, got 1"),
        (m.SetLevelRequestParams(level="loud"), 'got "loud"'),
        (m.ErrorData(code=True, message=""), "code: expected an integer, got true"),
        (sampled({"type": "text"}), "content.text: missing"),
        (sampled(m.Root(uri="a:b")), "got Root"),
        (m.ListRootsResult(roots=["a:b"]), 'roots[0]: expected Root or a dict, got "a:b"'),
        (m.ElicitRequestURLParams(message="", url=""), "elicitationId: protocol revision 2025-11-25 requires it"),
    ],
)
def test_a_callers_mistake_is_a_usage_error(value, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        unstructure(value, D)


SHAPES = [shape for name in m.__all__ if shapes.is_model(shape := getattr(m, name)) or shapes.is_union(shape)]
ODD = [None, True, 0, 2**70, 1.0, 1.5, float("inf"), "", "text", "\ud800\n", [], [None], [[]], {}, {"type": []}]


def nearly(shape, random, depth=0):
    """JSON that mostly fits, since wholly random JSON never gets past the first key."""
    if shape is Any or depth > 8 or random.random() < 0.04:
        return random.choice(ODD)
    if shapes.is_union(shape):
        return nearly(random.choice(list(shapes.members(shape))), random, depth)
    if shapes.is_literal(shape):
        return random.choice(get_args(shape))
    if shapes.is_model(shape):
        fields = [each for each in fields_of(shape).values() if random.random() < (0.97 if each.required else 0.4)]
        return {field.key: nearly(field.type, random, depth + 1) for field in fields}
    if shapes.is_list(shape) or shapes.is_dict(shape):
        items = [nearly(shapes.item_of(shape), random, depth + 1) for _ in range(random.randrange(3))]
        return items if shapes.is_list(shape) else dict(zip("ab", items, strict=False))
    return shape()


def check(raw, shape, revision):
    found = departures(raw, shape, revision)
    assert all(line.isprintable() for line in found)
    try:
        value = structure(raw, shape)
    except ShapeError:
        assert found
        return
    assert unstructure(value, as_type=shape) == raw
    try:
        sent = unstructure(value, revision, as_type=shape)
    except (UsageError, UnsupportedError):
        assert found
    else:
        assert departures(sent, shape, revision) == []
        assert found or sent == raw


NAMES = {name for shape in SHAPES if shapes.is_model(shape) for name in by_either_name(shape)}
KEYS = st.sampled_from(sorted(NAMES | {"extra", "_nulls"}))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(JSON, st.sampled_from(REVISIONS))
def test_arbitrary_json_is_refused_with_shape_error_or_kept_whole(raw, revision):
    for shape in SHAPES:
        check(raw, shape, revision)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.randoms(use_true_random=True), st.sampled_from(REVISIONS))
def test_nearly_right_json_is_refused_with_shape_error_or_kept_whole(random, revision):
    for shape in SHAPES:
        check(nearly(shape, random), shape, revision)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (m.ListRootsResult(roots="a"), "roots: expected an array"),
        (m.GetPromptRequestParams(name="a", arguments=[]), "arguments: expected an object"),
        (m.GetPromptRequestParams(name="a", arguments={1: "a"}), "expected keys that are strings"),
        (m.Annotations(audience=["system"]), 'audience[0]: expected "user" or "assistant"'),
        (m.ElicitRequestURLParams(message="", url="a:b"), f"elicitationId: protocol revision {D} requires it"),
    ],
)
def test_a_wrong_container_choice_or_gap_is_refused_for_sending(value, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        unstructure(value, D)


def test_an_extension_s_model_may_have_null_and_anything_in_its_unions():
    @m.model
    class Loose(m.Model):
        items: list[int | None]
        either: list[Literal["all"] | int | Any]

    raw = {"items": [1, None], "either": ["all", 2, "other"]}
    assert unstructure(structure(raw, Loose), E) == raw


def test_a_subclass_is_written_with_its_own_fields():
    link = m.ResourceLink(uri="a:b", name="b")
    assert unstructure(link, as_type=m.Resource) == {"uri": "a:b", "name": "b", "type": "resource_link"}


def test_a_required_field_that_may_be_null_is_filled_with_null():
    task = m.Task(task_id="1", status="working", created_at="now", last_updated_at="now")
    assert unstructure(task, "2025-11-25")["ttl"] is None


def test_a_value_that_a_revision_lacks_is_told_from_a_field_that_it_lacks():
    result = m.CallToolResult(structured_content=[1])
    for revision, words in (("2025-03-26", "this field"), ("2025-06-18", "such a value here")):
        with pytest.raises(UnsupportedError, match=words):
            unstructure(result, revision)
