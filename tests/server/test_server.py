"""`MCPServer` in memory, under both clients."""

import asyncio
import base64
import subprocess
import sys
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from enum import Enum
from functools import partial
from typing import Annotated, Literal, NewType, NotRequired, Optional, TypedDict

import anyio
import attrs
import pydantic
import pytest

from sansmcp import (
    Client,
    InputRequiredError,
    MCPError,
    RequestTimeoutError,
    ResourceUpdated,
    SyncClient,
    ToolsListChanged,
    UsageError,
    types,
)
from sansmcp.server import Context, MCPServer, demo
from sansmcp_core import REVISIONS

both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])
WAIT = 60  # seconds; reached only when a test fails


def fill_in(context, params):
    return types.ElicitResult(action="accept", content={"name": "Ada"})


def serving(*functions, **options):
    server = MCPServer("Test", **options)
    for function in functions:
        server.add_tool(function)
    return server


@pytest.mark.parametrize("revision", REVISIONS)
def test_the_demo_in_each_revision(revision, monkeypatch):
    monkeypatch.setattr(demo.server._offer, "revisions", [revision])
    progress = []
    with SyncClient(demo.server, strict=True, elicitation_callback=fill_in) as client:
        assert (client.protocol_version, client.server_info.name) == (revision, "Bookshop")
        found = client.call_tool("search_books", {"query": "austen"})
        assert found.content[0].text == "Books matching 'austen': Emma by Jane Austen."
        assert found.structured_content == ({"result": found.content[0].text} if revision >= "2025-06-18" else None)
        client.call_tool("take_stock", {"seconds": 0}, progress_callback=lambda done, *_: progress.append(done))
        assert progress == [1, 2, 3, 4]
        order = client.call_tool("order_book", {"title": "dune"})
        assert order.is_error if revision < "2025-06-18" else order.content[0].text == "Ordered 1 of Dune for Ada."
        assert base64.b64decode(client.call_tool("book_cover", {"title": "Emma"}).content[0].data)[1:4] == b"PNG"
        assert "no book called 'x'" in client.call_tool("book_cover", {"title": "x"}).content[0].text
        assert "Kindred" in client.read_resource("books://catalogue").contents[0].text
        assert '"year": 1965' in client.read_resource("books://titles/Dune").contents[0].text
        with pytest.raises(MCPError, match="no book called"):
            client.read_resource("books://titles/x")
        [message] = client.get_prompt("recommend", {"genre": "gothic", "count": "2"}).messages
        assert message.content.text.startswith("Recommend 2 gothic books")


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    x: int
    colour: Colour = Colour.RED


@attrs.define
class Span:
    ends: list[Point]


class Tag(TypedDict):
    name: str
    note: NotRequired[str]


class Author(pydantic.BaseModel):
    name: str


class Book(pydantic.BaseModel):
    author: Author


# a type hint, JSON for it, the value that the function gets, and JSON that is refused
HINTS = [
    (str, "a", "a", 1),
    (int, 2.0, 2, "2"),
    (float, 2, 2.0, None),
    (bool, False, False, "false"),
    (Optional[int], None, None, 1.5),  # noqa: UP045
    (list[int] | dict[str, int], {"a": 1}, {"a": 1}, "a"),
    (Literal["a", 1], 1, 1, "b"),
    (Colour, "blue", Colour.BLUE, "green"),
    (set[int], [1], {1}, [None]),
    (tuple[int, str], [1, "a"], (1, "a"), [1]),
    (tuple[int, ...], [1, 2], (1, 2), ["a"]),
    (date, "2020-01-02", date(2020, 1, 2), "soon"),
    (Annotated[int, "How many", {"minimum": 1}], 1, 1, 0),
    (Point | None, {"x": 1, "colour": "blue"}, Point(1, Colour.BLUE), {}),
    (Span, {"ends": [{"x": 1, "colour": "red"}]}, Span([Point(1)]), {"ends": [1]}),
    (dict[str, Tag], {"a": {"name": "n"}}, {"a": {"name": "n"}}, {"a": {"note": "n"}}),
    (list[Book], [{"author": {"name": "n"}}], [Book(author=Author(name="n"))], [{"author": {}}]),
]


@pytest.mark.parametrize("hint, given, value, refused", HINTS, ids=[str(each[0]) for each in HINTS])
def test_values_cross_by_their_hints(hint, given, value, refused):
    seen = []

    def same(it: hint) -> list[hint]:
        seen.append(it)
        return [it]

    with SyncClient(serving(same), strict=True) as client:
        assert client.call_tool("same", {"it": given}).structured_content == {"result": [given]}
        assert "invalid argument" in client.call_tool("same", {"it": refused}).content[0].text
    assert seen == [value] and type(seen[0]) is type(value)


