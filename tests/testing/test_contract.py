"""The examples and our own bindings keep the transport contract."""

import subprocess
import sys
from contextlib import asynccontextmanager
from functools import partial

import anyio
import pytest
from hypothesis import settings

from sansmcp import Client, StdioServerParameters, stdio_client
from sansmcp.testing import check_transport, check_under_faults
from sansmcp.websocket import WebSocket
from sansmcp_core import Stdio, Tcp, Unix
from tests.testing.listeners import listening, unix, unix_address, websocket, websocket_address
from tests.transports.support import EXAMPLES, example

only_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


length, heartbeat = example("length_transport"), example("heartbeat_binding")


@pytest.mark.anyio
@only_asyncio
async def test_the_websocket_example_passes():
    await check_transport(listening(websocket_address, lambda url: partial(websocket.websocket_transport, url)), idle=0)


@pytest.mark.anyio
async def test_the_unix_example_passes():
    await check_transport(listening(unix_address, lambda path: partial(unix.unix_transport, path)), idle=0)


@pytest.mark.anyio
@only_asyncio
async def test_a_binding_is_checked_on_real_sockets():
    await check_transport(listening(unix_address, lambda path: Stdio(Unix(path))), idle=0)
    await check_transport(listening(websocket_address, WebSocket), idle=0)


def test_the_framing_example_passes():
    anyio.run(check_transport, length.LengthPrefixed)


def test_the_binding_example_passes():
    listen = listening(unix_address, lambda path: lambda: heartbeat.KeptAlive(Unix(path)))
    anyio.run(partial(check_transport, listen, idle=0))
    check_under_faults(
        binding=lambda: heartbeat.KeptAlive(Tcp("shop", 7000)), settings=settings(max_examples=10), seed=0
    )


def test_the_example_of_checking_runs_as_a_program():
    command = [
        sys.executable,
        EXAMPLES / "check_unix_transport.py",
        "a_bad_frame_is_survived",
        "reopening_starts_afresh",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("The transport keeps its contract.\n", "")


@pytest.mark.anyio
@only_asyncio
async def test_a_websocket_with_the_default_size_limit_fails_unless_that_is_stated():
    @asynccontextmanager
    async def forgetful(url):
        async with websocket.connect(url, subprotocols=["mcp"]) as connection:
            yield websocket.Frames(connection), websocket.Frames(connection)

    with pytest.raises(AssertionError, match=r"large_messages_pass: .*too big"):
        await check_transport(listening(websocket_address, forgetful), "large_messages_pass")
    await check_transport(listening(websocket_address, forgetful), "large_messages_pass", max_message_bytes=1 << 20)


async def forward_to_the_demo(read, write):
    demo = stdio_client(StdioServerParameters(sys.executable, ["-m", "sansmcp.server.demo"]))
    async with demo as (answers, requests), anyio.create_task_group() as group:

        async def back():
            async for message in answers:
                await write.send(message)

        group.start_soon(back)
        async for message in read:
            await requests.send(message)
        group.cancel_scope.cancel()


@pytest.mark.anyio
@only_asyncio
@pytest.mark.parametrize(
    "module, address", [(websocket, websocket_address), (unix, unix_address), (heartbeat, unix_address)]
)
async def test_an_example_runs_as_a_program(module, address):
    async with address(forward_to_the_demo) as where:
        done = await anyio.run_process([sys.executable, module.__file__, where])
    assert done.stdout.split()[0] == b"search_books"


@pytest.mark.anyio
@only_asyncio
@pytest.mark.parametrize(
    "transport, address", [(websocket.websocket_transport, websocket_address), (unix.unix_transport, unix_address)]
)
async def test_an_example_survives_what_is_not_json(transport, address, caplog):
    async def serve(read, write):
        async for request in read:
            await (write.stream.send(b"oops\n") if address is unix_address else write._connection.send("oops"))
            await write.send({"jsonrpc": "2.0", "id": request["id"], "result": {"tools": []}})

    async with address(serve) as where, Client(transport(where), mode="2026-07-28") as client:
        assert (await client.list_tools()).tools == []
    assert "JSONDecodeError" in caplog.text
