"""What `sansmcp.compat` has that the official SDK's own tests cannot ask for."""

import ast
import math
import os
import re
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import anyio
import httpx2
import mcp
import pytest
import trio.testing
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ToolsListChanged
from mcp.shared.auth import OAuthClientMetadata
from pydantic import SecretStr

import sansmcp
from sansmcp import compat
from tests.oauth.test_official import served  # noqa: F401 (a fixture)
from tests.referees import OFFICIAL, official_server
from tests.test_layers import IMPORTS, ROOT, SOURCES, within

pytestmark = pytest.mark.anyio
SERVER = """
import os, sansmcp
server = sansmcp.MCPServer("mortal")
@server.tool()
def pid() -> int:
    return os.getpid()
@server.tool()
def die() -> int:
    os._exit(3)
server.run()
"""
MORTAL = mcp.StdioServerParameters(command=sys.executable, args=["-c", SERVER])


def slow_server(started):
    server = mcp.server.MCPServer("slow")

    @server.tool()
    async def wait() -> str:
        started.set()
        await anyio.sleep_forever()

    return server


async def pid_of(client):
    return int((await client.call_tool("pid")).content[0].text)


async def test_a_server_that_dies_fails_its_call_and_is_started_again():
    async with compat.Client(MORTAL) as client:
        first = await pid_of(client)
        with pytest.raises(mcp.ConnectionClosedError) as caught:
            await client.call_tool("die")
        assert (caught.value.code, caught.value.__cause__.exit_code) == (mcp.types.CONNECTION_CLOSED, 3)
        last = await pid_of(client)
    assert last != first
    with pytest.raises(ProcessLookupError):
        os.kill(last, 0)


async def test_a_subscription_outlives_its_server_and_says_that_all_may_have_changed():
    async with compat.Client(MORTAL) as client, client.listen(tools_list_changed=True) as changes:
        os.kill(await pid_of(client), signal.SIGKILL)
        assert await anext(changes) == ToolsListChanged()


async def test_any_task_may_close_it_and_what_is_pending_fails():
    started = anyio.Event()
    client = await compat.Client(slow_server(started)).__aenter__()

    async def close():
        await started.wait()
        await client.__aexit__(None, None, None)

    async with anyio.create_task_group() as group:
        group.start_soon(close)
        with pytest.raises(mcp.ConnectionClosedError):
            await client.call_tool("wait")
    with pytest.raises(RuntimeError):
        await client.list_tools()


async def test_a_callback_may_close_it():
    closed = anyio.Event()

    async def log(params):
        await client.aclose()
        closed.set()

    async with compat.Client(official_server.build(), mode="legacy", logging_callback=log) as client:
        with suppress(mcp.ConnectionClosedError):  # unless its answer comes first
            await client.call_tool("log", {"text": "hi"})
        await closed.wait()


async def test_giving_up_on_connecting_leaves_the_transport():
    events = []

    @asynccontextmanager
    async def silent():
        write, unread = anyio.create_memory_object_stream(9)
        unwritten, read = anyio.create_memory_object_stream(9)
        with write, unread, unwritten, read:
            try:
                scope.cancel()
                yield read, write
            finally:
                events.append("left")

    with anyio.CancelScope() as scope:
        await compat.Client(silent()).__aenter__()
    assert scope.cancelled_caught and events == ["left"]


async def test_a_failure_to_start_is_a_bare_error_of_the_sdk():
    with pytest.raises(mcp.ConnectionClosedError, match="no-such-program"):
        await compat.Client(mcp.StdioServerParameters(command="no-such-program")).__aenter__()
    with pytest.raises(ValueError, match="UTF-8"):
        compat.stdio_client(mcp.StdioServerParameters(command="x", encoding="latin-1"))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_it_takes_a_transport_that_was_written_for_the_sdk(mode, url):
    async with compat.Client(streamable_http_client(url), mode=mode) as client:
        assert (client.protocol_version in mcp.types.version.MODERN_PROTOCOL_VERSIONS) == (mode == "auto")
        assert not (await client.call_tool("book", {"title": "dune"})).is_error


@pytest.fixture(scope="module")
def url():
    with OFFICIAL.serve("http") as address:
        yield address


