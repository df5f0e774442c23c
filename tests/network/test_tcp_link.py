"""The link's side of the contract, which HTTP exercises only in part."""

import select
import threading
from random import Random

import pytest

from sansmcp import HttpOptions, RequestTimeoutError
from sansmcp.links.tcp.link import TcpOpener
from sansmcp_core import EOF, KILL, TERMINATE, Ended, Received, Tcp, Writable
from tests.network import peers
from tests.network.links import opened

BIG = Random(0).randbytes(20_000_000)


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def link_to(request, listen, stack, authority):
    def connect(handle):
        port = listen(peers.with_tls(authority.server, handle) if request.param else handle)
        opener = TcpOpener(HttpOptions(verify=authority.file)).open
        return stack.enter_context(opened(opener, Tcp("127.0.0.1", port, request.param)))

    return connect


def test_a_full_socket_is_reported_and_all_arrives_in_order(link_to):
    go = threading.Event()

    def echo_at_the_end(sock):
        go.wait(60)
        with sock.makefile("rb") as stream:
            sock.sendall(stream.read())

    link = link_to(echo_at_the_end)
    link.write(b"early")
    link.until(Writable(1))
    link.write(BIG)
    link.until(Writable(1, False))
    link.write(b"late")
    link.close(EOF)
    go.set()
    link.until(Writable(1, False))
    link.until(Writable(1))
    assert link.until(Ended) == Ended(1)
    assert link.heard[-2] == Received(1, b"")
    assert link.data == b"early" + BIG + b"late"


def test_an_answer_that_comes_before_the_request_is_out_is_heard(link_to):
    heard = threading.Event()

    def refuse(sock):
        sock.recv(1)
        sock.sendall(b"too large")
        heard.wait(60)

    link = link_to(refuse)
    link.write(BIG)
    link.until(Received(1, b"too large"))
    heard.set()
    link.until(Ended)


@pytest.mark.parametrize("farewell", [b"", b"HTTP/1.1 408 Request Timeout\r\n\r\n"])
def test_a_connection_that_closed_while_the_loop_was_blocked_is_not_written_to(link_to, farewell):
    blocked = threading.Event()

    def answer_and_leave(sock):
        sock.sendall(sock.recv(5))
        blocked.wait(60)
        sock.sendall(farewell)

    def block_then_write(tcp):
        blocked.set()
        select.select([tcp._socket], [], [], 60)
        tcp.write(b"second")

    link = link_to(answer_and_leave)
    link.write(b"first")
    link.until(Received(1, b"first"))
    link.on_loop(block_then_write)
    assert link.until(Ended) == Ended(1, unsent=True) and link.data == b"first"


@pytest.mark.parametrize("how", [TERMINATE, KILL])
def test_ending_closes_the_socket(link_to, how):
    closed = threading.Event()

    def wait(sock):
        try:
            sock.sendall(b"hello")
            peers.drain(sock)
        finally:
            closed.set()

    link = link_to(wait)
    link.until(Received)
    link.close(how)
    assert closed.wait(60)
    if how is TERMINATE:
        assert link.until(Ended) == Ended(1)


def test_the_write_timeout(driver, listen):
    done = threading.Event()
    origin = f"http://127.0.0.1:{listen(lambda sock: done.wait(60))}"
    with (
        driver.connect(origin, HttpOptions(write_timeout=0.05), mode="2026-07-28") as call,
        pytest.raises(RequestTimeoutError, match=r"HttpOptions\.write_timeout"),
    ):
        call("echo", {"text": "x" * 10_000_000})
    done.set()
