"""What needs no process to be tested."""

import json
import sys
from base64 import b64encode

import pytest

from sansmcp import ProtocolError, ServerConfig, UsageError, types
from sansmcp.cli import screen, targets
from sansmcp.cli.arguments import gather
from sansmcp.cli.connecting import ChosenServer, ConnectOptions, ServerLog
from sansmcp.cli.content import Display

KEY = "hunter2/hunter2"


@pytest.mark.parametrize(
    ("settings", "echo"),
    [
        ({"headers": {"Authorization": f"token {KEY}"}}, KEY),
        ({"headers": {"Cookie": f"a=1; session={KEY}"}}, KEY),
        ({"url": "https://shop.test/mcp?a=1&k=hunter2%2Fhunter2"}, KEY),
        ({"url": "https://me:hunter2%2Fhunter2@shop.test/mcp"}, b64encode(f"me:{KEY}".encode()).decode()),
        ({"args": ("--api-key", KEY)}, KEY),
        ({"args": (f"--token={KEY}",)}, KEY),
        ({"args": ("--header", f"Authorization: Bearer {KEY}")}, KEY),
        ({"env": {"DATABASE_URL": "postgres://me:hunter2%2Fhunter2@db/shop"}}, KEY),
    ],
)
def test_a_secret_that_a_server_repeats(settings, echo):
    assert ServerConfig(name="shop", **settings).redact(f"bad {echo}") == "bad <hidden>"


def test_plain_settings_are_not_hidden():
    server = ServerConfig(name="shop", args=("--folder", "/srv/books"), env={"LEVEL": "warning"}, url="?as=stream")
    assert server.redact("/srv/books warning stream") == "/srv/books warning stream"


def test_a_secret_that_is_logged_in_pieces(capsys):
    with ServerLog(ServerConfig(name="shop", env={"API_KEY": KEY}).redact) as log:
        for piece in "key ", KEY[:5], KEY[5:] + "\r", "\nlast words":
            log.write(piece)
            log.flush()
    assert capsys.readouterr().err == "key ${API_KEY}\nlast words\n"


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (sys.executable, "Put the whole command line in quotes"),
        ("server.py", 'such as "python server.py"'),
        ("mcp.json", "write --config mcp.json"),
        ("program", "write ./program"),
    ],
)
def test_a_target_that_is_not_yet_a_command(target, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, mode in ("server.py", 0o600), ("mcp.json", 0o600), ("program", 0o700):
        (tmp_path / name).touch(mode)
    with pytest.raises(UsageError, match=words):
        targets.resolve(target, None, None)


def test_a_drive_is_no_scheme():
    assert targets.resolve("C:/tools/server.exe stdio", None, None).command == "C:/tools/server.exe"


def test_a_dialect_needs_a_file():
    with pytest.raises(UsageError, match="goes with --config"):
        targets.resolve("demo", None, "gemini")


@pytest.mark.parametrize(("rule", "value"), [({}, 7), (True, 7), ({"type": "string"}, "7")])
def test_an_argument_that_the_schema_does_not_name(rule, value):
    assert gather("tool", {"properties": {"a": {}}, "additionalProperties": rule}, ["b=7"]) == {"b": value}


def test_json_in_place_of_an_argument():
    with pytest.raises(UsageError, match="goes on standard input"):
        gather("tool", {}, ['{"a": "b=c"}'])


def test_a_long_timeout_lifts_the_others():
    plain = {"config": None, "dialect": None, "headers": {}, "env": {}, "mode": "auto", "record": None}
    connection = ChosenServer("http://127.0.0.1/mcp", ConnectOptions(**plain, timeout=7200, trace=False, verbose=False))
    options = connection._options(print)
    assert (options["read_timeout_seconds"], options["timeouts"].call) == (7200, 7200)
    assert connection.server._http["read_timeout"] == 7200


def picture(data):
    blocks = [{"type": "image", "mimeType": "image/png", "data": data}, {"type": "text", "text": "paid"}]
    return types.CallToolResult.from_wire({"content": blocks})


def test_a_dot_in_a_tools_name_is_no_suffix(tmp_path):
    Display(False, tmp_path).tool_result("page.shot", picture("aG\nk"), str)
    assert (tmp_path / "page_shot.png").read_bytes() == b"hi"


def test_damaged_data_is_not_saved_and_hides_nothing_else(tmp_path, capsys):
    damaged = picture("data:image/png;base64,aGk=")
    with pytest.raises(ProtocolError, match="not Base64"):
        Display(False, tmp_path).tool_result("pay", damaged, str)
    assert (capsys.readouterr().out, [*tmp_path.iterdir()]) == ("[data that is not Base64]\npaid\n", [])
    Display(True, None).tool_result("pay", damaged, str)
    assert json.loads(capsys.readouterr().out) == damaged.to_wire()


def test_a_narrow_table_keeps_names_whole_and_descriptions_short(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    screen.table(("Tool", "Arguments", "Description"), [("n" * 45, "a " * 30, "word " * 1000)], brief=True)
    shown = capsys.readouterr().out
    assert "n" * 45 in shown
    assert 20 < shown.count("word") < 40
