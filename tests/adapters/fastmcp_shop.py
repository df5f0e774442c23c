"""The tools of the official test server that the behaviour suite uses, on FastMCP."""

import warnings
from collections import defaultdict

import anyio
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from mcp import types
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp.shared.message import ServerMessageMetadata

from tests.referees.official_server import Copies, Title


def is_modern(ctx):
    return ctx.request_context.protocol_version >= "2026-07-28"


def form(message, model):
    params = types.ElicitRequestFormParams(message=message, requested_schema=model.model_json_schema())
    return types.ElicitRequest(params=params)


def required(name, request, state=None):
    return types.InputRequiredResult(input_requests={name: request}, request_state=state)


async def ask(ctx, request, result_type):
    """The client's answer, or None if a modern call has yet to ask for it."""
    if is_modern(ctx):
        return (ctx.input_responses or {}).get("answer")
    on_its_stream = ServerMessageMetadata(related_request_id=ctx.request_id)
    return await ctx.session.send_request(request, result_type, metadata=on_its_stream)


def build():
    server = FastMCP("official", instructions="A server for tests.")
    cancellations = defaultdict(anyio.Event)

    @server.tool
    async def echo(text: str) -> str:
        return text

    @server.tool
    async def add(a: int, b: int) -> int:
        return a + b

    @server.tool
    async def fail(message: str) -> str:
        raise ToolError(message)

    @server.tool
    async def order(ctx: Context) -> str | types.InputRequiredResult:
        if not is_modern(ctx):
            title = (await ctx.elicit("Which book?", Title)).data.title
            return f"{(await ctx.elicit('How many copies?', Copies)).data.copies} x {title}"
        match ctx.input_responses:
            case {"copies": answer}:
                return f"{answer.content['copies']} x {ctx.request_state}"
            case {"title": answer}:
                return required("copies", form("How many copies?", Copies), answer.content["title"])
        return required("title", form("Which book?", Title))

    @server.tool
    async def sample(prompt: str, ctx: Context) -> str | types.InputRequiredResult:
        messages = [types.SamplingMessage(role="user", content=types.TextContent(type="text", text=prompt))]
        request = types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=messages, max_tokens=50))
        reply = await ask(ctx, request, types.CreateMessageResult)
        return reply.content.text if reply else required("answer", request)

    @server.tool
    async def roots(ctx: Context) -> list[str] | types.InputRequiredResult:
        listed = await ask(ctx, request := types.ListRootsRequest(), types.ListRootsResult)
        return [str(root.uri) for root in listed.roots] if listed else required("answer", request)

    @server.tool
    async def count(steps: int, ctx: Context) -> int:
        for step in range(1, steps + 1):
            await ctx.report_progress(step, steps, f"step {step}")
        return steps

    @server.tool
    async def slow(seconds: float, ctx: Context, key: str = "") -> str:
        try:
            await ctx.report_progress(0, 1, "started")
            await anyio.sleep(seconds)
        except anyio.get_cancelled_exc_class():
            cancellations[key].set()
            raise
        return "done"

    @server.tool
    async def cancelled(key: str = "") -> bool:
        await cancellations[key].wait()
        return True

    @server.tool
    async def log(text: str, ctx: Context) -> str:
        """Through the session, since `ctx.log` would wrap the text in an object."""
        with warnings.catch_warnings(action="ignore", category=MCPDeprecationWarning):
            for level in ("debug", "info", "warning", "error"):
                await ctx.session.send_log_message(level, text, related_request_id=ctx.request_id)
        return text

    @server.tool
    async def announce(what: str, ctx: Context) -> str:
        await (server.notify_tools_changed() if is_modern(ctx) else ctx.session.send_tool_list_changed())
        return what

    @server.resource("books://catalogue")
    async def catalogue() -> str:
        return "dune\nemma"

    @server.prompt
    async def review(title: str) -> str:
        return f"Review {title}."

    return server
