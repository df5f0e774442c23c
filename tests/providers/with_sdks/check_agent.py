"""The manual's terminal agent as a user runs it: on real servers, through Anthropic's SDK, with a scripted model."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

AGENT = Path(__file__).parents[3] / "docs" / "examples" / "terminal_agent.py"
CLEAR_SCREEN = "\x1b[2J"


def said(text):
    return {"type": "text", "text": text}


def use(name, /, **arguments):
    return {"type": "tool_use", "id": "call", "name": name, "input": arguments}


def through(name, /, **arguments):
    return use("call_tool", name=name, arguments=arguments)


def next_page(request):
    return use("read_more", **json.loads(re.search(r"read_more with (\{.*?\})", answer_in(request))[1]))


def answer_in(request):
    [result] = request["messages"][-1]["content"]
    return "".join(block["text"] for block in result["content"])


class Model(BaseHTTPRequestHandler):
    """Answers each request with the next block of the server's `script`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        block = step(request) if callable(step := self.server.script.pop(0)) else step
        ending = {"stop_reason": "end_turn" if block["type"] == "text" else "tool_use"}
        message = {"type": "message", "id": "m", "role": "assistant", "model": "scripted", "content": []}
        message["usage"] = {"input_tokens": 1, "output_tokens": 1}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        if not request.get("stream"):
            self.wfile.write(json.dumps(message | ending | {"content": [block]}).encode())
            return
        self.event("message_start", message=message)
        if block["type"] == "text":
            empty, delta, key, text = said(""), "text_delta", "text", block["text"]
        else:
            empty, delta, key, text = (
                block | {"input": {}},
                "input_json_delta",
                "partial_json",
                json.dumps(block["input"]),
            )
        self.event("content_block_start", index=0, content_block=empty)
        for start in range(0, len(text), 5):
            self.event("content_block_delta", index=0, delta={"type": delta, key: text[start : start + 5]})
        self.event("content_block_stop", index=0)
        self.event("message_delta", delta=ending, usage={"output_tokens": 1})
        self.event("message_stop")

    def event(self, kind, **members):
        self.wfile.write(f"event: {kind}\ndata: {json.dumps({'type': kind, **members})}\n\n".encode())


@pytest.fixture
def run_agent(real_servers, tmp_path):
    """Each server notes its start in the file `started`."""
    noting = f'echo "$0" >> "{tmp_path}/started"; exec "$@"'
    entries = {
        name: {"command": "sh", "args": ["-c", noting, name, each.command, *each.args], "cwd": str(tmp_path)}
        | ({"env": each.env} if each.env else {})
        for name, each in real_servers.items()
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))

    def run(script, typed):
        (tmp_path / "started").write_text("")
        model.script, model.requests = script, []
        done = subprocess.run(
            [sys.executable, AGENT, "mcp.json"], cwd=tmp_path, env=env, input=typed, capture_output=True, text=True
        )
        assert done.returncode == 0 and not script, done.stdout + done.stderr
        return done.stdout, model.requests, set((tmp_path / "started").read_text().split())

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        env = os.environ | {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.server_port}", "ANTHROPIC_API_KEY": "none"}
        env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        threading.Thread(target=model.serve_forever, args=[0.02]).start()
        yield run
        model.shutdown()


@pytest.mark.timeout(300)
def test_two_sittings(run_agent, tmp_path):
    script = [
        use("search_tools", query="sampling from an LLM"),
        through("everything__trigger-sampling-request", prompt="A word?"),
        said("Sandworm"),  # to the server
        through("everything__trigger-elicitation-request"),
        through("files__write_file", path="refused.txt", content="x"),
        said(f"All is done.{CLEAR_SCREEN}"),
    ]
    form = ["", "Ada", "maybe", "y", *[""] * 11, "y"]  # the name is required, and the next takes yes or no
    typed = ["Go", "y", "y", "y", *form, "n"]
    shown, requests, started = run_agent(script, "\n".join(typed) + "\n")
    sampling = requests.pop(2)
    found, sampled, filled_in, refused = map(answer_in, requests[1:])
    assert "everything__trigger-sampling-request" in found
    assert "A word?" in json.dumps(sampling["messages"]) and "Sandworm" in sampled
    assert "Ada" in filled_in and '"check": true' in filled_in
    assert "not run" in refused and not (tmp_path / "refused.txt").exists()
    assert "All is done." in shown and CLEAR_SCREEN not in shown
    assert [tool["name"] for tool in requests[0]["tools"]] == ["search_tools", "call_tool", "read_more"]
    assert all(request["stream"] and request["tools"] == requests[0]["tools"] for request in requests)
    assert started == {"everything", "files", "memory"}

    (tmp_path / "log.txt").write_text("a line\n" * 10_000 + "the end")
    read = through("files__read_text_file", path="log.txt")
    script = [
        use("search_tools", query="knowledge graph"),
        read,
        said("Long."),
        next_page,
        said("Read."),
        read,
        said("Again."),
    ]
    script[3] = lambda request: next_page({"messages": request["messages"][:-2]})  # after the user's next message
    shown, requests, started = run_agent(script, "Read the log\na\nGo on\nOnce more\n")
    assert "memory__read_graph" in answer_in(requests[1]) and "the end" in answer_in(requests[4])
    assert shown.count("read_text_file") == 1 and "a line" in answer_in(requests[6])
    assert started == {"files"}
