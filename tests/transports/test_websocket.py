"""WebSocket: in virtual time, and against servers that nobody here wrote."""

import ast
import json
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import trustme
from websockets.sync.server import serve
from wsproto import events

import sansmcp
import sansmcp.websocket
from sansmcp import Client, ConnectError, ConnectionClosedError, HttpError, HttpOptions, SyncClient, UsageError
from sansmcp.testing import check_transport
from sansmcp.websocket import WebSocket
from sansmcp_core import Config, LimitError, Limits, Received, RequestTimeoutError, StateLost, Write, requests
from sansmcp_core.testing import World, faults
from tests.adapters.support import nothing_left
from tests.transports.support import EXAMPLES, WebSocketServerEnd, websocket_server

ECHO = requests.call_tool("echo", {"text": "é"})
TOKEN = "secret-token-1234"


def world_with(end, url="wss://mcp.test/mcp", headers=None, **options):
    return World(binding=WebSocket(url, headers=headers), server_framing=lambda: end, **options)


def test_the_handshake_pongs_and_the_close():
    end = WebSocketServerEnd()
    world = world_with(end, "wss://ann:pw@mcp.test:8443/a b?k=v", {"X-Shop": "1", "Host": "other"})
    assert world.call(ECHO).structured_content == {"text": "é"}
    world.close()
    request, headers = end.heard[0], dict(end.heard[0].extra_headers)
    assert (request.host, request.target, request.subprotocols) == ("mcp.test:8443", "/a%20b?k=v", ["mcp"])
    assert (headers[b"x-shop"], headers[b"authorization"]) == (b"1", b"Basic YW5uOnB3")
    assert events.Pong(b"there?") in end.heard
    assert end.heard[-1].code == 1000


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n", HttpError, "HTTP 401 .*sign in or supply credentials"),
        (b"HTTP/1.1 307 Go\r\ncontent-length: 0\r\n\r\n", HttpError, "redirects are not followed"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n", ConnectError, "use http://"),
        (b"HTTP/1.1 101 OK\r\n\r\n", ConnectError, "does not answer as a WebSocket"),
        (b"SSH-2.0\r\n\r\n", ConnectError, "does not answer as a WebSocket"),
        (b"HTTP/1.1 101 OK\r\nx: " + b"x" * 100_000, ConnectError, "does not answer as a WebSocket"),
    ],
    ids=range(6),
)
def test_a_refused_handshake_is_explained(answer, kind, words):
    end = WebSocketServerEnd()
    end.answer = lambda request: answer
    with pytest.raises(kind, match=words) as raised:
        world_with(end).call(ECHO)
    assert raised.value.may_have_run is False


@pytest.mark.parametrize("sizes", [(), (1,)], ids=["whole", "bytewise"])
def test_an_interim_response_is_no_refusal(sizes):
    end = WebSocketServerEnd()
    accept = end.answer
    end.answer = lambda request: b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" * 2 + accept(request)
    assert world_with(end, faults=faults.Split(sizes)).call(ECHO).structured_content == {"text": "é"}


def connected_world():
    world = World(binding=WebSocket("wss://mcp.test/mcp"), server_framing=WebSocketServerEnd)
    world.call(ECHO)
    return world


def losses(world):
    return [(round(when), str(entry.error)) for when, entry in world.log if isinstance(entry, StateLost)]


def test_a_quiet_peer_that_answers_pings_is_kept():
    world = world_with(end := WebSocketServerEnd())
    world.call(ECHO)
    world.advance(100)
    assert (end.heard.count(events.Ping()), losses(world)) == (3, [])


@pytest.mark.parametrize("is_listening", [False, True])
def test_a_silent_peer_is_replaced(is_listening):
    world = connected_world()
    if is_listening:
        world.submit(requests.listen(tools_list_changed=True))
        world.advance(0.1)
    world.inject(faults.Lag(1000, channel=0))
    world.advance(70)
    assert losses(world) == [(60, "The server did not answer a ping in 30 s")]
    assert world.call(ECHO).structured_content == {"text": "é"} and world.now < 71


