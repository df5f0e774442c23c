"""Tokens for a transport that is not HTTP: in virtual time, and on a WebSocket of the official SDK's provider."""

import json
import random
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test
from wsproto import events

from sansmcp import (
    AuthError,
    Client,
    ClientGroup,
    ConnectionClosedError,
    HttpOptions,
    OAuth,
    SyncClient,
    register_transport,
    websocket_client,
)
from sansmcp.oauth import MemoryStore
from sansmcp.websocket import WebSocket
from sansmcp_core import (
    KILL,
    Authorized,
    Bearer,
    Config,
    Ended,
    Exchanges,
    Framed,
    OAuthSettings,
    Received,
    Tcp,
    requests,
)
from sansmcp_core.bindings.credentials import Openings, WithCredentials
from sansmcp_core.protocol.redaction import MAX_PASSING
from sansmcp_core.testing import ScriptedServer, World, faults, steps
from sansmcp_core.testing.pipes import LineFraming
from tests.cli.support import in_process, piped
from tests.oauth.hosted import ECHO, ISSUER, SECRET, Hosted, Program, form
from tests.oauth.test_official import Official, browse
from tests.properties.machines import PAUSES, machine_for
from tests.properties.support import answer, examples
from tests.properties.trial import Trial
from tests.referees.installed import HERE
from tests.referees.listening import listener, running
from tests.transports.support import WebSocketServerEnd
from tests.transports.test_schemes import echoes, scripted

WSS, SHOP = "wss://mcp.test/mcp", "shop://mcp.test:7000/books"
PLACE = Tcp("mcp.test", 7000, tls=True)


class Doorman(WebSocketServerEnd):
    """`admit` is given the handshake's headers, and returns None or a refusal, as a route does."""

    def __init__(self, admit):
        super().__init__()
        self.admit = admit

    def answer(self, request):
        headers = [(name.decode(), value.decode()) for name, value in request.extra_headers]
        if (refusal := self.admit(SimpleNamespace(headers=headers, body=b"tools/call"))) is None:
            return super().answer(request)
        return self.socket.send(events.RejectConnection(refusal[0], list(refusal[1].items())))


class LateDoorman(Doorman):
    """It accepts every handshake, and then closes with the code for "Unauthorized"."""

    def answer(self, request):
        headers = [(name.decode(), value.decode()) for name, value in request.extra_headers]
        accepted = WebSocketServerEnd.answer(self, request)
        if self.admit(SimpleNamespace(headers=headers, body=b"tools/call")) is None:
            return accepted
        self.ready = False
        return accepted + self.socket.send(events.CloseConnection(3000))

    def decode(self, data):
        return [piece for piece in super().decode(data) if self.ready]


class Shop(LineFraming):
    """It is ready at once, so a refusal comes after its first message has left. The first line is the token."""

    def __init__(self, credentials):
        self.greeting = f"{credentials.token}\n".encode()

    def outgoing(self):
        greeting, self.greeting = self.greeting, b""
        return greeting

    def decode(self, data):
        if data == b"NO\n":
            raise AuthError("The shop says no")
        return super().decode(data)


class ShopEnd(LineFraming):
    def __init__(self, admit):
        self.admit, self.is_admitted, self.own = admit, None, b""

    def decode(self, data):
        if self.is_admitted is None:
            token, _, data = data.partition(b"\n")
            request = SimpleNamespace(headers=[("authorization", f"Bearer {token.decode()}")], body=b"")
            self.is_admitted = self.admit(request) is None
            self.own = b"" if self.is_admitted else b"NO\n"
        return super().decode(data) if self.is_admitted else ()

    def outgoing(self):
        own, self.own = self.own, b""
        return own


class ShopBinding:
    """The same protocol, as a binding of its own."""

    def __init__(self, credentials):
        self.token = credentials.token

    def open(self, port, owner):
        self.port, self.owner = port, owner
        self.channel = port.open(PLACE, self.handle)
        port.write(self.channel, f"{self.token}\n".encode())
        owner.connected()

    def send(self, envelope):
        self.port.write(self.channel, json.dumps(envelope.message).encode() + b"\n")

    def close(self):
        self.port.close(self.channel, KILL)

    def handle(self, input):
        if isinstance(input, Ended):
            self.owner.lost(ConnectionClosedError("The shop hung up"))
        for line in input.data.splitlines() if isinstance(input, Received) else ():
            self.owner.lost(AuthError("The shop says no")) if line == b"NO" else self.owner.deliver(line)


