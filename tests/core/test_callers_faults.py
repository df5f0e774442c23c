"""What the application's own objects and types raise ends their call alone, and is never taken for a bug of ours.

A `Wire` drains its session after every step, so a bug would be raised in the test.
"""

from collections import UserDict

import pytest

from sansmcp_core import Extension, MCPError, Method, Request, UsageError, requests
from tests.core.wire import ACCEPT, ELICIT, FORM, SAID, D, E, both_eras, connected, failure, needs_input


class OwnError(Exception):
    pass


class BrokenMapping(UserDict):
    def __getitem__(self, key):
        raise OwnError


class BrokenDict(dict):
    def items(self):
        raise OwnError


class UninitialisedError(MCPError):
    def __init__(self):
        pass


class NoModel:
    pass


def answered_with(reply, revision):
    wire = connected(revision, elicitation=True)
    call = wire.call()
    request = wire.take("tools/call")
    if revision == E:
        wire.reply(request, needs_input(who=ELICIT))
    else:
        wire.ask("elicitation/create", FORM)
    other = wire.submit(requests.list_prompts())
    wire.take("prompts/list")
    wire.answer(wire.question(), reply)
    assert not other.done
    return wire, call


@pytest.mark.parametrize(
    "make",
    [
        lambda: requests.call_tool("t", {"a": BrokenDict(b=1)}),
        lambda: Request("x/y", BrokenMapping(a=1)),
        lambda: requests.call_tool("t", input_responses={"who": BrokenMapping(ACCEPT)}),
    ],
    ids=["arguments", "params", "input responses"],
)
def test_a_mapping_that_raises(make):
    with pytest.raises(UsageError, match="cannot be sent as JSON: OwnError") as caught:
        make()
    assert isinstance(caught.value.__cause__, OwnError)


REPLIES = {
    "a mapping that raises": (BrokenMapping(ACCEPT), OwnError),
    "an exception as the message": (MCPError(-1, OwnError("no")), MCPError),
    "a code that is no number": (MCPError(object(), "no"), MCPError),
    "an error with no code or message": (UninitialisedError(), UninitialisedError),
}


@pytest.mark.parametrize(("reply", "kind"), REPLIES.values(), ids=REPLIES)
def test_an_odd_reply_to_a_round_ends_its_call(reply, kind):
    _, call = answered_with(reply, E)
    assert call.done and type(call.error) is kind


@pytest.mark.parametrize(("reply", "kind"), REPLIES.values(), ids=REPLIES)
def test_an_odd_reply_to_a_servers_request_is_sent_as_an_error(reply, kind):
    wire, call = answered_with(reply, D)
    assert isinstance(wire.take()["error"]["message"], str)
    assert not call.done  # on this transport the request names no call
    assert kind.__name__ in wire.warnings()


@both_eras
@pytest.mark.parametrize("result", [NoModel, []])
def test_a_result_type_that_cannot_be_read(revision, result):
    wire = connected(revision)
    call = wire.submit(requests.send_request(Method("x/y", result=result)))
    wire.serve("x/y", SAID)
    assert call.error is not None and not isinstance(call.error, MCPError | UsageError)


def test_a_result_type_that_does_not_exist_fails_before_anything_is_sent():
    wire = connected()
    failure(wire.submit(requests.send_request(Method("x/y", result="NoSuchModel"))), AttributeError, "NoSuchModel")
    assert not wire.unread


def test_a_params_type_that_does_not_exist():
    extension = Extension("com.example/x", methods=[Method("x/y", params="NoSuchModel")])
    wire = connected(capabilities={"extensions": {extension.id: {}}}, extensions=[extension])
    failure(wire.submit(requests.send_request("x/y")), AttributeError, "NoSuchModel")


def test_a_notification_type_that_cannot_be_read():
    extension = Extension("com.example/x", notifications=[Method("notifications/x", result=NoModel)])
    wire = connected(extensions=[extension])
    call = wire.call()
    wire.notify("x")
    assert not call.done
    assert "An extension's type for notifications/x cannot be read" in wire.warnings()
