"""`sansmcp serve` as a process, on stdio."""

import json
import os
import shlex
import signal
import sys
from subprocess import PIPE, Popen, run

import pytest

from sansmcp import ServerError, StdioServerParameters, SyncClient, Timeouts

SERVE = [sys.executable, "-m", "sansmcp", "serve"]
PATIENT = Timeouts(probe=60)
SERVER = """
import os, sys, time
from sansmcp.server import Context, MCPServer

server = MCPServer("little", revisions=sys.argv[1])
server.add_tool(lambda: os.getpid(), "pid")
server.add_tool(lambda: os._exit(9), "die")
server.add_tool(lambda: "x" * 1_000_000, "flood")

@server.tool()
def greet(context: Context) -> str:
    print("Not a message")
    context.report_progress(1)
    return context.elicit("Who?", {"type": "object", "properties": {"name": {"type": "string"}}}).content["name"]

@server.tool()
def wait(context: Context) -> None:
    context.report_progress(1)
    context.cancelled.wait(60)

server.run()
"""
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


@pytest.fixture
def argv(tmp_path):
    (script := tmp_path / "little.py").write_text(SERVER)
    return [sys.executable, str(script)]


def client_of(*arguments, **options):
    return SyncClient(StdioServerParameters(SERVE[0], [*SERVE[1:], *arguments]), timeouts=PATIENT, **options)


def fill_in(context, params):
    return {"action": "accept", "content": {"name": "Ann"}}


@pytest.mark.parametrize("mode, theirs", [("legacy", "2026-07-28"), ("auto", "2025-06-18")])
def test_a_client_reaches_a_server_of_the_other_era(argv, mode, theirs):
    progress = []
    with client_of(shlex.join([*argv, theirs]), mode=mode, elicitation_callback=fill_in, strict=True) as client:
        assert client.protocol_version == ("2025-11-25" if mode == "legacy" else "2026-07-28")
        assert client.call_tool("greet", progress_callback=lambda *report: progress.append(report)).text == "Ann"
        first = client.call_tool("pid").text
        with pytest.raises(ServerError, match="exited with code 9"):
            client.call_tool("die")
        assert client.call_tool("pid").text != first
    assert progress == [(1, None, None)]


def test_a_file_is_served_as_one_server(argv, tmp_path):
    servers = {
        "old": {"command": argv[0], "args": [argv[1], "2025-11-25"], "includeTools": ["greet"]},
        "off": {"command": "nothing", "disabled": True},
        "bad": {"args": []},
    }
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with client_of("--config", str(config), elicitation_callback=fill_in) as client:
        assert [tool.name for tool in client.list_tools().tools] == ["old__greet"]
        assert client.call_tool("old__greet").text == "Ann"
        with pytest.raises(ServerError, match="no tool 'old__die'"):
            client.call_tool("old__die")


@pytest.mark.parametrize("source", ["a pipe", "a file"])
def test_a_client_may_send_all_before_it_reads(source, tmp_path):
    """There is more each way than a pipe holds, and the last line has no end."""
    requests = [{"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO}]
    requests += [{"jsonrpc": "2.0", "id": f"{number:050000}", "method": "ping"} for number in range(20)]
    (path := tmp_path / "requests").write_text("\n".join(map(json.dumps, requests)))
    with (
        path.open() as file,
        Popen([*SERVE, "demo"], stdin=PIPE if source == "a pipe" else file, stdout=PIPE) as bridge,
    ):
        if bridge.stdin:
            with bridge.stdin:
                bridge.stdin.write(path.read_bytes())
        answered = {json.loads(line)["id"] for line in bridge.stdout}
    assert answered == {request["id"] for request in requests}


@pytest.mark.parametrize("ending", ["end of input", signal.SIGINT, signal.SIGTERM, "a signal while nobody reads"])
def test_nothing_is_left_running(argv, ending):
    with Popen([*SERVE, shlex.join([*argv, "2026-07-28"])], stdin=PIPE, stdout=PIPE, stderr=PIPE) as bridge:

        def ask(id, method, **params):
            bridge.stdin.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode())
            bridge.stdin.write(b"\r\n")
            bridge.stdin.flush()

        ask(1, "initialize", **HELLO)
        ask(2, "tools/call", name="pid")
        pid = int([json.loads(bridge.stdout.readline()) for _ in range(2)][1]["result"]["content"][0]["text"])
        if ending == "a signal while nobody reads":
            ask(3, "tools/call", name="flood")
            bridge.stdout.read(1)
            bridge.terminate()
            status = 128 + signal.SIGTERM
        else:
            ask(3, "tools/call", name="wait", _meta={"progressToken": "p"})
            assert json.loads(bridge.stdout.readline())["params"] == {"progressToken": "p", "progress": 1}
            bridge.stdin.close() if ending == "end of input" else bridge.send_signal(ending)
            status = 0 if ending == "end of input" else 128 + ending
            [last] = bridge.stdout.readlines()
            assert "before the server answered (may have run)" in json.loads(last)["error"]["message"]
        assert (bridge.wait(), bridge.stderr.read()) == (status, b"")
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize(
    "arguments, words", [([], "needs a TARGET"), (["--config", "x.json", "-H", "A: b"], "go to one server")]
)
def test_a_mistake_is_told_on_standard_error(arguments, words):
    ended = run([*SERVE, *arguments], input="", capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (2, "") and words in ended.stderr
