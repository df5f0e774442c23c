"""A protected server and its authorization server, for a `World`; and a client of them with a store and a person."""

import json
import random
from base64 import b64decode, urlsafe_b64encode
from collections import deque
from hashlib import sha256
from itertools import count
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import pytest

from sansmcp_core import AuthError, Exchanges, Http1, Sse, Streamable, requests
from sansmcp_core.oauth import Authorized, OAuthSettings
from sansmcp_core.testing import ScriptedServer, World

URL = World.URL
ISSUER = "https://auth.test"
RESOURCE_METADATA = "https://mcp.test/.well-known/oauth-protected-resource/mcp"
METADATA = f"{ISSUER}/.well-known/oauth-authorization-server"
TOKEN, REGISTER = f"{ISSUER}/token", f"{ISSUER}/register"
REDIRECT = "http://127.0.0.1:7777/callback"
EPOCH = 1_800_000_000
ECHO = requests.call_tool("echo", {"text": "hi"})
SECRET = "s3cr3t"  # every credential in these tests holds it
_seeds = count()


def form(request):
    return dict(parse_qsl(request.body.decode()))


def query(url):
    return dict(parse_qsl(urlsplit(url).query))


def header(request, name):
    return next((value for key, value in request.headers if key.lower() == name), None)


def s256(text):
    return urlsafe_b64encode(sha256(text.encode()).digest()).rstrip(b"=").decode()


def error(code, status=400, **headers):
    return status, headers, {"error": code}


def records_in(document):
    return [record for resources in document["issuers"].values() for record in resources.values()]


class Hosted:
    """Strict, like a real provider: codes and refresh tokens work once, and only for their own client."""

    def __init__(self, issuer=ISSUER, **metadata):
        self.issuer = issuer
        self.time = EPOCH
        self.metadata = {
            "issuer": issuer,
            "authorization_endpoint": f"{issuer}/authorize",
            "token_endpoint": f"{issuer}/token",
            "registration_endpoint": f"{issuer}/register",
            "code_challenge_methods_supported": ["S256"],
            **metadata,
        }
        self.resource = {"resource": URL, "authorization_servers": [issuer]}
        self.challenge = f'Bearer resource_metadata="{RESOURCE_METADATA}"'
        self.clients = {"given": f"{SECRET}-given", "public": None}
        self.registration = {}  # added to each reply
        self.token_reply = lambda fields: (200, {}, fields)
        self.required = set()  # scopes, for calling a tool
        self.codes, self.access, self.refresh = {}, {}, {}
        self.sign_ins, self.registrations, self.token_requests = [], [], []
        self.next = {}  # URL: answers to give before the usual ones
        self._serial = count(1)
        self.routes = {
            URL: self.guard,
            RESOURCE_METADATA: lambda _: (200, {}, self.resource),
            f"{issuer}/.well-known/oauth-authorization-server": lambda _: (200, {}, self.metadata),
            f"{issuer}/register": self.register,
            f"{issuer}/token": self.token,
        }

    @property
    def grants(self):
        return [form(request)["grant_type"] for request in self.token_requests]

    def say(self, url, *answers):
        self.next.setdefault(url, deque()).extend(answers)

    def route(self, request):
        url = request.url.full.partition("?")[0]
        if self.next.get(url) and (answer := self.next[url].popleft()) is not None:
            return answer
        if url.endswith(("/token", "/register")) and request.method != "POST":
            return 405, {}, b""
        return self.routes[url](request) if url in self.routes else (404, {}, b"")

    def secret(self, kind):
        return f"{SECRET}-{kind}-{urlsplit(self.issuer).hostname}-{next(self._serial)}"

    def guard(self, request):
        scopes, expires = self.access.get((header(request, "authorization") or "").partition(" ")[2], (None, 0))
        if self.time >= expires:
            return 401, {"www-authenticate": self.challenge}, b""
        if b"tools/call" in request.body and not self.required <= scopes:
            missing = " ".join(sorted(self.required - scopes))
            return 403, {"www-authenticate": f'Bearer error="insufficient_scope", scope="{missing}"'}, b""
        return None

    def register(self, request):
        self.registrations.append(json.loads(request.body))
        name = f"client-{next(self._serial)}"
        self.clients[name] = self.registration.get("client_secret")
        return 201, {}, {"client_id": name, **self.registration}

    def approve(self, url):
        asked = query(url)
        self.sign_ins.append(asked)
        self.codes[code := self.secret("code")] = asked
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    def token(self, request):
        self.token_requests.append(request)
        sent = form(request)
        client, secret = sent.get("client_id"), sent.get("client_secret")
        if basic := header(request, "authorization"):
            client, secret = map(unquote, b64decode(basic.removeprefix("Basic ")).decode().split(":"))
        if client and (client not in self.clients or self.clients[client] != secret):
            return error("invalid_client", 401)
        asked = {**sent, "client_id": client}
        if sent["grant_type"] == "authorization_code":
            asked = self.codes.pop(sent["code"], {})
            if (asked.get("code_challenge"), asked.get("redirect_uri")) != (
                s256(sent["code_verifier"]),
                sent["redirect_uri"],
            ):
                return error("invalid_grant")
        elif sent["grant_type"] == "refresh_token":
            asked = self.refresh.pop(sent["refresh_token"], {})
        if not asked or asked.get("client_id") != client:
            return error("invalid_grant")
        self.access[access := self.secret("access")] = set(asked.get("scope", "").split()), self.time + 3600
        self.refresh[refresh := self.secret("refresh")] = asked
        kind = "DPoP" if header(request, "dpop") else "Bearer"
        fields = {"access_token": access, "token_type": kind, "expires_in": 3600, "refresh_token": refresh}
        return self.token_reply(fields)


