"""The listener, pasting, the file, signing, and `OAuth` itself."""

import io
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import urlopen

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from sansmcp import AuthError, OAuth, UsageError
from sansmcp.oauth import FileStore, MemoryStore, browser, signing
from sansmcp.oauth.access import StoreAccess
from sansmcp_core import Exchanges, Question, SignIn
from tests.oauth.hosted import ISSUER, SECRET, URL, Hosted, signed_in


@pytest.fixture
def request_():
    return SignIn("https://auth.test/authorize", browser.free_redirect_uri(None), "right")


def test_the_listener_waits_for_the_right_request(request_):
    uri, address = request_.redirect_uri, ("127.0.0.1", urlsplit(request_.redirect_uri).port)

    def browse(_):
        idle = [socket.create_connection(address) for _ in range(browser.MAX_CONNECTIONS + 2)]
        idle.pop().close()
        for stray in uri.replace("callback", "favicon.ico"), f"{uri}?code=a&state=wrong":
            with pytest.raises(HTTPError, match="404") as caught:
                urlopen(stray)
            caught.value.close()
        with urlopen(f"{uri}?code=b&state=right") as page:
            pages.append(page.read())
        for connection in idle:
            connection.close()
        done.set()

    pages, done = [], Event()
    assert browser.listen(request_, browse, Event()) == "/callback?code=b&state=right"
    assert done.wait() and b"close this tab" in pages[0]
    assert browser.free_redirect_uri(uri) == uri


def test_a_listener_that_cannot_work_says_why(request_):
    with pytest.raises(ZeroDivisionError):
        browser.listen(request_, lambda _: 1 / 0, Event())
    with socket.create_server(("127.0.0.1", urlsplit(request_.redirect_uri).port)):
        with pytest.raises(AuthError, match="Cannot listen at"):
            browser.listen(request_, pytest.fail, Event())
        assert browser.free_redirect_uri(request_.redirect_uri) != request_.redirect_uri
    with pytest.raises(AuthError, match="give a redirect_handler"):
        browser.listen(SignIn("", "https://app.test/back", ""), pytest.fail, Event())


def test_sign_ins_take_turns_at_one_port(request_):
    def sign_in(state):
        mine = SignIn(f"{request_.redirect_uri}?code=a&state={state}", request_.redirect_uri, state)
        return browser.listen(mine, show, Event())

    def show(url):
        with pytest.raises(AuthError, match="dropped while it waited"):
            browser.listen(request_, pytest.fail, withdrawn)
        urlopen(url).close()

    (withdrawn := Event()).set()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(sign_in, "abc")) == [f"/callback?code=a&state={state}" for state in "abc"]


def test_a_wrong_paste_is_asked_for_again(request_, monkeypatch, capsys):
    lines = "\n \nthe-code\nhttps://auth.test/authorize?state=right&code_challenge=x\n?code=a&state=right\n"
    monkeypatch.setattr("sys.stdin", io.StringIO(lines))
    assert browser.paste(request_, Event()) == "?code=a&state=right\n"
    shown = capsys.readouterr()
    assert request_.url in shown.err and shown.err.count("does not answer") == 2 and not shown.out
    with pytest.raises(AuthError, match="Standard input ended"):
        browser.paste(request_, Event())


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("kind", ["terminal", "pipe"])
def test_a_paste_takes_no_line_but_its_own(request_, monkeypatch, kind):
    keyboard, terminal = os.openpty() if kind == "terminal" else reversed(os.pipe())
    with open(terminal) as stdin, ThreadPoolExecutor() as pool, open(keyboard, "wb", 0) as keys:
        monkeypatch.setattr("sys.stdin", stdin)
        monkeypatch.setattr(browser, "print", lambda *_, **__: prompted.set(), raising=False)
        prompted = Event()
        dropped = pool.submit(browser.paste, request_, withdrawn := Event())
        prompted.wait()
        behind = pool.submit(browser.paste, SignIn("", "", "other"), Event())
        keys.write(b"?code=a&state=right\n?code=b&state=other\n")
        assert (dropped.result(), behind.result()) == ("?code=a&state=right\n", "?code=b&state=other\n")
        prompted.clear()
        dropped = pool.submit(browser.paste, request_, withdrawn)
        prompted.wait(), withdrawn.set()
        assert isinstance(dropped.exception(), AuthError)
        keys.write(b"the program's own\n")
        assert stdin.readline() == "the program's own\n"