def test_a_server_that_its_tool_blocks_is_kept():
    world = connected_world()
    world.inject(faults.Stall(200))
    assert not world.call(requests.call_tool("echo", {}, 300)).is_error
    assert world.now > 200 and losses(world) == []


def test_a_call_that_times_out_in_the_silence_is_the_last_to_be_sent_into_it():
    world = connected_world()
    world.inject(faults.Lag(1000, channel=0))
    with pytest.raises(RequestTimeoutError):
        world.call(requests.call_tool("echo", {}, 100))
    assert not world.call(ECHO).is_error and world.now < 101


def test_a_close_gives_its_reason_without_our_secrets():
    world = world_with(end := WebSocketServerEnd(), headers={"Authorization": f"Bearer {TOKEN}"})
    world.call(ECHO)
    call = world.submit(ECHO)
    world.session.handle(Received(1, end.socket.send(events.CloseConnection(1008, f"bad {TOKEN}\n"))), world.now)
    assert type(call.error) is ConnectionClosedError
    assert "closed with code 1008: bad " in str(call.error) and TOKEN not in str(call.error)


def test_an_unauthorized_close_fails_the_call_in_flight_and_not_the_next():
    ends = []
    world = World(
        binding=WebSocket("wss://mcp.test/mcp"), server_framing=lambda: ends.append(WebSocketServerEnd()) or ends[-1]
    )
    world.call(ECHO)
    call = world.submit(ECHO)
    world.session.handle(Received(1, ends[-1].socket.send(events.CloseConnection(3000, "expired"))), world.now)
    assert isinstance(call.error, sansmcp.AuthError) and call.error.may_have_run
    assert not world.call(ECHO).is_error


def test_a_message_over_the_limit_fails_only_its_call():
    world = world_with(WebSocketServerEnd(), config=Config(limits=Limits(max_message_bytes=2000)))
    with pytest.raises(LimitError):
        world.call(requests.call_tool("echo", {"text": "x" * 3000}))
    assert (world.call(ECHO).structured_content, world.channels) == ({"text": "é"}, [1])


def test_pongs_do_not_pile_up_for_a_server_that_does_not_read():
    world = world_with(end := WebSocketServerEnd())
    world.call(ECHO)
    world.inject(faults.Stall(10))
    world.submit(ECHO)
    world.advance(1)
    start = len(world.log)
    for number in range(100):
        world.session.handle(Received(1, end.socket.send(events.Ping(b"%d" % number))), world.now)
    world.advance(1)
    assert not any(isinstance(entry, Write) for _, entry in world.log[start:])
    world.advance(10)
    assert events.Pong(b"99") in end.heard


def test_bad_settings_are_refused():
    with pytest.raises(UsageError, match="one line") as raised:
        WebSocket("ws://mcp.test", headers={"x": f"{TOKEN}\r\nother: 1"})
    assert TOKEN not in str(raised.value)
    with pytest.raises(ConnectError, match="must start with ws://"):
        WebSocket("http://mcp.test")
    with pytest.raises(UsageError, match="must be an HttpOptions"):
        Client("ws://mcp.test", http_client=object())


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_its_framing_keeps_the_contract():
    await check_transport(WebSocket("ws://mcp.test")._framing, server_framing=WebSocketServerEnd)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*_transport.py")), ids=lambda path: path.name)
def test_the_examples_use_only_public_names(path):
    tree, lines = ast.parse(path.read_text()), (EXAMPLES.parents[1] / "tests/public_api.txt").read_text().splitlines()
    nodes = list(ast.walk(tree))
    imports = [f"{'.' * n.level}{n.module}.{a.name}" for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names]
    imports += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    ours = {name for name in imports if name.startswith(("sansmcp", "."))}
    assert ours and ours <= {line.split("(")[0].split()[0] for line in lines}
    private = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr[0] == "_" and n.attr != "__init__"]
    own = {n.attr for n in private if isinstance(n.ctx, ast.Store)} | {getattr(n, "name", "") for n in nodes}
    assert [n.attr for n in private if n.attr not in own or ast.unparse(n.value) != "self"] == []


def test_the_extra_is_named_when_it_is_missing():
    script = "import sys, sansmcp; sys.modules['wsproto'] = None; sansmcp.SyncClient('ws://127.0.0.1:1').__enter__()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].endswith("install sansmcp[websocket]")


