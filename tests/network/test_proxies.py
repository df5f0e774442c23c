from base64 import b64encode

import pytest
from hypothesis import given, strategies as st

from sansmcp import ConnectError, MCPError, SyncClient
from sansmcp.links.tcp.proxies import CannotConnect, choose_proxy, is_exempt
from sansmcp_core import Tcp
from tests.network import peers

CREDENTIALS = "Basic " + b64encode(b"ann:p@ss/w0rd").decode()
USER = "ann:p%40ss%2Fw0rd@"


def test_a_tunnel_with_credentials(way, site, secure, listen, authority):
    port = secure()
    proxy = peers.Proxy(port, credentials=CREDENTIALS)
    assert way.works(f"https://mcp.test:{port}", verify=authority.file, proxy=f"http://{USER}localhost:{listen(proxy)}")
    assert set(proxy.seen) == {f"CONNECT mcp.test:{port}"}
    assert site.saw("proxy-authorization") == {None}


def test_plain_http_is_forwarded_and_not_tunnelled(way, site, listen, monkeypatch):
    proxy = peers.Proxy(site.port, credentials=CREDENTIALS)
    monkeypatch.setenv("HTTP_PROXY", f"{USER}127.0.0.1:{listen(proxy)}")
    assert way.works(f"http://mcp.test:{site.port}")
    assert {line.split()[1].startswith(f"http://mcp.test:{site.port}/") for line in proxy.seen} == {True}


def test_tls_to_the_proxy_and_tls_inside_it(way, secure, listen, authority, monkeypatch):
    port = secure()
    proxy = peers.Proxy(port)
    monkeypatch.setenv("https_proxy", f"https://localhost:{listen(peers.with_tls(authority.server, proxy))}")
    assert way.works(f"https://bücher.test:{port}", verify=authority.file)
    assert set(proxy.seen) == {f"CONNECT xn--bcher-kva.test:{port}"}


def test_the_certificate_is_checked_against_the_server_and_not_the_proxy(sync, secure, listen, authority):
    port = secure(authority.issue_cert("localhost"))
    error = sync.failure(
        f"https://mcp.test:{port}", verify=authority.file, proxy=f"localhost:{listen(peers.Proxy(port))}"
    )
    assert "another name than mcp.test" in error.message


def test_no_proxy_and_trust_env(way, site, listen, monkeypatch, names):
    names["mcp.test"] = [("127.0.0.1", None)]
    proxy, origin = peers.Proxy(), f"http://mcp.test:{site.port}"
    monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{listen(proxy)}")
    assert way.works(origin, trust_env=False)
    monkeypatch.setenv("NO_PROXY", "example.test, mcp.test")
    assert way.works(origin)
    assert proxy.seen == []
    assert way.failure(f"http://other.test:{site.port}").status == 403


@pytest.mark.parametrize("borrowed", [False, True])
def test_loopback_goes_through_a_proxy_only_if_the_code_names_it(driver, site, listen, monkeypatch, borrowed):
    def works(host, **settings):
        if not borrowed:
            return driver.works(f"http://{host}:{site.port}", **settings)
        with driver.borrow(**settings) as client:
            return driver.works(f"http://{host}:{site.port}", client)

    of_environment, given = peers.Proxy(site.port), peers.Proxy(site.port)
    monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{listen(of_environment)}")
    assert works("127.0.0.1") and works("localhost")
    assert works("localhost", proxy=f"http://127.0.0.1:{listen(given)}")
    assert given.seen and not of_environment.seen
    assert works("mcp.test") and of_environment.seen


