"""What a shell script needs: a whole file's tools, values from files, answers to forms, and its input left alone."""

import io
import json
import sys

import pytest

from sansmcp import UsageError
from sansmcp.cli.arguments import gather
from sansmcp.testing import ScriptedServer
from tests import referees

from .support import ODD, command_line, in_process

TYPES = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "loud": {"type": "boolean"},
    "size": {"enum": ["small", "large"]},
    "pages": {"type": "array", "items": {"type": "string"}},
    "at@": {"type": "string"},
}
SCHEMA = {"type": "object", "properties": TYPES}
ORDER = ("call", "demo", "order_book", "title=dune")


@pytest.fixture
def file_of_servers(tmp_path):
    with ScriptedServer(tools={"files.read": (), "drop": ()}).listening() as url:
        servers = {
            "my db": {"url": url, "includeTools": ["files.read"]},
            "off": {"url": url, "disabled": True},
            "lost": {"command": "a-mistyped-command"},
            "bad": {"url": url, "headers": {"x-key": "${env:SANSMCP_UNSET}"}},
            "all": {"url": url},
        }
        (path := tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
        yield path


def test_every_servers_tools_are_listed_past_those_that_fail(file_of_servers):
    expected = [["my db", "files.read"], ["all", "files.read"], ["all", "drop"]]
    done = in_process("tools", "--config", file_of_servers, code=3)
    assert [line.split("\t")[:2] for line in done.stdout.splitlines()] == expected
    assert [line.split(": ")[1] for line in done.stderr.splitlines()] == ["lost", "bad"]
    listed = json.loads(in_process("tools", "--config", file_of_servers, "--json", code=3).stdout)
    assert [[each["server"], each["tool"]["name"]] for each in listed] == expected


def test_a_key_does_not_go_to_every_server(file_of_servers):
    assert "name it" in in_process("tools", "--config", file_of_servers, "-H", "x-key: 1", code=2).stderr
    assert "needs a TARGET" in in_process("tools", code=2).stderr


def test_doctor_examines_a_server_whatever_its_filters(file_of_servers):
    done = in_process("doctor", "--config", file_of_servers, "my db", "--trace")
    assert "listed tools: 2" in done.stdout and "tools/call" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("mark", "saved", "value"),
    [
        ("text", "é\r\n1\n", "é\r\n1\n"),
        ("text", "", ""),
        ("count", "3\r\n", 3),
        ("loud", "yes\n", True),
        ("size", "small\r\n", "small"),
        ("pages", "one\n", ["one\n"]),
        ("pages", '["a"]\r\n', ["a"]),
        ("text:", '{"a": 1}\r\n', {"a": 1}),
    ],
)
def test_a_value_from_a_file(tmp_path, encoding, mark, saved, value):
    (path := tmp_path / "a=b").write_bytes(saved.encode(encoding))
    assert gather("t", SCHEMA, [f"{mark}@={path}"]) == {mark.rstrip(":"): value}


def test_an_at_sign_elsewhere_reads_no_file():
    assert gather("t", SCHEMA, ["text=@ada", "at@=home"]) == {"text": "@ada", "at@": "home"}


@pytest.mark.parametrize(
    ("name", "words"), [("absent", "cannot be read"), ("", "cannot be read"), ("png", "not UTF-8")]
)
def test_a_file_that_gives_no_text(tmp_path, name, words):
    (tmp_path / "png").write_bytes(b"\x89PNG")
    with pytest.raises(UsageError, match=words):
        gather("t", SCHEMA, [f"text@={tmp_path / name}"])


def test_a_value_from_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"one\n")))
    with pytest.raises(UsageError, match="only once"):
        gather("t", SCHEMA, ["text@=-", "-"])
    assert gather("t", SCHEMA, ["text@=-"]) == {"text": "one\n"}


@pytest.mark.parametrize("properties", [{}, {"properties": {}}])
@pytest.mark.parametrize("others", [{}, *({"additionalProperties": each} for each in (True, False, {}))])
def test_a_tool_without_arguments_leaves_a_loops_input_alone(tmp_path, monkeypatch, properties, others):
    (tmp_path / "lines").write_text("second\nthird\n")
    with open(tmp_path / "lines") as lines:
        monkeypatch.setattr(sys, "stdin", lines)
        assert gather("t", {"type": "object", **properties, **others}, []) == {}
        assert lines.read() == "second\nthird\n"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_script_answers_a_form(tmp_path, mode):
    (tmp_path / "copies").write_text("2\n")
    answers = ["--answer", "name=Ada", "--answer", f"copies@={tmp_path / 'copies'}", "--answer", "giftwrap=y"]
    done = in_process(*ORDER, "--mode", mode, *answers, "--form", "accept")
    assert done.stdout == "Ordered 2 of Dune for Ada.\n"
    assert done.stderr == "sansmcp: warning: no form asked for giftwrap\n"


@pytest.mark.parametrize(
    ("options", "code", "words"),
    [
        ("--form decline", 0, ""),
        ("--answer name=Ada --answer copise=2", 6, "no field copise, and no answer for copies"),
        ("--answer copies=2", 6, "needs --answer name=<string>"),
        ("--answer name=Ada --answer copies=-1 --mode legacy", 6, "copies"),
    ],
)
def test_a_form_that_is_not_accepted(options, code, words):
    done = in_process(*ORDER, *options.split(), code=code)
    assert done.stdout == "Nothing was ordered.\n" and words in done.stderr


def test_a_form_that_no_answer_is_for_is_accepted_only_when_told():
    asking = ("call", ODD, "form", 'wipe:={"type": "boolean", "default": true}')
    assert "--form accept" in in_process(*asking, "--answer", "name=Ada", code=6).stderr
    assert json.loads(in_process(*asking, "--form", "accept").stdout) == {"wipe": True}


@pytest.mark.parametrize("options", ["--answer Ada", "--answer a@=absent", "--answer a=1 --form decline"])
def test_a_mistaken_answer_starts_nothing(options):
    in_process("call", "a-mistyped-command", "t", *options.split(), code=2)


def test_a_real_servers_form():
    server = command_line(referees.EVERYTHING.stdio())
    assert '"name": "Ada"' in in_process("call", server, "trigger-elicitation-request", "--answer", "name=Ada").stdout
