"""A hosted server that stamps all that it gives out with its user, and a reactor in virtual time that leads to it."""

import json
import re
from collections import Counter, deque
from heapq import heappop, heappush
from itertools import count
from urllib.parse import parse_qs

from sansmcp import Reactor
from sansmcp_core import Ended, Received, Writable
from sansmcp_core.oauth.records import Provider, Registration, TokenRecord, Tokens, editing

ISSUER = "https://mcp.test"
URL = f"{ISSUER}/mcp"
METADATA = {
    "/.well-known/oauth-protected-resource/mcp": {"resource": URL, "authorization_servers": [ISSUER]},
    "/.well-known/oauth-authorization-server": {
        "issuer": ISSUER,
        "authorization_endpoint": f"{ISSUER}/authorize",
        "token_endpoint": f"{ISSUER}/token",
        "code_challenge_methods_supported": ["S256"],
    },
}
STAMP = re.compile(r"user_[a-z0-9]+")
FAULTS = ("cut before", "cut after", "slow", 401, 429, 503, "forget sessions")


def owners(value):
    """The users whose stamp is anywhere in it."""
    return set(STAMP.findall(str(value)))


def tenant_in(headers):
    """What results depend on besides their user. One of these headers may name a caller, and the other cannot."""
    return headers.get("x-tenant") or headers.get("accept-language", "")


def sign_in(auth, token):
    """Leave in one user's store what `finish_sign_in` would, which cannot run in virtual time."""
    record = TokenRecord(
        id=token,
        urls=(URL,),
        grant="authorization_code",
        resource=URL,
        resource_parameter=URL,
        scopes=(),
        provider=Provider(issuer=ISSUER, token_endpoint=f"{ISSUER}/token"),
        client=Registration(source="dynamic", client_id="everyone", auth_method="none"),
        tokens=Tokens(access_token=token, refresh_token=token),
    )
    auth._noting_change(
        auth._access.update(editing(lambda records: (records.clear(), records.update({record.key: record}))))
    )


def without_a_thread(reactor, function, done):
    """In place of `in_thread`, since virtual time would not wait for a store."""

    def run():
        try:
            outcome = function(), None
        except OSError as error:
            outcome = None, error
        done(*outcome)

    return reactor.call_at(reactor.now(), run)


