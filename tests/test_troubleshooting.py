"""Each message on the troubleshooting page is what a user really sees, word for word."""

import json
import re
import socket
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import trustme

from sansmcp import OAuth, StdioServerParameters, SyncClient, SyncClientGroup, load_config
from sansmcp.oauth import MemoryStore
from sansmcp.server.demo import server as shop
from sansmcp.testing import ScriptedServer, World, steps
from tests.test_docs import DOCS, text_of

BLOCKS = re.findall(r"(?ms)^```text\n(.*?)^```$", text_of(DOCS / "troubleshooting.md"))
MESSAGES = [line for block in BLOCKS for line in block.splitlines()]
PORT = re.compile(r"(?<=127\.0\.0\.1:)\d+|(?<=port )\d+")
CRASHING = """
import os
from sansmcp import MCPServer
server = MCPServer("Crashing")
@server.tool()
def search_books(): os._exit(1)
server.run()
"""


def call(server, tool="search_books", arguments=None, **options):
    with SyncClient(server, **options) as client:
        client.call_tool(tool, arguments)


def python(code):
    return StdioServerParameters(sys.executable, ["-c", code])


@contextmanager
def web_server(status, headers, body, tls):
    """One that gives the same answer to every request."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


def call_web(status, headers=None, body=b"", tls=False, **options):
    with web_server(status, headers or {}, body, tls) as url:
        call(url, **options)


def call_moved():
    with web_server(404, {}, b"", tls=False) as elsewhere:
        call_web(307, {"Location": elsewhere})


def call_closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        call(f"http://127.0.0.1:{held.getsockname()[1]}/mcp")


def call_scripted(behaviour, **options):
    call(World(ScriptedServer(tools={"search_books": behaviour}, **options)))


def call_with_wrong_result():
    schema = {"type": "object", "properties": {"year": {"type": "integer"}}}
    reply = steps.Reply({"content": [], "structuredContent": {"year": "1965"}})
    call_scripted(reply, definitions={"search_books": {"outputSchema": schema}})


def ping():
    with SyncClient(shop) as client:
        client.send_ping()


def call_group():
    with SyncClientGroup({"shop": shop}) as group:
        group.call_tool("search_books")


def use_file_without_dialect():
    entry = {"command": "shop", "env": {"KEY": "${SHOP_KEY}"}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    load_config("mcp.json")["shop"].target()


def iterate_after_closing():
    with SyncClient(shop) as client:
        tools = client.iter_tools()
    list(tools)


# By some words of a message: what a user does to get it.
CAUSES = {
    "install it": lambda: call(StdioServerParameters("npx", env={"PATH": str(Path.cwd())})),
    "the program alone": lambda: call(StdioServerParameters("python server.py")),
    "must start with": lambda: call("python server.py"),
    "its stderr ends": lambda: call(python("raise SystemExit('API_KEY is not set')")),
    "first answer": lambda: call(World(ScriptedServer(startup=600))),
    "was refused": call_closed_port,
    "404": lambda: call_web(404),
    "text/html": lambda: call_web(200, {"Content-Type": "text/html"}, b"<html>Welcome</html>"),
    "not trusted": lambda: call_web(200, tls=True),
    "another origin": call_moved,
    "401 Unauthorized": lambda: call_web(401, {"WWW-Authenticate": "Bearer"}),
    "Registering": lambda: call_web(401, {"WWW-Authenticate": "Bearer"}, auth=OAuth(store=MemoryStore())),
    "of silence": lambda: call_scripted(steps.Silence()),
    "code 1 (may have run)": lambda: call(python(CRASHING)),
    "capability": lambda: call(shop, "order_book", {"title": "Dune"}),
    "output schema": call_with_wrong_result,
    "size limit": lambda: call_scripted(lambda: "x" * 2**26),
    "no ping": ping,
    "not approved": lambda: call(shop, approve=lambda call: False),
    "has no tool": call_group,
    "dialect": use_file_without_dialect,
    "RuntimeError": lambda: SyncClient(shop).list_tools(),
    "is closed": iterate_after_closing,
}


@pytest.mark.parametrize("words", CAUSES)
def test_a_message_is_as_shown(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [shown] = [message for message in MESSAGES if words in message]
    with pytest.raises(Exception) as raised:
        CAUSES[words]()
    seen = f"{raised.type.__name__}: {raised.value}".replace(sys.executable, "python")
    assert PORT.sub("PORT", seen) == PORT.sub("PORT", shown)


def test_each_message_has_a_cause():
    assert [message for message in MESSAGES if not any(words in message for words in CAUSES)] == []
