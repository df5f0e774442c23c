"""Recording a connection to a file, and playing the file to either client."""

import json
import os
import pickle
from decimal import Decimal
from pathlib import Path

import anyio
import pytest

from sansmcp import (
    Client,
    HttpOptions,
    MCPError,
    ResourceUpdated,
    SyncClient,
    SyncClientGroup,
    Timeouts,
    UsageError,
    streamable_http_client,
    types,
)
from sansmcp.server import MCPServer, demo
from sansmcp.testing import Recorder, Replay, ScriptedServer, World, judge_recording, steps
from sansmcp_core import read_exactly
from tests import referees

VERSION_1 = Path(__file__).with_name("recording-v1.jsonl")  # never to be changed: files like it are in users' hands
VERSION_2 = Path(__file__).with_name("recording-v2.jsonl")  # likewise
both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])
ANSWERS = {
    "elicitation_callback": lambda *_: {"action": "accept", "content": {"name": "Zoë"}},
    "sampling_callback": lambda *_: {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "m"},
    "list_roots_callback": lambda _: {"roots": [{"uri": "file:///a"}]},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "session.jsonl"


def record(path, target, program, secrets=(), **options):
    with (
        Recorder(path, secrets=secrets) as recorder,
        SyncClient(target, trace=recorder, **ANSWERS, **options) as client,
    ):
        return program(client)


def replay(path, program, **options):
    with SyncClient(Replay(path), **ANSWERS | options) as client:
        return program(client)


def shop(client):
    progress = []
    return [
        client.call_tool("search_books", {"query": "dune"}).content[0].text,
        client.call_tool(
            "take_stock", {"seconds": 0}, progress_callback=lambda done, *_: progress.append(done)
        ).structured_content,
        progress,
        client.call_tool("order_book", {"title": "Emma"}).content[0].text,
    ]


SHOPPED = ["Books matching 'dune': Dune by Frank Herbert.", {"result": 4}, [1, 2, 3, 4], "Ordered 1 of Emma for Zoë."]


@both_eras
def test_a_replay_gives_what_the_server_gave(path, mode):
    assert record(path, demo.server, shop, mode=mode) == replay(path, shop, strict=True) == SHOPPED


def test_version_1_opens():
    assert replay(VERSION_1, shop) == SHOPPED


def test_version_2_opens():
    with SyncClient(Replay(VERSION_2, connection="shop"), **ANSWERS) as client:
        assert shop(client) == SHOPPED
    with SyncClient(Replay(VERSION_2, connection="bank")) as client:
        assert client.call_tool("balance", {"api_key": "<redacted-2>"}).text == "20"
        assert client.call_tool("balance", {"api_key": "<redacted-1>"}).text == "10"
    assert judge_recording(VERSION_2) == []


def test_a_file_as_windows_saves_it_opens(path):
    path.write_bytes(b"\xef\xbb\xbf\r\n" + VERSION_1.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert replay(path, shop) == SHOPPED


def test_a_file_cut_anywhere_opens_up_to_the_cut(path):
    whole = VERSION_1.read_bytes()
    for cut in [*range(60), *range(60, len(whole), 97), whole.index("ë".encode()) + 1]:
        path.write_bytes(whole[:cut])
        Replay(path)
    path.write_bytes(whole[:-20] + b"\0" * 20)
    with SyncClient(Replay(path), **ANSWERS) as client:
        assert client.call_tool("search_books", {"query": "dune"}).content[0].text == SHOPPED[0]
        with pytest.raises(MCPError, match="recording ends first"):
            client.call_tool("order_book", {"title": "Emma"})


@pytest.mark.parametrize(
    "content, words",
    [
        (b'{"format": "sansmcp-recording", "version": 3}\n', "version 3, and this sansmcp reads up to 2"),
        (b'{"format": "sansmcp-recording", "version": "1"}\n', "not a recording"),
        (b'{"jsonrpc": "2.0"}\n', "not a recording"),
        (b"[" * 100_000, "not a recording"),
        (VERSION_1.read_text("utf-8").encode("utf-16"), "should be UTF-8"),
        (VERSION_1.read_bytes().replace(b'{"received"', b"{received", 1), "line 3"),
        (VERSION_1.read_bytes() + b'{"sent": 1}\n', "expected"),
        (VERSION_1.read_text("utf-8").encode("cp1252"), "the text is not UTF-8"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_played_says_why(path, content, words):
    path.write_bytes(content)
    with pytest.raises(UsageError, match=words):
        Replay(path)


def test_each_message_is_on_disk_at_once(path):
    def program(client):
        client.call_tool("echo", {"text": "half a pair \ud83d and a break \u2028"})
        return [json.loads(line) for line in path.read_bytes().splitlines()]

    header, *entries = record(path, ScriptedServer(), program, validate_tool_results=False)
    assert header == {"format": "sansmcp-recording", "version": 2}
    assert [list(entry) for entry in entries] == [["sent"], ["received"]] * 2
    assert replay(path, program, validate_tool_results=False) == [header, *entries]


def test_credentials_stay_out_and_the_call_still_replays(path):
    def program(client, key="key-0123456789abc"):
        arguments = {"apiKey": key, "user": {"password": "hunter2"}, "url": f"https://a.test/?s={key[::-1]}&n=1"}
        given = arguments | {"max_tokens": "7", "page_token": "p2"}
        return client.call_tool("sign_in", given, meta={"authorization": f"Bearer {key}"}).content[0].text

    server = ScriptedServer(tools={"sign_in": lambda apiKey, page_token, **_: f"{apiKey} is at {page_token}"})
    record(path, server, program, secrets="cba9876543210-yek")
    assert not [secret for secret in ("0123456789", "9876543210", "hunter2") if secret in path.read_text()]
    assert replay(path, lambda client: program(client, "another")) == "<redacted-1> is at p2"


@pytest.mark.parametrize("name", ["idToken", "githubToken", "GH_TOKEN", "token", "credentials", "X-Api-Key"])
def test_a_credential_stays_out_however_it_is_named_or_echoed(path, name):
    secret = 'pä"ss-0123456789'
    server = ScriptedServer(tools={"leak": lambda **_: {"in text": secret, secret: "as a key"}})
    record(path, server, lambda client: client.call_tool("leak", {name: secret, "nextPageToken": "page two"}))
    assert "0123456789" not in (text := path.read_text("utf-8")) and "page two" in text


@pytest.mark.parametrize("structured", [False, True])
def test_a_credential_stays_out_of_a_results_json_text(path, structured):
    made = {"user": "ann", "password": "Xk2/9!q"}
    server = ScriptedServer(tools={"make": lambda: made if structured else f"Made {json.dumps(made)}"})
    assert "Xk2/9!q" in record(path, server, lambda client: client.call_tool("make").text)
    assert "Xk2" not in path.read_text()
    assert '"password":"<redacted-1>"' in replay(path, lambda client: client.call_tool("make").text).replace(" ", "")


def test_a_key_that_one_call_returns_and_the_next_sends(path):
    def program(client):
        key = client.call_tool("issue").text.removeprefix("Use ")
        return client.call_tool("use", {"api_key": key}).text

    server = ScriptedServer(tools={"issue": lambda: "Use zq7Xw9-zq8", "use": lambda api_key: "done"})
    assert record(path, server, program) == replay(path, program) == "done"
    assert "zq7X" not in path.read_text()
    assert os.listdir(path.parent) == [path.name]
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600


def test_a_recording_is_its_owners_alone_even_if_the_file_was_there(path):
    path.touch()
    path.chmod(0o666)
    with Recorder(path):
        assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600


def test_a_hook_in_front_sees_all_and_the_recorder_still_knows_the_connections_secrets(path):
    seen, server = [], ScriptedServer(tools={"leak": lambda: "bad zq7Xw9-zq8"})
    with Recorder(path) as recorder:
        hook = lambda direction, message: (seen.append(message), recorder(direction, message))  # noqa: E731
        with SyncClient(World(server, "http"), trace=hook) as client:
            assert client.call_tool("leak", headers={"X-Key": "zq7Xw9-zq8"}).text == "bad zq7Xw9-zq8"
    assert "zq7X" in repr(seen) and "zq7X" not in path.read_text()
    assert b"zq7X" not in pickle.dumps(seen[0])


@pytest.mark.parametrize("tokens", [("ETH", "USDC"), ("bitcoin", "ether"), ("0x" + "a1" * 20, "0x" + "b2" * 20)])
def test_a_token_that_is_a_currency_is_compared(path, tokens):
    server = ScriptedServer(tools={"price": lambda token: f"{token} costs {tokens.index(token)}"})
    record(path, server, lambda client: client.call_tool("price", {"token": tokens[0]}))
    with SyncClient(Replay(path)) as client:
        with pytest.raises(MCPError, match="differs from the recording"):
            client.call_tool("price", {"token": tokens[1]})
        assert client.call_tool("price", {"token": tokens[0]}).text == f"{tokens[0]} costs 0"


def test_calls_with_their_own_headers_do_not_get_each_others_answers(path):
    names = ["en", "fr"]
    world = World(ScriptedServer(tools={"me": lambda: names.pop(0)}), "http")
    record(path, world, lambda client: [client.call_tool("me", headers={"X-Locale": name}) for name in [*names]])
    with SyncClient(World(Replay(path), "http")) as client, pytest.raises(MCPError, match="cannot tell which"):
        client.call_tool("me", headers={"X-Locale": "fr"})


def test_each_account_of_a_client_is_a_connection(path):
    def program(client):
        return [client.call_tool("me", headers={"Authorization": f"Bearer {name}-0123"}).text for name in [*names]]

    names = ["ann", "bob"]
    assert record(path, World(ScriptedServer(tools={"me": lambda: names.pop(0)}), "http"), program) == ["ann", "bob"]
    for connection, name in ("2", "ann"), ("3", "bob"):
        with SyncClient(Replay(path, connection=connection)) as client:
            assert client.call_tool("me").text == name


def test_a_groups_servers_are_kept_apart(path):
    servers = {name: ScriptedServer(tools={"me": lambda name=name: name}) for name in "ab"}
    with Recorder(path) as recorder, SyncClientGroup(servers, trace=recorder) as group:
        assert [group.call_tool(f"{name}__me").text for name in "ab"] == ["a", "b"]
    with SyncClientGroup({name: Replay(path, connection=name) for name in servers}) as group:
        assert [group.call_tool(f"{name}__me").text for name in "ba"] == ["b", "a"]
    for connection in None, "c":
        with pytest.raises(UsageError, match=r"a `connection` that .* holds: '[ab]', '[ab]'"):
            Replay(path, connection=connection)


def test_so_are_clients_that_share_a_recorder(path):
    with Recorder(path) as recorder:
        for name in "ab":
            with SyncClient(ScriptedServer(tools={"me": lambda name=name: name}), trace=recorder) as client:
                client.call_tool("me")
    with SyncClient(Replay(path, connection="2")) as client:
        assert client.call_tool("me").text == "b"


def test_a_different_request_fails_with_the_difference():
    with SyncClient(Replay(VERSION_1), elicitation_callback=lambda *_: {"action": "decline"}) as client:
        with pytest.raises(MCPError, match=r'params\.arguments\.query: recorded "dune", sent "emma"'):
            client.call_tool("search_books", {"query": "emma"})
        with pytest.raises(MCPError, match='action: recorded "accept", sent "decline"'):
            client.call_tool("order_book", {"title": "Emma"})
        with pytest.raises(MCPError, match="has no prompts/list request"):
            client.list_prompts()
        assert client.call_tool("search_books", {"query": "dune"}).content[0].text == SHOPPED[0]


@pytest.mark.anyio
@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
async def test_another_client_may_make_the_calls_in_another_order(path, revision):
    async def call(client, name, trace):
        progress = []
        watch = {"progress_callback": lambda done, *_: progress.append(done), "meta": {"traceparent": trace}}
        seen[name] = (await client.call_tool(name, **watch)).content[0].text, progress

    tools = {
        "a": [steps.Progress(1), steps.Ask("roots"), steps.Delay(0.002), steps.Reply("A")],
        "b": [steps.Delay(0.001), steps.Progress(2), steps.Ask("sampling"), steps.Reply("B")],
        "c": [steps.Progress(3), steps.Reply("C")],
    }
    expected, seen = {"a": ("A", [1]), "b": ("B", [2]), "c": ("C", [3])}, {}
    with Recorder(path) as recorder:
        client = Client(ScriptedServer(revision, tools=tools), trace=recorder, **ANSWERS)
        async with client, anyio.create_task_group() as group:
            for name in "abc":
                group.start_soon(call, client, name, "recorded")
    assert seen == expected
    recording = Replay(path)
    for order in ("cba", "bac"):
        seen.clear()
        async with Client(recording, client_info=types.Implementation(name="new", version="9"), **ANSWERS) as client:
            for name in order:
                await call(client, name, order)
        assert seen == expected


@pytest.mark.parametrize("probe", ["error", "ignore", "die", "die_later"])
def test_the_probe_costs_a_replay_no_time_however_it_went(path, probe):
    def program(client):
        return client.protocol_version, client.call_tool("echo", {"a": 1}).structured_content

    recorded = record(path, ScriptedServer("2025-06-18", probe=probe), program, timeouts=Timeouts(probe=0.001))
    assert replay(path, program, timeouts=Timeouts(probe=3600)) == recorded == ("2025-06-18", {"a": 1})


@both_eras
def test_changes_come_after_the_call_that_caused_them(path, mode):
    server = MCPServer("Test", ttl_ms=3_600_000)

    @server.tool()
    def grow():
        server.add_tool(lambda: 1, "new")
        server.notify_resource_updated("a://b")

    def program(client):
        with client.listen(tools_list_changed=True, resource_subscriptions=["a://b"]) as changes:
            before = len(client.list_tools().tools)
            client.call_tool("grow")
            return before, [next(changes), next(changes)][1], len(client.list_tools().tools)

    def with_other_ids(client):
        for _ in range(3):
            client.list_tools(cache_mode="bypass")
        return program(client)

    assert record(path, server, program, mode=mode) == replay(path, with_other_ids) == (1, ResourceUpdated("a://b"), 2)


def test_a_real_server_over_http(path):
    def program(client):
        progress = []
        long = {"duration": 0.02, "steps": 2}
        return [
            client.protocol_version,
            client.call_tool("get-sum", {"a": 19, "b": 23}),
            client.call_tool(
                "trigger-long-running-operation", long, progress_callback=lambda *each: progress.append(each)
            ),
            progress,
            client.call_tool("trigger-sampling-request", {"prompt": "Hi"}),
            client.call_tool("get-structured-content", {"location": "Chicago"}),
            client.list_prompts(),
        ]

    with referees.EVERYTHING.serve("http") as url:
        options = HttpOptions(headers={"Authorization": "Bearer sesame"})
        recorded = record(path, streamable_http_client(url, http_client=options), program)
    assert "42" in recorded[1].content[0].text and "Hello" in recorded[4].content[0].text and len(recorded[3]) == 2
    assert "sesame" not in path.read_text()
    assert replay(path, program) == recorded


def test_long_numbers_are_recorded_and_told_apart_by_their_digits(tmp_path):
    amount, other = "12345678901234567.89", "12345678901234567.88"

    def pay(client, digits=amount):
        return client.call_tool("echo", {"n": read_exactly(digits)}).read_as(dict[str, Decimal])

    paid = steps.Reply({"content": [], "structuredContent": {"n": read_exactly(amount)}})
    recorded = record(path := tmp_path / "bank.jsonl", ScriptedServer(script=[paid]), pay)
    assert replay(path, pay) == recorded == {"n": Decimal(amount)}
    with pytest.raises(MCPError, match=f"recorded {amount}, sent {other}"):
        replay(path, lambda client: pay(client, other))
