"""HTTP on Windows' default loop, which has no `add_reader`. Elsewhere a loop with that taken away stands in for it."""

import asyncio
import selectors
import socket
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from sansmcp import Client, ConnectError, HttpOptions, MCPError, Timeouts, streamable_http_client
from sansmcp.links.tcp.dial import explain, failure_of
from sansmcp.runtime.loops import lookout, selecting
from sansmcp.runtime.loops.event_loop import current_reactor
from sansmcp.testing import REACTOR_CHECKS, check_reactor
from tests.adapters.support import nothing_left
from tests.network import peers


class WithoutReaders(asyncio.SelectorEventLoop):
    def add_reader(self, *_):
        raise NotImplementedError

    add_writer = remove_reader = remove_writer = add_reader


@pytest.fixture
def runner():
    reported = []
    with asyncio.Runner(loop_factory=None if sys.platform == "win32" else WithoutReaders) as runner:
        runner.get_loop().set_exception_handler(lambda _, context: reported.append(context))
        yield runner
    assert reported == []


async def echo(target, text="hello", **options):
    async with Client(target, **options) as client:
        return (await client.call_tool("echo", {"text": text})).text


def test_it_does_each_duty_of_a_reactor(runner):
    async def make():
        return current_reactor()

    loop = runner.get_loop()
    # The stand-in's pipes are watched, and Windows' have threads; the tests of processes cover those.
    checks = [name for name in REACTOR_CHECKS if name != "a_client_works_over_stdio"]
    check_reactor(runner.run(make()), loop.run_forever, loop.stop, *checks, close=runner.close)


def test_a_deadline_closes_a_socket_that_is_being_waited_on(runner):
    with socket.create_server(("127.0.0.1", 0)) as mute, nothing_left(), pytest.raises(MCPError, match="startup"):
        runner.run(echo(f"http://127.0.0.1:{mute.getsockname()[1]}/mcp", timeouts=Timeouts(startup=0.2)))


def test_a_request_larger_than_the_sockets_buffers(runner, site):
    text = "x" * 6_000_000
    assert runner.run(echo(f"http://127.0.0.1:{site.port}/mcp", text)) == text


def test_https(runner, secure, authority):
    options = HttpOptions(verify=authority.file)
    assert runner.run(echo(streamable_http_client(f"https://localhost:{secure()}/mcp", http_client=options))) == "hello"


def test_sessions_that_reuse_each_others_socket_numbers_leave_nothing(runner, site):
    async def one_after_another(name):
        return [await echo(f"http://127.0.0.1:{site.port}/mcp", name, mode="2026-07-28") for _ in range(8)]

    async def main():
        return await asyncio.gather(*map(one_after_another, "abcd"))

    assert runner.run(main()) == [[name] * 8 for name in "abcd"]
    assert [thread for thread in threading.enumerate() if thread.name == "sansmcp-lookout"] == []


def test_no_socket_is_forgotten_while_the_thread_selects_on_it(runner):
    """The system may not complain each time, so the rule itself is checked."""

    async def main():
        watcher, selecting_now = lookout.Lookout(current_reactor()), threading.Event()
        select = watcher._watched.selector.select

        def noting(timeout=None):
            if timeout is None:
                selecting_now.set()
            try:
                return select(timeout)
            finally:
                selecting_now.clear()

        watcher._watched.selector.select = noting
        ours, theirs = socket.socketpair()
        with ours, theirs:
            watcher.watch(ours.fileno(), lambda: None, None)
            assert await asyncio.to_thread(selecting_now.wait, 60)
            watcher.watch(ours.fileno(), None, None)
            assert not selecting_now.is_set()
        watcher.release()

    runner.run(main())


def test_with_no_thread_to_be_had_it_polls(runner, site, monkeypatch):
    class Refused(threading.Thread):
        def start(self):
            raise RuntimeError("can't start new thread")

    class Kept(selecting.WakeUpSockets):  # as they are until a collection, by the cycle between a waiter and its thread
        def __init__(self):
            super().__init__()
            made.append(self)

    made = []
    monkeypatch.setattr(lookout, "threading", SimpleNamespace(Thread=Refused, Event=threading.Event))
    monkeypatch.setattr(lookout, "WakeUpSockets", Kept)
    assert runner.run(echo(f"http://127.0.0.1:{site.port}/mcp")) == "hello"
    assert {end.fileno() for pair in made for end in (pair.sender, pair.receiver)} == {-1}


def test_more_sockets_than_one_select_takes(monkeypatch):
    if sys.platform != "win32":  # there the limit is real; here `select` would refuse their high numbers
        monkeypatch.setattr(selecting, "BATCH", 4)
    with ExitStack() as stack, selecting.BatchSelector() as selector:
        sockets = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(selecting.BATCH + 2)]
        for each in sockets:
            selector.register(each, selectors.EVENT_READ)
        assert selector.select(0.001) == []
        sockets[-1].bind(("127.0.0.1", 0))
        sockets[-1].sendto(b"!", sockets[-1].getsockname())
        while not (ready := selector.select()):
            pass
        assert ready == [(selector.get_key(sockets[-1]), selectors.EVENT_READ)]
        selector.modify(sockets[-1], selectors.EVENT_WRITE)
        assert selector.select() == [(selector.get_key(sockets[-1]), selectors.EVENT_WRITE)]


def test_a_refusal_is_put_in_words(runner):
    with peers.refusing() as port, pytest.raises(ConnectError, match=f"port {port} was refused"):
        runner.run(echo(f"http://127.0.0.1:{port}/mcp"))


@pytest.mark.parametrize(
    ("code", "said"),
    [(10054, "was reset"), (10060, "timed out"), (10013, "check the firewall"), (10024, "too many open")],
)
def test_winsocks_codes_have_words(code, said):
    assert said in explain(failure_of(code), "mcp.test", 80)
