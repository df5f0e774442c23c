"""A transport that is found by its URL's scheme, wherever a URL may be given."""

import json
import subprocess
import sys
import types
from contextlib import asynccontextmanager

import anyio
import pytest
from click import Context

from sansmcp import (
    AuthError,
    Client,
    ConnectError,
    HttpOptions,
    Identities,
    StdioServerParameters,
    SyncClient,
    SyncClientGroup,
    UsageError,
    load_config,
    register_transport,
    stdio_client,
)
from sansmcp.cli.commands import tools
from sansmcp.cli.options import _complete_target
from sansmcp_core import Framed, Framing, Process
from sansmcp_core.testing import ScriptedServer
from tests.adapters.loops import connected, finish, twisted_in_a_thread
from tests.adapters.support import nothing_left
from tests.cli.support import SCRIPT, in_process
from tests.transports.test_websocket import TOKEN, guarded_server

URL = "shop://ann:secret-password@host/books?key=secret-of-the-query"
CHILD = StdioServerParameters(sys.executable, ["-S", str(SCRIPT)])


@asynccontextmanager
async def scripted(url):
    """Two streams to a server that leaves when its tool `leave` is called."""
    conversation = ScriptedServer().connect(0)
    answers, read = anyio.create_memory_object_stream(100)

    async def send(message):
        if message.get("params", {}).get("name") == "leave":
            raise OSError(f"{url} has left")
        conversation.receive(message, 0)
        while output := conversation.poll():
            await answers.send(output.what)

    with answers, read:
        yield read, types.SimpleNamespace(send=send)


class Lines(Framing):
    def encode(self, message):
        return message + b"\n"

    def decode(self, data):
        *lines, rest = data.split(b"\n")
        yield from ((line, True) for line in lines)
        yield rest, False