def test_nor_does_a_websocket_or_a_redirect(listen, monkeypatch):
    proxy = peers.Proxy()
    monkeypatch.setenv("ALL_PROXY", f"127.0.0.1:{listen(proxy)}")
    port = listen(
        peers.answering(b"HTTP/1.1 307 \r\nLocation: /next\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    )
    for scheme, words in ("ws", "307"), ("http", "redirect"):
        with pytest.raises(MCPError, match=words), SyncClient(f"{scheme}://127.0.0.1:{port}/mcp"):
            pass
    assert not proxy.seen


@pytest.mark.parametrize("tls", [False, True])
def test_which_hosts_are_loopback(tls):
    direct, others = "localhost LocalHost. a.localhost 127.0.0.1 127.9.9.9 ::1 0.0.0.0", "localhost.test 10.0.0.1 ::2"
    hosts = f"{direct} {others}".split()
    assert [host for host in hosts if choose_proxy(Tcp(host, 1, tls), None, {"ALL_PROXY": "a"})] == others.split()


@pytest.mark.parametrize(
    ("user", "allowed", "words"),
    [
        ("", True, "wants credentials (HTTP 407)"),
        ("ann:hunter2@", True, "refused the user and password (HTTP 407)"),
        (USER, False, "answered HTTP 403 Forbidden: it does not allow this host or port"),
    ],
)
def test_a_refusal_names_the_proxy_and_no_password(driver, secure, listen, monkeypatch, user, allowed, words):
    port = secure()
    address = f"127.0.0.1:{listen(peers.Proxy(allowed and port, credentials=CREDENTIALS))}"
    monkeypatch.setenv("HTTPS_PROXY", f"http://{user}{address}")
    error = driver.failure(f"https://mcp.test:{port}")
    assert type(error) is ConnectError
    assert f"/mcp: the proxy {address} (from HTTPS_PROXY) {words}" in error.message
    assert "hunter2" not in error.message and "w0rd" not in error.message


def test_a_proxy_that_cannot_be_used_is_never_bypassed(driver, site, secure, listen, stack, monkeypatch, names):
    names["mcp.test"] = [("127.0.0.1", None)]
    dead = stack.enter_context(peers.refusing())
    for setting, words in {
        f"http://127.0.0.1:{dead}": f"(from all_proxy) failed: the connection to port {dead} was refused",
        f"socks5h://127.0.0.1:{dead}": "all_proxy names a SOCKS proxy",
        "http://ann:hun/ter2@127.0.0.1": "all_proxy is not a proxy's URL",
        "http://localhost:1/hunter2@127.0.0.1": "all_proxy is not a proxy's URL",
        "ftp://127.0.0.1": "all_proxy is not a proxy's URL",
    }.items():
        monkeypatch.setenv("all_proxy", setting)
        for origin in (f"http://mcp.test:{site.port}", f"https://mcp.test:{secure()}"):
            message = driver.failure(origin, verify=False).message
            assert words in message and "hun" not in message
    assert site.requests == []


@pytest.mark.parametrize(("reply", "words"), [(b"SSH-2.0\r\n", "does not answer as an HTTP proxy"), (b"", "hung up")])
def test_a_port_that_is_no_proxy(sync, listen, reply, words):
    assert words in sync.failure("https://mcp.test", proxy=f"127.0.0.1:{listen(peers.answering(reply))}").message


@pytest.mark.parametrize(
    ("tls", "environ", "chosen"),
    [
        (True, {"HTTP_PROXY": "a", "HTTPS_PROXY": "b", "ALL_PROXY": "c"}, "b"),
        (False, {"HTTP_PROXY": "a", "HTTPS_PROXY": "b", "ALL_PROXY": "c"}, "a"),
        (True, {"HTTP_PROXY": "a", "ALL_PROXY": "c"}, "c"),
        (True, {"HTTP_PROXY": "a"}, None),
        (True, {"https_proxy": " a\n", "HTTPS_PROXY": "b"}, "a"),
        (True, {"https_proxy": "", "HTTPS_PROXY": "b"}, None),
        (False, {"HTTP_PROXY": "a", "REQUEST_METHOD": "GET"}, None),
        (True, {"HTTPS_PROXY": "socks5://a", "NO_PROXY": "*"}, None),
        (True, {"HTTPS_PROXY": "socks.test:3128"}, "socks.test"),
    ],
)
def test_which_variable_counts(tls, environ, chosen):
    proxy = choose_proxy(Tcp("mcp.test", 1, tls), None, environ)
    assert (proxy and proxy.url.host) == chosen


def test_the_option_overrides_the_environment():
    assert choose_proxy(Tcp("mcp.test", 1), "a", {"HTTP_PROXY": "b", "NO_PROXY": "*"}).url.host == "a"


@pytest.mark.parametrize(
    ("entry", "exempt", "not_exempt"),
    [
        ("Example.test", "example.test api.example.test example.test.", "badexample.test example.test.evil"),
        (".example.test", "example.test a.b.example.test", "test"),
        ("*.example.test", "a.example.test", "other.test"),
        ("a.test:443,b.test:80", "a.test", "b.test"),
        ("10.0.0.0/8 192.168.1.5", "10.1.2.3 192.168.1.5", "11.0.0.1 10.test ::1"),
        ("0.0.1", "", "127.0.0.1"),
        ("::1,[fd00::2]:443,fe80::/10", "::1 0:0::1 fd00::2 fe80::5", "::2 127.0.0.1"),
        ("bücher.test", "xn--bcher-kva.test", "bucher.test"),
        ("10.0.0.0/8 ,, . []", "", "a.test b.test"),
    ],
)
def test_no_proxy_entries(entry, exempt, not_exempt):
    assert [host for host in f"{exempt} {not_exempt}".split() if is_exempt(Tcp(host, 443), entry)] == exempt.split()


@given(st.text("ab.:[]/*,@%1 \u00fc\u0661"), st.text("ab.:[]/@%1 \u00fc"))
def test_any_setting_gives_a_proxy_or_a_refusal(no_proxy, setting):
    try:
        proxy = choose_proxy(Tcp("b.test", 1), None, {"no_proxy": no_proxy, "http_proxy": setting})
    except CannotConnect as refusal:
        assert str(refusal).startswith("http_proxy ")
    else:
        assert proxy or not setting.strip() or is_exempt(Tcp("b.test", 1), no_proxy)
