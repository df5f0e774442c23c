"""The ASGI app: alone and mounted, on both event loops."""

import json
from contextlib import asynccontextmanager

import anyio
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from sansmcp import Client, HttpOptions, MCPError, MCPServer, UsageError, asgi_client, streamable_http_client, types
from sansmcp.serve import Bridge, HttpApp, ServingOptions
from sansmcp.server import Context
from tests.serve.http_support import USUAL, modern

pytestmark = pytest.mark.anyio
ERAS = ["2025-03-26", "2025-11-25", "2026-07-28"]


def shop():
    server = MCPServer("shop")
    server.began, server.ended = anyio.Event(), anyio.Event()

    @server.tool()
    async def greet(ctx: Context) -> str:
        answer = await ctx.elicit("Who?", {"type": "object", "properties": {"name": {"type": "string"}}})
        return f"Hello, {answer.content['name']}"

    @server.tool()
    async def add(a: int, b: int) -> int:
        return a + b

    @server.tool()
    async def wait() -> str:
        server.began.set()
        try:
            await anyio.sleep_forever()
        finally:
            server.ended.set()

    return server


@pytest.mark.parametrize("mode", ERAS[1:])
async def test_each_of_many_callers_gets_its_own_form(mode):
    app, greetings = HttpApp(Bridge(shop())), {}

    async def visit(name):
        async def fill_in(context, params):
            return types.ElicitResult(action="accept", content={"name": name})

        async with Client(asgi_client(app), mode=mode, elicitation_callback=fill_in) as client:
            greetings[name] = (await client.call_tool("greet")).text

    async with Client(asgi_client(app)), anyio.create_task_group() as tasks:
        for name in "ABC":
            tasks.start_soon(visit, name)
    assert greetings == {name: f"Hello, {name}" for name in "ABC"}


@pytest.mark.parametrize("mode", ERAS)
async def test_cancelling_reaches_the_tool(mode):
    async with Client(asgi_client(HttpApp(Bridge(server := shop()))), mode=mode) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "wait")
            await server.began.wait()
            tasks.cancel_scope.cancel()
        await server.ended.wait()
        assert (await client.call_tool("add", {"a": 1, "b": 2})).text == "3"


async def test_it_can_be_mounted():
    app = HttpApp(Bridge(shop()), ServingOptions(token="sesame"))

    @asynccontextmanager
    async def lifespan(_):
        async with app:
            yield

    site = Starlette(routes=[Mount("/shop", app)], lifespan=lifespan)
    known = HttpOptions(headers={"Authorization": "Bearer sesame"})
    async with Client(asgi_client(site, "/shop/mcp", http_client=known)) as client:
        assert (await client.call_tool("add", {"a": 1, "b": 2})).text == "3"
    with pytest.raises(MCPError) as refused:
        async with Client(asgi_client(site, "/shop/mcp")):
            pass
    assert refused.value.status == 401
    with pytest.raises(MCPError, match="The endpoint is at /shop/mcp"):
        async with Client(asgi_client(site, "/shop/", http_client=known)):
            pass


def test_it_lends_credentials_only_behind_a_token():
    target = streamable_http_client("http://127.0.0.1:1/mcp", http_client=HttpOptions(headers={"X-Key": "k"}))
    with pytest.raises(UsageError, match="A token is required"):
        HttpApp(Bridge(target))
    HttpApp(Bridge(target), ServingOptions(token="sesame"))


async def post(app, method, **params):
    """One request, as a web server makes it. Returns the status and the reply."""
    (body, own), sent = modern(method, **params), []
    headers = [(name.encode(), value.encode()) for name, value in (USUAL | own).items() if value]
    unread = [{"type": "http.request", "body": json.dumps(body).encode()}]

    async def receive():
        return unread.pop() if unread else await anyio.sleep_forever()

    async def send(message):
        sent.append(message)

    await app({"type": "http", "method": "POST", "path": "/mcp", "headers": headers}, receive, send)
    return sent[0]["status"], json.loads(sent[1]["body"])


async def test_before_and_after_it_runs():
    app, outcomes = HttpApp(Bridge(server := shop())), []
    with pytest.raises(UsageError, match="async with app"):
        await post(app, "tools/list")

    async def call():
        outcomes.append(await post(app, "tools/call", name="wait"))

    async with anyio.create_task_group() as tasks, app:
        tasks.start_soon(call)
        await server.began.wait()
    [(status, reply)] = outcomes
    assert status == 200 and "may have run" in reply["error"]["message"] and server.ended.is_set()
    assert (await post(app, "tools/list"))[0] == 503
