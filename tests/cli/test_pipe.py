"""The commands as a script uses them."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import sansmcp
from sansmcp.testing import Replay
from tests import referees
from tests.cli.support import NASTY, ODD, SCRIPT, SPELLED_OUT, command_line, in_process, piped


@pytest.mark.parametrize(
    ("args", "first_line"),
    [
        ("tools demo", "search_books\tquery\tSearch the catalogue by title or author."),
        ("tools demo take_stock", "Count the books, reporting progress on the way."),
        ("call demo search_books query=dune", "Books matching 'dune': Dune by Frank Herbert."),
        ("call demo book_cover title=dune", "[image/png, 73 bytes; --save FOLDER keeps it]"),
        ("resources demo", "books://catalogue\tcatalogue\t\tEvery book in the shop."),
        ("read demo books://catalogue", "Dune, by Frank Herbert"),
        ("prompts demo", "recommend\tgenre [count]\tAsk for something to read."),
        ("prompt demo recommend genre=sf count=2", "user: Recommend 2 sf books from books://catalogue."),
        ("info demo", "name\tBookshop"),
        ("--version", f"sansmcp {sansmcp.__version__}"),
    ],
)
def test_plain_text(args, first_line):
    done = in_process(*args.split())
    assert (done.stdout.splitlines()[0], done.stderr) == (first_line, "")


@pytest.mark.parametrize(
    ("args", "path", "value"),
    [
        ("tools demo", (0, "inputSchema", "required"), ["query"]),
        ("call demo take_stock seconds=0", ("structuredContent",), {"result": 4}),
        ("resources demo", (1, "uriTemplate"), "books://titles/{title}"),
        ("read demo books://titles/emma", ("contents", 0, "mimeType"), "application/json"),
        ("prompt demo recommend genre=sf", ("messages", 0, "role"), "user"),
        ("info demo --mode legacy", ("protocolVersion",), "2025-11-25"),
    ],
)
def test_json(args, path, value):
    found = json.loads(in_process(*args.split(), "--json").stdout)
    for step in path:
        found = found[step]
    assert found == value


def test_a_real_server():
    server = command_line(referees.EVERYTHING.stdio())
    assert "42" in piped("call", server, "get-sum", "a=19", "b=23").stdout
    with referees.EVERYTHING.serve() as url:
        assert "get-sum\ta b\t" in piped("tools", url).stdout


@pytest.mark.parametrize(
    ("words", "input", "arguments"),
    [
        ([], '\ufeff{"count": 1}\r\n', {"count": 1}),
        (["-", "count=2"], '{"count": 1, "tags": []}', {"count": 2, "tags": []}),
        (["tags=a", "tags=b=c", "other:=null"], "a line for the next command", {"tags": ["a", "b=c"], "other": None}),
        ([], "", {}),
    ],
)
def test_arguments(words, input, arguments):
    assert json.loads(piped("call", ODD, "mirror", *words, input=input).stdout) == arguments


def test_a_pipe_that_is_left_open_neither_hangs_nor_runs_the_tool():
    command = ["sansmcp", "call", ODD, "mirror"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "give - to wait" in process.stderr.read()
        assert process.wait() == 2


def test_a_result_is_exact_and_a_log_has_its_control_codes_spelled_out():
    done = piped("call", ODD, "nasty", "--verbose")
    assert done.stdout == NASTY + "\n"
    assert SPELLED_OUT in done.stderr
    written = piped("call", ODD, "nasty", "--json").stdout
    assert written.strip().isprintable()
    assert json.loads(written)["content"][0]["text"] == NASTY


def test_a_result_is_utf_8_whatever_the_locale():
    assert "'日'" in piped("call", "demo", "search_books", "query=日", PYTHONIOENCODING="cp1252").stdout


def test_saved_files_stay_in_their_folder_and_replace_nothing(tmp_path):
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    (folder / "kept.txt").write_text("mine")
    piped("call", ODD, "files", "--save", folder)
    saved = {str(path.relative_to(folder)): path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert saved == {"escape.txt": "hi", "profile.bin": "hi", "kept.txt": "mine", "kept-2.txt": "hi"}


def test_an_image_and_a_text_resource_are_saved(tmp_path):
    piped("call", "demo", "book_cover", "title=dune", "--save", tmp_path / "new")
    piped("read", "demo", "books://titles/dune", "--save", tmp_path / "new")
    assert (tmp_path / "new" / "book_cover.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "new" / "dune.json").read_text())["year"] == 1965


@pytest.mark.parametrize("given", [["--env", "API_KEY=hunter2!"], ["--env", "API_KEY"]])
def test_a_secret_is_in_no_error_trace_or_recording(given, tmp_path):
    done = piped("call", ODD, "leak", *given, "--trace", "--record", tmp_path / "r", code=1, API_KEY="hunter2!")
    assert '-> {"jsonrpc"' in done.stderr
    assert done.stderr.endswith("sansmcp: leak failed: bad key ${API_KEY}\n")
    assert "hunter2" not in done.stderr + (tmp_path / "r").read_text()


def test_a_recording_replays(tmp_path):
    piped("call", "demo", "search_books", "query=emma", "--record", tmp_path / "r")
    with sansmcp.SyncClient(Replay(tmp_path / "r")) as client:
        client.list_tools()
        assert "Austen" in client.call_tool("search_books", {"query": "emma"}).content[0].text


def test_a_server_file(tmp_path):
    servers = {
        "odd": {"command": sys.executable, "args": [str(SCRIPT)], "includeTools": ["leak"], "env": {"API_KEY": "$KEY"}},
        "broken": {"args": []},
    }
    (tmp_path / "f.json").write_text(json.dumps({"mcpServers": servers}))
    options = "--config", tmp_path / "f.json", "--dialect", "gemini"
    assert in_process("tools", *options, "odd", KEY="hunter2!").stdout == "leak\t\t\n"
    assert "bad key ${KEY}" in in_process("call", *options, "odd", "leak", code=1, KEY="hunter2!").stderr
    assert "filter" in in_process("call", *options, "odd", "nasty", code=2, KEY="hunter2!").stderr
    assert "Did you mean odd?" in in_process("tools", *options, "od", code=2).stderr
    assert "'broken' cannot be used" in in_process("tools", *options, "broken", code=2).stderr


def test_a_list_that_never_ends_gives_what_was_seen_and_doctor_reports_it():
    done = in_process("tools", f"{ODD} endless")
    assert done.stdout == in_process("tools", ODD).stdout
    assert "warning: tools/list gave the same cursor twice" in done.stderr
    assert "3" in in_process("call", f"{ODD} endless", "mirror", "count=3").stdout
    assert "same cursor twice" in in_process("doctor", f"{ODD} endless", code=1).stdout


def test_listening(tmp_path):
    (tmp_path / "ticking.py").write_text(
        "import itertools, threading, time, sansmcp\n"
        "server = sansmcp.MCPServer('Ticking')\n"
        "def grow():\n"
        "    for number in itertools.count():\n"
        "        server.add_tool(lambda: 1, f'tool{number}'), time.sleep(0.05)\n"
        "threading.Thread(target=grow, daemon=True).start()\n"
        "server.run()\n"
    )
    server = f"{sys.executable} {tmp_path / 'ticking.py'}"
    assert piped("listen", server, "--count", 2).stdout == "tools\ntools\n"
    assert json.loads(piped("listen", server, "--count", 1, "--json", "--mode", "legacy").stdout) == {"change": "tools"}


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_server_behind(name):
    number = getattr(signal, name)
    command = ["env", "--default-signal", "sansmcp", "call", ODD, "hang", "-v"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        pid = next(found[1] for line in process.stderr if (found := re.match(r"pid (\d+)", line)))
        process.send_signal(number)
        assert process.stderr.read().strip() == ""
        assert process.wait() == 128 + number
    assert not Path("/proc", pid).exists()


def test_a_reader_that_has_left():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(["sansmcp", "tools", ODD], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("redirection", "code", "said"),
    [("<&- >&-", 0, ""), (">/dev/full", 8, "sansmcp: Cannot write the output: No space left on device\n")],
)
def test_streams_that_are_closed_or_full(redirection, code, said):
    command = ["sh", "-c", f'sansmcp call "$0" nasty - </dev/null {redirection}', ODD]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (code, said)


def test_completion(tmp_path):
    (tmp_path / "mcp.json").write_text('{"mcpServers": {"shop": {"command": "x"}, "notes": {"command": "x"}}}')

    def complete(line):
        script = f"""
        eval "$(sansmcp completion bash)"
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _sansmcp_completion sansmcp; echo "${{COMPREPLY[@]}}"
        """
        return subprocess.check_output(["bash", "-c", script], text=True, cwd=tmp_path).split()

    assert complete("sansmcp log") == ["login", "logout"]
    assert complete("sansmcp call --config mcp.json sh") == ["shop"]


def test_without_its_extra_it_names_the_extra():
    script = "import sys; sys.modules['rich'] = None; from sansmcp.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == "sansmcp: the command line needs its extra: pip install 'sansmcp[cli]'\n"


def test_the_demo_needs_no_extra():
    script = "import sys; sys.modules['click'] = sys.modules['rich'] = None; import sansmcp.__main__"
    with sansmcp.SyncClient(sansmcp.StdioServerParameters(sys.executable, ["-c", script, "demo"])) as client:
        assert "Frank Herbert" in client.call_tool("search_books", {"query": "dune"}).text


@pytest.mark.parametrize("options", [[], ["--minimal-meta"]])
def test_a_pinned_revision_and_minimal_meta(options):
    traced = piped("call", ODD, "mirror", "count=1", "--trace", "--mode", "2025-11-25", *options).stderr
    assert ("server/discover" in traced, "_meta" in traced) == (False, not options)
