"""Direct calls to the official SDK's server. Most tests also run on its streams, which the calls must match."""

import sys
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import date
from functools import wraps

import anyio
import mcp
import pytest
from mcp.server import MCPServer, Server
from mcp.shared.exceptions import NoBackChannelError
from mcp.types import CallToolResult, NotificationParams, RequestParams

from sansmcp import Client, MCPError, RequestTimeoutError, ServerError, Timeouts
from sansmcp.links.sdk.messages import Translator

pytestmark = pytest.mark.anyio
PATIENT = Timeouts(probe=60)
DONE = CallToolResult(content=[])


class OwnRun(Server):
    async def run(self, *arguments):
        await super().run(*arguments)


@pytest.fixture(params=[Server, OwnRun], ids=["direct", "streams"])
def kind(request):
    return request.param


@pytest.fixture
def streamed(monkeypatch):
    """The method of each message that goes by the server's streams."""
    methods, send = [], Translator.send
    monkeypatch.setattr(Translator, "send", lambda self, sent: (methods.append(sent["method"]), send(self, sent))[1])
    return methods


def connect(server, **options):
    return Client(server, timeouts=PATIENT, **options)


async def done(context, params):
    return DONE


@pytest.mark.parametrize(
    "kind, mode, calls",
    [(Server, "auto", 0), (Server, "2026-07-28", 0), (Server, "legacy", 3), (OwnRun, "auto", 3)],
)
async def test_which_calls_go_by_the_streams(kind, mode, calls, streamed):
    async with connect(kind("Shop", on_call_tool=done), mode=mode) as client:
        for _ in range(3):
            await client.send_request("tools/call", {"name": "any"})
    assert streamed.count("tools/call") == calls


async def test_an_sdk_without_direct_calls_is_reached_by_its_streams(monkeypatch, streamed):
    monkeypatch.setitem(sys.modules, "sansmcp.links.sdk.direct", None)
    monkeypatch.delattr("sansmcp.links.sdk.direct", raising=False)
    async with connect(Server("Shop", on_call_tool=done)) as client:
        await client.call_tool("any")
    assert "tools/call" in streamed


async def test_a_wrapper_put_on_the_sdks_own_run_is_not_passed_by(monkeypatch, streamed):
    run, ran = Server.run, []

    @wraps(run)
    async def traced(server, *arguments):
        ran.append(server.name)
        await run(server, *arguments)

    monkeypatch.setattr(Server, "run", traced)
    async with connect(Server("Shop", on_call_tool=done)) as client:
        await client.call_tool("any")
    assert ran == ["Shop"] and "tools/call" in streamed


async def test_each_handler_starts_from_the_context_of_the_lifespan(kind):
    name, seen = ContextVar("name", default=()), []

    @asynccontextmanager
    async def lifespan(server):
        name.set((*name.get(), "lifespan"))
        yield

    async def call(context, params):
        seen.append(name.get())
        name.set(("handler",))
        return DONE

    name.set(("entered",))
    async with connect(kind("Shop", lifespan=lifespan, on_call_tool=call)) as client:
        name.set(("caller",))
        await client.call_tool("any")
        await client.call_tool("any")
    assert seen == [("entered", "lifespan")] * 2


async def test_values_are_copied_and_made_into_json(kind):
    kept = {"shelf": ["dune"], "since": date(1965, 8, 1)}

    async def stock(context, params):
        context.params["wanted"].append("the server's")
        return kept

    server, wanted = kind("Shop"), ["dune"]
    server.add_request_handler("shop/stock", RequestParams, stock)
    async with connect(server) as client:
        result = await client.send_request("shop/stock", {"wanted": wanted})
    assert result["since"] == "1965-08-01"
    result["shelf"].append("the caller's")
    assert wanted == kept["shelf"] == ["dune"]