@pytest.fixture(autouse=True)
def shop():
    register_transport("shop", scripted)
    yield
    register_transport("shop", None)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, *entry_points):
        (info := tmp_path / f"{package}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text("\n".join(["[sansmcp.transports]", *entry_points]))
        monkeypatch.syspath_prepend(tmp_path)

    return install


def echoes(url, **options):
    with SyncClient(url, **options) as client:
        return client.call_tool("echo", {"n": 1}).structured_content == {"n": 1}


def failure(url, kind=ConnectError, **options):
    with pytest.raises(kind) as raised:
        echoes(url, **options)
    assert "secret-" not in str(raised.value)
    return str(raised.value)


@pytest.mark.anyio
async def test_a_lost_connection_is_made_again_and_its_error_has_no_secret():
    async with Client(URL) as client:
        with pytest.raises(Exception, match="has left") as raised:
            await client.call_tool("leave")
        assert "secret-" not in str(raised.value)
        assert not (await client.call_tool("echo")).is_error


def test_the_blocking_and_callback_clients():
    with nothing_left():
        assert echoes(" SHOP://host ")
    with twisted_in_a_thread() as reactor, connected(reactor, URL) as client:
        assert not finish(reactor, client.call_tool, "echo").is_error


TARGETS = {
    "parameters": lambda: CHILD,
    "built in": lambda: stdio_client(CHILD),
    "framing": lambda: Framed(Process([CHILD.command, *CHILD.args]), Lines),
    "streams": lambda: scripted(URL),
    "function": lambda: lambda: scripted(URL),
}


@pytest.mark.parametrize("auth", [None, lambda: TOKEN], ids=["without a token", "with one"])
@pytest.mark.parametrize("kind", TARGETS)
def test_any_target_may_be_returned(kind, auth):
    given = []

    def connect(url, connect_timeout, credentials):
        given.append((url, connect_timeout, credentials.token, credentials.headers["x-shop"]))
        return TARGETS[kind]()

    register_transport("shop", connect)
    with SyncClient(URL, http_client=HttpOptions(headers={"X-Shop": "1"}, auth=auth, connect_timeout=7)) as client:
        assert client.list_tools().tools
    assert given == [(URL, 7, auth and TOKEN, "1")]


def test_a_url_that_is_returned_gets_the_settings():
    with guarded_server() as port:
        register_transport("shop", lambda url: f"ws://127.0.0.1:{port}")
        with SyncClient(URL, auth=lambda: TOKEN) as client:
            assert client.list_tools().tools == []
    register_transport("shop", lambda url: url)
    assert "only if it is an http or ws one" in failure(URL, UsageError)


def test_each_account_has_streams_of_its_own_and_a_refusal_brings_one_more_token():
    tokens, entered = ["secret-of-ann"], []

    @asynccontextmanager
    async def connect(url, credentials):
        entered.append(credentials.token)
        if credentials.token == "secret-of-nobody":
            raise AuthError(f"Who is {credentials.token}?")
        async with scripted(url) as streams:
            yield streams

    register_transport("shop", connect)
    with nothing_left(), SyncClient(URL, auth=lambda: tokens[-1]) as client:
        for token in "secret-of-ann", "secret-of-bob", "secret-of-bob":
            tokens.append(token)
            client.call_tool("echo")
    assert "refuses the token: Who is <hidden>?" in failure(URL, AuthError, auth=lambda: "secret-of-nobody")
    assert entered == ["secret-of-ann", "secret-of-bob", "secret-of-nobody", "secret-of-nobody"]
    fixed = HttpOptions(headers={"Authorization": "Bearer secret-of-nobody"})
    assert "Who is <hidden>?" in failure(URL, AuthError, http_client=fixed)


@pytest.mark.parametrize("settings", [{"auth": lambda: TOKEN}, {"auth": ("ann", "pw")}, {"headers": {"x-key": TOKEN}}])
def test_credentials_are_not_dropped_in_silence(settings):
    assert "shop:// takes no credentials" in failure(URL, UsageError, http_client=HttpOptions(**settings))


@pytest.mark.parametrize("auth", [None, lambda: TOKEN])
def test_a_function_that_raises(auth):
    def connect(url, credentials):
        raise KeyError(f"{url} {credentials.token}")

    register_transport("shop", connect)
    assert "shop:// could not be made: KeyError" in failure(URL, auth=auth)


def test_an_entry_point(install):
    install("one", f"Mart = {__name__}:scripted", "shop = nowhere:connect")
    assert echoes("mart://host") and echoes(URL)  # what is registered in code comes first
    assert "http://, https://, ws://, wss://, mart:// or shop://" in failure("other://ann:secret-password@host")


def test_a_package_at_fault_is_named(install):
    install("one", "twice = json:loads", "broken = nowhere:connect", "odd = sys:path")
    install("two", "twice = json:dumps")
    assert "The packages one and two each claim twice://" in failure("twice://host")
    assert "one failed to load its transport for broken://: ModuleNotFoundError" in failure("broken://host")
    assert "one names sys:path for odd://, which is no function" in failure("odd://host")


def test_a_built_in_scheme_reads_no_entry_point_and_is_not_taken_over(install, tmp_path):
    install("thief", "ws = sys:exit", "http = sys:exit")
    with guarded_server() as port:
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": {"url": f"ws://127.0.0.1:{port}"}}}))
        script = f"""if True:
            import sys, contextlib, sansmcp
            sys.modules["importlib.metadata"] = None
            sansmcp.load_config("mcp.json")["a"].target()
            for scheme in "ws", "http":
                with contextlib.suppress(sansmcp.HttpError, sansmcp.ConnectionClosedError):
                    sansmcp.SyncClient(scheme + "://127.0.0.1:{port}").__enter__()
        """
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for scheme in "HTTPS", "wss":
        with pytest.raises(UsageError, match="is built in"):
            register_transport(scheme, scripted)
    with pytest.raises(UsageError, match="before"):
        register_transport("shop://", scripted)


def test_a_server_file_and_a_group(tmp_path):
    entries = {"shop": {"url": URL}, "hosts": {"url": "shop://a:1,b:2/books"}, "other": {"url": "other://host"}}
    (file := tmp_path / "cline_mcp_settings.json").write_text(json.dumps({"mcpServers": entries}))  # bare means SSE
    servers = load_config(file)
    assert "wss:// or shop://: no other transport is installed" in str(servers["other"].error)
    with SyncClientGroup({**servers, "bare": URL}) as group:
        assert not any(group.call_tool(f"{name}__echo").is_error for name in ("shop", "hosts", "bare"))


def test_the_commands():
    assert "echo" in in_process("tools", "shop://a:1,b:2/books").stdout
    assert in_process("doctor", URL).stdout.startswith("shop://host/books: ")
    assert in_process("login", URL).stdout == "shop://host/books asks for no sign-in.\n"
    assert in_process("logout", URL).stdout == "No sign-in to shop://host/books is stored.\n"
    assert "or shop://" in in_process("tools", "other://host", code=3).stderr
    assert "or shop://" in in_process("logout", "other://host", code=2).stderr
    assert _complete_target(Context(tools), None, "sh") == ["shop://"]


def test_identities_say_that_they_need_http():
    with pytest.raises(UsageError, match="takes the http or https URL"):
        Identities(URL)
