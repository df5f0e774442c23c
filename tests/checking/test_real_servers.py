"""Short runs on servers that nobody here wrote. Each finding that is allowed is shown again without `check`."""

import json
from math import inf
from pathlib import Path

import httpx2
import pytest

from sansmcp import ServerError, StdioServerParameters, SyncClient
from sansmcp.check import values
from sansmcp.check.options import Options
from sansmcp.check.run import Run
from sansmcp.testing import check_server
from tests.cli.support import in_process
from tests.referees import EVERYTHING, FILESYSTEM, MCP_2_3, MEMORY, TIME, installed
from tests.transports.support import websocket_server

SHORT = {"seed": 1, "max_time": inf, "max_examples": 1, "timeout": 30}
# Not the one that fetches a URL, nor those that take seconds.
QUICK_TOOLS = ["echo", "get-structured-content", "get-tiny-image", "get-resource-links", "trigger-sampling-request"]


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(values, "SAMPLES", 2)


@pytest.fixture
def one_start_fewer(monkeypatch):
    """The check "a new process" only repeats two others, and a start is much of a run's cost."""
    last_checks = Run._last_checks

    def kept(run):
        return {name: cases for name, cases in last_checks(run).items() if name != "a new process"}

    monkeypatch.setattr(Run, "_last_checks", kept)


@pytest.mark.parametrize("server", [FILESYSTEM, MEMORY, TIME], ids=str)
def test_a_sound_server_has_no_finding(server, tmp_path, request):
    if server is not MEMORY:
        request.getfixturevalue("one_start_fewer")
    report = check_server(server.stdio(tmp_path), all_tools=True, **SHORT)
    assert (report.findings, report.skipped, report.cut_short) == ([], {}, {})
    assert f"tool {server.tool}" in report.covered


def test_the_python_sdk_has_no_finding_over_sse():
    """It drops the connection on which it has refused an origin, and does not say that it will."""
    with MCP_2_3.serve("sse") as url:
        report = check_server(url, tools=["add"], **SHORT)
    assert (report.findings, report.skipped, report.cut_short) == ([], {}, {}) and "HTTP" in report.covered


def test_fastmcp(one_start_fewer):
    python, script = installed("fastmcp-tasks") / "bin" / "python", Path(__file__).with_name("fastmcp_server.py")
    report = check_server(StdioServerParameters(python, [script]), **SHORT)
    assert (report.findings, report.skipped) == ([], {})
    assert {"tool describe", "tool due"} < set(report.covered)  # the pattern \p{L}, and a duration


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
def test_server_everything(transport, one_start_fewer, monkeypatch):
    if transport != "stdio":  # its prompts and templates are the same on each
        monkeypatch.setattr(Options, "why_not", lambda _, step, offer: None if step.label == "tool echo" else "")
    with EVERYTHING.target(transport) as target:
        report = check_server(target, tools=QUICK_TOOLS if transport == "stdio" else ["echo"], **SHORT)
    expected = {
        "stdio": {("internal-error", "prompts/get resource-prompt"), ("malformed", "sampling/createMessage")},
        "http": {("origin", "Origin"), ("session", "ended session")},
        "sse": {("origin", "Origin")},
    }[transport]
    assert {(each.rule, each.subject) for each in report.findings} == expected


def test_a_websocket_from_a_file_that_filters_tools(tmp_path):
    with websocket_server() as url:
        (file := tmp_path / "mcp.json").write_text(
            json.dumps({"mcpServers": {"sums": {"url": url, "includeTools": ["add"]}}})
        )
        options = "--all-tools", "--max-examples", 1, "--max-time", 1000, "--timeout", 30, "--seed", 1, "--json"
        report = json.loads(in_process("check", "sums", "--config", file, *options, code=1).stdout)
    [finding] = report["findings"]  # its template raises KeyError for a title that it lacks
    assert (finding["rule"], finding["subject"]) == ("internal-error", "resources/read")
    assert [each for each in report["covered"] if each.startswith("tool ")] == ["tool add"]
    assert "crash" in [each["rule"] for each in report["warnings"]]  # it hangs up on what is not JSON-RPC, as it may
    assert [*report["tools"]] == ["add"]
    assert set(report["skipped"].values()) == {"left out by the file's tool filter"}


def test_the_findings_in_server_everything_are_true():
    received = []
    options = {"sampling_callback": lambda *_: None, "trace": lambda _, message: received.append(message)}
    with SyncClient(EVERYTHING.stdio(), **options) as client:
        with pytest.raises(ServerError) as refusal:
            client.get_prompt("resource-prompt", {"resourceType": "", "resourceId": ""})
        client.call_tool("trigger-sampling-request", {"prompt": "", "maxTokens": 0.5})
    assert refusal.value.code == -32603
    assert [each["params"]["maxTokens"] for each in received if each.get("method") == "sampling/createMessage"] == [0.5]


def test_the_findings_in_server_everythings_http_are_true():
    about = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    headers = {"accept": "application/json, text/event-stream", "origin": "http://elsewhere.invalid"}
    with EVERYTHING.serve() as url, httpx2.Client(headers=headers, trust_env=False, timeout=60) as http:
        opened = http.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": about})
        session = {"mcp-session-id": opened.headers["mcp-session-id"]}
        ended = http.delete(url, headers=session)
        late = http.post(url, json={"jsonrpc": "2.0", "id": 2, "method": "ping"}, headers=session)
    assert [each.status_code for each in (opened, ended, late)] == [200, 200, 400]  # for 403, and for 404
