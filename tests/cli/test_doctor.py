import json
import socket
import sys

import pytest

from tests import referees
from tests.cli.support import ODD, SCRIPT, command_line, in_process, piped


def examine(*args, code=0):
    [report] = json.loads(in_process("doctor", *args, "--json", code=code).stdout)
    return report


def test_a_sound_server():
    report = examine(command_line(referees.EVERYTHING.stdio()))
    assert (report["state"], report["revision"], report["departures"]) == ("ok", "2025-11-25", [])
    texts = [step["text"].partition(":")[0] for step in report["steps"]]
    listed = [f"listed {what}" for what in ("tools", "resources", "resource templates", "prompts")]
    assert [texts[0], *texts[-6:]] == ["started the process", "initialize was accepted", *listed, "closed"]
    assert sum(step["seconds"] for step in report["steps"]) > 0


@pytest.mark.parametrize(
    ("args", "reason", "advice"),
    [
        ([ODD], "does not know server/discover", None),
        ([ODD, "--mode", "legacy"], "--mode legacy asked", None),
        ([f"{ODD} deaf"], "no answer in time", "Answer an unknown method"),
        ([f"{ODD} frail"], "broke the connection", "The server fails on a method"),
        (["demo", "--mode", "2026-07-28"], "--mode asked", None),
        ([ODD, "--mode", "2026-07-28"], "--mode asked", "The server was never asked"),
    ],
)
def test_why_that_revision(args, reason, advice):
    report = examine(*args, code=1 if advice else 0)
    assert reason in report["reason"]
    assert [each[: len(advice)] for each in report["advice"]] == [advice] * bool(advice)


def test_tools_that_are_not_declared():
    assert examine(f"{ODD} shy", code=1)["departures"] == [
        "The server lists tools, and does not declare that capability"
    ]


def test_a_closed_port_is_not_called_connected():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        report = examine(f"http://127.0.0.1:{closed.getsockname()[1]}/mcp", code=1)
    assert [step["text"] for step in report["steps"]] == ["failed"]


def test_a_modern_server():
    with referees.OFFICIAL.serve() as url:
        report = examine(url)
    assert (report["state"], report["reason"]) == ("ok", "the newest that both sides speak")


def test_an_old_server_on_sse():
    with referees.MCP_1_6.serve("sse") as url:
        report = examine(url, code=1)  # server/discover breaks its stream
    assert report["revision"] == "2024-11-05"
    assert report["steps"][0]["text"].endswith("answered HTTP 405 Method Not Allowed")
    assert "HTTP+SSE is deprecated" in report["advice"][-1]


def test_every_flaw_is_listed_with_what_to_change():
    shown = piped("doctor", f"{ODD} banner flawed", code=1).stdout
    for words in (
        ": flawed\n",
        "not valid JSON: Server v1 starting",
        "change  Standard output may carry only messages",
        "declares prompts, and cannot list them",
        "tools/list: tools[12].inputSchema",
        "2 tools are named 'nasty'",
        "The tool name 'has space' should be",
        "The inputSchema of 'nasty' cannot be used",
    ):
        assert words in shown


def test_a_whole_file(tmp_path):
    servers = {
        "crashing": {"command": sys.executable, "args": ["-S", "-c", "exit_early"]},
        "good": {"command": sys.executable, "args": [str(SCRIPT)]},
        "off": {"command": "never-started", "disabled": True},
        "bad": {"args": []},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    reports = json.loads(in_process("doctor", "--config", tmp_path / "mcp.json", "--json", code=1).stdout)
    assert [(each["name"], each["state"]) for each in reports] == [
        ("crashing", "failed"),
        ("good", "ok"),
        ("off", "disabled"),
        ("bad", "failed"),
    ]
    assert "NameError" in reports[0]["stderr"]
    assert "the connection ended" in [step["text"] for step in reports[0]["steps"]]


def test_a_malformed_notification_is_told_once():
    report = examine(f"{ODD} garbled", code=1)
    assert report["warnings"] == [] and any("notifications/progress" in each for each in report["departures"])
