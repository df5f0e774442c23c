"""A run passes only for what it tested, and says so in each form of its report."""

import json
from collections import Counter
from math import inf
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from sansmcp import MCPServer
from sansmcp.check import reasons, run
from sansmcp.testing import check_server, server_tests
from sansmcp_core import Violation
from sansmcp_core.inspection.verdicts import Tally, weigh_hang
from tests.checking.bugs import LEGACY, command_line, notebook
from tests.cli.support import in_process

READS = {"readOnlyHint": True}
SHORT = {"seed": 0, "max_time": inf, "max_examples": 1}


def shop():
    server = MCPServer("shop")

    @server.tool(annotations=READS)
    def hours() -> str:
        return "9 to 5"

    @server.tool(annotations=READS)
    def track(parcel: int) -> str:
        return "On its way" if parcel == 4711 else f"Error: no parcel {parcel}"

    return server


def outcomes(report):
    cases = ElementTree.fromstring(report.to_junit())
    return {case.get("name"): [each.tag for each in case if each.tag != "system-out"] for case in cases}


def test_a_tool_that_never_succeeded_is_not_tested():
    report = check_server(shop(), **SHORT)
    assert (report.passed, report.not_tested, report.to_json()["not_tested"]) == (True, ["track"], ["track"])
    assert f"track  not tested: 0 of {report.tools['track'].calls} calls succeeded" in str(report)
    assert report.tools["track"].refusal == "Error: no parcel 1"
    assert (outcomes(report)["tool hours"], outcomes(report)["tool track"]) == ([], ["skipped"])


def test_a_named_tool_that_never_succeeded_makes_the_run_incomplete():
    report = check_server(shop(), tools=["hours", "track"], **SHORT)
    assert (report.passed, list(report.incomplete)) == (False, ["tool track"])
    assert outcomes(report)["tool track"] == ["error"]


def test_in_pytest_it_fails_until_it_has_values():
    with pytest.raises(pytest.fail.Exception, match="no call succeeded; pass `values`"):
        server_tests(shop(), max_examples=1)("track")
    server_tests(shop(), max_examples=1, values={"parcel": [4711]})("track")


def test_a_tool_that_reaches_the_world_is_left_out_and_then_nothing_is_tested():
    server, calls = MCPServer("news"), []
    server.add_tool(lambda: calls.append(1), "headlines", annotations={**READS, "openWorldHint": True})
    report = check_server(server, **SHORT)
    assert (calls, list(report.incomplete), outcomes(report)["tools"]) == ([], ["tools"], ["error"])
    with pytest.raises(pytest.fail.Exception, match="no tool was called"):
        server_tests(server)(None)
    assert check_server(server, all_tools=True, **SHORT).passed and calls


def test_a_server_without_tools_passes_only_if_something_else_was_tested():
    server = MCPServer("empty")
    assert check_server(server, **SHORT).incomplete == {"tools": reasons.NONE_OFFERED}
    server.resource("shop://hours")(lambda: "9 to 5")
    assert check_server(server, **SHORT).passed


def test_a_filter_that_leaves_no_tool_is_no_pass(tmp_path):
    server, file = notebook("", LEGACY), tmp_path / "mcp.json"
    entry = {"command": server.command, "args": server.args, "includeTools": ["misspelt"]}
    file.write_text(json.dumps({"mcpServers": {"s": entry}}))
    assert "none is offered" in in_process("check", "s", "--config", file, "--max-examples", 1, code=9).stdout


def test_in_pytest_a_tool_that_is_no_longer_listed_fails():
    with pytest.raises(pytest.fail.Exception, match="no longer lists 'gone'"):
        server_tests(shop(), max_examples=1)("gone")


def test_a_run_that_is_interrupted_or_never_starts_leaves_no_pass(tmp_path, monkeypatch):
    async def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run.Run, "_reach", interrupt)
    options = "--tool", "picture", "--json", "--junit", (junit := tmp_path / "j.xml")
    report = json.loads(in_process("check", command_line("", LEGACY), *options, code=130).stdout)
    assert (report["passed"], report["incomplete"]) == (False, {"tool picture": reasons.INTERRUPTED})
    assert ElementTree.parse(junit).getroot().get("errors") == "1"
    in_process("check", tmp_path / "no such server", *options, code=3)
    assert junit.read_text() == ""


