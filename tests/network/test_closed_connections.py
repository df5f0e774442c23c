"""A connection that the server has closed is not used again, though its end came together with the last answer."""

import json
import socket
import ssl
from contextlib import suppress

import anyio
import h11
import pytest
from anyio.from_thread import BlockingPortal

from sansmcp import Client, HttpOptions, Identities
from tests.network import peers

pytestmark = pytest.mark.anyio


def read_body(sock):
    connection, body = h11.Connection(h11.SERVER), b""
    while not isinstance(event := connection.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
        if event is h11.NEED_DATA:
            connection.receive_data(sock.recv(65536))
        elif isinstance(event, h11.Data):
            body += event.data
    return body


def answer_and_leave(sock, body, says_goodbye):
    result = {"resultType": "complete", "content": [{"type": "text", "text": "ok"}]}
    reply = json.dumps({"jsonrpc": "2.0", "id": json.loads(body)["id"], "result": result}).encode()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # the answer and the end go in one packet
    sock.sendall(
        b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (len(reply), reply)
    )
    if says_goodbye:
        sock.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            sock.unwrap()
    sock.shutdown(socket.SHUT_WR)


@pytest.fixture(params=["plain", "tls", "tls with close_notify"])
async def url(request, listen, authority):
    def handle(sock):
        if body := read_body(sock):  # on the client's loop, so that it cannot read between the answer and the end
            portal.call(answer_and_leave, sock, body, "close_notify" in request.param)

    async with BlockingPortal() as portal:
        if request.param == "plain":
            yield f"http://127.0.0.1:{listen(handle)}/mcp"
        else:
            yield f"https://127.0.0.1:{listen(peers.with_tls(authority.server, handle))}/mcp"


@pytest.fixture
def options(authority):
    http = HttpOptions(verify=authority.file, pool_size=1)
    return {"http_client": http, "mode": "2026-07-28", "validate_tool_results": False}


async def call_in_turn_and_from_the_queue(client):
    answers = []

    async def call():
        answers.append((await client.call_tool("t")).text)

    for _ in range(4):
        await call()
    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(call)
    return answers


async def test_a_clients_pool(url, options):
    async with Client(url, **options) as client:
        assert await call_in_turn_and_from_the_queue(client) == ["ok"] * 8


async def test_the_pool_of_many_users(url, options):
    async with Identities(url, **options) as users:
        assert await call_in_turn_and_from_the_queue(users.for_user("ann")) == ["ok"] * 8


async def test_callers_who_are_woken_together(url, options, authority):
    answers = []

    async def keep_calling():
        for _ in range(8):
            answers.append((await client.call_tool("t")).text)

    options["http_client"] = HttpOptions(verify=authority.file)
    async with Client(url, **options) as client, anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(keep_calling)
    assert answers == ["ok"] * 32