@pytest.mark.parametrize(
    "fail, expected",
    [
        (lambda: mcp.MCPError(7, "Sold out", {"title": "dune"}), (7, "Sold out", {"title": "dune"})),
        (lambda: CallToolResult(content=3), (-32602, "Invalid request parameters", "")),
        (lambda: OSError("a secret"), (-32603, "Internal server error", None)),
    ],
)
async def test_errors(kind, fail, expected):
    async def call(context, params):
        raise fail()

    async with connect(kind("Shop", on_call_tool=call)) as client:
        with pytest.raises(MCPError) as caught:
            await client.call_tool("any")
    assert (caught.value.code, caught.value.message, caught.value.data) == expected


async def test_a_result_that_is_no_json_fails_its_call_and_names_the_cause(kind):
    async def stock(context, params):
        return {"shelf": object()}

    server = kind("Shop", on_call_tool=done)
    server.add_request_handler("shop/stock", RequestParams, stock)
    async with connect(server) as client:
        with pytest.raises(ServerError, match="Unable to serialize"):
            await client.send_request("shop/stock")
        assert (await client.call_tool("any")).content == []


async def test_a_handler_cannot_send_a_request(kind):
    async def call(context, params):
        with pytest.raises(NoBackChannelError):
            await context.session.send_request(
                mcp.types.PingRequest(),
                mcp.types.EmptyResult,
                metadata=mcp.shared.message.ServerMessageMetadata(related_request_id=context.request_id),
            )
        return DONE

    async with connect(kind("Shop", on_call_tool=call)) as client:
        assert (await client.call_tool("any")).content == []


async def test_a_notification_is_handled_before_the_next_request(kind):
    journal = []

    async def note(context, params):
        journal.append(context.method)
        return DONE

    server = kind("Shop", on_call_tool=note)
    server.add_notification_handler("shop/bell", NotificationParams, note)
    async with connect(server) as client:
        await client.send_notification("shop/bell")
        await client.call_tool("any")
    assert journal == ["shop/bell", "tools/call"]


async def test_what_a_handler_leaves_in_its_connection_ends_with_its_request(kind):
    journal = []

    async def call(context, params):
        connection = context.session._connection  # as FastMCP reaches it
        journal.append(dict(connection.state))
        if params.name == "state":
            connection.state["basket"] = 1
        elif params.name == "cleanup":
            connection.exit_stack.callback(journal.append, "cleaned")
        return DONE

    async with connect(kind("Shop", on_call_tool=call)) as client:
        for name in "nothing", "state", "cleanup", "nothing":
            await client.send_request("tools/call", {"name": name})
    assert journal == [{}, {}, {}, "cleaned", {}]


async def test_a_request_shows_who_the_client_is_and_a_notification_does_not(kind):
    seen = []

    async def note(context, params):
        seen.append(context.session.client_params and context.session.client_params.client_info.name)
        return DONE

    server = kind("Shop", on_call_tool=note)
    server.add_notification_handler("shop/bell", NotificationParams, note)
    async with connect(server) as client:
        await client.call_tool("any")
        await client.send_notification("shop/bell")
        await client.call_tool("any")
    assert seen == ["sansmcp", None, "sansmcp"]


class Stuck:
    """A server whose tool never returns, and takes a few turns of the loop to unwind."""

    def __init__(self, kind):
        self.journal, self.started, self.ended = [], anyio.Event(), anyio.Event()
        self.server = kind("Shop", lifespan=self.lifespan, on_call_tool=self.call)

    @asynccontextmanager
    async def lifespan(self, server):
        try:
            yield
        finally:
            self.journal.append("down")

    async def call(self, context, params):
        self.started.set()
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                for _ in range(20):
                    await anyio.lowlevel.checkpoint()
            self.journal.append("unwound")
            self.ended.set()


