"""One suite, on every driver and transport. The server is the official SDK's, but for "memory" and "fastmcp"."""

import threading
import uuid
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from contextvars import ContextVar
from functools import cache, partial

import anyio
import httpx2
import pytest

import sansmcp
from sansmcp import Client, types
from tests import referees
from tests.adapters import shop
from tests.adapters.loops import OnTwisted, twisted_in_a_thread
from tests.adapters.threaded import Threaded
from tests.referees import official_server
from tests.transports.support import websocket_server

pytestmark = pytest.mark.anyio

TRANSPORTS = ["stdio", "http", "http-legacy", "httpx2", "sse", "websocket", "memory", "memory-legacy"]
TRANSPORTS += ["custom", "official-memory"]
SETTINGS = [(driver, transport) for driver in ("asyncio", "trio", "sync", "twisted") for transport in TRANSPORTS]
# In process, each app meets each era both on the client's loop and in a thread. FastMCP needs asyncio.
SETTINGS += [("asyncio", "asgi"), ("trio", "asgi-legacy"), ("sync", "asgi-legacy"), ("twisted", "asgi")]
SETTINGS += [("asyncio", "asgi-fastmcp"), ("asyncio", "asgi-fastmcp-legacy")]
SETTINGS += [("sync", "asgi-fastmcp"), ("twisted", "asgi-fastmcp-legacy")]


@pytest.fixture(scope="module", params=SETTINGS, ids="-".join)
def setting(request):
    return request.param


@pytest.fixture(scope="module")
def anyio_backend(setting):
    return "trio" if setting[0] == "trio" else "asyncio"


@pytest.fixture(scope="module")
def url_of():
    with ExitStack() as servers:
        serve = referees.OFFICIAL.serve
        yield cache(lambda kind: servers.enter_context(websocket_server() if kind == "websocket" else serve(kind)))


@pytest.fixture(scope="module")
def twisted():
    with ExitStack() as loops:
        yield cache(lambda: loops.enter_context(twisted_in_a_thread()))


@asynccontextmanager
async def wrapped(transport):
    async with transport as (read, write):
        yield read, write


@asynccontextmanager
async def connect(setting, url_of, twisted, **options):
    driver, transport = setting
    async with AsyncExitStack() as stack:
        match transport.removesuffix("-legacy"):
            case "stdio":
                target = referees.OFFICIAL.stdio()
            case "http":
                target = url_of("http")
            case "httpx2" if driver in ("sync", "twisted"):
                target = sansmcp.streamable_http_client(
                    url_of("http"), http_client=stack.enter_context(httpx2.Client())
                )
            case "httpx2":
                borrowed = await stack.enter_async_context(httpx2.AsyncClient())
                target = sansmcp.streamable_http_client(url_of("http"), http_client=borrowed)
            case "sse":
                target = sansmcp.sse_client(url_of("sse"))
            case "websocket":
                target = url_of("websocket")
            case "memory":
                target = shop.build()
            case "custom":
                target = wrapped(sansmcp.streamable_http_client(url_of("http")))
            case "official-memory":
                target = official_server.build()
            case "asgi":
                target = sansmcp.asgi_client(official_server.build().streamable_http_app())
            case "asgi-fastmcp":
                from tests.adapters import fastmcp_shop  # the other Pythons and Wine have no FastMCP

                target = sansmcp.asgi_client(fastmcp_shop.build().http_app())
        mode = "legacy" if transport.endswith("-legacy") else "auto"
        make = Threaded if driver == "sync" else Client
        if driver == "twisted":
            make = partial(OnTwisted, twisted())
        yield await stack.enter_async_context(make(target, mode=mode, **options))


