"""What a type checker makes of a user's program. It is never run: see test_checkers.py."""

from dataclasses import dataclass
from datetime import date
from typing import Any, assert_type

import attrs
import fastmcp
import mcp.server
import pydantic

import sansmcp
from sansmcp import Client, RequestContext, StdioServerParameters, SyncClient, types
from sansmcp.testing import ScriptedServer, World, faults, steps
from sansmcp_core import Binding, Framed, Framing, Session, Sse, Stdio, Streamable, Tcp

URL = "http://localhost/mcp"


@dataclass
class Book:
    out: date


@attrs.frozen
class Shelf:
    size: int


class Loan(pydantic.BaseModel):
    tool: types.Tool


def blocks(result: types.CallToolResult, prompt: types.PromptMessage) -> None:
    for block in result.content:
        print(block.text)  # refused
        if block.type == "text":
            assert_type(block, types.TextContent)
            assert_type(block.text, str)
        elif block.type == "image":
            assert_type(block.mime_type, str)
        elif isinstance(block, types.UnknownContent):
            print(block.type.upper(), block.extra)
    if prompt.content.type == "text":
        assert_type(prompt.content.text, str)
    types.UnknownContent(type="video")
    types.TextContent(text=5)  # refused


async def calls(client: Client, blocking: SyncClient, group: sansmcp.ClientGroup, loan: Loan) -> None:
    result = await client.call_tool("find", {"since": date.today()})
    assert_type(result.raise_for_error().text, str)
    assert_type(result.read_as(Book), Book)
    assert_type(result.read_as(list[Book]), list[Book])
    result.read_as(Book | None)
    blocking.call_tool("add", Book(date.today()))
    blocking.call_tool("add", Shelf(1))
    blocking.call_tool("add", loan)
    await group.call_tool("shop_add", loan)
    blocking.call_tool("add", 42)  # refused
    blocking.call_tool("add", cache=False)  # refused
    blocking.set_logging_level("verbose")  # refused


def targets() -> None:
    Client(URL, log_level="debug")
    Client(StdioServerParameters("server"))
    Client(sansmcp.sse_client(URL))
    Client(lambda: sansmcp.sse_client(URL))
    Client(sansmcp.MCPServer("Ours"))
    Client(mcp.server.MCPServer("Official"))
    Client(mcp.server.Server("Official, low-level"))
    Client(fastmcp.FastMCP("Another"))
    Client(42)  # refused
    SyncClient(["python", "server.py"])  # refused
    Client(URL, log_level="verbose")  # refused


def callbacks() -> None:
    async def ask(context: RequestContext, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        return types.ElicitResult(action="decline")

    def sample(context: RequestContext, params: types.CreateMessageRequestParams) -> types.CreateMessageResult:
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="Hello"), model="none")

    def roots(context: RequestContext) -> dict[str, Any]:
        return {"roots": []}

    async def gives_text(context: RequestContext, params: object) -> str:
        return "Hello"

    def takes_text(message: str) -> None: ...

    def on_event(event: sansmcp.Ready | sansmcp.StateLost | sansmcp.Warned) -> None: ...

    def on_message(message: types.ServerNotification | Exception) -> None: ...

    Client(URL, elicitation_callback=ask, sampling_callback=sample, list_roots_callback=roots)
    Client(URL, event_handler=on_event, message_handler=on_message, logging_callback=lambda params: params.level)
    Client(URL, elicitation_callback=sample)  # refused
    Client(URL, elicitation_callback=gives_text)  # refused
    Client(URL, sampling_callback=gives_text)  # refused
    Client(URL, list_roots_callback=ask)  # refused
    Client(URL, list_roots_callback=lambda context: ["file:///"])  # refused
    Client(URL, logging_callback=takes_text)  # refused
    Client(URL, message_handler=takes_text)  # refused
    Client(URL, event_handler=takes_text)  # refused
    group = sansmcp.SyncClientGroup({"shop": URL}, elicitation_callback=ask, log_level="debug", exclude_tools=["pay"])
    group.add("library", URL, read_timeout_seconds=5)
    group.add("library", URL, elicitation_callback=sample)  # refused
    sansmcp.ClientGroup({"shop": URL}, log_level="verbose")  # refused
    SyncClient(URL).call_tool("slow", progress_callback=takes_text)  # refused


def mixed_lists_in_variables() -> None:
    script = [steps.Delay(1), steps.Reply("late"), steps.Crash()]
    schedule = [faults.Wait(1), faults.Cut(), faults.When("started", faults.Kill())]
    World(ScriptedServer(script=script), faults=schedule).inject(*schedule)
    ScriptedServer(tools={"slow": script}, script={"ping": [script]})
    faults.When("started", schedule)
    ScriptedServer(script=[faults.Cut()])  # refused
    World().inject(steps.Crash())  # refused


async def the_other_statement() -> None:
    with Client(URL):  # refused
        pass
    async with SyncClient(URL):  # refused
        pass


def built_in_bindings(target: Tcp) -> list[Binding]:
    Session(Framing())  # refused
    return [Framed(target, Framing), Stdio(target), Streamable(URL), Sse(URL)]
