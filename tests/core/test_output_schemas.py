"""Tools' results against their output schemas."""

import sys
from copy import deepcopy

import pytest

from sansmcp_core import LimitError, Limits, ProtocolError, ServerError, requests
from sansmcp_core.jsonschema import schema as schemas
from tests.core.wire import SAID, B, D, E, both_eras, connected, failure, tool

COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
GOOD, BAD = ({"content": [], "structuredContent": {"count": count}} for count in (1, "one"))


def listing(schema=COUNT, **more):
    return {"tools": [tool(outputSchema=schema)], **more}


def checking(revision=E, over="messages", **config):
    return connected(revision, over, validate_tool_results=True, **config)


def knowing(schema=COUNT, **config):
    wire = checking(**config)
    wire.submit(requests.list_tools())
    wire.serve("tools/list", listing(schema))
    return wire


def called(wire, result=GOOD, name="t"):
    call = wire.call(name)
    wire.serve("tools/call", result)
    return call


@both_eras
def test_first_calls_share_one_listing_of_every_page_and_later_ones_need_none(revision):
    wire = checking(revision)
    good, bad = wire.call(), wire.call()
    wire.serve("tools/call", GOOD)
    wire.serve("tools/call", BAD)
    wire.serve("tools/list", {"tools": [5], "nextCursor": "1"})
    assert wire.serve("tools/list", listing(nextCursor="1"))["cursor"] == "1"
    assert good.result().structured_content == {"count": 1}
    error = failure(bad, ProtocolError, "tool 't' does not fit its output schema: at /count: \"one\" is not of type")
    assert (error.data, error.may_have_run) == (BAD, True)
    assert called(wire).result()


def test_a_schema_is_compiled_once_however_often_it_is_listed(monkeypatch):
    compiled, read = [], schemas.Reading
    monkeypatch.setattr(schemas, "Reading", lambda schema, *options: compiled.append(schema) or read(schema, *options))
    wire = checking()
    for _ in range(3):
        wire.submit(requests.list_tools())
        wire.serve("tools/list", listing())
        assert called(wire).result()
    assert compiled == [COUNT]


def test_editing_a_listed_schema_leaves_the_check_as_it_was():
    wire = checking()
    listed = wire.submit(requests.list_tools())
    wire.serve("tools/list", listing(deepcopy(COUNT)))
    listed.result().tools[0].output_schema["properties"].clear()
    call = called(wire, BAD)
    wire.serve("tools/list", listing())
    failure(call, ProtocolError, "does not fit its output schema")


def test_a_misfit_lists_again_in_case_the_schema_has_changed():
    wire = knowing()
    call = called(wire, BAD)
    wire.serve("tools/list", listing({"type": "object"}))
    assert call.result().structured_content == {"count": "one"}


def test_a_change_notification_makes_the_next_call_list_again():
    wire = knowing()
    wire.notify("tools/list_changed")
    called(wire)
    wire.take("tools/list")


def test_structured_content_is_required_and_null_is_a_value():
    wire = knowing({"type": "null"})
    assert called(wire, SAID | {"structuredContent": None}).result().has("structured_content")
    call = called(wire, SAID)
    wire.serve("tools/list", listing({"type": "null"}))
    failure(call, ProtocolError, "it has no structured content")


def test_errors_old_revisions_and_the_switch_skip_the_check():
    assert called(knowing(), BAD | {"isError": True}).result().is_error
    assert called(checking(B), BAD).result()
    assert called(connected(D), BAD).result()


@pytest.mark.parametrize(
    ("answer", "warning"),
    [
        (lambda wire: wire.serve("tools/list", {"tools": []}), ""),
        (lambda wire: wire.serve("tools/list", {}), ""),
        (lambda wire: wire.refuse("tools/list"), "could not be listed"),
        (lambda wire: wire.serve("tools/list", {"tools": [], "nextCursor": "1"}), "Limits.max_pages"),
        (lambda wire: wire.wait(10), "timed out"),
    ],
)
def test_a_tool_that_cannot_be_looked_up_does_not_hold_up_the_next_call(answer, warning):
    wire = checking(limits=Limits(max_pages=1))
    call = called(wire)
    answer(wire)
    assert call.result()
    assert warning in wire.warnings()
    wire.unread.clear()
    assert called(wire).result()