class Application:
    """Callbacks that a test can swap. They are blocking for `SyncClient`, and async for the others."""

    def __init__(self, blocking):
        self.blocking = blocking
        self.reset()

    def reset(self):
        self.logs = []
        self.logged = threading.Event()
        self.forms = [{"title": "dune"}, {"copies": 2}]
        self.before_answering = None

    def options(self):
        def elicit(context, params):
            return types.ElicitResult(action="accept", content=self.forms.pop(0))

        def sample(context, params):
            text = params.messages[0].content.text.upper()
            return types.CreateMessageResult(role="assistant", content=types.TextContent(text=text), model="test")

        def log(params):
            self.logs.append((params.level, params.data))
            if params.level == "error":
                self.logged.set()

        return {
            "elicitation_callback": self._answering(elicit),
            "sampling_callback": self._answering(sample),
            "list_roots_callback": self._answering(lambda context: {"roots": [{"uri": "file:///books"}]}),
            "logging_callback": log,
            "log_level": "debug",
        }

    def _answering(self, answer):
        def blocking(context, *params):
            if self.before_answering:
                self.before_answering(context)
            return answer(context, *params)

        async def awaiting(context, *params):
            if self.before_answering:
                await self.before_answering(context)
            return answer(context, *params)

        return blocking if self.blocking else awaiting

    def first(self, blocking, awaiting):
        self.before_answering = blocking if self.blocking else awaiting


@pytest.fixture(scope="module")
async def connection(setting, url_of, twisted, anyio_backend):
    application = Application(blocking=setting[0] == "sync")
    async with connect(setting, url_of, twisted, **application.options()) as client:
        yield client, application


@pytest.fixture
def client(connection):
    return connection[0]


@pytest.fixture
def app(connection):
    connection[1].reset()
    return connection[1]


async def happened(event):
    assert await anyio.to_thread.run_sync(event.wait, 60, abandon_on_cancel=True)


async def text_of(call):
    return (await call).content[0].text


async def test_knows_the_server(client, setting):
    assert client.protocol_version == ("2025-11-25" if setting[1].endswith("-legacy") else "2026-07-28")
    assert client.server_info.name == "official"
    assert client.instructions == "A server for tests."
    assert client.server_capabilities.tools is not None


async def test_lists_and_calls_tools(client):
    names = [tool.name for tool in (await client.list_tools()).tools]
    assert {"echo", "add"} <= set(names)
    assert [tool.name async for tool in client.iter_tools()] == names
    result = await client.call_tool("add", {"a": 19, "b": 23})
    assert (result.content[0].text, result.structured_content, result.is_error) == ("42", {"result": 42}, False)


async def test_a_tools_failure_is_a_result(client):
    result = await client.call_tool("fail", {"message": "out of stock"})
    assert result.is_error
    assert "out of stock" in result.content[0].text


async def test_a_servers_error_is_bare(client):
    with pytest.raises(sansmcp.ServerError) as caught:
        await client.read_resource("books://nothing")
    assert caught.value.code in (-32602, -32002)
    assert "books://nothing" in caught.value.message


async def test_resources_and_prompts(client):
    assert "books://catalogue" in [resource.uri async for resource in client.iter_resources()]
    assert (await client.read_resource("books://catalogue")).contents[0].text == "dune\nemma"
    assert (await client.get_prompt("review", {"title": "Emma"})).messages[0].content.text == "Review Emma."


async def test_a_message_larger_than_any_buffer_arrives_whole(client):
    text = "é\u2028📚\n" * 40_000
    assert await text_of(client.call_tool("echo", {"text": text})) == text


async def test_calls_at_once_each_get_their_own_answer(client):
    answers = {}

    async def call(number):
        answers[number] = await text_of(client.call_tool("echo", {"text": str(number)}))

    async with anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(call, number)
    assert answers == {number: str(number) for number in range(20)}


async def test_an_argument_that_json_lacks_is_refused(client):
    with pytest.raises(sansmcp.UsageError, match="JSON"):
        await client.call_tool("echo", {"text": object()})


async def test_a_method_of_the_other_era_is_refused(client):
    modern = client.protocol_version == "2026-07-28"
    with pytest.raises(sansmcp.UnsupportedError) as caught:
        await (client.send_ping() if modern else client.send_request("server/discover"))
    assert (caught.value.code, caught.value.may_have_run) == (-32601, False)


async def test_progress_comes_in_order_before_the_result(client):
    seen = []
    await client.call_tool("count", {"steps": 3}, progress_callback=lambda *report: seen.append(report))
    assert seen == [(1, 3, "step 1"), (2, 3, "step 2"), (3, 3, "step 3")]


async def test_a_progress_callback_that_raises_cancels_its_call(client):
    def give_up(*_):
        raise LookupError("enough")

    key = uuid.uuid4().hex
    with pytest.raises(LookupError, match="enough"):
        await client.call_tool("slow", {"seconds": 100, "key": key}, progress_callback=give_up)
    assert (await client.call_tool("cancelled", {"key": key})).structured_content == {"result": True}


