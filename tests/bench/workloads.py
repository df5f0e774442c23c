"""What is measured: one step of each workload against the stub, and the check on its result."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

STUB = Path(__file__).with_name("stub.py")


class Workload(NamedTuple):
    transport: str  # "stdio", or the stub's path: "json" or "sse"
    call: Callable  # given the client and the step's number
    holds: Callable  # given the result and that number
    callers: int = 1


def echo(transport, callers=1):
    def call(client, number):
        return client.call_tool("echo", {"text": f"call {number}"})

    return Workload(transport, call, lambda result, number: result.content[0].text == f"call {number}", callers)


def blob(transport, size):
    def call(client, _):
        return client.call_tool("blob", {"size": size})

    return Workload(transport, call, lambda result, _: len(result.content[0].text) == size)


WORKLOADS = {
    "stdio": echo("stdio"),
    "stdio-64": echo("stdio", 64),
    "http-json": echo("json"),
    "http-sse": echo("sse"),
    "http-64": echo("json", 64),
    "checked-rows": Workload(
        "stdio",
        lambda client, _: client.call_tool("rows", {}),
        lambda result, _: result.structured_content["rows"][199]["title"] == "Row 199",
    ),
    "list-200": Workload(
        "stdio",
        lambda client, _: client.list_tools(),
        lambda result, _: len(getattr(result, "tools", result)) == 200,  # FastMCP gives the list itself
    ),
    "stdio-2MB": blob("stdio", 2_000_000),
    "stdio-20MB": blob("stdio", 20_000_000),
    "sse-2MB": blob("sse", 2_000_000),
    "sse-20MB": blob("sse", 20_000_000),
}


def target(library, transport, port=None, tools=200):
    url = f"http://127.0.0.1:{port}/{transport}"
    process = {"command": sys.executable, "args": [str(STUB), "stdio", str(tools)]}
    if library.__name__ != "fastmcp":
        return library.StdioServerParameters(**process) if transport == "stdio" else url
    if transport == "stdio":
        return library.client.StdioTransport(**process, keep_alive=False)
    return library.client.StreamableHttpTransport(url)  # it would take a path of /sse for the older transport
