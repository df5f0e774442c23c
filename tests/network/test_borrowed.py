"""A user's own httpx2 client as the transport."""

import gzip
import json
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import httpx2
import pytest
from h2.connection import H2Connection

from sansmcp import Client, ConnectError, MCPError, RedirectError, RequestTimeoutError, SyncClient, UsageError
from sansmcp.links.httpx2.blocking import CHUNKS_AHEAD
from sansmcp.links.httpx2.borrowed import exchanges_for, timeouts
from sansmcp.transports.http import prepare
from sansmcp_core import KILL, HttpExchange, parse_url
from tests import referees
from tests.network import peers

MODERN = {"mode": "2026-07-28"}  # connects without a request, so that the first one is the call's


class Stop(Exception):
    pass


def stop(*progress):
    raise Stop


def test_its_auth_headers_params_cookies_and_hooks_apply_and_it_stays_open(way, site):
    site.extra = [(b"set-cookie", b"node=7; Path=/")]
    hooked = []
    settings = {"auth": ("ann", "sesame"), "headers": {"X-Team": "blue", "User-Agent": "mine"}, "params": {"a": "1"}}
    with way.borrow(event_hooks={"request": [way.hook(hooked.append)]}, **settings) as client:
        with way.connect(f"http://localhost:{site.port}", client, "?b=2") as call:
            assert call("echo", {"text": "hi"}) == "hi"
        assert not client.is_closed and client.cookies["node"] == "7"
    assert site.saw("authorization") == {"Basic YW5uOnNlc2FtZQ=="}
    assert (site.saw("x-team"), site.saw("user-agent")) == ({"blue"}, {"mine"})
    assert (site.requests[0][":query"], site.requests[-1]["cookie"]) == ("a=1&b=2", "node=7")
    assert len(hooked) == len(site.requests)


def test_its_hooks_see_the_context_of_each_requests_own_caller(way, site):
    """Also for calls that are sent together, or that wait their turn: a variable may hold one user's token."""
    user, seen, names = ContextVar("user", default=None), [], "abcdef"

    def hook(request):
        body = json.loads(request.content or "{}")
        seen.append((body.get("method"), body.get("params", {}).get("arguments", {}).get("text"), user.get()))

    def blocking(name):
        user.set(name)
        for _ in range(3):
            client.call_tool("echo", {"text": name})

    async def awaiting(name):
        user.set(name)
        for _ in range(3):
            await client.call_tool("echo", {"text": name})

    with way.borrow(event_hooks={"request": [way.hook(hook)]}, limits=httpx2.Limits(max_connections=5)) as http:
        transport = way.transport(f"http://localhost:{site.port}{way.path}", http_client=http)
        with way.entered((Client if way.portal else SyncClient)(transport)) as client, ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda name: way.run(awaiting if way.portal else blocking, name), names))
    assert sorted(each[1:] for each in seen if each[0] == "tools/call") == [(name, name) for name in sorted(names * 3)]
    assert {each[2] for each in seen if each[0] == "server/discover"} == {None}
    assert {each[2] for each in seen if each[0] == "tools/list"} <= set(names)  # made for the first result's schema


@pytest.mark.parametrize(
    "change",
    [
        lambda client: client.headers.update({"Authorization": "Bearer bob"}),
        lambda client: client.cookies.set("user", "bob"),
        lambda client: setattr(client, "params", {"user": "bob"}),
        lambda client: setattr(client, "auth", ("bob", "sesame")),
        lambda client: client.event_hooks["request"].append(print),
    ],
)
def test_it_has_one_user_until_its_credentials_change(change):
    with httpx2.Client(auth=("ann", "sesame"), headers={"X-Team": "blue"}, verify=False) as client:
        one_user = exchanges_for(client).one_user
        assert one_user()
        change(client)
        assert not one_user()


