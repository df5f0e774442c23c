"""The rules for secrets, and each way by which one could reach an error or a warning."""

import json
from base64 import b64encode
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, strategies as st

from sansmcp_core import (
    Exchanges,
    Http1,
    HttpExchange,
    HttpHead,
    Process,
    Received,
    Redactor,
    Relay,
    Sse,
    StateLost,
    Stdio,
    Streamable,
    find_secrets,
    parse_url,
    redact_url,
)
from sansmcp_core.protocol.errors import URL_ELICITATION_REQUIRED, excerpt
from sansmcp_core.protocol.redaction import MAX_PASSING
from tests.core.bindings.rig import MODERN, STREAM, URL, HttpRig, StdioRig, initialized, refusal, reply, said, text

KEY = "zq7/Xw9+zq8 Xw0"
LONG = "".join(f"{number:04x}" for number in range(1100))
TOKEN = "zq7Xw9-zq8Xw0"


def all_that_is_shown(rig, call):
    return repr((call.error, str(call.error), vars(call.error), rig.warnings, rig.seen(StateLost)))


@pytest.mark.parametrize("name", ["DB_PASS", "SESSION_COOKIE", "API_KEY", "GITHUB_PAT", "AUTH_HEADER", "KEY_FOR_SHOP"])
def test_a_variable_whose_name_suggests_a_secret(name):
    assert find_secrets(env={name: TOKEN, "HOME": "/home/someone", "USE_TOKEN": "true"}) == {TOKEN: name}


@pytest.mark.parametrize(
    "where",
    [
        {"argv": ["server", "--token", TOKEN]},
        {"argv": [f"server --db-pass={TOKEN}"]},
        {"argv": ["server", f"postgres://me:{TOKEN}@db/shop"]},
        {"url": f"https://a.test/mcp?v=1&k={TOKEN}#top"},
        {"url": f"https://{TOKEN}@a.test/mcp"},
        {"url": f"https://a.test/token={TOKEN}/mcp"},
        {"argv": ["npx", "mcp-remote", f"https://a.test/mcp?k={TOKEN}"]},
        {"env": {"SHOP_HEADERS": json.dumps({"Authorization": f"Bearer {TOKEN}"})}},
        {"variables": [("PLACE", TOKEN)]},
        {"headers": [("Cookie", f"a=1; b={TOKEN}")]},
        {"headers": [("X-Shop", TOKEN), ("Accept", "application/json")]},
        {"headers": [("Authorization", "Basic " + b64encode(f"me:{TOKEN}".encode()).decode())]},
    ],
    ids=str,
)
def test_the_other_places_where_one_is_found(where):
    assert Redactor([*find_secrets(**where)]).hide(f"server, application/json: {TOKEN}").endswith("json: <hidden>")


@pytest.mark.parametrize(
    ("segment", "is_key"),
    [
        ("ZjQ3YTk1YzItOGIxZC00ZTZmLWE3MzAtNWQ5YzJiOGU0ZjFh", True),
        ("550e8400-e29b-41d4-a716-446655440000", True),
        ("fc-0f3a9b8c7d6e5f4a3b2c1d0e", True),
        ("qzvkxwjpfmhgbtrnsdlcyqzv", True),
        ("oauth-authorization-server", False),
        ("weatherForecastServer_v2", False),
        ("my-company-MCP-2025-06-18", False),
        ("a1b2c3", False),
    ],
)
def test_a_key_in_a_path(segment, is_key):
    url = f"https://a.test/s/{segment}/mcp"
    shown = url.replace(segment, "<hidden>") if is_key else url
    assert str(parse_url(url)) == redact_url(url) == Redactor([*find_secrets(url=url)]).hide(url) == shown


def test_a_variables_value_is_a_secret_unless_it_is_a_short_word_or_number():
    variables = {"LEVEL": "info", "PORT": "8080", "PW": "hunt3r", "DB_PASS": "open", "PLACE": "somewhere"}
    assert [*find_secrets(variables=variables.items()).values()] == ["PW", "DB_PASS", "PLACE"]


@pytest.mark.parametrize("spelled", ['a+<é>\\"b', 'a+\\u003cé\\u003e\\"b', "a\\u002B\\u003C\\u00E9\\u003E\\u0022b"])
def test_as_other_languages_write_json(spelled):
    assert Redactor([json.loads(f'"{spelled}"')]).hide(f"bad {spelled}.") == "bad <hidden>."


