"""In a browser, a call's body is streamed so that it cannot be repeated, but only where that is known to work."""

import pytest

from sansmcp_core import ConnectionClosedError, Exchanges, Streamable, requests
from sansmcp_core.http.streamed import StreamedCalls
from tests.core.bindings.rig import DISCOVERED, URL, HttpRig, failure


def connecting():
    return HttpRig(Streamable(URL, StreamedCalls(Exchanges(one_user=True)))).connect()


def test_once_a_streamed_request_has_succeeded_calls_are_streamed_and_reads_are_not():
    rig = connecting()
    probe = rig.take()
    probe.reply(DISCOVERED)
    call = rig.call()
    rig.submit(requests.list_tools())
    assert [each.exchange.streamed for each in (probe, *rig.inbox)] == [True, True, False]
    rig.take("tools/call").reset()
    assert failure(call, ConnectionClosedError, ran=True) and rig.waiting == ["tools/list"]


@pytest.mark.parametrize("fail", [lambda probe: probe.reset(), lambda probe: probe.respond(411)])
def test_where_only_a_plain_body_gets_through_none_is_streamed(fail):
    rig = connecting()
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
