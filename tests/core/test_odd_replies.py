"""What real servers send: keep what is good, report what is not, and never wait for a reply that has come."""

import json

import pytest

from sansmcp_core import LimitError, Limits, Notified, ProtocolError, Question, ServerError, Warned, models, requests
from tests.core.wire import SAID, TEXT, B, D, E, connected, failure, tool

RESULT = json.dumps(SAID)


def answered(line, request=None, revision=D, **config):
    """ID in `line` stands for the request's."""
    wire = connected(revision, "stdio", **config)
    call = wire.submit(request or requests.call_tool("t"))
    wire.write(line.replace("ID", str(wire.unread.pop()["id"])).encode("latin-1") + b"\n")
    return wire, call


def reply(members):
    return '{"jsonrpc":"2.0","id":ID,' + members + "}"


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        (reply('"result":null'), ProtocolError, '"result":null'),
        (reply('"result":"ok"'), ProtocolError, '"result":"ok"'),
        (reply('"result":{}'), ProtocolError, "content: missing"),
        (reply('"result":{"content":"hi"}'), ProtocolError, "content: expected an array"),
        (reply('"error":null'), ProtocolError, "no valid result"),
        ('{"jsonrpc":"2.0","id":ID}', ProtocolError, "no valid result"),
        ('{"id":ID}', ProtocolError, "no valid result"),
        (reply('"result":{"content":[}'), ProtocolError, "not valid JSON"),
        ('{"error":null,"id":ID,"jsonrpc":"2.0","result":{"content":[}}', ProtocolError, "not valid JSON"),
        ('{"jsonrpc":"2.0","method":"","result":{"content":[},"id":ID,"error":null}', ProtocolError, "not valid JSON"),
        ("#" * 300 + '{"id":ID,"result":{"content":[]}}', ProtocolError, "not valid JSON"),
        (reply('"error":"over quota"'), ServerError, "over quota"),
        (reply('"error":["over quota"]'), ServerError, "over quota"),
        (reply('"error":{"detail":"over quota"}'), ServerError, "over quota"),
        (reply('"error":{"code":"E1","message":"over quota"}'), ServerError, "over quota"),
        (reply('"result":null,"error":{"code":1,"message":"over quota"}'), ServerError, "over quota"),
        (reply('"method":"tools/call","error":{"code":1,"message":"over quota"}'), ServerError, "over quota"),
        (reply('"result":{"content":[],"a":' + "[" * 300 + "]" * 300 + "}"), LimitError, "Limits.max_depth"),
    ],
)
def test_a_reply_with_no_value_fails_its_call_at_once(line, kind, words):
    wire, call = answered(line)
    assert failure(call, kind, words).may_have_run is True
    assert not wire.unread


@pytest.mark.parametrize(
    ("error", "code", "data"),
    [('{"code":-32601.0,"message":"no"}', -32601, None), ('{"code":7,"data":1}', 7, 1), ('{"a":1}', -32603, {"a": 1})],
)
def test_an_odd_error_keeps_what_it_has(error, code, data):
    found = failure(answered(reply(f'"error":{error}'))[1], ServerError)
    assert (found.code, type(found.code), found.data) == (code, int, data)


TOLERATED = {
    "no jsonrpc": '{"id":ID,"result":' + RESULT + "}",
    "an old jsonrpc": '{"jsonrpc":"1.0","id":ID,"result":' + RESULT + "}",
    "the id as text": '{"jsonrpc":"2.0","id":"ID","result":' + RESULT + "}",
    "the id as a float": '{"jsonrpc":"2.0","id":ID.0,"result":' + RESULT + "}",
    "a null error": reply(f'"result":{RESULT},"error":null'),
    "Go's zero error": reply(f'"result":{RESULT},"error":{{"code":0,"message":""}},"method":""'),
    "stray output": "loading..." + reply(f'"result":{RESULT}'),
    "a banner": "Welcome, caf\xe9\n\n" + reply(f'"result":{RESULT}'),
    "a JSON log line": '{"level":"info","id":ID}\n' + reply(f'"result":{RESULT}'),
    "our own request": (
        reply('"method":"tools/call","params":{"name":"t","arguments":{},"_meta":{"progressToken":2}}')
        + "\n"
        + reply(f'"result":{RESULT}')
    ),
    "a bare value": "[1]\n" + reply(f'"result":{RESULT}'),
    "a stranger's reply": '{"jsonrpc":"2.0","id":999,"result":{}}\n' + reply(f'"result":{RESULT}'),
    "a batch": "[5," + reply(f'"result":{RESULT}') + "]",
    "a notification with no jsonrpc": '{"method":"notifications/x"}\n' + reply(f'"result":{RESULT}'),
    "a malformed notification": '{"jsonrpc":"2.0","method":"notifications/progress"}\n' + reply(f'"result":{RESULT}'),
    "an unusable request id": '{"jsonrpc":"2.0","id":[],"method":"ping"}\n' + reply(f'"result":{RESULT}'),
}