def test_it_never_has_one_user_if_the_users_code_may_choose():
    class Mine(httpx2.Client):
        pass

    wrapped = Wrapping(httpx2.HTTPTransport(verify=False))
    for kind, settings in [
        (Mine, {}),
        (httpx2.Client, {"auth": lambda request: request}),
        (httpx2.Client, {"event_hooks": {"request": [print]}}),
        (httpx2.Client, {"transport": wrapped}),
        (httpx2.Client, {"mounts": {"https://": wrapped}}),
    ]:
        with kind(verify=False, **settings) as client:
            assert not exchanges_for(client).one_user()


def test_its_proxy_and_client_certificate_apply(way, secure, listen, authority):
    context = ssl.create_default_context(cafile=authority.file)
    authority.issue_cert("client.test").configure_cert(context)
    port = secure(clients_of=authority)
    proxy = peers.Proxy(port, credentials="Basic YW5uOnNlc2FtZQ==")
    with way.borrow(verify=context, proxy=f"http://ann:sesame@127.0.0.1:{listen(proxy)}") as client:
        assert way.works(f"https://mcp.test:{port}", client)
    assert set(proxy.seen) == {f"CONNECT mcp.test:{port}"}


def test_its_redirects_stay_off(way, site, listen):
    reply = f"HTTP/1.1 307 \r\nLocation: http://127.0.0.1:{site.port}/mcp\r\nContent-Length: 0\r\n\r\n"
    with way.borrow(follow_redirects=True) as client:
        error = way.failure(f"http://127.0.0.1:{listen(peers.answering(reply.encode()))}", client)
    assert type(error) is RedirectError
    assert site.requests == []