def test_a_tool_is_described_by_its_function():
    server = MCPServer("Test")

    @server.tool("find", title="Find")
    def search(query: Annotated[str, "Words"], ctx: Context, colour: Colour = Colour.RED, loose=None) -> Point:
        """Look for it."""
        return Point(1)

    with SyncClient(server) as client:
        [tool] = client.list_tools().tools
        assert client.call_tool("find", {"query": "", "unknown": 1}).structured_content == {"x": 1, "colour": "red"}
    assert (tool.name, tool.title, tool.description, tool.output_schema["required"]) == (
        "find",
        "Find",
        "Look for it.",
        ["x"],
    )
    assert tool.input_schema == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "Words"},
            "colour": {"type": "string", "enum": ["red", "blue"], "default": "red"},
            "loose": {"default": None},
        },
        "required": ["query"],
    }
    assert search("", None) == Point(1)


def test_a_function_with_no_hints():
    with SyncClient(serving(lambda value: value)) as client:
        assert client.call_tool("<lambda>", {"value": "a"}).structured_content == {"result": "a"}
        assert client.call_tool("<lambda>", {"value": {"a": 1}}).structured_content == {"a": 1}


def test_text_arguments_are_read_by_their_hints():
    server = MCPServer("Test")

    @server.prompt()
    def show(code: str, count: int | None, short: bool, colour: Colour):
        return repr([code, count, short, colour.name])

    @server.resource("days://{day}/{hour}")
    def moment(day: date, hour: int):
        return [day.year, hour]

    with SyncClient(server) as client:
        given = {"code": "007", "count": "2", "short": "false", "colour": "red"}
        assert client.get_prompt("show", given).messages[0].content.text == "['007', 2, False, 'RED']"
        assert client.read_resource("days://2020-01-02/7").contents[0].text.split() == ["[", "2020,", "7", "]"]
        wrong = {"count": ["many", "1.5", "true", "NaN", "[" * 5000], "short": ["0", '"false"'], "colour": ["puce"]}
        for name, text in [(name, text) for name, texts in wrong.items() for text in texts]:
            with pytest.raises(MCPError, match=f"Invalid arguments for show at /{name}") as refusal:
                client.get_prompt("show", given | {name: text})
            assert refusal.value.code == types.INVALID_PARAMS
        with pytest.raises(MCPError, match="at /hour"):
            client.read_resource("days://2020-01-02/7.5")


def test_any_callable_keeps_its_hints():
    def scale(value: int, by: int) -> int:
        return value * by

    class Doubler:
        async def __call__(self, value: int) -> int:
            return value * 2

    with SyncClient(serving(partial(scale, by=2), Doubler())) as client:
        for name in ("scale", "Doubler"):
            assert client.call_tool(name, {"value": 21}).structured_content == {"result": 42}
            assert client.call_tool(name, {"value": "21"}).is_error


def test_a_pydantic_field_and_a_new_type_are_kept_to():
    Count = NewType("Count", int)

    def order(copies: Annotated[int, pydantic.Field(ge=1, description="How many")], spare: Count):
        return copies + spare

    with SyncClient(serving(order)) as client:
        assert client.list_tools().tools[0].input_schema["properties"]["copies"]["description"] == "How many"
        assert client.call_tool("order", {"copies": 1, "spare": 2}).content[0].text == "3"
        assert client.call_tool("order", {"copies": 0, "spare": 2}).is_error
        assert client.call_tool("order", {"copies": 1, "spare": "2"}).is_error


@dataclass
class Tree:
    children: list["Tree"]


def unknown(it: complex): ...
def recursive(it: Tree): ...
def starred(*values): ...


