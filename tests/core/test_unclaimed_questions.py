"""On stdio, a handshake-era server's question names no call. It lasts while any call that could own it does."""

import pytest

from sansmcp_core import Withdrawn, requests
from tests.core.wire import ACCEPT, ANSWERS_ALL, FORM, SAID, SAMPLE, D, connected

ENDINGS = {
    "cancelled": lambda wire, call, request: wire.cancel(call),
    "answered": lambda wire, call, request: wire.reply(request, SAID),
    "refused": lambda wire, call, request: wire.error(request),
}


def replies(wire):
    return [each for each in wire.unread if "method" not in each]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(("method", "params"), [("elicitation/create", FORM), ("sampling/createMessage", SAMPLE)])
def test_it_is_withdrawn_when_the_last_call_that_could_own_it_ends(ending, method, params):
    wire = connected(D, "stdio", **ANSWERS_ALL)
    first, second = ((wire.call(), wire.take("tools/call")) for _ in range(2))
    wire.submit(requests.list_prompts())
    wire.ask(method, params)
    question = wire.question()
    later = wire.call()
    ENDINGS[ending](wire, *first)
    assert not wire.heard(Withdrawn) and not replies(wire)
    ENDINGS[ending](wire, *second)
    assert [each.question for each in wire.heard(Withdrawn)] == [question]
    assert [each["error"]["message"] for each in replies(wire)] == ["The call that this request belongs to has ended"]
    assert not later.done


def test_one_that_was_answered_gets_no_second_reply():
    wire = connected(D, "stdio", **ANSWERS_ALL)
    call = wire.call()
    wire.ask("elicitation/create", FORM)
    wire.answer(wire.question(), ACCEPT)
    wire.cancel(call)
    assert [each["result"] for each in replies(wire)] == [ACCEPT]


@pytest.mark.parametrize(
    ("request_", "method", "params"),
    [(requests.list_tools(), "elicitation/create", FORM), (requests.call_tool("t"), "roots/list", None)],
)
def test_what_a_server_asks_of_its_own_accord_stays(request_, method, params):
    wire = connected(D, "stdio", **ANSWERS_ALL)
    call = wire.submit(request_)
    wire.ask(method, params)
    wire.question()
    wire.cancel(call)
    assert not wire.heard(Withdrawn) and not replies(wire)
