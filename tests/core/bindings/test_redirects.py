"""Follow 307 and 308 within the origin, and refuse all else without contacting the target."""

import pytest

from sansmcp_core import ConnectError, Ended, Limits, RedirectError, Sse, follow_redirect, parse_url
from tests.core.bindings.rig import SESSION, failure, said, text

ELSEWHERE = "it is on another origin than {}; if you trust it, use it as the URL"


def follow(url, location, status=307, followed=0, limit=5):
    return follow_redirect(parse_url(url), status, location, followed, limit)


def refused(*arguments, **options):
    with pytest.raises(RedirectError) as caught:
        follow(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("status", [307, 308])
@pytest.mark.parametrize(
    ("url", "location", "target"),
    [
        ("https://a.test/mcp", "/mcp/", "https://a.test/mcp/"),
        ("https://a.test/v1/mcp?k=1", "../v2/mcp", "https://a.test/v2/mcp"),
        ("https://a.test/mcp", "?k=1#part", "https://a.test/mcp?k=1"),
        ("https://a.test/mcp", "HTTPS://A.TEST:443/x", "https://a.test/x"),
        ("https://a.test/mcp", "//a.test/a b", "https://a.test/a%20b"),
        ("http://a.test:8000/mcp", "http://a.test:8000/mcp/", "http://a.test:8000/mcp/"),
        ("http://[::1]:8000/mcp", "/x", "http://[::1]:8000/x"),
        ("http://a.test/mcp", "https://a.test/mcp", "https://a.test/mcp"),
        ("http://a.test:80/mcp", "https://a.test:443/mcp", "https://a.test/mcp"),
        ("https://a.test/mcp", "https://name:word@a.test/x", "https://a.test/x"),
    ],
)
def test_followed(url, location, target, status):
    assert follow(url, location, status) == parse_url(target)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("https://a.test/mcp", "https://b.test/mcp"),
        ("https://a.test/mcp", "https://www.a.test/mcp"),
        ("https://a.test/mcp", "https://a.test.b.test/mcp"),
        ("https://a.test/mcp", "https://a.test:444/mcp"),
        ("http://a.test/mcp", "http://a.test:443/mcp"),
        ("http://a.test/mcp", "https://b.test/mcp"),
        ("http://a.test/mcp", "https://a.test:80/mcp"),
        ("http://a.test/mcp", "https://a.test:444/mcp"),
        ("http://a.test:81/mcp", "https://a.test/mcp"),
        ("http://a.test:8000/mcp", "https://a.test:8000/mcp"),
        ("https://a.test:80/mcp", "https://a.test/mcp"),
    ],
)
def test_another_origin_is_refused(url, target, status):
    assert refused(url, target, status).message == f"Redirect to {target} not followed: {ELSEWHERE.format(url)}"


@pytest.mark.parametrize("location", ["https://a.test@b.test/", "https://a.test\\@b.test/", "//b.test", " //b.test/"])
def test_another_origin_in_disguise_is_refused(location):
    assert refused("https://a.test/mcp", location).message.startswith("Redirect to https://b.test/ not followed")


@pytest.mark.parametrize("status", [301, 307])
@pytest.mark.parametrize(
    ("url", "target", "advised"),
    [
        ("https://a.test/mcp", "http://a.test/mcp/", "https://a.test/mcp/"),
        ("https://a.test:8443/mcp", "http://a.test/mcp/", "https://a.test:8443/mcp/"),
        ("https://a.test:8443/mcp", "http://a.test:8443/mcp/", "https://a.test:8443/mcp/"),
        ("https://a.test/mcp", "http://127.0.0.1:8000/mcp/", "https://a.test/mcp/"),
        ("https://a.test:8443/mcp", "http://b.test/mcp/", "https://b.test/mcp/"),
    ],
)
def test_a_downgrade_names_the_likely_cause_and_the_url_to_use(url, target, advised, status):
    assert refused(url, target, status).message == (
        f"Redirect to {target} not followed: it would leave https for plain http. The likely cause is a "
        f"TLS-terminating proxy in front of a server that ignores X-Forwarded-Proto; use {advised} as the URL"
    )


@pytest.mark.parametrize("status", [301, 302, 303])
@pytest.mark.parametrize("url", ["https://a.test/mcp", "http://a.test/mcp"])
def test_a_status_that_may_change_the_method_is_refused(url, status):
    assert refused(url, "https://a.test/login", status).message == (
        f"Redirect to https://a.test/login not followed: status {status} may turn the request into a GET; "
        "if that is the MCP endpoint, use it as the URL; if it is a sign-in page, supply credentials"
    )


@pytest.mark.parametrize("location", [None, ""])
def test_no_location(location):
    assert refused("https://a.test/mcp", location, 308).message == (
        "Redirect to nowhere not followed: https://a.test/mcp answered 308 with no Location header; check the URL"
    )


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("ftp://me:word@a.test/x?key=1", "ftp://a.test/x"),
        ("file:///notes", "file:///notes"),
        ("https://a.test:port/#token", "https://a.test:port/"),
        ("https://[oops/\x1b[2J", "https://[oops/\\x1b[2J"),
    ],
)
def test_a_location_that_is_no_http_url(location, shown):
    error = refused("https://a.test/mcp", location)
    assert error.message == (
        f"Redirect to {shown} not followed: it is not a valid http or https URL; check the server's address"
    )
    assert error.__cause__ is None and error.__suppress_context__


