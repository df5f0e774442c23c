"""Each failure is one useful line, with the exit code that the manual gives it."""

import os
import shlex
import socket
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from tests.cli.support import ODD, in_process, on_terminal, piped

CRASH = shlex.join([sys.executable, "-S", "-c", "import a_missing_module"])
MODERN = "--mode", "2026-07-28"  # a server that starts slowly would get the handshake, and answer otherwise


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = f"refused {self.headers.get('X-Key')}".encode()
        self.send_response(401 if self.path.startswith("/locked") else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def places():
    with HTTPServer(("127.0.0.1", 0), Refusing) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield {"web": f"127.0.0.1:{server.server_port}", "closed": f"127.0.0.1:{closed.getsockname()[1]}"}
        server.shutdown()


COMMON = {
    "command": (["tools", "no-such-program --flag"], 3, "'no-such-program': the command was not found"),
    "port": (["tools", "http://{closed}/mcp"], 3, "check the port"),
    "path": (["tools", "http://{web}/nowhere"], 3, "path"),
    "401": (["tools", "http://{web}/locked"], 4, "sansmcp login http://{web}/locked"),
    "crash": (["tools", CRASH], 3, "No module named 'a_missing_module'"),
    "argument": (["call", "demo", "search_books"], 2, "search_books needs query=<string>"),
    "tool": (["call", "demo", "serch_books"], 2, "Did you mean search_books?"),
}
OTHERS = {
    "subcommand": (["tols"], 2, "Did you mean tools?"),
    "target": (["tools"], 2, "tools needs a TARGET"),
    "scheme": (["tools", "{web}/mcp"], 3, "must start with http://"),
    "quote": (["tools", "python 'x"], 2, "no closing quotation"),
    "header": (["tools", "http://{web}/", "-H", "hunter2!"], 2, '"Name: value"'),
    "header lines": (["tools", "http://{web}/", "-H", "A: hunter2!\nB: c"], 2, "header"),
    "echoed header": (["tools", "http://{web}/locked?key=hunter2!", "-H", "X-Key: hunter2!"], 4, "it said: refused"),
    "own token": (["tools", "http://{web}/locked", "-H", "Authorization: Bearer hunter2!"], 4, "Check the credentials"),
    "header for a command": (["tools", "demo", "-H", "A: b"], 2, "--header goes with a URL"),
    "file": (["tools", "--config", "no-such-file.json", "x"], 2, "no-such-file.json"),
    "recording": (["tools", ODD, "--record", "no-such-folder/r"], 8, f"no-such-folder{os.sep}r: No such file"),
    "unquoted header": (["info", "http://{web}/", "-H", "X-Key:", "hunter2!"], 2, "goes in quotes"),
    "option for an argument": (["call", "demo", "search_books", "--query", "x"], 2, "an argument is NAME=VALUE"),
    "one key for all": (["doctor", "-c", "mcp.json", "-H", "X-Key: hunter2!"], 2, "go to one server"),
    "type": (["call", ODD, "mirror", "count=1.5"], 2, "count must be of type integer"),
    "name": (["call", ODD, "mirror", "cuont=1"], 2, "Did you mean count?"),
    "word": (["call", ODD, "mirror", "hunter2!"], 2, "must be name=value"),
    "twice": (["call", ODD, "mirror", "count=1", "count=2"], 2, "given twice"),
    "tool's own": (["call", "demo", "book_cover", "title=x"], 1, "no book called 'x'"),
    "timeout": (["call", ODD, "hang", "--timeout", "3"], 5, "(--timeout)"),
    "server's own": (["read", "demo", "x://y", *MODERN], 6, "-32602: Unknown resource"),
    "question": (["call", "demo", "order_book", "title=dune", *MODERN], 6, "only on a terminal"),
    "no changes": (["listen", ODD], 6, "announces no changes"),
    "reply": (["call", ODD, "null"], 7, "null"),
    "registering": (["login", "http://{web}/locked"], 4, "--client-id"),
    "secret alone": (["login", "http://{web}/", "--client-secret", "hunter2!"], 2, "goes with --client-id"),
    "logout": (["logout", "{web}/mcp"], 2, "must start with http://"),
    "login": (["login", "demo"], 2, "at a URL"),
}


def check(shown, words):
    [line] = shown.splitlines()
    assert line.startswith("sansmcp: ")
    assert words in line
    assert "hunter2" not in line


@pytest.mark.parametrize("case", COMMON | OTHERS)
def test_in_a_pipe(case, places):
    args, code, words = (COMMON | OTHERS)[case]
    done = (piped if case in COMMON or code == 8 else in_process)(*(arg.format(**places) for arg in args), code=code)
    check(done.stderr, words.format(**places))
    assert done.stdout == ""


@pytest.mark.parametrize("case", COMMON)
def test_on_a_terminal(case, places):
    args, code, words = COMMON[case]
    check(on_terminal(*(arg.format(**places) for arg in args), code=code), words.format(**places))


@pytest.mark.parametrize(
    ("input", "words"),
    [
        ("{", "is not JSON"),
        ("[]", "one JSON object"),
        ('{"a": 1, "a": 2}', '"a" is given two values'),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=len,
)
def test_bad_input(input, words):
    check(piped("call", ODD, "mirror", input=input, code=2).stderr, words)
