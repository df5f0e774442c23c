"""The rules of HTTP, and who is sent malformed requests. The probes of stdio have their bugs in bugs.py."""

import json
import shlex
from math import inf
from types import SimpleNamespace

import pytest

from sansmcp import UsageError
from sansmcp.check import reasons, run, tapping
from sansmcp.testing import check_server, server_tests
from sansmcp_core.inspection.probes import PROBES
from tests.checking.bugs import notebook
from tests.checking.planted_http import HTTP_BUGS, LEGACY, MODERN, web_server
from tests.cli.support import in_process

QUICK = {"seed": 1, "max_time": inf, "max_examples": 1, "timeout": 30}


def told(found):
    return [(each.rule, each.subject) for each in found]


@pytest.fixture
def far_away(monkeypatch):
    """Loopback passes for another machine."""
    monkeypatch.setattr(tapping, "is_loopback", lambda host: False)


@pytest.mark.parametrize("bug", HTTP_BUGS)
def test_a_planted_bug_is_found_and_replayed(bug):
    rule, revision, probe = HTTP_BUGS[bug]
    with web_server(bug, revision) as server:
        [finding] = check_server(server.url, **QUICK).findings
    assert (finding.rule, finding.steps, finding.is_confirmed) == (rule, (f"probe {probe}",), True)
    assert ("needs a restart" in finding.text) == (bug == "breaks for good")
    with web_server(bug, revision) as server:
        assert told(check_server(server.url, replay=finding.case, **QUICK).findings) == told([finding])


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_a_sound_server_has_no_finding_and_is_left_no_session(revision):
    with web_server("", revision) as server:
        report = check_server(server.url, **QUICK)
    assert (report.findings, report.warnings, report.skipped, report.cut_short) == ([], [], {}, {})
    assert {*PROBES} < {*report.covered} and not server.sessions


@pytest.mark.parametrize(
    ("bug", "warning"),
    [
        ("gives 404 for no session", ("session", "no session")),
        ("fails on bad arguments", ("error-code", "params of the wrong shape")),
    ],
)
def test_what_is_not_demanded_is_a_warning(bug, warning):
    with web_server(bug) as server:
        report = check_server(server.url, **QUICK)
    assert (report.findings, told(report.warnings)) == ([], [warning])


def test_another_machine_gets_only_legal_requests_and_the_report_says_so(far_away):
    with web_server("breaks for good") as server:
        report = json.loads(in_process("check", server.url, "--max-examples", 1, "--json", code=9).stdout)
    assert [*report["skipped"]] == ["the rest of HTTP", "malformed requests", "unknown methods"]
    assert "--malformed sends them" in report["skipped"]["malformed requests"] and "request ids" in report["covered"]
    methods = {json.loads(body)["method"] for _, body in server.received if body}
    assert not any("Origin" in headers for headers, _ in server.received)
    assert not any("no-such" in each or each == "tools/call" for each in methods)


def test_malformed_requests_can_be_asked_for_and_a_public_server_may_serve_any_origin(far_away):
    with web_server("serves any origin") as server:
        options = "--malformed", "--max-examples", 1, "--json", "-H", "X-Team: blue"
        done = in_process("check", server.url, *options, code=9)  # it has no tool
    report = json.loads(done.stdout)
    assert ([each["rule"] for each in report["warnings"]], report["skipped"]) == (["origin"], {})
    assert {headers["X-Team"] for headers, _ in server.received} == {"blue"}


def test_a_replay_sends_another_machine_a_malformed_request_only_if_asked(far_away):
    with web_server("ignores Mcp-Method", MODERN) as server:
        done = in_process("check", server.url, "--malformed", "--max-examples", 1, "--json", code=1)
        _, *words = shlex.split(json.loads(done.stdout)["findings"][0]["command"])
        in_process(*words, code=1)
        server.received.clear()
        words.remove("--malformed")
        assert "--malformed sends it" in in_process(*words, code=2).stderr
        assert all("Mcp-Method" in headers for headers, _ in server.received)
        assert check_server(server.url, replay='[{"do": "probe", "name": "the id 0"}]', **QUICK).passed  # it is legal


@pytest.mark.parametrize("status", [401, 429])
def test_a_probe_that_is_turned_away_is_not_covered(status):
    with web_server(turns_away=status) as server:
        report = check_server(server.url, **QUICK)
        again = check_server(server.url, replay='[{"do": "probe", "name": "an unknown method"}]', **QUICK)
    assert {*PROBES} - {*report.covered} == {*PROBES} & {*report.incomplete} == {"unknown methods"}
    assert f"HTTP {status}" in report.incomplete["unknown methods"] and not report.findings
    assert [*again.incomplete] == ["replay"]


def test_probes_that_the_time_did_not_reach_or_finish_are_no_pass(monkeypatch):
    now, play = [0], run.Player.play

    async def play_slowly(self, steps, **options):
        now[0] += 1000 * (steps[0].do == "probe")
        return await play(self, steps, **options)

    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(run.Player, "play", play_slowly)
    options = {**QUICK, "max_time": 60, "tools": ["picture"]}
    with pytest.raises(pytest.fail.Exception, match=r"INCOMPLETE.*: request ids, malformed requests, unknown methods"):
        server_tests(notebook("", LEGACY), **options)(None)
    report = check_server(notebook("", LEGACY), **options)
    assert {*report.incomplete.values()} == {reasons.OUT_OF_TIME} and not report.findings


def test_a_malformed_call_names_only_a_tool_that_may_be_called():
    report = check_server(notebook("blames itself for bad arguments", LEGACY), tools=["picture"], **QUICK)
    assert [each.steps for each in report.warnings] == [('probe arguments as text {"tool": "picture"}',)]


@pytest.mark.parametrize("options", [{"tools": ["create_note"]}, {"tools": ["export"], "values": {"tags": [["a"]]}}])
def test_nor_one_that_may_write_or_that_would_lack_the_users_values(options):
    report = check_server(notebook("blames itself for bad arguments", LEGACY), **QUICK, **options)
    assert [each.steps for each in report.warnings] == [("probe arguments as text",)]


def test_a_probe_that_there_is_not():
    with pytest.raises(UsageError, match="no probe 'a GET'"):
        check_server(notebook("", LEGACY), replay='[{"do": "probe", "name": "a GET"}]', **QUICK)
