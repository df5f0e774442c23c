"""The examples that embed the core in another loop, run against real servers."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import sansmcp_core
from sansmcp.testing import ScriptedServer, steps
from tests import referees
from tests.adapters.support import obedient, running

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def run(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=100, **options)


def select(tool, arguments, command):
    return run(EXAMPLES / "selectors_loop.py", tool, json.dumps(arguments), *command)


@pytest.mark.parametrize("name", ["selectors_loop.py", "http_loop.py", "qt_window.py"])
def test_uses_only_the_cores_public_names(name):
    nodes = list(ast.walk(ast.parse((EXAMPLES / name).read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert [module for module in modules if module.startswith("sansmcp")] == ["sansmcp_core"]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "core"}
    assert "Session" in used
    assert used <= set(sansmcp_core.__all__)


def test_selectors_shows_progress_and_the_result():
    assert select("count", {"steps": 2}, referees.OFFICIAL.command("stdio")).stdout == "1 of 2\n2 of 2\n2\n"


def test_selectors_sends_more_than_a_pipe_holds():
    text = "x" * 100_000
    assert select("echo", {"message": text}, referees.EVERYTHING.command("stdio")).stdout == f"Echo: {text}\n"


def test_selectors_reaches_a_server_that_dies_of_the_probe():
    row = referees.MCP_1_6
    assert row.answer in select(row.tool, row.arguments, row.command("stdio")).stdout


@pytest.mark.parametrize(
    ("command", "cause"), [(["no-such-program"], "Cannot start"), ([sys.executable, "-c", "exit(7)"], "code 7")]
)
def test_selectors_names_the_cause_of_a_failure(command, cause):
    assert cause in select("echo", {}, command).stderr.splitlines()[-1]


def test_selectors_keeps_the_environment_short_and_leaves_no_grandchild(monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "1")
    server, start_another = obedient(), "[[*os.environ], subprocess.Popen(['sleep', '100']).pid]"
    names, grandchild = json.loads(select(start_another, {}, [server.command, *server.args]).stdout)
    assert "PATH" in names and "SECRET_KEY" not in names
    assert not running(grandchild)


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_the_http_loop_calls_a_tool(revision):
    with ScriptedServer(revision, script=[steps.Reply("hello")]).listening() as url:
        assert run(EXAMPLES / "http_loop.py", "echo", "{}", url).stdout == "hello\n"


def test_the_http_loop_says_that_it_has_no_tls():
    with ScriptedServer().listening() as url:
        done = run(EXAMPLES / "http_loop.py", "echo", "{}", url.replace("http:", "https:"))
    assert "this driver has no TLS" in done.stderr.splitlines()[-1]


# Types into each form, notes what the window showed at each beat of a timer, and closes it at the last line.
USER = """
import sys
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QLineEdit
from qt_window import Form, Window

last_line, *arguments = sys.argv[1:]
application, typed, shown = QApplication(), {"title": "dune", "copies": "2"}, []
window = Window(*arguments)

def beat():
    shown.append(window.toPlainText())
    for form in filter(Form.isVisible, window.findChildren(Form)):
        for line in form.findChildren(QLineEdit):
            line.setText(typed[line.objectName()])
        form.accept()
    if shown[-1].endswith(last_line):
        window.close()

timer = QTimer(interval=10, timeout=beat)
timer.start()
window.show()
application.exec()
print(window.closed, list(dict.fromkeys(shown)))
"""


def use_window(last_line, tool, arguments, command=None):
    pytest.importorskip("PySide6")
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen", "PYTHONPATH": str(EXAMPLES)}
    command = command or referees.OFFICIAL.command("stdio")
    done = run("-c", USER, last_line, tool, json.dumps(arguments), *command, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_qt_answers_two_rounds_of_forms():
    assert use_window("2 x dune", "order", {}) == "True ['', '2 x dune']"


def test_qt_stays_responsive_during_a_slow_call():
    """The tool would run for an hour: only a live loop can show its progress and close the window."""
    assert use_window("0 of 1", "slow", {"seconds": 3600}).startswith("True ['', '0 of 1'")


def test_qt_keeps_the_environment_short_and_leaves_no_grandchild(monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "1")
    server, start_another = obedient(), "[[*os.environ], subprocess.Popen(['sleep', '100']).pid]"
    shown = use_window("]", start_another, {}, [server.command, *server.args]).removeprefix("True ")
    names, grandchild = json.loads(ast.literal_eval(shown)[-1])
    assert "PATH" in names and "SECRET_KEY" not in names
    assert not running(grandchild)