async def test_a_deadline_ends_one_call_alone(client):
    with pytest.raises(sansmcp.RequestTimeoutError, match="read_timeout_seconds"):
        await client.call_tool("slow", {"seconds": 100}, read_timeout_seconds=0.05)
    assert await text_of(client.call_tool("echo", {"text": "next"})) == "next"


async def test_questions_are_answered(client, app):
    assert await text_of(client.call_tool("order")) == "2 x dune"
    assert await text_of(client.call_tool("sample", {"prompt": "hello"})) == "HELLO"
    assert (await client.call_tool("roots")).structured_content == {"result": ["file:///books"]}


async def test_a_callback_may_use_the_client(client, app):
    seen = []

    async def awaiting(context):
        seen.append(await context.session.call_tool("echo", {"text": "inside"}))

    app.first(lambda context: seen.append(context.session.call_tool("echo", {"text": "inside"})), awaiting)
    assert await text_of(client.call_tool("sample", {"prompt": "outside"})) == "OUTSIDE"
    assert [result.content[0].text for result in seen] == ["inside"]


async def test_a_slow_callback_stalls_no_other_call(client, app, setting):
    asked, released = threading.Event(), threading.Event()

    async def awaiting(context):
        asked.set()
        while not released.is_set():  # on Twisted, the client's own futures are all that it can await
            await (context.session.call_tool("echo", {"text": ""}) if setting[0] == "twisted" else happened(released))

    async def other_call():
        await happened(asked)
        assert await text_of(client.call_tool("echo", {"text": "meanwhile"})) == "meanwhile"
        released.set()

    app.first(lambda context: (asked.set(), released.wait(60)), awaiting)
    async with anyio.create_task_group() as group:
        group.start_soon(other_call)
        assert await text_of(client.call_tool("sample", {"prompt": "late"})) == "LATE"
        assert released.is_set()


async def test_a_callback_sees_the_context_of_its_own_call_or_of_none(client, app, setting):
    user, seen = ContextVar("user", default=None), []

    async def awaiting(context):
        seen.append(user.get())

    async def call(name):
        user.set(name)
        for _ in range(2):
            await client.call_tool("sample", {"prompt": name})

    app.first(lambda context: seen.append(user.get()), awaiting)
    async with anyio.create_task_group() as group:
        for name in "abc":
            group.start_soon(call, name)
    assert (seen == [None] * 6) if setting[1] == "memory-legacy" else (sorted(seen) == list("aabbcc"))


async def test_a_callback_that_raises_fails_its_call_alone(client, app, setting):
    def refuse(context):
        raise LookupError("no model today")

    app.first(refuse, refuse)
    # In the handshake era only an HTTP stream shows which call a question belongs to.
    with pytest.raises(sansmcp.MCPError if setting[1] == "memory-legacy" else LookupError):
        await client.call_tool("sample", {"prompt": "hello"})
    assert await text_of(client.call_tool("echo", {"text": "next"})) == "next"


async def test_logs_arrive_in_order(client, app):
    await client.call_tool("log", {"text": "hi"})
    await happened(app.logged)
    assert app.logs == [(level, "hi") for level in ("debug", "info", "warning", "error")]


async def test_listens_for_changes(client, setting):
    async with client.listen(tools_list_changed=True) as changes:
        await client.call_tool("announce", {"what": "tools"})
        assert await anext(changes) == sansmcp.ToolsListChanged()


async def test_closing_fails_what_is_pending(setting, url_of, twisted):
    started = threading.Event()

    async def close_when_started():
        await happened(started)
        await client.aclose()

    async with connect(setting, url_of, twisted) as client, anyio.create_task_group() as group:
        group.start_soon(close_when_started)
        with pytest.raises(sansmcp.ConnectionClosedError, match="closed") as caught:
            await client.call_tool("slow", {"seconds": 100}, progress_callback=lambda *_: started.set())
    assert caught.value.may_have_run
    with pytest.raises(sansmcp.ConnectionClosedError, match="closed") as caught:
        await client.list_tools()
    assert caught.value.may_have_run is False