def test_a_password_that_is_a_word_leaves_the_protocols_words_alone():
    message = {"method": "tools/text", "content": [{"type": "text", "text": "a text"}]}
    assert Redactor(["text"]).hide_message(message) == {**message, "content": [{"type": "text", "text": "a <hidden>"}]}


def test_secrets_that_overlap_are_both_hidden():
    assert Redactor(["abcdefgh", "ghijklmn"]).hide("(abcdefghijklmn)") == "(<hidden><hidden>)"


def test_a_flood_of_credentials_in_messages_pushes_no_token_out():
    redactor = Redactor()
    redactor.note_request("/", [("authorization", f"Bearer {TOKEN}")])
    flood = [{"password": f"password-{number:04}"} for number in range(2 * MAX_PASSING)]
    assert redactor.hide_message([TOKEN, "password-0000", flood])[:2] == ["<hidden>"] * 2
    assert redactor.hide_message(TOKEN) == "<hidden>"


@pytest.mark.parametrize(
    "spelled", [KEY, quote(KEY), quote(KEY, ""), quote_plus(KEY), "zq7%2fXw9%2bzq8%20Xw0", KEY.replace("/", "\\/")]
)
def test_however_it_is_spelled(spelled):
    assert Redactor([KEY]).hide(f"bad {spelled}.") == "bad <hidden>."


def test_a_label_is_not_taken_for_a_secret_or_a_password():
    redactor = Redactor({"token": "<my-token>", "my-t": ""})
    assert (
        redactor.hide("a://me:token@db token a://me:other@db") == "a://me:<my-token>@db <my-token> a://me:<hidden>@db"
    )


def test_a_message_loses_what_is_named_as_a_credential_and_no_ordinary_argument():
    message = {"DB_PASS": "a", "SESSION_COOKIE": "b", "key": "c", "author": "d", "bypass": "e", "pageToken": "f"}
    assert list(Redactor(label="-").hide_message(message).values()) == ["-", "-", "c", "d", "e", "f"]


def test_only_the_latest_passing_secrets_are_kept():
    redactor = Redactor(["lasting"])
    redactor.add([f"token-{number:04}" for number in range(MAX_PASSING + 1)], passing=True)
    assert redactor.hide("lasting token-0000 token-0001") == "<hidden> token-0000 <hidden>"


@given(st.text("XYZé/", min_size=8, max_size=40), st.integers(0, 60), st.integers(0, 60))
def test_no_cut_leaves_more_than_three_characters(secret, start, end):
    whole, redactor = f"some words {secret} and more", Redactor([secret])
    for hidden in (
        redactor.hide(whole[start:], cut=True),
        redactor.hide(whole[:end], cut=True),
        redactor.hide(excerpt(whole.encode(), end)),
    ):
        assert sum(map(hidden.count, "XYZé/")) <= 3


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("padding", [0, 190])
@pytest.mark.parametrize("shape", ["{}", '{{"log":"{}"}}', '{{"jsonrpc":"2.0","id":99,"result":"{}"}}'])
def test_stray_output(shape, padding, strict):
    rig = StdioRig(Process(["server"], {"API_KEY": TOKEN}), strict=strict).modern()
    call = rig.call()
    rig.print(shape.format("x" * (padding - len(shape)) + TOKEN))
    rig.wait(300)
    assert "<API_KEY>" in str(call.error) and "zq7X" not in all_that_is_shown(rig, call)


def test_a_key_of_several_lines_on_standard_output():
    rig = StdioRig(Process(["server"], {"PRIVATE_KEY": f"BEGIN\n{TOKEN}\nEND"})).modern()
    rig.print("BEGIN", TOKEN, "END")
    assert "<PRIVATE_KEY>" in rig.warnings[1] and TOKEN not in repr(rig.warnings)


@pytest.mark.parametrize("after", ["\n", "\n" + "frame\n" * 250])
def test_a_token_that_the_tail_of_stderr_has_split(after):
    rig = StdioRig(Process(["server"], {"API_KEY": LONG})).modern()
    call = rig.call()
    rig.exit(1, f"bad token {LONG}{after}"[-4096:])
    assert call.error.stderr == "<API_KEY>" + after


def test_a_refused_handshake():
    rig = StdioRig(Process(["server"], {"API_KEY": TOKEN})).connect()
    for _ in range(2):
        rig.print(refusal(rig.take()["id"], -32603, f"bad {TOKEN}"))
    assert "<API_KEY>" in str(rig.connecting.error) and TOKEN not in all_that_is_shown(rig, rig.connecting)