@pytest.mark.parametrize("case", TOLERATED)
def test_a_departure_is_a_warning_and_under_strict_an_error(case):
    wire, call = answered(TOLERATED[case])
    assert call.result().content[0].text == "hi"
    assert wire.warnings()
    failure(answered(TOLERATED[case], strict=True)[1], ProtocolError, "refused by `strict`")


@pytest.mark.parametrize(
    ("result", "check"),
    [
        ({"content": None}, lambda result: result.content == []),
        (SAID | {"isError": None, "_meta": None}, lambda result: result.is_error is False),
        ({"content": [{"type": "text"}, TEXT]}, lambda result: [each.text for each in result.content] == ["", "hi"]),
        ({"content": [{"type": "text", "text": None}]}, lambda result: result.content[0].text == ""),
        ({"structuredContent": {"a": 1}}, lambda result: result.content == []),
        ({"content": [{"type": "chart"}, TEXT]}, lambda result: type(result.content[0]) is models.UnknownContent),
        (
            {"content": [{"type": "resource_link", "uri": "a:b", "name": "b", "size": 3.0}]},
            lambda result: type(result.content[0].size) is int,
        ),
        (
            {"content": [{"type": "resource", "resource": {"uri": "a:b"}}]},
            lambda result: result.content[0].resource.text == "",
        ),
    ],
)
def test_what_json_libraries_make_of_a_result_is_read_unless_strict(result, check):
    line = reply(f'"result":{json.dumps(result)}')
    assert check(answered(line)[1].result())
    failure(answered(line, strict=True)[1], ProtocolError, "refused by `strict`")


def test_half_an_emoji_long_integers_and_python_s_nan_survive():
    line = reply(r'"result":{"content":[],"structuredContent":{"a":"\ud83d","b":12345678901234567890123,"c":NaN}}')
    value = answered(line)[1].result().structured_content
    assert (value["a"], value["b"], repr(value["c"])) == ("\ud83d", 12345678901234567890123, "nan")


@pytest.mark.parametrize("nothing", ["null", "[]"])
def test_where_there_is_nothing_to_tell_any_nothing_will_do(nothing):
    line = reply(f'"result":{nothing}')
    assert answered(line, requests.send_ping())[1].result() == models.EmptyResult()
    wire, call = answered(line, requests.send_ping(), strict=True)
    failure(call, ProtocolError)
    assert not wire.unread  # it has been answered, so there is nothing to cancel


def test_one_bad_entry_does_not_hide_a_list():
    result = {"tools": [tool("a"), {"name": "x", "inputSchema": "none"}, None, tool("b")], "nextCursor": "1"}
    wire, call = answered(reply(f'"result":{json.dumps(result)}'), requests.list_tools())
    assert ([each.name for each in call.result().tools], call.result().next_cursor) == (["a", "b"], "1")
    first, second = wire.warnings().splitlines()
    assert "'x' is malformed and left out: tools[1].inputSchema" in first
    assert "entry 2" in second
    failure(answered(reply(f'"result":{json.dumps(result)}'), requests.list_tools(), strict=True)[1], ProtocolError)


@pytest.mark.parametrize("result", ['{"tools":{}}', '{"tools":[],"nextCursor":5}'])
def test_a_list_that_is_wrong_as_a_whole_is_an_error(result):
    failure(answered(reply(f'"result":{result}'), requests.list_tools())[1], ProtocolError, "is malformed")


def test_batches_belong_to_one_revision():
    wire, call = answered('[{"jsonrpc":"2.0","id":9,"method":"ping"},' + reply(f'"result":{RESULT}') + "]", revision=B)
    assert (call.error, wire.take()["id"], wire.warnings()) == (None, 9, "")


