"""What a driver gets wrong is named as the driver's doing, and not left to look like a slow server."""

import pytest

from sansmcp_core import (
    Config,
    Ended,
    Exchanges,
    Http1,
    Process,
    Received,
    Session,
    Sse,
    Stdio,
    Streamable,
    Tick,
    Warned,
    Writable,
    requests,
)


def started(mode="auto"):
    session = Session(Stdio(Process(["server"])), Config(mode=mode))
    call = session.submit(requests.list_tools(), 0)
    return session, call, session.poll().channel


def warnings(session):
    return [event for event in iter(session.poll, None) if isinstance(event, Warned)]


def failure(session, call):
    while not call.done:
        session.handle(Tick(), session.deadline)
    return str(call.error)


@pytest.mark.parametrize("input", [Writable(0), Received(2, b"{}\n"), Ended("1", 0)])
def test_a_channel_that_was_never_opened(input):
    session, _, _ = started()
    session.handle(input, 0)
    (warning,) = warnings(session)
    assert warning.kind == "driver"
    assert f"{type(input).__name__} for channel {input.channel!r}, which was never opened" in warning.text


def test_late_news_of_a_closed_channel_is_no_mistake():
    session, _, channel = started()
    for input in Ended(channel, 1), Received(channel, b""), Ended(channel, 1):
        session.handle(input, 0)
    assert warnings(session) == []


@pytest.mark.parametrize("mode", ["auto", "legacy", "2026-07-28"])
def test_a_forgotten_writable(mode):
    session, call, channel = started(mode)
    assert f"the driver has not reported Writable for channel {channel}" in failure(session, call)


def test_a_silent_server_is_not_the_drivers_fault():
    session, call, channel = started("legacy")
    session.handle(Writable(channel), 0)
    assert "driver" not in failure(session, call)


@pytest.mark.parametrize("binding", [Streamable, Sse])
def test_a_forgotten_writable_over_http_is_named_unless_the_driver_is_a_clients(binding):
    def said(http):
        session = Session(binding("http://mcp.test/mcp", http))
        return failure(session, session.submit(requests.list_tools(read_timeout_seconds=100), 0))

    assert "the driver has not reported Writable for channel 1" in said(None)
    assert "driver" not in said(Http1(connect_timeout=1, proxy_headers=lambda url: None))


def test_a_slow_answer_through_the_drivers_own_http_client_is_only_silence():
    session = Session(Streamable("http://mcp.test/mcp", Exchanges()), Config(mode="2026-07-28"))
    said = failure(session, session.submit(requests.call_tool("slow", read_timeout_seconds=1), 0))
    assert said.endswith("of silence (read_timeout_seconds) (may have run)")