async def test_the_sdks_client_takes_our_transports(url):
    for transport in (compat.streamable_http_client(url), compat.transport(sansmcp.streamable_http_client(url))):
        async with mcp.Client(transport) as client:
            assert not (await client.call_tool("book", {"title": "dune"})).is_error
    async with compat.stdio_client(MORTAL) as streams, mcp.ClientSession(*streams) as session:
        await session.initialize()
        with pytest.raises(mcp.ConnectionClosedError):
            await session.call_tool("die")


async def test_sse_goes_direct_or_through_httpx2_to_tell_of_its_session():
    ids = []
    with OFFICIAL.serve("sse") as url:
        for transport in (compat.sse_client(url), compat.sse_client(url, on_session_created=ids.append)):
            async with compat.Client(transport, mode="legacy") as client:
                assert (await client.list_tools()).tools
    assert len(ids) == 1


async def test_an_exception_of_the_sdks_auth_is_named(url):
    class Refusing(httpx2.Auth):
        def auth_flow(self, request):
            raise LookupError("no account is chosen")
            yield

    with pytest.raises(mcp.MCPError, match="LookupError: no account is chosen"):
        await compat.Client(url, auth=Refusing()).__aenter__()


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


@pytest.mark.parametrize("borrowed", [True, False])
async def test_the_sdks_oauth_provider_signs_in(served, borrowed):  # noqa: F811
    answers = []

    async def visit(address):
        async with httpx2.AsyncClient() as browser:
            answers.append(parse_qs(urlsplit((await browser.get(address)).headers["location"]).query))

    async def come_back():
        return AuthorizationCodeResult(code=answers[-1]["code"][0], state=answers[-1]["state"][0])

    metadata = OAuthClientMetadata(redirect_uris=["http://127.0.0.1/back"])
    provider = OAuthClientProvider(served.url, metadata, Storage(), visit, come_back)
    async with httpx2.AsyncClient(auth=provider) as http:
        transport = compat.streamable_http_client(served.url, http_client=http)
        async with compat.Client(transport) if borrowed else compat.Client(served.url, auth=provider) as client:
            assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
    assert len(answers) == 1


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_session_is_the_sdks_and_the_client_keeps_its_callbacks(mode):
    forms = [{"title": "dune"}, {"copies": 2}]

    def elicit(context, params):
        return sansmcp.types.ElicitResult(action="accept", content=forms.pop(0))

    async with sansmcp.Client(official_server.build(), mode=mode, elicitation_callback=elicit) as client:
        async with compat.session(client) as session:
            assert isinstance(session, mcp.ClientSession)
            assert (await session.initialize()).server_info.name == client.server_info.name
            result = await session.call_tool("order")
            assert isinstance(result, mcp.types.CallToolResult) and not result.is_error and forms == []
            with pytest.raises(mcp.MCPError) as caught:
                await session.read_resource("books://no")
            assert caught.value.error.code == caught.value.__cause__.code
        assert (await compat.session(client).list_prompts()).prompts[0].name == "review"


async def test_a_session_over_a_group():
    async with sansmcp.ClientGroup({"a": official_server.build(), "b": official_server.build()}) as group:
        session = compat.session(group)
        assert [tool.name for tool in (await session.list_tools()).tools] == [tool.name for tool in group.tools]
        assert (await session.call_tool("b__fail", {"message": "no"})).is_error
        with pytest.raises(mcp.MCPError, match="no tool"):
            await session.call_tool("fail")
        prompt = (await session.list_prompts()).prompts[-1]
        assert prompt.name.startswith("b__") and (await session.get_prompt("b__review", {"title": "Emma"})).messages
        assert (await session.read_resource((await session.list_resources()).resources[0].uri)).contents
        assert (await session.list_resource_templates()).resource_templates


async def test_a_link_from_a_groups_tool_can_be_read_through_the_same_session():
    server = official_server.build()

    @server.tool()
    def link() -> mcp.types.ResourceLink:
        return mcp.types.ResourceLink(name="catalogue", uri="books://catalogue")

    async with sansmcp.ClientGroup({"a": server}) as group:
        session = compat.session(group)
        assert (await session.read_resource((await session.call_tool("a__link")).content[0].uri)).contents