def test_a_failure_to_connect_has_its_cause_and_was_not_sent(driver, secure, listen, stack, authority):
    dead, context = stack.enter_context(peers.refusing()), ssl.create_default_context(cafile=authority.file)
    for origin, settings, words in [
        (f"http://127.0.0.1:{dead}", {}, f"mcp: the connection to port {dead} was refused"),
        ("http://nowhere.test", {}, "the host nowhere.test was not found"),
        (f"https://localhost:{secure()}", {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "is not trusted"),
        (f"https://localhost:{secure(authority.issue_cert('a.test'))}", {"verify": context}, "another name"),
        ("https://mcp.test", {"proxy": f"http://127.0.0.1:{dead}"}, f"the proxy 127.0.0.1:{dead} failed"),
        ("https://mcp.test", {"proxy": f"http://127.0.0.1:{listen(peers.Proxy())}"}, "proxy answered 403"),
        (f"http://127.0.0.1:{dead}", {"event_hooks": {"request": [driver.hook(stop)]}}, "client raised Stop"),
    ]:
        with (
            driver.borrow(**settings) as client,
            pytest.raises(ConnectError, match=words) as caught,
            driver.connect(origin, client, **MODERN) as call,
        ):
            call("add")
        assert not caught.value.may_have_run


def test_a_break_after_sending_may_have_run(driver, listen):
    def hang_up(request):
        raise httpx2.ReadError("gone")

    origin = f"http://127.0.0.1:{listen(peers.answering(b''))}"
    for settings in ({}, {"transport": httpx2.MockTransport(hang_up)}):
        with driver.borrow(**settings) as client, driver.connect(origin, client, **MODERN) as call:
            with pytest.raises(MCPError, match="was lost") as caught:
                call("add")
            assert caught.value.may_have_run


def test_a_closed_client_says_so(driver):
    with driver.borrow() as client:
        pass
    with peers.refusing() as port:
        assert "has been closed" in driver.failure(f"http://127.0.0.1:{port}", client).message


def test_a_hook_that_raises_for_status_does_not_hide_the_status(driver, site):
    with driver.borrow(event_hooks={"response": [driver.hook(httpx2.Response.raise_for_status)]}) as client:
        error = driver.failure(f"http://localhost:{site.port}/wrong", client)
    assert error.status == 404


def test_an_error_of_the_users_own_is_quoted_without_the_keys_in_its_url(driver):
    def fail(request):
        raise ValueError("no token from https://ann:hunter2@auth.test/token?key=hunter2 today")

    with driver.borrow(auth=fail) as client:
        error = driver.failure("http://mcp.test", client)
    assert error.message.endswith("raised ValueError: no token from https://auth.test/token today")


def test_an_error_repeats_no_credential_that_the_client_added(driver):
    def refuse(request):
        error = {"code": -32603, "message": f"bad {request.headers['authorization']} {request.url.params['k']}"}
        return httpx2.Response(200, json={"jsonrpc": "2.0", "id": json.loads(request.content)["id"], "error": error})

    settings = {"auth": ("ann", "open sesame"), "params": {"k": "hunter2-x"}, "transport": httpx2.MockTransport(refuse)}
    with (
        driver.borrow(**settings) as client,
        driver.connect("http://mcp.test", client, **MODERN) as call,
        pytest.raises(MCPError, match=r"^bad Basic <hidden> <hidden>$"),
    ):
        call("add")


def test_a_compressed_answer_from_a_transport_of_its_own(driver):
    def answer(request):
        result = {"resultType": "complete", "content": [{"type": "text", "text": "42"}], "tools": []}
        body = json.dumps({"jsonrpc": "2.0", "id": json.loads(request.content)["id"], "result": result}).encode()
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
        return httpx2.Response(200, headers=headers, content=gzip.compress(body))

    with (
        driver.borrow(transport=httpx2.MockTransport(answer)) as client,
        driver.connect("http://mcp.test", client, **MODERN) as call,
    ):
        assert call("add") == "42"


def test_only_the_timeouts_that_the_user_chose_are_kept():
    def of(timeout, patient=False):
        with httpx2.Client(timeout=timeout, verify=False) as client:
            return timeouts(client, patient)

    with httpx2.Client(verify=False) as plain:
        assert of(plain.timeout) == {"connect": 30, "read": None, "write": 30, "pool": 30}
    assert of(httpx2.Timeout(60, connect=None)) == {"connect": None, "read": 60, "write": 60, "pool": 60}
    assert of(60, patient=True)["read"] is None


def test_a_chosen_read_timeout_applies(driver, listen):
    with driver.borrow(timeout=httpx2.Timeout(60, read=0.05)) as client:
        error = driver.failure(f"http://127.0.0.1:{listen(peers.drain)}", client)
    assert "0.05 s (the httpx2 client's read timeout)" in error.message


class Wrapping(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    """As a transport that retries or logs would be written."""

    def __init__(self, inner):
        self.inner = inner

    def handle_request(self, request):
        return self.inner.handle_request(request)

    async def handle_async_request(self, request):
        return await self.inner.handle_async_request(request)


@pytest.mark.parametrize(("scheme", "via"), [("http", ""), ("https", ""), ("http", "wrapped"), ("https", "proxy")])
def test_giving_up_before_the_head_frees_a_reused_connection(driver, listen, authority, scheme, via):
    freed = threading.Event()

    def answer_once(sock):
        peers.read_head(sock)
        sock.sendall(b"HTTP/1.1 204 \r\n\r\n")
        try:
            peers.drain(sock)
        finally:
            freed.set()

    handle = peers.with_tls(authority.server, answer_once) if scheme == "https" else answer_once
    port, settings = listen(handle), {}
    origin = f"{scheme}://127.0.0.1:{port}"
    if via == "proxy":
        settings["proxy"] = f"http://127.0.0.1:{listen(peers.Proxy(port))}"
    elif via == "wrapped":
        settings["transport"] = Wrapping(httpx2.AsyncHTTPTransport() if driver.portal else httpx2.HTTPTransport())
    with driver.borrow(**settings) as client:
        driver.run(client.get, origin)
        with driver.connect(origin, client, **MODERN) as call, pytest.raises(RequestTimeoutError):
            call("add", read_timeout_seconds=0.2)
        assert freed.wait(30)


def test_a_cancelled_call_reaches_the_server_and_returns_its_place_in_the_pool(driver, site, request):
    key = {"key": request.node.name}
    with (
        driver.borrow(limits=httpx2.Limits(max_connections=1)) as client,
        driver.connect(f"http://localhost:{site.port}", client) as call,
    ):
        with pytest.raises(Stop):
            call("slow", {"seconds": 600, **key}, progress_callback=stop)
        assert call("cancelled", key) == "true"


def test_closing_ends_its_streams_and_leaves_it_fit_for_use(way, site):
    with way.borrow(limits=httpx2.Limits(max_connections=3)) as client:
        for _ in range(4):
            with way.connect(f"http://localhost:{site.port}", client, mode="legacy") as call:
                assert call("echo", {"text": "hi"}) == "hi"
        for thread in threading.enumerate():
            if thread.name.startswith("sansmcp"):
                thread.join(30)
                assert not thread.is_alive()


def test_calls_cannot_fill_the_pool_and_lock_out_the_answers_that_they_wait_for(driver, site):
    def elicit(context, params):
        return {"action": "accept", "content": {"title": "dune", "copies": 2}}

    with (
        driver.borrow(limits=httpx2.Limits(max_connections=4)) as client,
        driver.connect(f"http://localhost:{site.port}", client, mode="legacy", elicitation_callback=elicit) as call,
        ThreadPoolExecutor(8) as pool,
    ):
        assert list(pool.map(call, ["order"] * 8)) == ["2 x dune"] * 8


@pytest.fixture(scope="module")
def http2_ports(running_site, authority, tmp_path_factory):
    pem = tmp_path_factory.mktemp("nginx") / "server.pem"
    authority.server.private_key_and_cert_chain_pem.write_to_path(pem)
    configuration = f"""server {{
        listen 127.0.0.1:@port@ ssl http2; ssl_certificate {pem}; ssl_certificate_key {pem};
        listen 127.0.0.1:@plain@ http2;
        location / {{
            proxy_pass http://127.0.0.1:{running_site.port}; proxy_http_version 1.1; proxy_buffering off;
            proxy_set_header X-Via "$server_protocol $connection";
        }}
    }}"""
    with referees.nginx(configuration, ("port", "plain")) as ports:
        yield ports


@pytest.fixture
def http2(http2_ports):
    return f"https://localhost:{http2_ports['port']}"


def test_http2_carries_all_on_one_connection_and_a_cancelled_call_is_reset(way, site, http2, request):
    key = {"key": request.node.name}
    with way.borrow(http1=False, http2=True) as client:
        with way.connect(http2, client) as call:
            with pytest.raises(Stop):
                call("slow", {"seconds": 600, **key}, progress_callback=stop)
            assert call("cancelled", key) == "true"
        assert way.works(http2, client)
    (via,) = site.saw("x-via")
    assert via.startswith("HTTP/2.0")


def test_threads_do_not_take_the_same_http2_stream(way, http2, monkeypatch):
    next_id = H2Connection.get_next_available_stream_id

    def slowly(connection):
        number = next_id(connection)
        time.sleep(0.01)  # another thread runs before the number is used
        return number

    monkeypatch.setattr(H2Connection, "get_next_available_stream_id", slowly)
    with (
        way.borrow(http1=False, http2=True) as client,
        way.connect(http2, client) as call,
        ThreadPoolExecutor(6) as pool,
    ):
        assert set(pool.map(lambda _: call("slow", {"seconds": 0, "key": "threads"}), range(6))) == {"done"}


def test_threads_are_never_inside_one_tls_connection_together(site, http2, authority, request):
    """OpenSSL then takes a read that has to wait for the connection's end."""
    inside, together = [], []

    def watched(method):
        def use(sock, *arguments):
            inside.append(method)
            together.append(len(inside))
            try:
                return method(sock, *arguments)
            finally:
                inside.pop()

        return use

    class Watched(ssl.SSLSocket):
        recv, send = watched(ssl.SSLSocket.recv), watched(ssl.SSLSocket.send)

    context, text = ssl.create_default_context(cafile=authority.file), "x" * 500_000
    context.sslsocket_class = Watched

    def call_meanwhile(*progress):
        assert client.call_tool("echo", {"text": text}).text == text
        raise Stop

    with (
        httpx2.Client(http1=False, http2=True, verify=context) as http,
        SyncClient(f"{http2}/mcp", http_client=http) as client,
        pytest.raises(Stop),
    ):
        client.call_tool("slow", {"seconds": 600, "key": request.node.name}, progress_callback=call_meanwhile)
    assert max(together) == 1


def test_a_chosen_read_timeout_applies_to_a_shared_tls_connection(listen, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    url = f"https://localhost:{listen(peers.with_tls(authority.server, peers.drain))}/mcp"
    with (
        httpx2.Client(http1=False, http2=True, verify=context, timeout=httpx2.Timeout(60, read=0.05)) as http,
        SyncClient(url, http_client=http, **MODERN) as client,
        pytest.raises(MCPError, match=r"0\.05 s \(the httpx2 client's read timeout\)"),
    ):
        client.list_tools()


def test_threads_that_share_a_socket_never_leave_it_without_a_timeout(http2_ports):
    seen = []
    hooks = {"request": [lambda request: seen.append(request.extensions["timeout"])]}
    http = httpx2.Client(http1=False, http2=True, verify=False, event_hooks=hooks)
    with http, SyncClient(f"http://localhost:{http2_ports['plain']}/mcp", http_client=http) as client:
        client.list_tools()
    assert seen and all(each["read"] and each["write"] for each in seen)


def test_a_flood_waits_for_the_loop():
    class BusyReactor:
        def __init__(self):
            self.posted = threading.Semaphore(0)

        def spawn(self, function, done, context):
            self.thread = threading.Thread(target=function)
            self.thread.start()

        def call_soon(self, callback):
            self.posted.release()

    made = []
    flood = (made.append(1) or b"x" for _ in range(1000))
    reactor, url = BusyReactor(), "http://mcp.test"
    with httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, content=flood))) as client:
        link = prepare(url, client, blocking=True).opener(reactor, 1, HttpExchange("GET", parse_url(url), []), print)
        for _ in range(1 + CHUNKS_AHEAD):
            reactor.posted.acquire()
        link.close(KILL)
        reactor.thread.join()
    assert len(made) == CHUNKS_AHEAD + 1


