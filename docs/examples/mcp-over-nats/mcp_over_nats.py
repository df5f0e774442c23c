"""MCP over NATS. With this package installed, nats://HOST:PORT/SUBJECT is a URL for any client or command.

A client sends the name of its inbox to SUBJECT, and a server answers with that of its own. From then on each sends
JSON-RPC messages to the other's inbox. An empty message ends the conversation.

    python -m mcp_over_nats nats://localhost:4222/shop sansmcp demo    # puts a stdio server on the broker
    sansmcp tools nats://localhost:4222/shop
"""

import json
import ssl
import sys
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import anyio
import nats

from sansmcp import AuthError, NotSentError, StdioServerParameters, stdio_client

LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Conversation:
    """One side's two streams."""

    def __init__(self, broker, inbox, peer):
        self._broker, self._inbox, self._peer = broker, inbox, peer

    async def send(self, message):
        await self.send_raw(json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode())

    async def send_raw(self, data):
        if len(data) > self._broker.max_payload:
            raise NotSentError(f"the broker takes at most {self._broker.max_payload:,} bytes (max_payload)")
        # If the peer has died, the broker answers to `reply` with an empty message.
        await self._broker.publish(self._peer, data, reply=self._inbox.subject)

    async def __aiter__(self):
        async for received in self._inbox.messages:  # it ends if the broker goes
            if not received.data:
                return
            try:
                yield json.loads(received.data)
            except (ValueError, RecursionError) as error:
                yield error  # the client reports it, and the conversation lives on

    async def leave(self):
        with anyio.move_on_after(1, shield=True), suppress(nats.errors.Error):
            await self._broker.publish(self._peer, b"")
            await self._inbox.unsubscribe()


@asynccontextmanager
async def broker_at(url, token=None, connect_timeout=30):
    address, broker = urlsplit(url), nats.NATS()
    has_secret = token is not None or address.username is not None
    # sansmcp cannot tell whether a transport encrypts, so keeping a token safe is the transport's duty.
    tls = ssl.create_default_context() if has_secret and address.hostname not in LOOPBACK else None
    try:
        # Messages are lost while a connection is down, so the client must hear of it, and will connect again itself.
        await broker.connect(
            f"nats://{address.netloc}", token=token, tls=tls, connect_timeout=connect_timeout, allow_reconnect=False,
            error_cb=leave_to_caller,
        )  # fmt: skip
    except BaseException as error:
        await close(broker)
        if "authorization violation" in str(error).lower():
            raise AuthError("The NATS broker refused the credentials") from None  # the client finds a better token
        raise
    try:
        yield broker, address.path.strip("/")
    finally:
        await close(broker)


async def leave_to_caller(error):
    """By default, nats-py also logs what it raises."""


async def close(broker):
    with anyio.move_on_after(1, shield=True), suppress(OSError):
        await broker.close()


@asynccontextmanager
async def connect(url, credentials=None, connect_timeout=30):
    """The entry point. sansmcp calls it for each connection, with those two arguments since it names them."""
    async with broker_at(url, credentials and credentials.token, connect_timeout) as (broker, subject):
        inbox = await broker.subscribe(broker.new_inbox())
        welcome = await broker.request(subject, inbox.subject.encode(), timeout=connect_timeout)
        conversation = Conversation(broker, inbox, welcome.data.decode())
        try:
            yield conversation, conversation
        finally:
            await conversation.leave()


@asynccontextmanager
async def serving(url, serve):
    """The server's side: `serve(read, write)` is awaited for each client."""

    async def converse(greeting):
        inbox = await broker.subscribe(broker.new_inbox())
        conversation = Conversation(broker, inbox, greeting.data.decode())
        try:
            await greeting.respond(inbox.subject.encode())
            await serve(conversation, conversation)
        finally:
            await conversation.leave()

    async def accept(greeting):
        group.start_soon(converse, greeting)

    async with broker_at(url) as (broker, subject), anyio.create_task_group() as group:
        await broker.subscribe(subject, queue="servers", cb=accept)  # of several servers, one gets each client
        await broker.flush()
        yield
        group.cancel_scope.cancel()


async def relay(url, command, *args):
    """Start a stdio server for each client, and carry messages between the two."""

    async def carry(source, sink, scope):
        with suppress(anyio.BrokenResourceError, NotSentError):  # either ends this conversation, and no other
            async for message in source:
                if isinstance(message, dict):
                    await sink.send(message)
        scope.cancel()

    async def serve(read, write):
        child = stdio_client(StdioServerParameters(command, args))
        async with child as (from_child, to_child), anyio.create_task_group() as group:
            group.start_soon(carry, read, to_child, group.cancel_scope)
            group.start_soon(carry, from_child, write, group.cancel_scope)

    async with serving(url, serve):
        print("Serving", flush=True)
        await anyio.sleep_forever()


if __name__ == "__main__":
    anyio.run(relay, *sys.argv[1:])