class Program(World):
    """One run of a client. `store` is the document that outlives it; `replies` replaces answers, by their kind."""

    def __init__(self, hosted, store=None, *, transport="exchanges", revision=None, url=URL, **settings):
        self.hosted, self.store, self.replies = hosted, {} if store is None else store, {}
        self.turns = {}
        supplies = {
            "sign_assertion": settings.pop("sign_assertion", None),
            "sign_proof": settings.pop("sign_proof", lambda key, claims: json.dumps({"key": s256(key), **claims})),
        }
        http = Authorized(
            Exchanges() if transport.startswith("exchanges") else Http1(),
            url,
            OAuthSettings(**settings),
            random=random.Random(next(_seeds)).randbytes,
            clock=lambda now: hosted.time,
            **supplies,
        )
        binding = (Sse if transport == "sse" else Streamable)(url, http, headers={"x-api-key": f"{SECRET}-mcp"})
        server = ScriptedServer(revision) if revision else ScriptedServer()
        routes = dict.fromkeys([*hosted.routes, *hosted.next], hosted.route)
        super().__init__(server, transport, binding=binding, routes=routes, answer=self.reply)

    def reply(self, question):
        return self.replies.get(question.kind, self.usual_reply)(question)

    def usual_reply(self, question):
        if question.kind in ("oauth-load", "oauth-update"):
            document = json.loads(json.dumps(self.store))
            try:
                result = question.params(document)
            except AuthError as flaw:
                return flaw
            self.store.update(json.loads(json.dumps(document)))
            return result
        if question.kind == "oauth-turn":
            return question.params(self.turns) or None
        if question.kind == "oauth-sign-in":
            return self.hosted.approve(question.params.url)
        return (question.params or REDIRECT) if question.kind == "oauth-redirect-uri" else f"{SECRET}-assertion\n"

    def leave_open(self, kind):
        self.replies[kind] = lambda _: None

    def answer_now(self):
        [question] = self.questions
        self.replies.pop(question.kind)
        self.answer(question, self.usual_reply(question))

    def echo(self):
        assert not self.call(ECHO).is_error
        return self

    def fails(self, words):
        with pytest.raises(AuthError, match=words) as caught:
            self.call(ECHO)
        assert caught.value.may_have_run is False and SECRET not in f"{caught.value} {caught.value.steps}"
        return caught.value

    def finish(self):
        self.close()
        assert not self.questions and not self.channels and self.session.deadline is None

    @property
    def entry(self):
        [entry] = records_in(self.store)
        return entry

    @property
    def fetched(self):
        return [request.url.full for request in self.requests if request.url.full != URL]

    @property
    def warnings(self):
        return [event.text for event in self.events if type(event).__name__ == "Warned"]


def signed_in(hosted, **settings):
    """The store that a finished run leaves."""
    program = Program(hosted, **settings).echo()
    program.finish()
    return program.store