def test_a_request_with_a_null_result_is_no_reply():
    wire, call = answered(reply('"method":"roots/list","params":null,"result":null,"error":null'), roots=True)
    assert (len(wire.heard(Question)), call.done) == (1, False)


def test_notifications_as_go_and_javascript_write_them():
    wire = connected(D)
    wire.send({"jsonrpc": "2.0", "id": None, "method": "notifications/tools/list_changed", "params": None})
    wire.notify("message", {"level": "info"})
    wire.notify("x", [1])
    changed, log, unknown = wire.heard(Notified)
    assert isinstance(changed.notification, models.ToolListChangedNotification)
    assert (log.log.data, unknown.notification.params, wire.warnings()) == (None, [1], "")


@pytest.mark.parametrize("outcome", [{"result": SAID}, {"error": "no"}])
def test_a_reply_on_another_stream_frees_its_own(outcome):
    wire = connected(D, "http")
    call, _ = wire.call(), wire.call()
    own, other = wire.unread
    wire.send({"jsonrpc": "2.0", "id": own["id"], **outcome}, on=other)
    assert call.done
    assert wire.posts[own["id"]][0] in dict(wire.closes)


def test_on_its_own_stream_even_a_bare_id_ends_a_call():
    wire = connected(E, "http")
    call = wire.call()
    request = wire.take("tools/call")
    wire.send({"id": request["id"]}, on=request)
    failure(call, ProtocolError, "no valid result")


@pytest.mark.parametrize(
    ("earlier", "pending", "code", "charged"),
    [(1, 1, -32700, True), (1, 2, -32700, False), (1, 1, -32601, False), (0, 1, -32700, False)],
)
def test_an_error_with_no_id_is_charged_to_a_call_only_if_nothing_else_can_be_meant(earlier, pending, code, charged):
    wire = connected(D)
    for _ in range(earlier):  # until one is answered, `notifications/initialized` might be meant
        wire.call()
        wire.serve("tools/call", SAID)
    calls = [wire.call() for _ in range(pending)]
    wire.error({"id": None}, code)
    assert calls[0].done == charged
    assert ("no request of ours" in wire.warnings()) != charged


def test_an_unreadable_reply_to_a_call_that_has_ended_is_only_a_warning():
    wire, _ = answered(reply(f'"result":{RESULT}') + "\n" + reply('"result":{'))
    assert "not valid JSON" in wire.warnings()


def test_a_message_over_the_limit_fails_its_own_call():
    line = reply(f'"result":{{"content":[],"a":"{"x" * 3000}"}}')
    failure(answered(line, limits=Limits(max_message_bytes=2000))[1], LimitError, "Limits.max_message_bytes")


def test_under_strict_a_departure_while_idle_fails_the_next_call_unsent():
    wire = connected(D, strict=True)
    wire.notify("message", {"level": "loud", "data": 1})
    wire.notify("message", {"level": "info", "data": 1})
    assert failure(wire.call(), ProtocolError, "loud").may_have_run is False
    assert not wire.call().done


def test_warnings_are_rate_limited_and_a_server_cannot_forge_a_line():
    wire = connected(D, "stdio")
    wire.write(b"\x1b[2Jfake\rline\n" * 100)
    warned = wire.heard(Warned)
    assert len(warned) == 10
    assert all(each.text.isprintable() for each in warned)
    error = failure(answered(reply(r'"error":{"code":1,"message":"a\nERROR b"}'))[1], ServerError)
    assert (error.message, str(error)) == ("a\nERROR b", r"a\nERROR b")


def test_an_echo_of_a_request_is_not_refused_but_a_ping_may_be_the_server_s_own():
    wire = connected(D)
    wire.call()
    wire.send(wire.take("tools/call"))
    assert (wire.unread, "copies its input" in wire.warnings()) == ([], True)
    wire.submit(requests.send_ping())
    wire.send(wire.take("ping"))
    assert wire.take()["result"] == {}


@pytest.mark.parametrize("line", ["{'id': ID, 'result': 'boom'}", '{"jsonrpc":"2.0","id":null,"error":"boom"}'])
def test_a_timeout_quotes_what_was_skipped_during_its_silence(line):
    wire, call = answered(line)
    wire.wait(1)
    later = wire.call()
    wire.until_done(later)
    assert "boom" in str(call.error)
    assert "boom" not in str(later.error)