@pytest.mark.parametrize("afterwards", [lambda wire: wire.wait(60), lambda wire: wire.notify("tools/list_changed")])
def test_a_listing_that_failed_is_tried_again_later(afterwards):
    wire = checking()
    called(wire)
    wire.refuse("tools/list", -32603)
    afterwards(wire)
    call = called(wire, BAD)
    wire.serve("tools/list", listing())
    failure(call, ProtocolError, "does not fit")


def test_the_listing_names_the_call_that_it_is_for_and_then_lets_it_go():
    wire = checking(over="http")
    call = called(wire)
    [pending] = wire.session._accounts.current.connection.router.pending.values()
    assert pending.call is call
    wire.serve("tools/list", listing())
    assert pending.waiter.parent is None


def test_and_at_once_if_the_failure_was_in_transit():
    wire = checking(over="http")
    call = called(wire)
    wire.http(wire.take("tools/list"), 503)
    assert call.result()
    called(wire)
    wire.take("tools/list")


def test_a_short_timeout_shortens_the_wait_and_never_costs_the_result():
    wire = checking(read_timeout_seconds=1)
    call = called(wire)
    assert wire.until_done(call) == 1
    assert call.result()
    assert "it is slow" in wire.warnings()


def test_a_result_in_hand_is_not_worth_a_new_session():
    wire = checking(D, "http")
    call = wire.call()
    wire.call()
    request = wire.take("tools/call")
    wire.forget_session(wire.take("tools/call"))
    wire.reply(request, GOOD)
    assert call.result()


def test_known_tools_are_bounded():
    wire = knowing(limits=Limits(max_known_tools=1))
    for name in "ab":
        wire.submit(requests.list_tools())
        wire.serve("tools/list", {"tools": [tool(name)]})
    called(wire)
    wire.take("tools/list")


UNUSABLE = [
    ({"type": 5}, "its `type` cannot be 5"),
    ({"$ref": "#/$defs/Screen"}, "leads nowhere"),
    ({"$ref": "#"}, "round in a circle"),
    ({"$schema": "https://schemas.test/a"}, "is not supported"),
    ({"propertyNames": {"pattern": "(a"}}, "is not valid"),
    ({"description": "x" * (1 << 20)}, "Limits.max_schema_bytes"),
    ("none", "not a JSON Schema"),
]


@pytest.mark.parametrize(("schema", "reason"), UNUSABLE, ids=lambda value: "")
def test_an_unusable_schema_gives_one_warning_and_the_tool_runs(schema, reason):
    wire = checking()
    for _ in range(2):
        listed = wire.submit(requests.list_tools())
        wire.serve("tools/list", listing(schema))
        assert len(listed.result().tools) == 1
        assert called(wire, BAD).result().structured_content == {"count": "one"}
    assert wire.warnings().count(reason) == 1


@pytest.mark.parametrize(("schema", "reason"), UNUSABLE[:-1], ids=lambda value: "")
def test_strict_refuses_it_before_the_tool_runs(schema, reason):
    assert failure(knowing(schema, strict=True).call(), (ProtocolError, LimitError), reason).may_have_run is False


@pytest.mark.parametrize(("odd", "reason"), [*UNUSABLE[:3], UNUSABLE[4]], ids=lambda value: "")
def test_one_unusable_keyword_leaves_the_rest_of_the_check(odd, reason):
    wire = knowing(COUNT | odd)
    assert called(wire).result()
    call = called(wire, BAD)
    wire.serve("tools/list", listing(COUNT | odd))
    failure(call, ProtocolError, "does not fit its output schema: at /count")
    assert wire.warnings().count(reason) == 1


def test_an_external_reference_stops_the_tool_if_known_and_else_keeps_its_result():
    external = {"type": 5, "items": {"$ref": "https://schemas.test/a"}}
    call = knowing(external).call()
    assert failure(call, ProtocolError, "validate_tool_results=False skips the check").may_have_run is False
    wire = checking()
    call = called(wire)
    wire.serve("tools/list", listing(external))
    assert failure(call, ProtocolError, "is to another document").data == GOOD