@pytest.mark.parametrize("limit", [0, 1, 5])
def test_the_limit_is_exact(limit):
    assert not limit or follow("https://a.test/a", "/b", followed=limit - 1, limit=limit).target == "/b"
    for followed in (limit, limit + 1):
        assert refused("https://a.test/a", "/b", followed=followed, limit=limit).message == (
            f"Redirect to https://a.test/b not followed: it is past the limit of {limit} (Limits.max_redirects); "
            "look for a loop on the server"
        )


@pytest.mark.parametrize(("status", "ran"), [(301, True), (302, True), (303, True), (307, False), (308, False)])
def test_only_307_and_308_prove_that_nothing_ran(connect_to, status, ran):
    rig = connect_to().modern()
    call = rig.call()
    rig.take().redirect("https://b.test/", status)
    assert (call.error.status, call.error.may_have_run) == (status, ran)


@pytest.mark.parametrize("target", ["https://u:secret@b.test/?k=secret", "http://u:secret@a.test/?k=secret", "?secret"])
def test_a_refusal_shows_no_secret(target):
    assert "secret" not in refused("https://me:secret@a.test/mcp?key=secret", target, 302).message


@pytest.mark.parametrize("status", [307, 308])
def test_the_same_request_goes_to_the_new_address(connect_to, status):
    rig = connect_to(headers={"Authorization": "Bearer token"}).legacy()
    call = rig.call()
    first = rig.take()
    first.respond(status, "Moved", {"location": "/mcp/"})
    second = rig.take()
    assert (second.method, second.target, second.body, second.headers) == ("POST", "/mcp/", first.body, first.headers)
    assert second.headers["mcp-session-id"] == SESSION
    second.reply(text("here"))
    assert said(call) == "here"
    rig.call()
    assert rig.take().target == "/mcp"  # the address that the user gave stays the address


def test_an_upgrade_goes_over_tls_and_cannot_come_back(connect_to):
    rig = connect_to("http://a.test/mcp").modern()
    call = rig.call()
    rig.take().redirect("https://a.test/mcp")
    secure = rig.take()
    assert secure.origin == ("https", "a.test", 443)
    secure.redirect("http://a.test/mcp")
    assert "it would leave https" in failure(call, RedirectError, ran=False)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("target", ["https://b.test/mcp", "https://a.test:444/mcp", "http://a.test/mcp"])
def test_a_refused_target_is_never_contacted(connect_to, target, status):
    rig = connect_to().modern()
    call, sibling = rig.call(), rig.call()
    request, other = rig.take(), rig.take()
    opened = len(rig.opened)
    request.redirect(target, status)
    assert failure(call, RedirectError, ran=status < 307).startswith(f"Redirect to {target} not followed: ")
    rig.wait(60)
    assert len(rig.opened) == opened and not rig.inbox
    other.reply(text("unharmed"))
    assert said(sibling) == "unharmed"


def test_a_redirect_with_no_location_fails_the_call(connect_to):
    rig = connect_to().modern()
    call = rig.call()
    rig.take().respond(307)
    assert "answered 307 with no Location" in failure(call, RedirectError, ran=True)


@pytest.mark.parametrize("limit", [0, 2, 5])
def test_a_loop_ends_after_the_limit(connect_to, limit):
    rig = connect_to(**({} if limit == 5 else {"limits": Limits(max_redirects=limit)})).modern()
    call, targets = rig.call(), []
    while rig.inbox:
        request = rig.take()
        targets.append(request.target)
        request.redirect("x/")
    assert targets == ["/mcp"] + ["/" + "x/" * hop for hop in range(1, limit + 1)]
    assert f"past the limit of {limit} " in failure(call, RedirectError, ran=False)


def test_a_refused_redirect_is_no_verdict_on_the_era(connect_to):
    rig = connect_to().connect()
    rig.take().redirect("/login", 302)
    assert isinstance(rig.connecting.error, RedirectError) and not rig.inbox


def test_the_redirects_own_body_is_not_waited_for_and_is_given_a_second_to_end(connect_to):
    rig = connect_to().modern()
    call = rig.call()
    first = rig.take().head(307, {"location": "/b"})
    rig.take().reply(text("at once"))
    assert said(call) == "at once" and not first.cut
    rig.wait(1)
    assert first.cut


def test_closing_does_not_give_it_that_second(connect_to):
    rig = connect_to().modern()
    rig.call()
    first = rig.take().head(307, {"location": "/b"})
    rig.take().reply(text("at once"))
    rig.close()
    assert first.cut


def test_cancelling_cuts_the_latest_hop(connect_to):
    rig = connect_to().modern()
    call = rig.call()
    rig.take().redirect("/b")
    second = rig.take()
    rig.cancel(call)
    assert second.cut


def test_a_call_whose_second_hop_cannot_connect_has_not_run(connect_to):
    rig = connect_to("http://a.test/mcp").modern()
    call = rig.call()
    rig.accepting = False
    rig.take().redirect("https://a.test/mcp")
    rig.feed(Ended(len(rig.opened), "refused"))
    assert failure(call, ConnectError, ran=False) == "Cannot connect to https://a.test/mcp: refused"


def test_an_sse_endpoint_is_relative_to_where_the_stream_was_found(connect_to):
    rig = connect_to("http://a.test/sse", Sse).connect()
    rig.take().redirect("https://a.test/v2/sse")
    rig.take("GET").stream().event("messages", event="endpoint")
    probe = rig.take()
    assert (probe.origin, probe.target) == (("https", "a.test", 443), "/v2/messages")
