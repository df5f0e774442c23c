"""Other SDKs' servers, in memory."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import mcp
import pytest
from mcp.server import MCPServer, Server

from sansmcp import Client, MCPError, SyncClient, Timeouts
from sansmcp.links.sdk.servers import opener_for
from tests.referees import official_server

pytestmark = pytest.mark.anyio
both_eras = pytest.mark.parametrize("mode, revision", [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
PATIENT = Timeouts(probe=60)


def journal_lifespan(journal):
    @asynccontextmanager
    async def lifespan(server):
        journal.append("up")
        try:
            yield {"stock": 3}
        finally:
            await anyio.lowlevel.checkpoint()  # a cancelled teardown would stop here
            journal.append("down")

    return lifespan


@both_eras
async def test_the_official_server(mode, revision):
    def fill_in(context, params):
        fields = params.requested_schema["properties"]
        return {"action": "accept", "content": {"title": "dune"} if "title" in fields else {"copies": 2}}

    progress = []
    async with Client(official_server.build(), mode=mode, timeouts=PATIENT, elicitation_callback=fill_in) as client:
        assert client.protocol_version == revision
        assert (await client.call_tool("add", {"a": 19, "b": 23})).content[0].text == "42"
        assert (await client.call_tool("order")).content[0].text == "2 x dune"
        await client.call_tool("count", {"steps": 2}, progress_callback=lambda done, *_: progress.append(done))
    assert len(progress) == 2


@both_eras
async def test_a_subclass_runs_its_lifespan_once_for_each_connection(mode, revision):
    class Mine(MCPServer):
        pass

    journal = []
    client = Client(Mine("Shop", lifespan=journal_lifespan(journal)), mode=mode)
    for _ in range(2):
        async with client:
            assert (await client.list_tools()).tools == [] and journal[-1] == "up"
    assert journal == ["up", "down"] * 2


@both_eras
async def test_the_low_level_server(mode, revision):
    async def call(context, params):
        return mcp.types.CallToolResult(content=[], structured_content={**context.lifespan_context, "none": None})

    journal = []
    async with Client(Server("Shop", lifespan=journal_lifespan(journal), on_call_tool=call), mode=mode) as client:
        assert (await client.call_tool("any")).structured_content == {"stock": 3, "none": None}
    assert journal == ["up", "down"]


@both_eras
@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # FastMCP's only loop
async def test_fastmcp(mode, revision):
    fastmcp = pytest.importorskip("fastmcp")
    journal = []
    server = fastmcp.FastMCP("Shop", lifespan=journal_lifespan(journal))

    @server.tool
    def stock(ctx: fastmcp.Context) -> int:
        return ctx.lifespan_context["stock"]

    async with Client(server, mode=mode, timeouts=PATIENT) as client:
        assert client.protocol_version == revision
        assert (await client.call_tool("stock")).structured_content == {"result": 3}
    assert journal == ["up", "down"]


async def test_a_lifespan_that_fails_names_the_cause():
    @asynccontextmanager
    async def lifespan(server):
        raise OSError("no database")
        yield

    with pytest.raises(MCPError, match="OSError: no database"):
        async with Client(MCPServer("Shop", lifespan=lifespan)):
            pass


@both_eras
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("package", ["mcp.server", "fastmcp", "sansmcp"])
async def test_a_handler_that_awaits_a_cancelled_task_fails_only_its_own_call(package, mode, revision):
    module = pytest.importorskip(package)
    server, started, failed = getattr(module, "FastMCP", None) or module.MCPServer, anyio.Event(), anyio.Event()
    server = server("Shop")

    @server.tool()
    async def steady() -> str:
        started.set()
        await failed.wait()
        return "done"

    @server.tool()
    async def faulty() -> str:
        job = asyncio.create_task(anyio.sleep_forever())
        job.cancel()
        return await job

    async with Client(server, mode=mode, timeouts=PATIENT) as client:
        other = asyncio.create_task(client.call_tool("steady"))
        await started.wait()
        with pytest.raises(MCPError):
            (await client.call_tool("faulty")).raise_for_error()
        failed.set()
        assert (await other).text == "done"


def test_what_is_no_such_server():
    for target in object(), mcp.StdioServerParameters(command="x"):
        assert opener_for(target, own_loop=False, shakes_hands=False) is None


def test_a_blocking_client_takes_one_too():
    server = MCPServer("Shop")
    server.add_tool(lambda: "dune", "title")
    with SyncClient(server) as client:
        assert client.call_tool("title").content[0].text == "dune"