@pytest.mark.parametrize("http", [Http1, Exchanges])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_json_rpc_error_with_status_200(http, streamed):
    rig = HttpRig(Streamable(URL, http(), headers={"Authorization": f"Bearer {TOKEN}"}), mode=MODERN)
    call = rig.call()
    request = rig.take()
    error = refusal(request.id, -32603, f"bad {TOKEN}", {"sent": [f"Bearer {TOKEN}"]})
    request.stream().event(error) if streamed else request.respond(200, error)
    assert (call.error.message, call.error.data) == ("bad <hidden>", {"sent": ["Bearer <hidden>"]})
    assert TOKEN not in all_that_is_shown(rig, call)


@pytest.mark.parametrize("value", ["issues", "Production", "2025-06-18", "10.2.1"])
@pytest.mark.parametrize(("name", "hidden"), [("X-Shop", False), ("X-Shop-Key", True), ("X-Session", True)])
def test_an_ordinary_value_is_a_secret_only_under_a_name_that_suggests_one(name, hidden, value):
    rig = HttpRig(Streamable(URL, headers={name: value}), mode=MODERN)
    call = rig.call()
    request = rig.take()
    request.respond(200, refusal(request.id, -32602, f"no {value}", {"known": [value]}))
    shown = "<hidden>" if hidden else value
    assert (call.error.message, call.error.data) == (f"no {shown}", {"known": [shown]})


def test_a_short_secret_renames_no_member_of_an_errors_data():
    rig = StdioRig(Process(["server"], {"DB_PASSWORD": "test", "API_KEY": TOKEN})).modern()
    call = rig.call()
    rig.print(refusal(rig.take()["id"], -32602, "no", {"latest": "test", TOKEN: 1}))
    assert call.error.data == {"latest": "<DB_PASSWORD>", "<API_KEY>": 1}


def test_and_on_the_stream_of_the_older_transport():
    rig = HttpRig(Sse(URL, headers={"X-Key": TOKEN}), mode=MODERN)
    call = rig.call()
    stream = rig.take("GET").stream().event("/messages", event="endpoint")
    stream.event(refusal(rig.take().id, -32603, f"bad {TOKEN}"))
    assert call.error.message == "bad <hidden>"


def test_a_credential_that_the_drivers_own_client_added():
    rig = HttpRig(Streamable(URL, Exchanges()), mode=MODERN)
    call = rig.call()
    request = rig.take()
    request.raw(
        HttpHead(200, [*STREAM.items()], request=HttpExchange("POST", parse_url(URL), [("cookie", f"a={TOKEN}")]))
    )
    for _ in range(100):  # other requests come and go while this one streams
        rig.call()
        rig.take().reply(text(""))
    request.event(refusal(request.id, -32603, f"bad {TOKEN}"))
    assert call.error.message == "bad <hidden>"


def test_a_result_and_a_url_to_visit_are_left_as_they_are():
    rig = HttpRig(Streamable(URL, headers={"X-Tenant": TOKEN}), mode=MODERN)
    first, second = rig.call(), rig.call()
    request = rig.take()
    request.respond(200, json.dumps(reply(request.id, text(TOKEN))))
    data = {"elicitations": [{"url": f"https://a.test/{TOKEN}"}]}
    rig.take().refuse(200, URL_ELICITATION_REQUIRED, data)
    assert (said(first), second.error.data) == (TOKEN, data)


def test_the_steps_of_a_negotiation_that_succeeded():
    rig = StdioRig(Process(["server"], {"API_KEY": TOKEN})).connect()
    rig.print(refusal(rig.take()["id"], -32601, f"bad {TOKEN}"))
    rig.print(reply(rig.take()["id"], initialized()))
    assert "bad <API_KEY>" in repr(rig.connecting.result().steps)


def test_an_error_that_a_wrapped_transport_passes_on():
    relay = Relay(Stdio(Process(["server"], {"API_KEY": TOKEN})))
    relay.connect(0)
    relay.handle(Received(1, json.dumps(refusal(1, -32603, f"bad {TOKEN}")).encode() + b"\n"), 0)
    *_, relayed = iter(relay.poll, None)
    assert relayed.message == refusal(1, -32603, "bad <API_KEY>")
