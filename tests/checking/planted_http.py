"""A Streamable HTTP server on loopback that keeps every rule, but for one planted bug. It has no tools."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LEGACY, MODERN = "2025-11-25", "2026-07-28"
META = "io.modelcontextprotocol/"
# bug: the rule, the revision that shows it, and the probe
HTTP_BUGS = {
    "serves any origin": ("origin", MODERN, "a foreign Origin"),
    "refuses an origin with 400": ("origin", LEGACY, "a foreign Origin"),
    "takes any version": ("http-status", LEGACY, "an unknown version"),
    "gives 200 for a notification": ("http-status", LEGACY, "a notification"),
    "has a body with 202": ("http-status", LEGACY, "a notification"),
    "gives 404 for a GET": ("http-status", LEGACY, "a GET"),
    "gives a page for a GET": ("http-status", LEGACY, "a GET"),
    "ignores Mcp-Method": ("http-status", MODERN, "no Mcp-Method"),
    "ignores Mcp-Name": ("http-status", MODERN, "a wrong Mcp-Name"),
    "has the wrong code for a version": ("http-status", MODERN, "an unknown version"),
    "needs no capabilities": ("http-status", MODERN, "no capabilities"),
    "gives 200 for an unknown method": ("http-status", MODERN, "an unknown method by POST"),
    "keeps an ended session": ("session", LEGACY, "the id of an ended session"),
    "has a space in its session ids": ("session", LEGACY, "the id 0"),
    "takes the id 0 for none": ("hang", LEGACY, "the id 0"),
    "breaks for good": ("crash", LEGACY, "arguments as text"),
}


class Refusal(Exception):
    """A status, and the code of an error."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def has(self, bug):
        return self.server.bug == bug

    def reply(self, status, message=None, headers=(), kind="application/json"):
        body = b"" if message is None else json.dumps({"jsonrpc": "2.0", "id": self.id, **message}).encode()
        self.send_response(status)
        for pair in ("Content-Type", kind), ("Content-Length", len(body)), *headers:
            self.send_header(*pair)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        body, self.id = self.rfile.read(int(self.headers.get("Content-Length", 0))), None
        self.server.received.append((self.headers, body))
        try:
            if self.server.is_broken:
                raise Refusal(500, -32603)
            if "Origin" in self.headers and not self.has("serves any origin"):
                raise Refusal(400 if self.has("refuses an origin with 400") else 403, -32600)
            self.post(body) if self.command == "POST" else self.other()
        except Refusal as refusal:
            self.reply(refusal.args[0], {"error": {"code": refusal.args[1], "message": "Refused"}})

    do_GET = do_DELETE = do_POST

    def other(self):
        if self.command == "DELETE":
            if not self.has("keeps an ended session"):
                self.server.sessions.discard(self.headers["Mcp-Session-Id"])
            self.reply(200)
        elif self.has("gives a page for a GET"):
            self.reply(200, kind="text/html")
        else:
            self.reply(404 if self.has("gives 404 for a GET") else 405)

    def post(self, body):
        try:
            message = json.loads(body)
        except ValueError:
            raise Refusal(400, -32700) from None
        self.id, method, params = message.get("id"), message["method"], message.get("params", {})
        if not (isinstance(method, str) and isinstance(params, dict)):
            raise Refusal(400, -32600)
        is_modern = self.server.revision == MODERN
        if method == "initialize" and not is_modern:
            self.server.sessions.add(session := "a b" * self.has("has a space in its session ids") + uuid.uuid4().hex)
            about = {"protocolVersion": LEGACY, "capabilities": {}, "serverInfo": {"name": "web", "version": "1"}}
            return self.reply(200, {"result": about}, [("Mcp-Session-Id", session)])
        if "no-such" in method and self.server.turns_away:
            raise Refusal(self.server.turns_away, -32000)
        self.check_headers(method, params) if is_modern else self.check_session()
        if self.id is None or (self.id == 0 and self.has("takes the id 0 for none")):
            is_after_the_handshake = method != "notifications/initialized"
            status = 200 if self.has("gives 200 for a notification") and is_after_the_handshake else 202
            return self.reply(status, {} if self.has("has a body with 202") and is_after_the_handshake else None)
        if params.get("arguments") == "text":
            self.server.is_broken = self.has("breaks for good")
            if self.has("fails on bad arguments"):
                raise Refusal(500, -32603)
        if method != ("server/discover" if is_modern else "ping"):
            raise Refusal(404 if is_modern and not self.has("gives 200 for an unknown method") else 200, -32601)
        about = {"supportedVersions": [MODERN], "capabilities": {}, "ttlMs": 0, "cacheScope": "private"}
        return self.reply(200, {"result": {**about, "resultType": "complete"} if is_modern else {}})

    def check_session(self):
        if "Mcp-Session-Id" not in self.headers:
            raise Refusal(404 if self.has("gives 404 for no session") else 400, -32600)
        if self.headers["Mcp-Session-Id"] not in self.server.sessions:
            raise Refusal(404, -32600)
        if self.headers["MCP-Protocol-Version"] != LEGACY and not self.has("takes any version"):
            raise Refusal(400, -32600)

    def check_headers(self, method, params):
        meta = params.get("_meta", {})
        mirrored = {"MCP-Protocol-Version": meta.get(META + "protocolVersion"), "Mcp-Method": method}
        mirrored["Mcp-Name"] = str(params["name"]) if "name" in params else None
        if any(self.headers[name] != value and not self.has(f"ignores {name}") for name, value in mirrored.items()):
            raise Refusal(400, -32020)
        if self.headers["MCP-Protocol-Version"] != MODERN:
            raise Refusal(400, -32600 if self.has("has the wrong code for a version") else -32022)
        if META + "clientCapabilities" not in meta and not self.has("needs no capabilities"):
            raise Refusal(400, -32602)


@contextmanager
def web_server(bug="", revision=LEGACY, turns_away=None):
    """It has a `url`, the headers and body of each request that it `received`, and its open `sessions`.

    `turns_away` is the status with which a gateway before it meets an unknown method.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bug, server.revision, server.is_broken = bug, revision, False
        server.turns_away = turns_away
        server.url, server.received, server.sessions = f"http://127.0.0.1:{server.server_port}/mcp", [], set()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