def test_sign_in_replaces_its_auth_and_its_own_requests_get_none_of_the_clients_headers():
    class SignIn(httpx2.Auth):
        def attach(self, http, url):
            return http, "answerer"

        def auth_flow(self, request):
            raise AssertionError

    class Inline:
        def spawn(self, function, done, context):
            function()

        def call_soon(self, callback):
            pass

    seen = []
    transport = httpx2.MockTransport(lambda request: seen.append(request) or httpx2.Response(204))
    with httpx2.Client(transport=transport, auth=SignIn(), headers={"X-Key": "k"}, params={"key": "k"}) as client:
        prepared = prepare("http://mcp.test/mcp", client, blocking=True)
        for bare in (False, True):
            exchange = HttpExchange("GET", parse_url("http://mcp.test"), [("last-event-id", "\xe9")], bare=bare)
            prepared.opener(Inline(), 1, exchange, print)
    assert prepared.answerer == "answerer"
    assert [(each.headers.get("x-key"), each.url.query) for each in seen] == [("k", b"key=k"), (None, b"")]
    assert (b"last-event-id", b"\xe9") in seen[0].headers.raw


@pytest.mark.parametrize(
    ("blocking", "kind", "words"),
    [
        (True, httpx2.AsyncClient, "SyncClient takes an HttpOptions or an httpx2.Client .* not httpx2.AsyncClient"),
        (False, httpx2.Client, "Client takes an HttpOptions or an httpx2.AsyncClient .* not httpx2.Client"),
        (False, dict, "not builtins.dict"),
    ],
)
def test_the_wrong_kind_of_client(blocking, kind, words):
    with pytest.raises(UsageError, match=words):
        prepare("http://mcp.test", kind(verify=False), blocking=blocking)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "httpx2")
    with pytest.raises(UsageError, match=r"install sansmcp\[httpx2\]"):
        prepare("http://mcp.test", object(), blocking=True)


def test_a_user_agent_that_is_not_ascii_is_refused_by_name(way, site):
    with (
        way.borrow(headers={"User-Agent": "café".encode()}) as client,
        pytest.raises(UsageError, match="user-agent must be one line of ASCII"),
        way.connect(f"http://localhost:{site.port}", client),
    ):
        pass
