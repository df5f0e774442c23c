"""An `HttpResponder` with the test as both its web server and the server behind it."""

import json
from itertools import count

from sansmcp_core import Tick
from sansmcp_core.protocol.revisions import CLIENT_CAPABILITIES_KEY, LATEST, PROTOCOL_VERSION_KEY
from sansmcp_core.server.http.callers import Delivered, HungUp
from sansmcp_core.server.http.responder import HttpResponder
from sansmcp_core.server.http.settings import ServingOptions

USUAL = {"host": "127.0.0.1:8000", "content-type": "application/json", "accept": "application/json, text/event-stream"}
NONE = {}
ROUTED = {"type": "object", "properties": {name: {"type": kind, "x-mcp-header": name} for name, kind in
          [("region", "string"), ("shard", "integer"), ("dry", "boolean")]}}  # fmt: skip


def rpc(method=None, id=None, **members):
    return {"jsonrpc": "2.0", **({"method": method} if method else {}), **({} if id is None else {"id": id}), **members}


def modern(method="tools/list", id=1, version=LATEST, **params):
    """A request without a session, and its headers."""
    meta = {PROTOCOL_VERSION_KEY: version, CLIENT_CAPABILITIES_KEY: {}}
    headers = {"mcp-protocol-version": version, "mcp-method": method, "mcp-name": params.get("name")}
    return rpc(method, id, params={**params, "_meta": meta}), headers


def messages_in(body, headers):
    if headers.get("content-type") == "text/event-stream":
        return [json.loads(line[5:]) for line in body.splitlines() if line.startswith(b"data:")]
    value = json.loads(body) if body else []
    return value if isinstance(value, list) else [value]


class Endpoint:
    def __init__(self, **options):
        numbers = count(1)
        self.machine = HttpResponder(ServingOptions(**options), lambda: f"s{next(numbers)}", {"route": ROUTED}.get)
        self.now = 0.0
        self.delivered, self.hung_up = [], []
        self.bodies = {}  # what has been read of each response
        self.open, self.stalled = [], set()

    def do(self, command, *arguments):
        result = getattr(self.machine, command)(*arguments, self.now)
        while (event := self.machine.poll()) is not None:
            if isinstance(event, Delivered):
                self.delivered.append(event)
            elif isinstance(event, HungUp):
                self.hung_up.append(event.caller)
            elif (request := getattr(event, "request", None)) in self.open:
                self.read(request)
        return result

    def read(self, request):
        if request not in self.stalled:
            self.bodies[request] += request.take()
        if request.broken or (request.ended and request not in self.stalled):
            self.leave(request)

    def leave(self, request):
        self.open.remove(request)
        self.do("release", request)

    def begin(self, method="POST", headers=NONE, path="/mcp", peer="127.0.0.1"):
        pairs = headers if isinstance(headers, list) else [pair for pair in (USUAL | headers).items() if pair[1]]
        request = self.machine.begin(method, path, pairs, peer, self.now)
        self.open.append(request)
        self.bodies[request] = b""
        self.wait(0)
        return request

    def request(self, method, body=b"", headers=NONE, **where):
        request = self.begin(method, headers, **where)
        self.do("receive", request, body if isinstance(body, bytes) else json.dumps(body).encode(), True)
        return request

    def post(self, body, headers=NONE, **where):
        return self.request("POST", body, headers, **where)

    def wait(self, seconds):
        end = self.now + seconds
        while (due := self.machine.deadline) is not None and due <= end:
            self.now = max(self.now, due)
            self.do("handle", Tick())
        self.now = end
        self.do("handle", Tick())

    def session(self, revision="2025-11-25"):
        """Shake hands. Returns the caller, and the headers for its requests."""
        request = self.post(rpc("initialize", 0))
        self.reply(caller := self.delivered[-1].caller, 0, {"protocolVersion": revision})
        return caller, {"mcp-session-id": request.response_headers["mcp-session-id"]}

    def reply(self, caller, id, result=NONE):
        self.do("send", caller, rpc(id=id, result=result), id)

    def heard(self, request):
        return messages_in(self.bodies[request], request.response_headers)
