"""`sansmcp serve --http`, as it is really run."""

import json
import shlex
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from threading import Event

import pytest

from sansmcp import HttpOptions, MCPError, SyncClient
from sansmcp.cli.app import run
from sansmcp_core.protocol.revisions import CLIENT_CAPABILITIES_KEY, LATEST, PROTOCOL_VERSION_KEY
from tests.referees import OFFICIAL
from tests.serve.on_a_port import serving

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they send signals, and read /proc")
SERVER = """
import os, time
from sansmcp import MCPServer
from sansmcp.server import Context

server, calls = MCPServer("counter"), []

@server.tool()
def count() -> dict:
    calls.append(1)
    return {"calls": len(calls), "pid": os.getpid(), "environment": list(os.environ.values())}

@server.tool()
def wait(ctx: Context) -> str:
    ctx.report_progress(1)
    time.sleep(100)

@server.tool()
def flood(ctx: Context) -> None:
    for number in range(40):
        ctx.report_progress(number, message="x" * 1_000_000)

server.run()
"""


def bearing(token):
    return HttpOptions(headers={"Authorization": f"Bearer {token}"})


def test_state_is_shared_without_a_session_and_all_ends_with_a_signal(tmp_path):
    (script := tmp_path / "server.py").write_text(SERVER)
    with serving(shlex.join([sys.executable, str(script)]), SANSMCP_SERVE_TOKEN="sesame") as served:

        def count(mode):
            with SyncClient(served.url, http_client=bearing("sesame"), mode=mode) as client:
                return client.call_tool("count").structured_content

        seen = [count(mode) for mode in ("auto", "legacy", "auto")]
        assert [each["calls"] for each in seen] == [1, 1, 2]
        assert "sesame" not in seen[0]["environment"]
        with pytest.raises(MCPError) as refused, SyncClient(served.url, http_client=bearing("other")):
            pass
        assert refused.value.status == 401

        with (
            SyncClient(served.url, http_client=bearing("sesame"), mode="legacy") as client,
            ThreadPoolExecutor() as pool,
        ):
            seen.append(client.call_tool("count").structured_content)
            began = Event()
            waiting = pool.submit(client.call_tool, "wait", progress_callback=lambda *_: began.set())
            assert began.wait(60)
            served.process.terminate()
            assert "may have run" in str(waiting.exception(60))
            served.process.wait(60)
    assert (served.process.returncode, served.said) == (143, "")
    assert not any(Path(f"/proc/{each['pid']}").exists() for each in seen)


def test_a_client_that_does_not_read_is_dropped_without_a_complaint(tmp_path):
    (script := tmp_path / "server.py").write_text(SERVER)
    meta = {PROTOCOL_VERSION_KEY: LATEST, CLIENT_CAPABILITIES_KEY: {}, "progressToken": 1}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "flood", "_meta": meta}}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers |= {"MCP-Protocol-Version": LATEST, "Mcp-Method": "tools/call", "Mcp-Name": "flood"}
    with (
        serving(shlex.join([sys.executable, str(script)])) as served,
        closing(HTTPConnection("127.0.0.1", served.port)) as connection,
    ):
        connection.request("POST", "/mcp", json.dumps(call), headers)
        assert connection.getresponse().status == 200
        with pytest.raises(ConnectionError):  # to send is the only way to learn of it without reading
            for _ in range(6000):
                connection.sock.send(b" ")
                time.sleep(0.01)
    assert served.said == ""


def test_the_server_gets_the_users_headers_and_never_the_callers():
    with OFFICIAL.serve() as url, serving(url, "-H", "X-Key: mine", "--token", "sesame") as served:
        for mode in "auto", "legacy":
            options = HttpOptions(headers={"Authorization": "Bearer sesame", "X-Key": "theirs", "Cookie": "a=b"})
            with SyncClient(served.url, http_client=options, mode=mode) as client:
                names = ["x-key", "authorization", "cookie", "mcp-session-id"]
                assert [client.call_tool("header", {"name": name}).text for name in names] == ["mine", "", "", ""]
                assert client.call_tool("route", {"region": "eu"}).text == "eu"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("demo --http 0.0.0.0:{port}", ". Set SANSMCP_SERVE_TOKEN"),
        ("demo --http 0.0.0.0:{port} --faults []", "other machines can reach"),
        ("demo --http 0 --allow-host mcp.example.com", "A token is required"),
        ("http://127.0.0.1:{port}/mcp --http 0 -H X-Key:k", "would use your sign-in or headers"),
        ("http://ann:secret@127.0.0.1:{port}/mcp --http 0", "would use your sign-in or headers"),
        ("demo --http 0 --token ''", "must be one word"),
        ("demo --http {port}", "Address already in use"),
        ("demo --http 65536", "PORT or HOST:PORT"),
        ("demo --http localhost", "PORT or HOST:PORT"),
        ("demo --token sesame", "go with --http"),
        ("demo --journal file", "goes with --faults"),
    ],
)
def test_what_it_will_not_start_with(arguments, words, monkeypatch, capsys):
    monkeypatch.delenv("SANSMCP_SERVE_TOKEN", raising=False)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        given = shlex.split(arguments.format(port=taken.getsockname()[1]))
        monkeypatch.setattr(sys, "argv", ["sansmcp", "serve", *given])
        assert run() == 2
    assert words in capsys.readouterr().err
