"""A host that is blocked, has a stuck log, or meets a bug of ours, on every reactor."""

import asyncio
import errno
import io
import logging
import sys
import threading
import time
from contextlib import asynccontextmanager
from unittest.mock import Mock

import anyio
import pytest

import sansmcp
from sansmcp import Client, MCPServer, stdio_client
from sansmcp.links.process import starting
from sansmcp.runtime.loops import on_thread
from sansmcp.server import Context
from sansmcp.server.serving import MAX_POSTED
from sansmcp_core.bindings.lines import Lines
from sansmcp_core.client.runner import Runner
from tests import drivers
from tests.adapters.support import obedient
from tests.adapters.threaded import Threaded

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform == "win32", reason="it uses the POSIX link")]
driver, anyio_backend = drivers.driver, drivers.anyio_backend


@pytest.fixture
def connect(driver):
    return Threaded if driver == "sync" else Client


@pytest.fixture
async def bugs(driver, monkeypatch):
    """What reaches the place where the program would look for an unhandled exception."""
    seen = []
    if driver == "asyncio":
        loop = asyncio.get_running_loop()
        monkeypatch.setattr(loop, "call_exception_handler", lambda details: seen.append(details["exception"]))
    else:
        monkeypatch.setattr(threading, "excepthook", lambda details: seen.append(details.exc_value))
    return seen


async def until(condition):
    while not condition():
        await anyio.sleep(0.01)


@pytest.mark.parametrize("place", ["a call's steps", "a binding", "a link", "a link's reading"])
async def test_a_bug_is_loud_and_stops_only_its_call(connect, bugs, monkeypatch, place):
    from sansmcp.links.process.posix import _PosixChild

    places = {"a call's steps": (Runner, "envelope"), "a binding": (Lines, "feed"), "a link": (_PosixChild, "write")}
    places["a link's reading"] = sys.modules[_PosixChild.__module__], "Received"
    async with connect(obedient()) as client:
        await client.call_tool("1")
        with monkeypatch.context() as patch:
            patch.setattr(*places[place], lambda *_, **__: 1 / 0)
            with pytest.raises(sansmcp.MCPError, match=r"(?i)a bug in sansmcp.*ZeroDivisionError"):
                await client.call_tool("2")
        assert (await client.call_tool("3")).content[0].text == "3"
    assert [type(bug) for bug in bugs] == [ZeroDivisionError]


async def test_a_bug_in_passing_on_a_question_does_not_leave_its_call_waiting(connect, bugs, monkeypatch):
    server = MCPServer("Asks")

    @server.tool()
    def ask(context: Context):
        context.list_roots()

    monkeypatch.setattr("sansmcp.runtime.callbacks.Questions.ask", lambda *_, **__: 1 / 0)
    async with connect(server, list_roots_callback=lambda _: {"roots": []}) as client:
        with pytest.raises(sansmcp.CallCancelledError):
            await client.call_tool("ask")
    assert [type(bug) for bug in bugs] == [ZeroDivisionError]


@pytest.mark.parametrize("driver", ["asyncio"])
@pytest.mark.parametrize("place", ["sansmcp.clients.base.route_to", "sansmcp_core.requests.iter_tools"])
async def test_a_group_takes_up_a_server_again_after_a_shortage(monkeypatch, place):
    monkeypatch.setattr(place, Mock(side_effect=OSError(errno.EMFILE, "")))
    async with sansmcp.ClientGroup({"shop": MCPServer("Shop")}, wait_seconds=100) as group:
        assert "too many open files" in str(group.servers["shop"])
        monkeypatch.undo()
        await until(lambda: group.servers["shop"].state == "ready")


class StuckLog(io.StringIO):
    def __init__(self):
        super().__init__()
        self.is_read = threading.Event()

    def write(self, text):
        self.is_read.wait()
        return super().write(text)


@pytest.fixture
def stuck():
    log = StuckLog()
    yield log
    log.is_read.set()
    for thread in threading.enumerate():
        if thread.name == "sansmcp-output":
            thread.join()


async def test_an_unread_errlog_stops_no_call_and_holds_only_so_much(connect, stuck, monkeypatch):
    monkeypatch.setattr(starting, "MAX_UNWRITTEN", 100_000)
    async with connect(stdio_client(obedient("os.write(2, b'goodbye')"), errlog=stuck)) as client:
        await client.call_tool("os.write(2, b'x' * 1_000_000)")
        stuck.is_read.set()
        await until(stuck.getvalue)
    assert 0 < stuck.getvalue().count("x") < 300_000
    assert "bytes were dropped here" in stuck.getvalue()
    assert stuck.getvalue().endswith("goodbye")


