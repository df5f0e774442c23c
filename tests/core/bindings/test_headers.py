"""The user's headers, and those that mirror a message."""

from enum import Enum

import pytest

from sansmcp_core import ServerError, Streamable, UsageError, requests
from sansmcp_core.protocol.headers import encode_value, find_marks, marked_values
from tests.core.bindings.rig import URL, StdioRig, reply, said, text


def marked(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


def having(**properties):
    return {"type": "object", "properties": properties}


def listing(**schemas):
    return {"tools": [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]}


def mirrored(request):
    return {name: value for name, value in request.headers.items() if name.startswith("mcp-param-")}


def listed(rig, **schemas):
    call = rig.submit(requests.list_tools())
    rig.take("tools/list").reply(listing(**schemas))
    return [tool.name for tool in call.result().tools]


def test_the_users_headers_go_on_every_request_but_cannot_replace_the_protocols(connect_to):
    own = {"X-Key": " k\n", "User-Agent": "mine", "Accept": "*/*", "Content-Length": "0", "Mcp-Session-Id": "x"}
    rig = connect_to(headers=own).legacy(session="real")
    rig.call()
    rig.close()
    rig.wait(2)
    for request in (rig.standing, *rig.inbox):
        assert {"x-key": "k", "user-agent": "mine", "mcp-session-id": "real"}.items() <= request.headers.items()
        assert request.headers.get("accept") != "*/*"
    assert rig.waiting[-1] == "DELETE"


@pytest.mark.parametrize(
    "header",
    [
        ("X-Key: secret", ""),
        ("", "v"),
        (b"x", "v"),
        ("x", "secret\r\nforged: 1"),
        ("x", "secret\0"),
        ("x", "secreté"),
        ("x", 5),
    ],
)
def test_a_header_that_http_cannot_carry_is_refused_without_being_quoted(header):
    with pytest.raises(UsageError, match="header") as caught:
        Streamable(URL, headers=dict([header]))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        (requests.call_tool("Get_Weather"), "Get_Weather"),
        (requests.get_prompt("a prompt"), "a prompt"),
        (requests.read_resource("file:///a?b=c"), "file:///a?b=c"),
        (requests.call_tool("a\r\nX-Forged: 1"), "=?base64?YQ0KWC1Gb3JnZWQ6IDE=?="),
        (requests.list_tools(), None),
        (requests.send_notification("notifications/own"), None),
    ],
)
def test_the_method_and_the_name(connect_to, request_, name):
    rig = connect_to().modern()
    rig.submit(request_)
    headers = rig.take().headers
    assert (headers["mcp-method"], headers.get("mcp-name"), "x-forged" in headers) == (request_.method, name, False)


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("", ""),
        ("eu west-1", "eu west-1"),
        ("=?base64?open", "=?base64?open"),
        ("=?BASE64?YQ==?=", "=?BASE64?YQ==?="),
        ("é", "=?base64?w6k=?="),
        (" a", "=?base64?IGE=?="),
        ("a ", "=?base64?YSA=?="),
        ("a\tb", "=?base64?YQli?="),
        ("\x7f", "=?base64?fw==?="),
        ("ÿÿ>", "=?base64?w7/Dvz4=?="),
        ("=?base64?a?=", "=?base64?PT9iYXNlNjQ/YT89?="),
        ("\ud83d", "=?base64?Pw==?="),
    ],
    ids=ascii,
)
def test_encoding(value, sent):
    assert encode_value(value) == sent


class Region(str, Enum):  # noqa: UP042  # unlike a StrEnum, its str() is not its value
    EU = "eu"


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        ("a", "a"), (Region.EU, "eu"), (True, "true"), (False, "false"), (0, "0"), (3.0, "3"), (1.5, "1.5"),
        (-(2**53) + 1, "-9007199254740991"), (None, None), ([1], None),
    ],
)  # fmt: skip
def test_how_an_argument_is_spelled(value, sent):
    assert marked_values({"h": ("a",)}, {"a": value}).get("h") == sent


@pytest.mark.parametrize("value", [2**53, -(2**53), 10**400, float("inf")], ids=range(4))
def test_an_integer_that_javascript_would_round_is_refused(value):
    with pytest.raises(UsageError, match=r"The argument a\.b goes in a header"):
        marked_values({"h": ("a", "b")}, {"a": {"b": value}})