def test_a_tool_that_the_time_did_not_reach_makes_the_run_incomplete(monkeypatch):
    server, calls = MCPServer("slow"), []
    for name in "ab":
        server.add_tool(lambda: calls.append(1), name, annotations=READS)
    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: 100 * len(calls)))
    report = check_server(server)
    assert (report.not_tested, report.incomplete["tool b"]) == (["b"], reasons.OUT_OF_TIME)


def check_with_a_clock(monkeypatch, seconds_for, **options):
    """`seconds_for` is given a check's name and how many cases it has had, and says how long its next one takes."""
    now, turns, take_turn, play, names = [0], Counter(), run.Run._take_turn, run.Player.play, []

    async def noting_the_name(self, name, *rest):
        names.append(name)
        return await take_turn(self, name, *rest)

    async def taking_time(self, *arguments, **keywords):
        now[0] += seconds_for(names[-1], turns[names[-1]])
        turns[names[-1]] += 1
        return await play(self, *arguments, **keywords)

    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(run.Run, "_take_turn", noting_the_name)
    monkeypatch.setattr(run.Player, "play", taking_time)
    server = MCPServer("shop")
    for name in "abc":
        server.add_tool(lambda: "open", name, annotations=READS)
    return check_server(server, seed=0, max_time=100, **options)


@pytest.mark.parametrize("check", ["paging", "overlapping calls", "cancellation", "annotations"])
def test_any_check_that_the_time_cuts_short_makes_the_run_incomplete(check, monkeypatch):
    report = check_with_a_clock(monkeypatch, lambda name, _: 1000 * (name == check), max_examples=1)
    assert check in report.covered and report.incomplete[check] == reasons.OUT_OF_TIME
    assert (report.passed, outcomes(report)[check]) == (False, ["error"])


def test_random_cases_take_what_time_there_is_and_the_run_still_passes(monkeypatch):
    report = check_with_a_clock(monkeypatch, lambda name, _: 11 * (name == "cancellation"), max_examples=8)
    assert (report.passed, report.cut_short) == (True, {}) and report.covered["cancellation"] == 8


@pytest.mark.parametrize("seconds", [60, 95])
def test_a_last_check_that_overran_its_share_goes_on_in_the_time_that_is_left(seconds, monkeypatch):
    report = check_with_a_clock(monkeypatch, lambda *turn: seconds * (turn == ("annotations", 0)), max_examples=1)
    assert (report.passed, report.cut_short, report.covered["annotations"]) == (True, {}, 3 + (seconds == 95))


def test_the_first_draw_is_not_charged_to_a_tool(monkeypatch):
    now = [0]
    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: now[-1]))
    monkeypatch.setattr(run, "warm_up", lambda: now.append(100))
    assert check_server(shop(), tools=["hours"], max_examples=1).passed and now == [0, 100]


def test_the_command_has_a_code_for_incomplete_and_says_what_to_pass():
    options = "--tool", "delete_note", "--max-examples", 1, "--max-time", 1000, "--json"
    report = json.loads(in_process("check", command_line("", LEGACY), *options, code=9).stdout)
    assert "pass --value NAME=VALUE" in report["incomplete"]["tool delete_note"]
    assert report["tools"]["delete_note"]["refusal"] == "No such note"


def test_a_large_number_does_not_excuse_a_tool_that_never_answers():
    values = {"search": {"query": [""], "limit": [50]}}
    report = check_server(notebook("hangs on empty text"), tools=["search"], values=values, timeout=1, **SHORT)
    assert ("hang", "tool search") in [(each.rule, each.subject) for each in report.findings]


@pytest.mark.parametrize(("number", "rule"), [(10, "hang"), (11, "slow")])
def test_it_excuses_one_that_has_worked(number, rule):
    assert weigh_hang(Violation("hang", "", ""), [({"n": [number]}, Tally(1, 1))]).rule == rule


def test_the_commonest_refusal_is_that_of_valid_calls_whatever_they_quote():
    tally = Tally()
    for refusal, is_valid in [("Busy", True), ("No 'a'", True), ("No 'b'", True), *[("Wrong type", False)] * 3]:
        tally.count(is_valid=is_valid, has_succeeded=False, refusal=refusal)
    tally.count(is_valid=False, has_succeeded=True, refusal=None)
    assert (tally.calls, tally.succeeded, tally.commonest_refusal) == (7, 0, "No 'a'")
