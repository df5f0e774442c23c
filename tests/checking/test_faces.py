"""The command, the pytest face, and what keeps a run safe."""

import json
import re
import shlex
import subprocess
import sys
from math import inf
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from sansmcp import MCPServer, UsageError, types
from sansmcp.check import run
from sansmcp.check.plans import Plan
from sansmcp.check.values import CannotDrawError, Values
from sansmcp.testing import check_server, server_tests
from sansmcp_core.testing.strategies.texts import is_harmless
from tests.checking.bugs import LEGACY, command_line, notebook
from tests.cli.support import in_process, on_terminal

TEXT = {"type": "string"}
SUITE = """
from mcp.server import MCPServer
from mcp.types import ToolAnnotations
from sansmcp.testing import server_tests

server, reads = MCPServer("sums"), ToolAnnotations(read_only_hint=True)

@server.tool(annotations=reads)
def double(n: int) -> int:
    return 2 * n if n < 7 else 0

@server.tool(annotations=reads)
def look_up(code: str) -> str:
    return {"A-1": "found"}[code]

@server.tool()
def erase() -> None:
    raise SystemExit

def is_doubled(arguments, result):
    assert result.structured_content == {"result": 2 * arguments["n"]}

def is_found(arguments, result):
    assert not result.is_error

properties = {"double": is_doubled, "look_up": is_found}
test_sums = server_tests(server, max_examples=2, values={"look_up": {"code": ["A-1"]}}, properties=properties)
"""
BANK = """
import json, sys

texts = {name: {"type": "string"} for name in ("password", "secret", "to")}
pay = {"name": "pay", "inputSchema": {"type": "object", "properties": texts}, "annotations": {"readOnlyHint": True}}
about = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}}
results = {"initialize": about, "ping": {}, "tools/list": {"tools": [pay]}}
for line in sys.stdin:
    message = json.loads(line)
    method = message["method"]
    answer = {"result": results[method]} if method in results else {"error": {"code": -32601, "message": "No"}}
    if '"a1b"' in line:
        print(*map(message["params"]["arguments"].get, ("secret", "to")), file=sys.stderr, flush=True)
        answer = {"result": {"content": [{"type": "text", "text": "KeyError"}], "isError": True}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


def test_the_command_reports_a_finding_and_its_command_reproduces_it(tmp_path):
    options = ["--tool", "divide", "--max-examples", 1, "--max-time", 1000, "--seed", 3, "-e", "API_KEY=sesame-sesame"]
    done = in_process(
        "check", command_line("divides by zero"), *options, "--json", "--junit", tmp_path / "j.xml", code=1
    )
    [finding] = json.loads(done.stdout)["findings"]
    assert "ZeroDivisionError" in finding["stderr"] and "sesame" not in done.stdout
    suite = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert (suite.get("failures"), suite.get("skipped"), suite.find("*[failure]").get("name")) == (
        "1",
        "6",
        "tool divide",
    )
    again = in_process(*shlex.split(finding["command"])[1:], code=1, API_KEY="sesame-sesame")
    assert "FINDING internal-error: tools/call divide" in again.stdout


def test_a_variable_that_is_passed_by_name_stays_a_name(tmp_path):
    options = ["--tool", "divide", "--max-examples", 1, "--seed", 3, "-e", "PLACE", "-e", "LEVEL", "-e", "MODE=quick"]
    junit, env = tmp_path / "j.xml", {"PLACE": "sesame-sesame", "LEVEL": "low"}
    done = in_process("check", command_line("divides by zero"), *options, "--junit", junit, code=1, **env)
    assert "--env PLACE --env LEVEL --env MODE=quick " in done.stdout
    assert "sesame" not in done.stdout + junit.read_text()
    assert junit.stat().st_mode & 0o777 == 0o600


def test_a_report_leaves_out_a_password_that_was_given_as_a_value():
    def refuse(arguments, result):
        raise AssertionError(result.text)

    server = MCPServer("shop")

    @server.tool()
    def sign_in(password: str) -> str:
        return f"bad {password}"

    options = {"values": {"sign_in": {"password": ["sesame-sesame"]}}, "properties": {"sign_in": refuse}}
    report = check_server(server, tools=["sign_in"], max_examples=1, seed=0, **options)
    assert "bad <hidden>" in str(report) and "sesame" not in str(report.to_json()) + report.to_junit()


def test_a_password_stays_out_of_the_command_and_is_asked_for_at_its_replay(tmp_path):
    (script := tmp_path / "bank.py").write_text(BANK)
    options = "--value", "pay.password=a1b", "--value", "pay.secret=sesame-sesame", "--value", "to=Ann", "--verbose"
    done = in_process(
        "check", shlex.join([sys.executable, str(script)]), *options, "--max-examples", 1, "--json", code=1
    )
    assert "<hidden> Ann" in done.stderr and "sesame" not in done.stdout + done.stderr and "a1b" not in done.stdout
    again = shlex.split(json.loads(done.stdout)["findings"][0]["command"])[1:]
    assert "to=Ann" in again and "'password'; pass it with --value" in in_process(*again, code=2).stderr
    assert "FINDING exception" in in_process(*again, *options[:4], code=1).stdout


def test_a_tool_that_its_file_asks_about_is_called_only_by_name(tmp_path):
    server, file = notebook("divides by zero"), tmp_path / "config.toml"
    entry = {"command": server.command, "args": server.args, "enabled_tools": ["divide"]}
    entry["default_tools_approval_mode"] = "prompt"
    file.write_text("[mcp_servers.s]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items()))
    words = "check", "s", "--config", file, "--max-examples", 1, "--max-time", 1000, "--seed", 1, "--json"
    unnamed = json.loads(in_process(*words, "--all-tools", code=9).stdout)
    assert unnamed["tools"] == {} and "name it with --tool NAME" in unnamed["skipped"]["tool divide"]
    [finding] = json.loads(in_process(*words, "--tool", "divide", code=1).stdout)["findings"]
    assert "FINDING internal-error" in in_process(*shlex.split(finding["command"])[1:], code=1).stdout
    assert "by name with --tool NAME" in in_process(*words, "--replay", finding["case"], code=2).stderr


def test_a_terminal_shows_progress_and_what_was_left_out():
    shown = on_terminal("check", command_line("", LEGACY), "--max-examples", 1, "--max-time", 1000)
    assert "0 found; " in shown and "0 findings and 0 warnings" in shown
    assert "2 (not marked read-only; --all-tools calls them): tool create_note, tool delete_note" in shown


@pytest.mark.parametrize(
    ("option", "words"), [("--tool", "has no tool 'x'"), ("--replay", "JSON list"), ("--record", "makes many")]
)
def test_mistakes(option, words):
    assert words in in_process("check", command_line("", LEGACY), option, "x", code=2).stderr


def test_the_help_offers_record_only_where_it_works():
    assert ["--record" in in_process(name, "--help").stdout for name in ("check", "call")] == [False, True]


def test_one_test_for_each_tool_of_a_server_in_memory(tmp_path, monkeypatch, pytestconfig):
    (tmp_path / "test_sums.py").write_text(SUITE)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # these two only make it start sooner
    monkeypatch.setenv("HYPOTHESIS_STORAGE_DIRECTORY", str(pytestconfig.rootpath / ".hypothesis"))
    done = subprocess.run([sys.executable, "-m", "pytest", "-v"], cwd=tmp_path, capture_output=True, text=True)
    outcomes = dict(re.findall(r"^test_sums.py::test_sums\[(.*)\] (\w+)", done.stdout, re.MULTILINE))
    assert outcomes == {"double": "FAILED", "look_up": "PASSED", "erase": "SKIPPED", "(server)": "PASSED"}, done.stdout
    assert 'tool double {"n": ' in done.stdout


def test_only_read_only_tools_are_called_and_a_duration_is_kept_short():
    server, calls = MCPServer("shop"), []

    @server.tool()
    def erase() -> None:
        calls.append("erase")

    @server.tool(annotations={"readOnlyHint": True})
    def wait(seconds: float = 600) -> None:
        calls.append(seconds)

    report = check_server(server, max_time=inf, max_examples=3)
    assert (set(calls), list(report.skipped), report.findings) == ({0.01}, ["tool erase"], [])
    with pytest.raises(UsageError, match="must be a list"):
        check_server(server, values={"wait": {"seconds": 1}})


def test_addresses_lead_nowhere_and_other_text_is_no_path():
    maybe = {"anyOf": [TEXT, {"type": "null"}]}
    addresses = {
        "a": {**TEXT, "format": "uri"},
        "callbackUrl": maybe,
        "host": TEXT,
        "b": {**TEXT, "pattern": "^https?://"},
        "host_name": TEXT,
        "urlToFetch": {},
        "target": {**maybe, "description": "The page's URL"},
    }
    values = Values({"properties": {**addresses, "path": TEXT, "anything": {}, "count": {"type": "integer"}}})
    valid, _ = values.edges(values.samples(1))
    drawn = [*valid, *values.draw(1, 10, full=True)]
    for each in [*drawn, *values.simpler(drawn[-1])]:
        for name in addresses:
            assert each.get(name) is None or re.match(r"(https://)?\w+\.invalid($|[:/])", each[name])
        assert not set(each.get("path", "")) & set("./~$") and abs(each.get("count", 0)) <= 1000


@pytest.mark.parametrize("text", ["example.com/a", "a@example.org", "see example.com:80", "a@localhost"])
def test_what_is_drawn_for_a_pattern_is_sifted_for_addresses(text):
    assert not is_harmless(text)


def test_a_name_that_a_writing_tool_shares_is_not_called_and_the_web_is_not_read():
    hints = {"readOnlyHint": True}, {}
    tools = [types.Tool.from_wire({"name": "a", "inputSchema": {}, "annotations": each}) for each in hints]
    uris = "HTTPS://a.invalid/{page}", "ftp://a.invalid/{file}", "{+uri}"
    templates = [types.ResourceTemplate(name="a", uri_template=uri) for uri in uris]
    plan = Plan(1, 1, lambda schemas: {})
    plan.add_offers({"tools": tools, "templates": templates}, run.Options().why_not)
    assert (plan.singles, len(plan.skipped)) == ({}, 4)


def test_a_slow_start_leaves_the_checks_their_time(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100 if messages else 0)
    monkeypatch.setattr(run, "time", clock)
    messages, options = [], {"trace": lambda _, message: messages.append(message)}
    report = check_server(notebook("", LEGACY), tools=["picture"], max_examples=1, client_options=options)
    assert "tool picture" in report.covered and (report.cut_short, report.seconds) == ({}, 100)


def test_a_failure_that_takes_two_tools_fails_the_last_test():
    server, is_spoiled = MCPServer("shop"), []

    @server.tool()
    def spoil() -> None:
        is_spoiled.append(True)

    @server.tool()
    def taste() -> bool:
        return bool(is_spoiled and is_spoiled.pop())

    def is_fresh(_, result):
        assert result.structured_content == {"result": False}

    test = server_tests(server, all_tools=True, max_examples=1, properties={"taste": is_fresh})
    test("taste")
    with pytest.raises(pytest.fail.Exception, match="FINDING property: tool taste"):
        test(None)


def test_a_warning_in_a_tools_own_test_does_not_stand_in_for_a_finding_in_the_last():
    server, is_spoiled = MCPServer("shop"), []

    @server.tool()
    def spoil() -> None:
        is_spoiled.append(True)

    @server.tool()
    def taste(salted: bool) -> None:
        if salted:
            raise ValueError("KeyError" if is_spoiled else "LookupError")

    test = server_tests(server, all_tools=True, max_examples=1)
    with pytest.warns(match="warning exception"):
        test("taste")
    with pytest.raises(pytest.fail.Exception, match="FINDING exception"):
        test(None)


def test_a_schema_that_cannot_be_drawn_for_says_why_unless_values_are_supplied():
    schema = {"properties": {"word": {**TEXT, "pattern": r"^\p{Script=Runic}$"}}, "required": ["word"]}
    with pytest.raises(CannotDrawError, match="Runic"):
        Values(schema).draw(1, 1)
    assert Values(schema, {"word": ["ᚠ"]}).draw(1, 1) == [{"word": "ᚠ"}]
