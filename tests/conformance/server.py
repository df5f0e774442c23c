"""The server that the suite reaches through a bridge: a little of everything, on the official SDK."""

import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer, Resolve, Sample
from mcp.types import Completion, CreateMessageResult, SamplingMessage, TextContent
from pydantic import Field

server = MCPServer("behind", version="1", log_level=None)


def ask_model() -> Sample:
    return Sample([SamplingMessage(role="user", content=TextContent(type="text", text="Hello"))], max_tokens=5)


@server.tool()
async def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "") -> str:
    """Has an argument that goes in a header too."""
    return region


@server.tool()
async def test_missing_capability(reply: Annotated[CreateMessageResult, Resolve(ask_model)]) -> str:
    """Needs a client that can sample."""
    return reply.content.text


@server.tool()
async def test_trigger_tool_change(ctx: Context) -> None:
    """Says that the tools have changed."""
    await ctx.notify_tools_changed()


@server.tool()
async def test_trigger_prompt_change(ctx: Context) -> None:
    """Says that the prompts have changed."""
    await ctx.notify_prompts_changed()


@server.prompt()
async def greet() -> str:
    """A greeting."""
    return "Hello"


@server.resource("test://greeting")
async def greeting() -> str:
    """A greeting."""
    return "Hello"


@server.completion()
async def complete(ref, argument, context):
    return Completion(values=[])


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "referees"))
    from one_tool_server import run

    run(server, sys.argv[1])