async def test_a_stuck_logging_handler_stops_neither_calls_nor_close(connect, stuck, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sansmcp"), "handlers", [logging.StreamHandler(stuck)])
    async with connect(obedient()) as client:
        for banner in ("first", "second"):
            await client.call_tool(f"print({banner!r})")
    stuck.is_read.set()
    await until(lambda: "second" in stuck.getvalue())
    assert "first" in stuck.getvalue().splitlines()[0]


def wrapped(parameters):
    @asynccontextmanager
    async def transport():
        async with stdio_client(parameters) as streams:
            yield streams

    return transport


@pytest.mark.parametrize("through_streams", [False, True])
async def test_an_answer_that_came_while_the_reactor_was_blocked_is_not_a_timeout(connect, through_streams, tmp_path):
    """The trace hook runs on the reactor. It blocks that at the server's first word, until well past the deadline."""
    answered = tmp_path / "answered"

    def block(_, message):
        if message.get("method") == "notifications/progress":
            (tmp_path / "blocked").touch()
            while not answered.exists():
                time.sleep(0.01)
            time.sleep(1.1)

    script = (
        "progress(), [time.sleep(0.01) for _ in iter(lambda: os.path.exists('blocked'), True)],"
        "send(id=request['id'], result={'content': []}), open('answered', 'w').close()"
    )
    server = obedient(cwd=tmp_path)
    target = wrapped(server) if through_streams and connect is Client else server
    async with connect(target, trace=block, validate_tool_results=False) as client:
        assert (await client.call_tool(script, read_timeout_seconds=1)).content == []


@pytest.mark.parametrize("end", ["timeout", "result", "close"])
async def test_queued_progress_outlives_neither_its_deadline_nor_close(connect, end):
    reports = []

    async def slowly(*report):
        reports.append(report)
        await anyio.sleep(0.05)

    async def call():
        script = "[progress() for _ in range(1000)]" + ", sys.stdin.readline()" * (end != "result")
        try:
            await client.call_tool(script, progress_callback=slowly, read_timeout_seconds=99 if end == "close" else 1)
        except (sansmcp.RequestTimeoutError, sansmcp.ConnectionClosedError) as error:
            assert end == ("timeout" if isinstance(error, sansmcp.RequestTimeoutError) else "close")

    async with connect(obedient()) as client, anyio.create_task_group() as group:
        group.start_soon(call)
        if end == "close":
            await until(lambda: reports)
            await client.aclose()
    assert 0 < len(reports) < 500


async def test_a_handler_in_memory_that_reports_without_end_is_held_back(connect):
    server, backlogs = MCPServer("Chatty"), []

    @server.tool()
    def chatter(context: Context):
        [serving] = server._servings
        for number in range(20_000):
            context.report_progress(number)
            backlogs.append(len(serving._posted))

    async with connect(server) as client:
        assert not (await client.call_tool("chatter")).is_error
    assert max(backlogs) <= MAX_POSTED + 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a device that is always full")
async def test_a_full_disk_under_errlog_stops_nothing(connect):
    with open("/dev/full", "wb", buffering=0) as errlog:
        async with connect(stdio_client(obedient(), errlog=errlog)) as client:
            assert (await client.call_tool("sys.stderr.write('x' * 200_000)")).content[0].text == "200000"


@pytest.mark.parametrize("driver", ["sync"])
async def test_callbacks_that_ignore_their_withdrawal_cannot_pile_up(monkeypatch):
    monkeypatch.setattr("sansmcp.runtime.runtime.MAX_ABANDONED", 3)
    reactor, release, outcomes = on_thread.ThreadReactor(), threading.Event(), []

    def abandon_three_and_start_another():
        for _ in range(3):
            reactor.spawn(release.wait, None)()
        reactor.spawn(release.wait, lambda _, error: outcomes.append(error))

    reactor.post(abandon_three_and_start_another)
    await until(lambda: outcomes)
    release.set()
    reactor.stop()
    reactor.join()
    assert isinstance(outcomes[0], sansmcp.LimitError)