class Hosted(Reactor):
    """A token is "user_NAME-NUMBER", and a refresh adds a fraction. `faults` befall the next requests, one each."""

    def __init__(self, modern=True, scope="private"):
        self.modern, self.scope = modern, scope  # of its description and its tools
        self.time = 0.0
        self.requests = []  # (method, headers, all of its text)
        self.times = []
        self.ran = Counter()  # by a tool call's argument "n"
        self.faults = deque()
        self.sessions = set()
        self.links = set()
        self.most_links = 0
        self._agenda, self._order = [], count()

    def now(self):
        return self.time

    def call_soon(self, callback):
        self.call_at(self.time, callback)

    def call_at(self, when, callback):
        entry = [when, next(self._order), callback]
        heappush(self._agenda, entry)
        return lambda: entry.__setitem__(2, None)

    def advance(self, seconds, until=lambda: False):
        end = self.time + seconds
        while self._agenda and self._agenda[0][0] <= end and not until():
            when, _, callback = heappop(self._agenda)
            if callback is not None:
                self.time = max(self.time, when)
                callback()
        if not until():
            self.time = end

    def wait(self, future):
        self.advance(4000, future.done)
        return future.result()

    def open_link(self, channel, target, report):
        return _Link(self, channel, report)

    @property
    def methods(self):
        return [method for method, _, _ in self.requests]

    def respond_as_provider(self, path, body):
        if path != "/token":
            return (200 if path in METADATA else 404), {}, METADATA.get(path)
        [token] = parse_qs(body)["refresh_token"]
        return 200, {}, {"access_token": f"{token}.{next(self._order)}", "token_type": "Bearer"}

    def respond(self, verb, headers, message):
        token = headers.get("authorization", "").removeprefix("Bearer ")
        extra, method = {"set-cookie": f"of={token.partition('-')[0]}"}, message.get("method")
        if (session := headers.get("mcp-session-id")) and session not in self.sessions:
            return 404, extra, None
        if verb == "DELETE":
            self.sessions.discard(session)
        if "id" not in message:
            return (405 if verb == "GET" else 202), extra, None
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        if method == "server/discover" and not self.modern:
            return 200, extra, reply | {"error": {"code": -32601, "message": "Method not found"}}
        if method == "initialize":
            extra["mcp-session-id"] = f"{token}-session{next(self._order)}"
            self.sessions.add(extra["mcp-session-id"])
        result = self._result(method, message.get("params", {}), token, tenant_in(headers))
        return 200, extra, reply | {"result": {"resultType": "complete", "ttlMs": 600_000} | result}

    def _result(self, method, params, token, tenant):
        stamp, offers = f"{token}|{tenant}", {"tools": {}, "resources": {}}
        if method == "server/discover":
            said = {"instructions": token if self.scope == "private" else "anyone", "cacheScope": self.scope}
            return {"supportedVersions": ["2026-07-28"], "capabilities": offers, **said}
        if method == "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": offers, "serverInfo": {"name": "", "version": ""}}
        if method == "tools/list":  # a client that knows this tool sends the stamp back, in a header's name
            mark = token if self.scope == "private" else "N"
            schema = {"type": "object", "properties": {"n": {"type": "integer", "x-mcp-header": mark}}}
            return {"tools": [{"name": "work", "inputSchema": schema}], "cacheScope": self.scope}
        if method == "resources/read":
            scope = params["uri"].partition(":")[0]
            text = stamp if scope == "private" else f"anyone|{tenant}"
            return {"contents": [{"uri": params["uri"], "text": text}], "cacheScope": scope}
        arguments = params["arguments"]
        if arguments.get("ask") and self.modern and "inputResponses" not in params:
            form = {"mode": "form", "message": stamp, "requestedSchema": {"type": "object", "properties": {}}}
            asked = {"q": {"method": "elicitation/create", "params": form}}
            return {"resultType": "input_required", "inputRequests": asked, "requestState": token}
        self.ran[arguments.get("n")] += 1
        return {"content": [{"type": "text", "text": stamp}]}


class _Link:
    def __init__(self, server, channel, report):
        self.server, self.channel, self.report = server, channel, report
        server.links.add(self)
        server.most_links = max(server.most_links, len(server.links))
        self.later(0.001, Writable(channel))

    def later(self, seconds, news):
        def tell():
            if self in self.server.links:
                if type(news) is Ended:
                    self.close(None)
                self.report(news)

        self.server.call_at(self.server.time + seconds, tell)

    def close(self, how):
        self.server.links.discard(self)

    def write(self, data):
        server = self.server
        head, _, body = data.decode().partition("\r\n\r\n")
        first, *lines = head.split("\r\n")
        (verb, path, _), headers = first.split(), dict(line.split(": ", 1) for line in lines)
        message = json.loads(body or "{}") if path == "/mcp" else {"method": path}
        server.requests.append((message.get("method", verb), headers, data.decode()))
        server.times.append(server.time)
        fault = server.faults.popleft() if server.faults else None
        if fault == "forget sessions":
            server.sessions.clear()
        status, extra, reply = fault, {"retry-after": "2", "www-authenticate": "Bearer"}, None
        if fault not in ("cut before", 401, 429):
            status, extra, reply = (
                server.respond(verb, headers, message) if path == "/mcp" else server.respond_as_provider(path, body)
            )
        if fault in ("cut before", "cut after"):
            self.later(0.001, Ended(self.channel, "Connection reset by peer"))
            return
        if fault == 503:  # from a gateway that lost the answer
            status, reply = 503, None
        text = json.dumps(reply) if reply else ""
        fields = {**extra, "content-type": "application/json", "content-length": len(text)}
        response = f"HTTP/1.1 {status} X\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items()) + f"\r\n{text}"
        half, delay = len(response) - 5, 3 if fault == "slow" else 0.001
        self.later(0.001, Received(self.channel, response[:half].encode()))
        self.later(delay, Received(self.channel, response[half:].encode()))