@pytest.mark.skipif(os.name != "posix", reason="checks modes and links")
def test_the_file_is_private_and_replaced_whole(tmp_path):
    (link := tmp_path / "link.json").symlink_to(real := tmp_path / "folder" / "real.json")
    store = FileStore(link)
    store.save({"a": 1})
    real.chmod(0o644)
    with pytest.raises(TypeError):
        store.save({"a": 2, "b": object()})
    assert store.load() == {"a": 1} and list(real.parent.iterdir()) == [real]
    store.save({"a": 3})
    assert link.is_symlink() and (real.stat().st_mode & 0o777, real.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_saved(tmp_path, encoding):
    (path := tmp_path / "f").write_text(json.dumps(signed_in(Hosted()), indent=1), encoding, newline="\r\n")
    assert OAuth(store=path).has_tokens(URL)
    path.write_text("\n")
    assert not OAuth(store=path).has_tokens(URL)


@pytest.mark.parametrize("content", [b"\xff" + SECRET.encode(), b"[]", b"{", b"[" * 10**5, b'{"version": 3}'], ids=len)
def test_a_damaged_file_is_named_and_kept(tmp_path, content):
    (path := tmp_path / "tokens.json").write_bytes(content)
    with pytest.raises(AuthError, match=r"tokens\.json cannot be read: .* left as it is") as caught:
        OAuth(store=path).forget(URL)
    assert path.read_bytes() == content and SECRET not in str(caught.value)


def test_a_folder_is_no_store(tmp_path):
    with pytest.raises(AuthError, match="cannot be used"):
        OAuth(store=tmp_path).has_tokens(URL)


def test_updates_of_one_file_exclude_each_other(tmp_path):
    def add(_):
        StoreAccess(FileStore(tmp_path / "f")).update(lambda document: document.update(n=document.get("n", 0) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(24)))
    assert FileStore(tmp_path / "f").load() == {"n": 24}


def pem(key):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


@pytest.mark.parametrize(
    ("make", "algorithm"),
    [
        (lambda: ec.generate_private_key(ec.SECP384R1()), "ES384"),
        (lambda: rsa.generate_private_key(65537, 2048), "RS256"),
        (ed25519.Ed25519PrivateKey.generate, "EdDSA"),
    ],
)
def test_a_private_key_as_users_have_it(tmp_path, make, algorithm):
    text = pem(key := make())
    (path := tmp_path / "key.pem").write_text(text, "utf-8-sig", newline="\r\n")
    for given in (path, text.replace("\n", "\\n"), text.encode()):
        token = signing.assertion_signer(given, None, "k1")({"sub": "me"})
        assert jwt.decode(token, key.public_key(), [algorithm]) == {"sub": "me"}
        assert jwt.get_unverified_header(token)["kid"] == "k1"
    with pytest.raises(UsageError, match="cannot sign with HS256"):
        OAuth(client_id="a", private_key=text, signing_algorithm="HS256")
    with pytest.raises(UsageError, match="Cannot read private_key"):
        OAuth(client_id="a", private_key=tmp_path / "none")


def test_a_proof_holds_the_public_key_that_its_seed_always_gives():
    proof = signing.sign_proof("seed", {"htm": "POST"})
    head = jwt.get_unverified_header(proof)
    assert jwt.decode(proof, jwt.PyJWK(head["jwk"]), ["ES256"]) == {"htm": "POST"} and head["typ"] == "dpop+jwt"
    assert (
        set(head["jwk"]) == {"kty", "crv", "x", "y"}
        and head["jwk"]["x"] == "KFnMsw5HMeId8l9nE8hGgx6zd-TWpYJdb-vc03tM19U"
    )


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jwt", None)
    with pytest.raises(UsageError, match=r"sansmcp\[jwt\]"):
        OAuth(dpop=True)


def test_an_assertion_is_fetched_each_time(tmp_path):
    def assertion(auth):
        return auth.attach(Exchanges(), URL)[1](Question("oauth-assertion", ISSUER), Event())

    auth = OAuth(grant="jwt_bearer", assertion=(path := tmp_path / "token"))
    for text in "first", "second":
        path.write_text(text, "utf-8-sig")
        assert assertion(auth) == text
    assert assertion(OAuth(grant="jwt_bearer", assertion=lambda issuer: f"for {issuer}")) == f"for {ISSUER}"
    assert SECRET not in repr(OAuth(grant="jwt_bearer", assertion=SECRET, client_id="a", client_secret=SECRET))


class HalfAsync(MemoryStore):
    async def load(self): ...


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"grant": "client_credentials", "client_id": "a"}, "client_secret or a private_key"),
        ({"grant": "jwt_bearer"}, "they need one"),
        ({"client_id": "a", "private_key": SECRET}, "PEM form, or the Path"),
        ({"client_id": "a", "private_key": SECRET, "client_secret": SECRET}, "not both"),
        ({"paste": True, "redirect_handler": print}, "not both"),
        ({"open_browser": HalfAsync().load}, "must be a plain function"),
        ({"open_browser": False}, "paste=True"),
        ({"store": {}}, "load and save"),
        ({"store": HalfAsync()}, "both be async"),
    ],
)
def test_wrong_settings(settings, words):
    with pytest.raises(UsageError, match=words) as caught:
        OAuth(**settings)
    assert SECRET not in str(caught.value)


@pytest.mark.anyio
async def test_httpx2_takes_it_but_cannot_use_it_alone():
    settings = {"auth": OAuth(), "transport": httpx2.MockTransport(pytest.fail)}
    with httpx2.Client(**settings) as http, pytest.raises(UsageError, match="only the requests of an MCP client"):
        http.get(URL)
    async with httpx2.AsyncClient(**settings) as http:
        with pytest.raises(UsageError, match="only the requests of an MCP client"):
            await http.get(URL)