@pytest.mark.parametrize(
    "register, words",
    [
        (lambda server: server.tool(unknown), "parentheses"),
        (lambda server: server.resource(unknown), "needs a URI"),
        (lambda server: server.add_tool(unknown), "no JSON Schema for <class 'complex'>"),
        (lambda server: server.add_tool(recursive), "contains itself"),
        (lambda server: server.add_tool(starred), "by a name"),
        (lambda server: server.add_tool(lambda: 1, title=1), "title"),
        (lambda server: server.add_tool(lambda: 1, input_schema={"type": "array"}), "inputSchema"),
        (lambda server: server.resource("a://{x}")(lambda y: y), "do not match"),
        (lambda server: server.resource("a://x")(lambda y: y), "do not match"),
        (lambda server: server.add_tool(lambda: 1, descripton="A typo"), "no field descripton"),
        (lambda server: server.run(transport="streamable-http"), "only on stdio"),
        (lambda server: server.remove_tool("none"), "no Tool named"),
        (lambda server: MCPServer("Test", revisions="2025"), "revisions"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(register, words):
    with pytest.raises(UsageError, match=words):
        register(MCPServer("Test"))


@both_eras
def test_memory_is_as_strict_as_a_wire(mode):
    kept = []

    def keep(values: list) -> dict:
        kept.append(values)
        values.append("changed")
        return {"values": values}

    def odd():
        return object()

    def leave():
        sys.exit(3)

    with SyncClient(serving(keep, odd, leave), mode=mode) as client:
        mine = [(1, 2)]
        client.call_tool("keep", {"values": mine}).structured_content["values"].clear()
        assert (mine, kept) == ([(1, 2)], [[[1, 2], "changed"]])
        with pytest.raises(UsageError, match="JSON"):
            client.call_tool("keep", {"values": [object()]})
        assert client.call_tool("odd").is_error and client.call_tool("leave").is_error


@dataclass
class Name:
    name: str


def interview(ctx: Context) -> str:
    ctx.report_progress(1)
    ctx.info("asking")
    name = ctx.elicit("Who?", Name).content["name"]
    ctx.report_progress(2)
    return f"{name} {ctx.sample('Hi').content.text} {len(ctx.list_roots().roots)} {ctx.elicit_url('Go', 'https://a.test').action}"


async def interview_async(ctx: Context) -> str:
    await ctx.report_progress(1)
    await ctx.info("asking")
    name = (await ctx.elicit("Who?", Name)).content["name"]
    await ctx.report_progress(2)
    await anyio.lowlevel.checkpoint()
    sample, url = await ctx.sample("Hi"), await ctx.elicit_url("Go", "https://a.test")
    [roots] = await ctx.ask(types.ListRootsRequest())
    return f"{name} {sample.content.text} {len(roots.roots)} {url.action}"


ANSWERS = {
    "elicitation_callback": fill_in,
    "sampling_callback": lambda *_: {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "m"},
    "list_roots_callback": lambda _: {"roots": [{"uri": "file:///a"}]},
}


@pytest.mark.anyio
@both_eras
@pytest.mark.parametrize("tool", [interview, interview_async])
async def test_one_handler_asks_in_both_eras_and_reports_once(mode, tool):
    progress, logs = [], []
    options = {"mode": mode, "strict": True, "log_level": "info", "logging_callback": logs.append, **ANSWERS}
    async with Client(serving(tool), **options) as client:
        result = await client.call_tool(tool.__name__, progress_callback=lambda done, *_: progress.append(done))
    assert (result.content[0].text, progress, [log.data for log in logs]) == ("Ada Hello 1 accept", [1, 2], ["asking"])


def test_another_client_can_resume_a_round():
    with SyncClient(demo.server, **ANSWERS) as client, pytest.raises(InputRequiredError) as asked:
        client.call_tool("order_book", {"title": "Emma"}, answer_inputs=False)
    [key] = asked.value.result.input_requests
    with SyncClient(demo.server, **ANSWERS) as client:
        result = client.call_tool("order_book", {"title": "Emma"}, input_responses={key: {"action": "decline"}})
    assert result.content[0].text == "Nothing was ordered."


def test_a_notification_that_cannot_be_sent_does_not_cost_the_result(caplog):
    def chatty(ctx: Context):
        ctx.report_progress("half")
        return "done"

    with SyncClient(serving(chatty)) as client:
        assert client.call_tool("chatty").content[0].text == "done"
    assert "not sent" in caplog.text


@pytest.mark.anyio
@both_eras
async def test_changes_reach_every_client(mode):
    server = MCPServer("Test", ttl_ms=3_600_000, page_size=1)
    async with Client(server, mode=mode) as one, Client(server, mode=mode) as two:
        assert (await one.list_tools()).tools == []
        async with one.listen(tools_list_changed=True) as tools, two.listen(resource_subscriptions=["a://b"]) as uris:
            server.add_tool(interview)
            assert await anext(tools) == ToolsListChanged()
            await anyio.to_thread.run_sync(server.notify_resource_updated, "a://b")
            assert await anext(uris) == ResourceUpdated("a://b")
            server.add_tool(interview_async)
            await anext(tools)
            assert len([tool async for tool in one.iter_tools()]) == 2
            server.remove_tool("interview")
            await anext(tools)
            assert [tool.name async for tool in one.iter_tools()] == ["interview_async"]
    assert not server._servings


@pytest.mark.anyio
@both_eras
async def test_a_stuck_function_stalls_neither_other_calls_nor_deadlines(mode):
    release, told = threading.Event(), threading.Event()

    def stuck(ctx: Context):
        if ctx.cancelled.wait(WAIT):
            told.set()
        release.wait(WAIT)

    async with Client(serving(stuck, lambda: "quick"), mode=mode) as client:
        with pytest.raises(RequestTimeoutError):
            await client.call_tool("stuck", read_timeout_seconds=0.01)
        assert (await client.call_tool("<lambda>")).content[0].text == "quick"
    assert told.wait(WAIT)
    release.set()


@pytest.mark.anyio
@pytest.mark.parametrize("end", ["cancel", "close"])
async def test_an_async_function_is_cancelled_with_its_call(end):
    started, unwound = anyio.Event(), anyio.Event()

    async def endless():
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            unwound.set()

    async def call():
        with pytest.raises(MCPError):
            await client.call_tool("endless")

    async with Client(serving(endless)) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(call)
            await started.wait()
            group.cancel_scope.cancel() if end == "cancel" else await client.aclose()
        await unwound.wait()


@pytest.mark.anyio
async def test_plain_functions_run_side_by_side_and_leave_no_thread():
    barrier, threads = threading.Barrier(30), set()

    def meet():
        threads.add(threading.current_thread())
        barrier.wait(WAIT)

    async with Client(serving(meet)) as client:
        for _round in range(2):
            async with anyio.create_task_group() as group:
                for _ in range(barrier.parties):
                    group.start_soon(client.call_tool, "meet")
    for thread in threads:
        thread.join(WAIT)
    assert not barrier.broken and not any(thread.is_alive() for thread in threads)
    assert len(threads) < 2 * barrier.parties  # some were used again


def test_a_call_that_gets_no_thread_fails_alone(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    with SyncClient(serving(lambda: 1)) as client:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            assert "new thread" in client.call_tool("<lambda>").content[0].text
        assert not client.call_tool("<lambda>").is_error


def test_async_functions_share_one_loop_under_the_blocking_client():
    loops, unwound = [], threading.Event()

    async def note(ctx: Context, stay: bool = False):
        loops.append((asyncio.get_running_loop(), threading.current_thread()))
        if stay:
            try:
                await ctx.report_progress(1)
                await asyncio.Event().wait()
            finally:
                unwound.set()

    with SyncClient(serving(note, interview_async), **ANSWERS) as client:
        assert client.call_tool("interview_async").content[0].text == "Ada Hello 1 accept"
        assert not client.call_tool("note").is_error
        with pytest.raises(ZeroDivisionError):
            client.call_tool("note", {"stay": True}, progress_callback=lambda *_: 1 / 0)
        assert unwound.wait(WAIT)
    [(loop, thread)] = set(loops)
    thread.join(WAIT)
    assert loop.is_closed()


def test_the_blocking_client_loads_no_event_loop_for_plain_functions():
    program = """
import sys
from sansmcp import SyncClient
from sansmcp.server.demo import server
with SyncClient(server) as client:
    assert not client.call_tool("take_stock", {"seconds": 0}).is_error
print(sorted({"asyncio", "anyio", "h11", "mcp"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.anyio
async def test_a_plain_tool_sees_the_context_that_the_client_was_entered_in():
    who = ContextVar("who")
    who.set("the host")
    async with Client(serving(lambda: who.get())) as client:
        who.set("one caller")
        assert (await client.call_tool("<lambda>")).content[0].text == "the host"


def test_a_tool_with_its_own_schema_takes_its_arguments_as_they_come():
    def mail(context: Context, copies: int = 1, **arguments):
        return {"copies": copies, "rest": arguments, "has_context": isinstance(context, Context)}

    server = MCPServer("post")
    with pytest.raises(UsageError, match="unless it is a tool that is given an input_schema"):
        server.add_tool(mail)
    server.add_tool(mail, input_schema={"type": "object", "required": ["from"]})
    with SyncClient(server) as client:
        result = client.call_tool("mail", {"from": "ann", "reply-to": None, "copies": 2, "context": "forged"})
        assert result.structured_content == {
            "copies": 2,
            "rest": {"from": "ann", "reply-to": None},
            "has_context": True,
        }
        assert client.call_tool("mail", {}).is_error
