"""Where a transport may make each request as another user, nothing private passes from one call to the next."""

import pytest

from sansmcp_core import (
    Bearer,
    Cookies,
    Exchanges,
    Fallback,
    Http1,
    Limits,
    Messages,
    ProtocolError,
    Received,
    Sse,
    Streamable,
    requests,
)
from tests.core.bindings.rig import LEGACY, MODERN, URL, HttpRig, Rig, reply, text

INBOX = requests.read_resource("mail://inbox")
COUNTED = {"type": "object", "required": ["count"]}
MARKED = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}


def borrowing(http=None, **config):
    return HttpRig(Streamable(URL, http or Exchanges()), **{"mode": MODERN, "validate_tool_results": True, **config})


def listing(scope="private", **tool):
    return {"tools": [{"name": "t", "inputSchema": {"type": "object"}, **tool}], "cacheScope": scope, "ttlMs": 60_000}


def mail(**scope):
    return {"contents": [{"uri": "mail://inbox", "text": "for ann"}], "ttlMs": 60_000, **scope}


class Wrapper:
    """An `Http` of the application's own, which may add any header."""

    def __init__(self):
        inner = Http1()
        self.start, self.release = inner.start, inner.release


@pytest.mark.parametrize("scope", [{}, {"cacheScope": "private"}, {"cacheScope": "public"}], ids=str)
@pytest.mark.parametrize(
    ("http", "one_user"),
    [
        (Exchanges, False),
        (Wrapper, False),
        (lambda: Cookies(Exchanges()), False),
        (lambda: Cookies(Http1()), True),
        (lambda: Exchanges(one_user=True), True),
    ],
)
def test_a_private_result_is_kept_only_for_one_user(http, one_user, scope):
    http = http()
    rig = HttpRig(Fallback(Streamable(URL, http), Sse(URL, http)), mode=MODERN, cache=True)
    rig.submit(INBOX)
    rig.take().reply(mail(**scope))
    assert rig.submit(INBOX).done == (one_user or scope.get("cacheScope") == "public")


@pytest.mark.parametrize("one_user", [False, True])
def test_and_so_over_a_custom_transport(one_user):
    rig = Rig(Messages(one_user=one_user), mode=MODERN, cache=True)
    rig.submit(INBOX)
    rig.feed(Received(1, reply(rig.take()["id"], mail())))
    assert rig.submit(INBOX).done == one_user


@pytest.mark.parametrize(
    ("cookie", "same_user"), [("user=bob", False), ("user=; Max-Age=0", False), ("user=ann", True), ("AWSALB=2", True)]
)
def test_a_changed_cookie_may_be_another_user(cookie, same_user):
    rig = HttpRig(Streamable(URL, Cookies(Http1())), mode=MODERN, cache=True)

    def sign_in(cookie):
        rig.call()
        rig.take("tools/call").reply(text(""), {"set-cookie": cookie})

    sign_in("user=ann")
    rig.submit(INBOX)
    rig.take().reply(mail())
    sign_in(cookie)
    assert rig.submit(INBOX).done == same_user


def test_calls_at_once_are_each_checked_by_a_listing_of_their_own():
    rig = borrowing()
    ann, bob = rig.call(), rig.call()
    for _ in range(2):
        rig.take("tools/call").reply(text("no count"))
    anns, bobs = rig.take("tools/list"), rig.take("tools/list")
    assert (anns.exchange.call, bobs.exchange.call) == (ann, bob)
    bobs.reply(listing())
    anns.reply(listing(outputSchema=COUNTED))
    assert type(ann.error) is ProtocolError and bob.done and bob.error is None


def test_a_schema_that_one_user_cannot_use_refuses_nobody_else():
    rig = borrowing()
    rig.submit(requests.list_tools())
    rig.take().reply(listing(outputSchema={"$ref": "https://a.test/anns-project"}))
    bob = rig.call()
    rig.take("tools/call").reply(text("hello"))
    rig.take("tools/list").reply(listing())
    assert bob.done and bob.error is None