def test_a_result_too_costly_to_check_passes_with_one_warning_and_others_are_still_checked():
    unique, limits = {"uniqueItems": True}, Limits(max_schema_steps=50)
    long = {"content": [], "structuredContent": [*range(100)]}
    wire = knowing(unique, limits=limits)
    assert called(wire, long).result() and called(wire, long).result()
    assert wire.warnings().count("Limits.max_schema_steps") == 1
    call = called(wire, long | {"structuredContent": [1, 1]})
    wire.serve("tools/list", listing(unique))
    failure(call, ProtocolError, "has an item twice")
    call = called(knowing(unique, limits=limits, strict=True), long | {"resultType": "complete"})
    assert failure(call, LimitError, "Limits.max_schema_steps").data["structuredContent"] == long["structuredContent"]


@pytest.mark.parametrize("odd", [{}, {"inputSchema": None}, {"inputSchema": [], "outputSchema": []}])
def test_a_tool_with_no_input_schema_takes_any_object_unless_strict(odd):
    for strict in False, True:
        wire = checking(strict=strict)
        call = wire.submit(requests.list_tools())
        wire.serve("tools/list", {"tools": [{"name": "t", **odd}]})
        if strict:
            failure(call, ProtocolError, "outputSchema" if "outputSchema" in odd else "inputSchema")
        else:
            assert call.result().tools[0].input_schema == {"type": "object"}
            assert called(wire, SAID).result()


# Header marks


def marked(name="Region", kind="string"):
    return tool(inputSchema={"type": "object", "properties": {"region": {"type": kind, "x-mcp-header": name}}})


def test_a_header_mismatch_lists_the_tools_and_sends_once_more():
    wire = connected(E, "http")
    call = wire.call("t", {"region": "eu"})
    assert "mcp-param-region" not in wire.headers(wire.unread[0])
    wire.refuse("tools/call", -32020, status=400)
    wire.serve("tools/list", {"tools": [marked(), {"name": 5}]})
    assert wire.headers(wire.unread[0]).items() >= {"mcp-param-region": "eu", "mcp-name": "t"}.items()
    wire.refuse("tools/call", -32020, status=400)
    assert failure(call, ServerError).code == -32020
    wire.call("other", {"region": "eu"})
    assert "mcp-param-region" not in wire.headers(wire.take("tools/call"))


@pytest.mark.parametrize(("revision", "over", "left"), [(E, "http", 1), (E, "stdio", 2), (D, "http", 2)])
def test_an_invalid_mark_drops_its_tool_only_where_marks_are_used(revision, over, left):
    wire = connected(revision, over)
    call = wire.submit(requests.list_tools())
    wire.serve("tools/list", {"tools": [marked(kind="number"), tool("fine")]})
    assert len(call.result().tools) == left
    assert ("The tool 't' is left out" in wire.warnings()) == (left == 1)
    call = wire.call()
    wire.refuse("tools/call", -32020)
    assert call.done == (revision == D)  # a custom transport may have HTTP behind it


def test_strict_refuses_an_invalid_mark():
    wire = connected(E, "http", strict=True)
    call = wire.submit(requests.list_tools())
    wire.serve("tools/list", {"tools": [marked("two words")]})
    failure(call, ProtocolError, "refused by `strict`")


def test_without_the_library_one_warning_serves_every_tool(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema_rs", None)
    patterned = {"properties": {"count": {"pattern": "^[0-9]+$"}}}
    wire = checking()
    wire.submit(requests.list_tools())
    tools = [
        tool(outputSchema=schema) | {"name": name}
        for name, schema in zip("abc", [patterned] * 2 + [COUNT], strict=True)
    ]
    wire.serve("tools/list", {"tools": tools})
    assert called(wire, BAD, "a").result() and called(wire, BAD, "b").result()
    misfit = called(wire, BAD, "c")
    wire.serve("tools/list", {"tools": tools})
    failure(misfit, ProtocolError, "does not fit its output schema")
    [warning] = wire.warnings().splitlines()
    assert "jsonschema-rs is not installed" in warning