@pytest.mark.parametrize("mode", ["auto", "2026-07-28"])
async def test_cancelling_a_call_cancels_its_handler(kind, mode):
    stuck = Stuck(kind)
    async with connect(stuck.server, mode=mode) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "any")
            await stuck.started.wait()
            group.cancel_scope.cancel()
        await stuck.ended.wait()
        assert stuck.journal == ["unwound"]


async def test_a_handler_that_only_reports_progress_can_be_cancelled(kind):
    ended = anyio.Event()

    async def call(context, params):
        try:
            while True:
                await context.session.report_progress(1)
        finally:
            ended.set()

    async with connect(kind("Shop", on_call_tool=call)) as client:
        with anyio.CancelScope() as scope:
            await client.call_tool("any", progress_callback=lambda *_: scope.cancel())
        await ended.wait()


@pytest.mark.parametrize("canceller", ["caller", "handler"])
async def test_a_caller_that_is_woken_on_every_turn_of_the_loop_can_be_cancelled(canceller):
    scope, reports = anyio.CancelScope(), []

    async def call(context, params):
        for step in range(200):
            await context.session.report_progress(step)
            if canceller == "handler" and step == 3:
                scope.cancel()
        return DONE

    def note(step, *_):
        reports.append(step)
        if canceller == "caller" and step == 3:
            scope.cancel()

    async with connect(Server("Shop", on_call_tool=call)) as client:
        await client.send_request("server/discover")
        with scope:
            await client.call_tool("any", progress_callback=note)
    assert scope.cancelled_caught and len(reports) < 10


async def test_a_timeout_cancels_the_handler(kind):
    stuck = Stuck(kind)
    async with connect(stuck.server) as client:
        with pytest.raises(RequestTimeoutError):
            await client.send_request("tools/call", {"name": "any"}, read_timeout_seconds=0.05)
        await anyio.wait_all_tasks_blocked()
        assert stuck.started.is_set() == stuck.ended.is_set()  # on a slow machine it may never have begun


async def test_a_cancel_waits_for_a_shield(kind):
    started, release, ended, journal = anyio.Event(), anyio.Event(), anyio.Event(), []

    async def call(context, params):
        with anyio.CancelScope(shield=True):
            started.set()
            await release.wait()
            journal.append("finished")
        ended.set()
        return DONE

    async with connect(kind("Shop", on_call_tool=call)) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "any")
            await started.wait()
            group.cancel_scope.cancel()
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert journal == ["finished"]


async def test_closing_ends_the_handlers_and_then_the_lifespan(kind):
    async def call():
        with pytest.raises(MCPError):
            await client.call_tool("any")

    stuck, before = Stuck(kind), len(anyio.get_running_tasks())
    async with anyio.create_task_group() as group, connect(stuck.server) as client:
        for _ in range(3):
            group.start_soon(call)
        await anyio.wait_all_tasks_blocked()
    assert stuck.journal == ["unwound"] * 3 + ["down"]
    await anyio.wait_all_tasks_blocked()
    assert len(anyio.get_running_tasks()) == before


async def test_a_lifespan_that_fails_later_ends_the_calls_in_flight(kind):
    class Failing(Stuck):
        @asynccontextmanager
        async def lifespan(self, server):
            async with super().lifespan(server), anyio.create_task_group() as group:
                group.start_soon(self.fail)
                yield

        async def fail(self):
            await self.started.wait()
            raise OSError("no database")

    failing = Failing(kind)
    async with connect(failing.server) as client:
        with pytest.raises(MCPError):
            await client.call_tool("any")
    assert failing.journal == ["unwound", "down"]


async def test_a_subscription_hears_of_changes(streamed):
    server = MCPServer("Shop")

    @server.tool()
    async def restock(context: mcp.server.mcpserver.Context) -> None:
        await context.notify_tools_changed()

    async with connect(server) as client, client.listen(tools_list_changed=True) as changes:
        await client.call_tool("restock")
        assert type(await anext(aiter(changes))).__name__ == "ToolsListChanged"
    assert "subscriptions/listen" not in streamed
