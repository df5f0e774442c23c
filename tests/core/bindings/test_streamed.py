"""In a browser, a call's body is streamed so that it cannot be repeated, but only where that is known to work."""

import pytest

from sansmcp_core import ConnectionClosedError, Exchanges, Streamable, requests
from sansmcp_core.http.streamed import StreamedCalls
from tests.core.bindings.rig import DISCOVERED, MODERN, URL, HttpRig, failure


def connecting(**config):
    return HttpRig(Streamable(URL, StreamedCalls(Exchanges(one_user=True))), **config).connect()


def test_once_a_streamed_request_has_succeeded_calls_are_streamed_and_reads_are_not():
    rig = connecting()
    probe = rig.take()
    probe.reply(DISCOVERED)
    call = rig.call()
    rig.submit(requests.list_tools())
    assert [each.exchange.streamed for each in (probe, *rig.inbox)] == [True, True, False]
    rig.take("tools/call").reset()
    assert failure(call, ConnectionClosedError, ran=True) and rig.waiting == ["tools/list"]


def test_one_lost_connection_does_not_switch_streaming_off():
    rig = connecting()
    rig.take().reset()
    rig.take("server/discover").reply(DISCOVERED)
    rig.call()
    assert rig.take("tools/call").exchange.streamed


@pytest.mark.parametrize(("fail", "times"), [(lambda probe: probe.reset(), 2), (lambda probe: probe.respond(411), 1)])
def test_where_only_a_plain_body_gets_through_none_is_streamed(fail, times):
    rig = connecting()
    for _ in range(times):
        fail(rig.take())
    again = rig.take("server/discover")
    again.reply(DISCOVERED)
    rig.call()
    assert not (again.exchange.streamed or rig.take("tools/call").exchange.streamed)


def test_a_refusal_of_both_settles_nothing():
    rig = connecting()
    for _ in range(2):
        rig.take("server/discover").respond(400)
    rig.shake_hands().call()
    assert rig.take("tools/call").exchange.streamed


def test_in_a_pinned_mode_a_listing_makes_the_first_try():
    rig = connecting(mode=MODERN)
    call = rig.call()
    assert rig.waiting == ["tools/list"]
    listing = rig.take()
    assert listing.exchange.streamed and listing.headers["mcp-method"] == "tools/list"
    assert "mcp-name" not in listing.headers and "progressToken" not in listing.json["params"]["_meta"]
    listing.reply({"tools": []})
    sent = rig.take("tools/call")
    sent.reset()
    assert sent.exchange.streamed and failure(call, ConnectionClosedError, ran=True)
    rig.call()
    assert rig.waiting == ["tools/call"]


def test_a_call_goes_plain_after_a_listing_that_fails_both_ways():
    rig = connecting(mode=MODERN)
    rig.call()
    for _ in range(3):
        rig.take("tools/list").reset()
    assert not rig.take("tools/call").exchange.streamed


def test_a_call_that_times_out_behind_its_listing_was_not_sent():
    rig = connecting(mode=MODERN, read_timeout_seconds=1)
    call = rig.call()
    listing = rig.take("tools/list")
    rig.wait(2)
    assert call.error.may_have_run is False and listing.cut and not rig.waiting