KINDS = {
    "websocket": (WSS, lambda credentials: WebSocket(WSS, headers=credentials.headers), Doorman),
    "websocket-close": (WSS, lambda credentials: WebSocket(WSS, headers=credentials.headers), LateDoorman),
    "framing": (SHOP, lambda credentials: Framed(PLACE, lambda: Shop(credentials)), ShopEnd),
    "binding": (SHOP, ShopBinding, ShopEnd),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


class SigningIn(Program):
    def __init__(self, kind, hosted, store=None, revision="2026-07-28", config=None, **settings):
        self.hosted, self.store, self.replies, self.turns = hosted, {} if store is None else store, {}, {}
        url, make, end = KINDS[kind]
        settings = OAuthSettings(**({} if url == WSS else {"issuer": ISSUER}) | settings)
        supplies = {"random": random.Random(0).randbytes, "clock": lambda now: hosted.time}
        binding = WithCredentials(url, make, Authorized(Openings(Exchanges()), url, settings, **supplies))
        options = {"routes": dict.fromkeys(hosted.routes, hosted.route), "answer": self.reply, "config": config}
        World.__init__(
            self, ScriptedServer(revision), binding=binding, server_framing=lambda: end(hosted.guard), **options
        )

    def reconnect(self):
        self.inject(faults.Kill())
        self.advance(20)
        return self.echo()


@each_kind
@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_a_refusal_leads_to_a_sign_in_and_the_next_to_a_refresh(kind, revision):
    program = SigningIn(kind, hosted := Hosted(), revision=revision).echo()
    hosted.access.clear()
    program.echo().reconnect().finish()
    SigningIn(kind, hosted, program.store).echo().finish()
    assert hosted.grants == ["authorization_code", "refresh_token"] and len(program.server.ran) == 3
    resource = "https://mcp.test/mcp" if kind.startswith("websocket") else SHOP
    assert {form(request)["resource"] for request in hosted.token_requests} == {resource}


@each_kind
def test_a_server_that_refuses_every_token(kind):
    hosted = Hosted()
    hosted.token_reply = lambda fields: (hosted.access.clear(), (200, {}, fields))[1]
    program = SigningIn(kind, hosted)
    program.fails("after signing in")
    assert hosted.grants == ["authorization_code"] and not program.server.received
    program.finish()


def test_a_websocket_that_wants_more_scope():
    hosted = Hosted()
    hosted.required = {"write"}
    SigningIn("websocket", hosted).echo().finish()
    assert hosted.sign_ins[-1]["scope"] == "write"


def test_a_server_with_no_metadata_needs_an_issuer():
    program = SigningIn("framing", Hosted(), issuer=None)
    assert program.fails("set issuer=").needs == "sign-in" and not program.requests


def test_a_late_refusal_repeats_no_call_and_renews_the_token():
    program = SigningIn("framing", hosted := Hosted()).echo()
    call = program.submit(ECHO)
    program.session.handle(Received(program.channels[-1], b"NO\n"), program.now)
    program.advance(1)
    assert isinstance(call.error, ConnectionClosedError) and call.error.may_have_run
    assert "no longer takes the credentials: The shop says no" in str(call.error)
    program.echo().finish()
    assert hosted.grants == ["authorization_code", "refresh_token"] and len(program.server.ran) == 3


@each_kind
def test_signing_out_ends_the_connection(kind):
    store = SigningIn(kind, hosted := Hosted()).echo().store
    program = SigningIn(kind, hosted, store, interactive=False, recheck_after=1).echo()
    store["issuers"] = {}
    program.advance(5)
    program.fails("sign-in")
    program.advance(10)
    assert (len(program.server.ran), program.channels) == (1, [])


@each_kind
@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
@pytest.mark.parametrize("signs_out", [False, True])
def test_a_call_that_has_waited_for_a_person_goes_on_only_if_its_sign_in_stands(kind, revision, signs_out):
    store = SigningIn(kind, hosted := Hosted()).echo().store
    program = SigningIn(kind, hosted, store, revision, config=Config(approval=True), interactive=False)
    program.leave_open("approval")
    call = program.submit(ECHO)
    program.advance(5)
    if signs_out:
        store["issuers"] = {}
    before = len(program.server.received)
    program.answer(*program.questions, True)
    program.advance(5)
    if signs_out:
        assert isinstance(call.error, AuthError) and call.error.may_have_run is False
        assert len(program.server.received) == before
    else:
        assert not call.result().is_error and len(program.server.ran) == 1
    program.finish()


@each_kind
def test_a_connections_token_stays_hidden_however_many_have_come_since(kind):
    world = WithFunction(kind, "ann")
    world.server.tools["fail"] = [steps.Delay(2), steps.Error(-32000, f"{SECRET}-ann may not")]
    world.call(ECHO)
    call = world.submit(requests.call_tool("fail"))
    world.advance(1)
    world.session._port.secrets.note_credentials(*(f"token-{number}" for number in range(MAX_PASSING)))
    world.advance(5)
    assert "<hidden> may not" in str(call.error)


class SecretiveBinding(ShopBinding):
    """It asks for a secret of its own to be hidden, which no header has."""

    def open(self, port, owner):
        port.secrets.add([self.token[::-1]])
        super().open(port, owner)


@pytest.mark.parametrize("kind", ["websocket", "secretive"])
def test_past_tokens_are_forgotten_and_those_in_use_stay_hidden(kind, monkeypatch):
    monkeypatch.setattr("sansmcp_core.protocol.redaction.MAX_PASSING", 8)
    monkeypatch.setitem(KINDS, "secretive", (SHOP, SecretiveBinding, ShopEnd))
    world, step = WithFunction(kind, *(f"{number:03}" for number in range(12))), -1 if kind == "secretive" else 1
    first, last = f"{SECRET}-000"[::step], f"{SECRET}-011"[::step]
    world.server.tools["fail"] = [steps.Delay(2), steps.Error(-32000, f"{first} and {last}")]
    for _ in range(12):
        world.call(ECHO)
    call = world.submit(requests.call_tool("fail"))
    world.advance(1)
    world.session._port.secrets.note_credentials(*(f"token-{number}" for number in range(8)))
    world.advance(5)
    assert call.error.message == f"{first} and <hidden>"


def test_closing_while_the_person_signs_in():
    program = SigningIn("websocket", Hosted())
    program.leave_open("oauth-sign-in")
    program.submit(ECHO)
    program.advance(100)
    assert len(program.questions) == 1
    program.finish()


class WithFunction(World):
    def __init__(self, kind, *tokens, **options):
        url, make, end = KINDS[kind]
        self.tokens, self.shown = list(tokens), []
        binding = WithCredentials(url, make, Bearer(Openings(Exchanges())), **options)
        super().__init__(binding=binding, server_framing=lambda: end(self.admit), answer=self.next_token)

    def next_token(self, question):
        return f"{SECRET}-{self.tokens.pop(0) if len(self.tokens) > 1 else self.tokens[0]}"

    def admit(self, request):
        self.shown.append(dict(request.headers)["authorization"].partition("-")[2])
        return (401, {}) if self.shown[-1].startswith("bad") else None


@each_kind
def test_a_function_is_asked_once_more(kind):
    world = WithFunction(kind, "bad", "good")
    assert not world.call(ECHO).is_error and (world.shown, len(world.server.ran)) == (["bad", "good"], 1)
    world = WithFunction(kind, "bad-1", "bad-2", "bad-3")
    with pytest.raises(AuthError, match="refuses the token") as raised:
        world.call(ECHO)
    assert (world.shown, raised.value.may_have_run) == (["bad-1", "bad-2"], False)


def test_another_account_gets_another_connection_and_no_known_tools():
    world = WithFunction("websocket", "ann", "ann", "bob")
    for _ in range(3):
        world.call(ECHO)
    world.advance(5)
    assert (world.shown, len(world.channels)) == (["ann", "bob"], 1)
    assert [message["method"] for message in world.server.received].count("tools/list") == 2


def test_a_token_goes_only_where_it_cannot_be_overheard():
    """The client's own binding for each URL, in a world where nothing is really contacted."""

    def shown_to(url, auth):
        binding = websocket_client(url, http_client=HttpOptions(auth=auth))._route(False).binding
        shown = []

        def admit(request):
            shown.append(dict(request.headers).get("authorization"))
            return 401, {}

        replies = lambda question: SECRET if question.kind == "token" else question.params({})  # noqa: E731
        with pytest.raises(AuthError) as raised:
            World(binding=binding, server_framing=lambda: Doorman(admit), answer=replies).call(ECHO)
        return set(shown), "unencrypted: use wss://" in str(raised.value)

    for url in "wss://mcp.test", "ws://localhost:1", "ws://[::1]:1":
        assert shown_to(url, lambda: SECRET) == ({f"Bearer {SECRET}"}, False)
    assert shown_to("ws://mcp.test", lambda: SECRET) == (set(), True)
    assert shown_to("ws://mcp.test", OAuth(store=MemoryStore())) == ({None}, True)


class TokenTrial(Trial):
    """Its function gives the latest token, which is also the only one that the server takes once it has `revoked`."""

    def __init__(self, **setup):
        self.latest = self.oldest = 0
        self.made_as = {}  # by tool: the token when it was called
        url, make, _ = KINDS["websocket"]
        super().__init__("websocket", binding=WithCredentials(url, make, Bearer(Openings(Exchanges()))), **setup)
        self._server_framing = self.server_end
        self.ends = []
        prompt = self._answer
        self._answer = lambda question: (
            f"secret-{self.latest}" if question.kind == "token" else prompt and answer(question)
        )

    def server_end(self):
        def admit(request):
            end.token = int(dict(request.headers)["authorization"].partition("-")[2])
            return None if end.token >= self.oldest else (401, {})

        self.ends.append(end := Doorman(admit))
        return end

    def new_token(self, revokes):
        self.latest += 1
        self.oldest = self.latest if revokes else self.oldest

    def call_tool(self, *arguments, **options):
        self.made_as[f"tool{len(self.tool_calls)}"] = self.latest
        return super().call_tool(*arguments, **options)

    def check_recovery(self):
        if self.latest == 0:  # a subscription keeps the account that it began as, and its connection
            super().check_recovery()

    def check_server(self):
        if self.latest == 0:  # each account numbers its own requests
            super().check_server()
        runs = [
            (each.name, each.round) for each in self.server.ran if not self.tool_calls[each.name].request.idempotent
        ]
        assert len(runs) == len(set(runs)), "a tool ran twice"
        tokens = {}
        for end in self.ends:
            for message in [json.loads(each.data) for each in end.heard if isinstance(each, events.TextMessage)]:
                if message.get("method") == "tools/call":
                    name = message["params"]["name"]
                    assert end.token >= self.made_as[name], "a call went as an earlier account"
                    assert tokens.setdefault(name, end.token) == end.token, "a call went as two accounts"


def test_every_call_finishes_once_and_as_one_account():
    class WithTokens(machine_for("websocket")):
        def build(self, **setup):
            return TokenTrial(**setup)

        @rule(revokes=st.booleans(), pause=PAUSES)
        def new_token(self, revokes, pause):
            self.move("new_token", revokes, pause=pause)

    run_state_machine_as_test(WithTokens, settings=examples(100, stateful_step_count=15))


@pytest.fixture(scope="module")
def official():
    with listener() as bound:
        origin = f"http://127.0.0.1:{bound.getsockname()[1]}"
        argv = [sys.executable, Path(__file__).parents[1] / "oauth" / "official_provider.py"]
        with running(argv, {"LISTEN_FD": str(bound.fileno()), "PYTHONPATH": str(HERE)}, [bound]):
            served = Official(origin)
            served.url = served.url.replace("http", "ws")
            yield served


@pytest.mark.anyio
async def test_signing_in_to_a_real_websocket(official):
    auth = OAuth(store=MemoryStore(), open_browser=browse)
    official.grants()
    async with Client(official.url, auth=auth) as client:
        assert (await client.call_tool("echo", {"text": "hi"})).text == "hi"
    official.expire()
    with SyncClient(official.url, auth=auth, mode="legacy") as client:
        assert client.call_tool("echo", {"text": "hi"}).text == "hi"
    official.expire()
    async with Client(lambda: websocket_client(official.url, http_client=HttpOptions(auth=auth))) as client:
        assert (await client.call_tool("echo", {"text": "hi"})).text == "hi"
    official.expire()
    async with ClientGroup({"shelf": official.url}, auth=auth) as group:
        assert (await group.call_tool("shelf__echo", {"text": "hi"})).text == "hi"
    assert official.grants() == ["code", "refresh", "refresh", "refresh"]


def test_login(official, tmp_path):
    program = tmp_path / "browser"
    program.write_text(f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n")
    program.chmod(0o700)
    url, env = official.url, {"XDG_DATA_HOME": str(tmp_path), "BROWSER": str(program)}
    assert f"sansmcp login {url}" in in_process("tools", url, code=4, **env).stderr
    assert piped("login", url, **env).stdout == f"Signed in to {url}.\n"
    official.expire()
    assert in_process("call", url, "echo", "text=hi", **env).stdout == "hi\n"
    assert in_process("logout", url, **env).stdout == f"Signed out of {url}.\n"
    assert f"sansmcp login {url}" in in_process("tools", url, code=4, **env).stderr


def test_two_streams_sign_in_at_a_real_provider_in_one_step_or_two(official):
    tokens = []

    @asynccontextmanager
    async def connect(url, credentials):
        tokens.append(credentials.token)
        if credentials.token is None:
            raise AuthError("The shop wants a token")
        async with scripted(url) as streams:
            yield streams

    def browser(page):
        return httpx2.get(page, trust_env=False).headers["location"]

    url, settings = "shop://127.0.0.1/books", {"issuer": official.origin, "scope": "books"}
    at_once = OAuth(store=MemoryStore(), redirect_handler=browser, **settings)
    in_steps = OAuth(store=MemoryStore(), redirect_uri="http://127.0.0.1:7777/back", interactive=False, **settings)
    assert in_steps.finish_sign_in(browser(in_steps.begin_sign_in(url))) == url
    register_transport("shop", connect)
    try:
        assert echoes(url, auth=at_once) and echoes(url, auth=in_steps)
    finally:
        register_transport("shop", None)
    assert [token and token.startswith(SECRET) for token in tokens] == [None, True, True]
