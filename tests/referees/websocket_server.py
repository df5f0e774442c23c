"""The official SDK's servers on a WebSocket, under uvicorn.

Release 1 has a WebSocket transport of its own, and serves one tool. Release 2 has none, so frames are carried to it.
"""

from functools import partial
from importlib.metadata import version

import anyio
from one_tool_server import add, serve
from starlette.applications import Starlette
from starlette.routing import WebSocketRoute


async def release_1(server, socket):
    from mcp.server.websocket import websocket_server

    async with websocket_server(socket.scope, socket._receive, socket._send) as streams:
        await server.run(*streams, server.create_initialization_options())


async def release_2(server, socket):
    from mcp.shared.message import SessionMessage
    from mcp.types import JSONRPCMessage
    from pydantic import TypeAdapter

    parse = TypeAdapter(JSONRPCMessage).validate_json
    (inward, reads), (writes, outward) = (anyio.create_memory_object_stream() for _ in range(2))

    async def answer():
        async for each in outward:
            await socket.send_text(each.message.model_dump_json(by_alias=True, exclude_unset=True))

    await socket.accept("mcp")
    async with anyio.create_task_group() as group:
        group.start_soon(server.run, reads, writes, server.create_initialization_options())
        group.start_soon(answer)
        async for text in socket.iter_text():
            await inward.send(SessionMessage(parse(text)))
        group.cancel_scope.cancel()


if __name__ == "__main__":
    if version("mcp").startswith("1."):
        from mcp.server.fastmcp import FastMCP

        one_tool = FastMCP("one-tool", log_level="WARNING")
        one_tool.add_tool(add)
        server, endpoint = one_tool._mcp_server, release_1
    else:
        from official_server import build

        server, endpoint = build()._lowlevel_server, release_2
    serve(Starlette(routes=[WebSocketRoute("/ws", partial(endpoint, server))]))