def test_one_users_failed_listing_does_not_switch_off_the_check_for_another():
    rig = borrowing()
    rig.call()
    rig.take("tools/call").reply(text(""))
    rig.take("tools/list").refuse(200, -32603)
    bob = rig.call()
    rig.take("tools/call").reply(text("no count"))
    rig.take("tools/list").reply(listing(outputSchema=COUNTED))
    assert type(bob.error) is ProtocolError


def test_header_marks_are_the_callers_own():
    rig = borrowing(validate_tool_results=False)
    rig.submit(requests.list_tools())
    rig.take().reply(listing(inputSchema=MARKED))
    for page, header in (listing(), None), (listing(inputSchema=MARKED), "eu"):
        rig.call("t", {"region": "eu"})
        rig.take("tools/list").reply(page)
        assert rig.take("tools/call").headers.get("mcp-param-region") == header


def test_a_public_listing_serves_everyone():
    rig = borrowing()
    rig.submit(requests.list_tools())
    rig.take().reply(listing("public", inputSchema=MARKED, outputSchema=COUNTED))
    call = rig.call("t", {"region": "eu"})
    request = rig.take("tools/call")
    request.reply(text("") | {"structuredContent": {"count": 1}})
    assert request.headers["mcp-param-region"] == "eu" and call.done and not rig.inbox


def test_in_the_handshake_era_no_listing_is_public():
    rig = borrowing(mode="auto").legacy(LEGACY)
    for _ in range(2):
        call = rig.call()
        rig.take("tools/call").reply(text(""))
        rig.take("tools/list").reply(listing("public"))
        assert call.done and call.error is None


def test_once_the_user_may_have_changed_nothing_private_is_used_even_if_it_was_on_its_way():
    answers = iter([True, True, True, False])
    rig = borrowing(Exchanges(one_user=lambda: next(answers)), cache=True)
    rig.submit(INBOX)
    rig.take().reply(mail())
    assert rig.submit(INBOX).done
    rig.submit(requests.list_tools())
    assert not rig.submit(INBOX).done
    rig.take("tools/list").reply(listing(inputSchema=MARKED, outputSchema=COUNTED))
    bob = rig.call("t", {"region": "eu"})
    request = rig.take("tools/call")
    request.reply(text("no count"))
    rig.take("tools/list").reply(listing())
    assert "mcp-param-region" not in request.headers and bob.done and bob.error is None


def test_a_public_listing_is_forgotten_when_the_tools_change():
    rig = borrowing()
    rig.submit(requests.list_tools())
    rig.take().reply(listing("public"))
    rig.call()
    request = rig.take().stream().event({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    request.event(reply(request.id, text("")))
    assert rig.waiting == ["tools/list"]


@pytest.mark.parametrize("one_user", [True, False])
def test_a_listing_with_meta_describes_only_calls_with_the_same(one_user):
    rig = borrowing(Exchanges(one_user=one_user))
    south = {"tenant": "south"}
    rig.submit(requests.list_tools(meta=south))
    rig.take().reply(listing("public", inputSchema=MARKED, outputSchema=COUNTED))
    for meta in None, {"tenant": "north"}:
        call = rig.call("t", {"region": "eu"}, meta=meta)
        (request := rig.take("tools/call")).reply(text("no count"))
        (lookup := rig.take("tools/list")).reply(listing())
        assert "mcp-param-region" not in request.headers and call.done and call.error is None
        assert lookup.json["params"]["_meta"].get("tenant") == (meta and "north")
    rig.call("t", {"region": "eu"}, meta={"traceparent": "00-1-2-01", **south})
    assert rig.take("tools/call").headers["mcp-param-region"] == "eu"


def test_a_cursor_is_not_given_to_the_next_account():
    rig, pages = borrowing(Bearer(Http1())), requests.iter_tools()
    for token, cursor in ("ann", "anns"), ("bob", None):
        call = rig.submit(pages.next_request(Limits()))
        rig.answer(token)
        if cursor:
            rig.take().reply(listing() | {"nextCursor": cursor})
        pages.take(call.error or call.result())
    assert not rig.inbox and "cursor" not in (pages.next_request(Limits()).params or {})