@pytest.fixture(scope="module")
def mcp_1_30():
    with websocket_server("mcp-1.30.0-websocket") as url:
        yield url


@pytest.mark.anyio
async def test_client_calls_mcp_1_30(mcp_1_30):
    async with Client(mcp_1_30) as client:
        assert (await client.call_tool("add", {"a": 19, "b": 23})).content[0].text == "42"
        assert client.protocol_version == "2025-11-25"


def test_sync_client_calls_mcp_1_30(mcp_1_30):
    with nothing_left(), SyncClient(mcp_1_30) as client:
        assert client.call_tool("add", {"a": 19, "b": 23}).content[0].text == "42"


def test_a_group_takes_a_files_entry_and_a_shared_binding(mcp_1_30, tmp_path):
    entries = {"typed": {"type": "ws", "url": mcp_1_30}, "bare": {"url": mcp_1_30}}
    (tmp_path / "cline_mcp_settings.json").write_text(json.dumps({"mcpServers": entries}))  # where bare means SSE
    binding = WebSocket(mcp_1_30)
    servers = {**sansmcp.load_config(tmp_path / "cline_mcp_settings.json"), "one": binding, "two": binding}
    with sansmcp.SyncClientGroup(servers, http_client=HttpOptions(headers={"x-shop": "1"})) as group:
        sums = [group.call_tool(f"{name}__add", {"a": 1, "b": 2}).content[0].text for name in servers]
    assert sums == ["3"] * 4


@contextmanager
def guarded_server(**options):
    """The port of a `websockets` server that wants TOKEN. It pings when it has been quiet, as servers do."""

    def admit(connection, request):
        return None if request.headers.get("authorization") == f"Bearer {TOKEN}" else connection.respond(401, "")

    def handle(connection):
        result = {"tools": [], "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        for text in connection:
            connection.send(json.dumps({"jsonrpc": "2.0", "id": json.loads(text)["id"], "result": result}))

    with serve(handle, "127.0.0.1", 0, process_request=admit, ping_interval=0.005, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


def test_tls_and_headers():
    authority, theirs, ours = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(theirs)
    authority.configure_trust(ours)
    with guarded_server(ssl=theirs) as port:
        url, options = f"wss://127.0.0.1:{port}", HttpOptions(headers={"Authorization": f"Bearer {TOKEN}"}, verify=ours)
        with SyncClient(url, http_client=options) as client:
            assert client.list_tools().tools == []
        with pytest.raises(ConnectError, match="is not trusted"), SyncClient(url):
            pass


@pytest.mark.anyio
async def test_what_came_while_the_loop_was_blocked_is_not_taken_for_a_farewell():
    with guarded_server() as port:
        binding = WebSocket(f"ws://127.0.0.1:{port}", headers={"Authorization": f"Bearer {TOKEN}"})
        async with Client(binding, max_restarts=0) as client:
            time.sleep(0.05)
            assert (await client.list_tools()).tools == []


@pytest.mark.anyio
async def test_a_connection_that_closed_while_the_loop_was_blocked_is_not_used():
    leave, left = threading.Event(), threading.Event()

    def answer_once(connection):
        request = json.loads(connection.recv())
        connection.send(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {"content": []}}))
        leave.wait()
        connection.close()
        left.set()

    with serve(answer_once, "127.0.0.1", 0, close_timeout=0.05) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        async with Client(url, mode="2026-07-28", validate_tool_results=False) as client:
            await client.call_tool("first")
            leave.set()
            left.wait()
            time.sleep(0.02)
            assert (await client.call_tool("second")).content == []


def test_the_command_line():
    def run(*arguments):
        return subprocess.run([sys.executable, "-m", "sansmcp", *arguments], capture_output=True, text=True)

    with guarded_server() as port:
        url = f"ws://127.0.0.1:{port}"
        let_in, kept_out = run("tools", url, "--header", f"Authorization: Bearer {TOKEN}"), run("tools", url)
    assert let_in.returncode == 0, let_in.stderr
    assert "HTTP 401" in kept_out.stderr and f"sansmcp login {url}" in kept_out.stderr