def test_marked_arguments_are_mirrored_and_stay_in_the_body(connect_to):
    rig = connect_to().modern()
    listed(rig, t=having(a=marked("Region"), b=marked("Absent"), c=having(d=marked("Deep", "integer")), e={}))
    arguments = {"a": "é", "c": {"d": 7}, "e": "plain"}
    rig.call("t", arguments)
    rig.call("t", {"c": "no object"})
    rig.call("unlisted", arguments)
    first, *others = rig.inbox
    assert mirrored(first) == {"mcp-param-region": "=?base64?w6k=?=", "mcp-param-deep": "7"}
    assert first.json["params"]["arguments"] == arguments and not any(map(mirrored, others))


@pytest.mark.parametrize(
    ("schema", "paths"),
    [
        (having(a=marked("A", ["boolean", "null"])), [("a",)]),
        (having(default=marked("A"), properties=having(type=marked("B"))), [("default",), ("properties", "type")]),
        (having(**{"x-mcp-header": {"type": "string"}}), []),
        (having(a={"default": marked("A"), "examples": [marked("A")], "maximum": 1}, b=True), []),
    ],
)
def test_valid_marks(schema, paths):
    assert list(find_marks(schema).values()) == paths


INVALID = [
    *((having(a=marked(name)), "not a valid header name") for name in ("", "a b", "a:b", "é", "a\n", 5, None)),
    *(
        (having(a=marked("A", kind)), "not on a string")
        for kind in ("number", "array", None, ["null"], ["string", "object"])
    ),
    (having(a=marked("Same"), b=having(c=marked("sAME"))), "used twice"),
    (marked("A"), "`properties` alone"),
    (having(a={"items": having(b=marked("A"))}), "`properties` alone"),
    ({"anyOf": [having(a=marked("A"))]}, "`properties` alone"),
    ({"then": having(a=marked("A"))}, "`properties` alone"),
    ({"$defs": {"default": marked("A")}}, "`properties` alone"),
    ({"patternProperties": {"a": marked("A")}}, "`properties` alone"),
]


@pytest.mark.parametrize(("schema", "why"), INVALID)
def test_a_tool_with_an_invalid_mark_is_left_out_with_the_reason(connect_to, schema, why):
    rig = connect_to().modern()
    assert listed(rig, first=having(), bad=schema, last=having(a=marked("A"))) == ["first", "last"]
    [warning] = rig.warnings
    assert "'bad'" in warning and why in warning and warning.isprintable()


def test_marks_mean_nothing_in_the_handshake_era_or_on_stdio(connect_to):
    rig = connect_to().legacy()
    assert listed(rig, t=having(a=marked("A")), bad=marked("")) == ["t", "bad"]
    rig.call("t", {"a": "x"})
    assert not {"mcp-param-a", "mcp-name"} & set(rig.take().headers)
    rig = StdioRig().modern()
    call = rig.submit(requests.list_tools())
    rig.print(reply(2, listing(bad={"type": "object", **marked("")})))
    assert len(call.result().tools) == 1


@pytest.mark.parametrize("mended", [True, False])
def test_a_mismatch_lists_the_tools_and_sends_once_more(connect_to, mended):
    rig = connect_to().modern()
    listed(rig, t=having(a=marked("Old")))
    call = rig.call("t", {"a": "x"})
    rig.take().refuse(400, -32020)
    rig.take("tools/list").reply(listing(t=having(a=marked("New"))))
    again = rig.take("tools/call")
    again.reply(text("ok")) if mended else again.refuse(400, -32020)
    assert mirrored(again) == {"mcp-param-new": "x"} and not rig.inbox
    assert said(call) == "ok" if mended else isinstance(call.error, ServerError)


def test_a_mismatch_that_the_listing_does_not_explain_may_be_the_tools_own(connect_to):
    rig = connect_to().modern()
    listed(rig, t=having(a=marked("Same")))
    call = rig.call("t", {"a": "x"})
    rig.take().refuse(400, -32020)
    rig.take("tools/list").reply(listing(t=having(a=marked("Same"))))
    assert (call.error.code, call.error.may_have_run) == (-32020, True) and not rig.inbox