def test_a_session_needs_an_asynchronous_client_that_is_connected():
    for target in (sansmcp.Client("http://127.0.0.1/mcp"), sansmcp.ClientGroup()):
        with pytest.raises(RuntimeError, match="context manager"):
            compat.session(target)
    with pytest.raises(sansmcp.UsageError, match="SyncClient"):
        compat.session(sansmcp.SyncClient("http://127.0.0.1/mcp"))


async def test_arguments_are_fixed_when_the_verb_is_called():
    server = sansmcp.MCPServer("orders")
    server.add_tool(lambda order: order["id"], "ship")
    async with sansmcp.Client(server) as ours, compat.Client(server) as theirs:
        for caller in theirs, compat.session(ours):
            arguments, calls = {"order": {}}, []
            for id in "abc":
                arguments["order"]["id"] = id
                calls.append(caller.call_tool("ship", arguments))
            assert [(await call).content[0].text for call in calls] == [*"abc"]
            with pytest.raises(sansmcp.UsageError, match="get_secret_value"):
                await caller.call_tool("ship", {"order": {"id": SecretStr("a")}})


def test_it_is_written_on_public_names():
    lines = (ROOT / "tests/public_api.txt").read_text("utf-8").splitlines()
    public = {line.split("(")[0].split(":")[0].split()[0] for line in lines}
    ours = [each.name for each in IMPORTS if within(each.importer, "sansmcp.compat")]
    ours = [name for name in ours if within(name, "sansmcp") and not within(name, "sansmcp.compat")]
    assert ours and set(ours) - public == set()  # test_layers.py sees to the core's names
    for module, (_, tree) in SOURCES.items():
        for node in ast.walk(tree) if within(module, "sansmcp.compat") else ():
            if isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) not in ("self", "super()"):
                assert not re.fullmatch(r"_[^_].*", node.attr), f"{module} reads {owner}.{node.attr}"


def test_it_costs_nothing_until_used():
    script = "import sys, sansmcp, sansmcp.compat; sansmcp.ClientSession; print({'mcp', 'pydantic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_closing_ends_a_call_whose_question_is_open(mode):
    asked = anyio.Event()

    async def elicit(context, params):
        asked.set()
        await anyio.sleep_forever()

    async def close():
        await asked.wait()
        await client.aclose()

    client = compat.Client(official_server.build(), mode=mode, elicitation_callback=elicit)
    async with client, anyio.create_task_group() as group:
        group.start_soon(close)
        with pytest.raises(mcp.MCPError, match="closed") as caught:
            await client.call_tool("order")
    assert caught.value.code == mcp.types.CONNECTION_CLOSED


@asynccontextmanager
async def mute():
    write, unread = anyio.create_memory_object_stream(9)
    unwritten, read = anyio.create_memory_object_stream(9)
    with write, unread, unwritten, read:
        yield read, write


def on_virtual_time(function):
    return trio.run(function, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(("given", "seconds"), [(None, 60), (2, 2), (100, 100)])
def test_the_read_timeout_limits_connecting_too(mode, given, seconds):
    async def connect():
        with pytest.raises(mcp.RequestTimeoutError):
            await compat.Client(mute(), mode=mode, read_timeout_seconds=given).__aenter__()
        return trio.current_time()

    assert on_virtual_time(connect) == pytest.approx(seconds, abs=0.5)


@pytest.mark.parametrize(("given", "seconds"), [(None, 300), (math.inf, 10_000)])
def test_a_call_has_a_deadline_unless_it_is_switched_off(given, seconds):
    async def call():
        async with compat.Client(mute(), mode="2026-07-28", read_timeout_seconds=given) as client:
            with trio.move_on_after(10_000), suppress(mcp.RequestTimeoutError):
                await client.list_tools()
            return trio.current_time()

    assert on_virtual_time(call) == pytest.approx(seconds, abs=0.5)


def test_a_release_of_the_sdk_without_the_hook_is_refused(monkeypatch):
    monkeypatch.setattr(mcp.Client, "__post_init__", lambda self: None)
    with pytest.raises(RuntimeError, match=r"use compat\.session"):
        compat.Client("http://127.0.0.1/mcp")
