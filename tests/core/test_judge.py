"""The judge, on conversations that are written out. Above all, what it must not complain of."""

from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

from sansmcp.testing import judge_recording
from sansmcp_core import HttpError, Judge, ProcessError, StateLost, Traced, Warned
from sansmcp_core.testing import strategies

OBJECT = {"type": "object"}
COUNTER = {"name": "count", "inputSchema": {**OBJECT, "required": ["n"]}, "outputSchema": {**OBJECT, "required": ["n"]}}
VALID = {"name": "count", "arguments": {"n": 1}, "_meta": {"progressToken": "t"}}
RESULT = {"content": [], "structuredContent": {"n": 1}}


class Talk:
    def __init__(self, revision="2025-11-25", capabilities=("tools", "resources"), **options):
        self.judge, self.found, self.id = Judge(**options), [], 0
        about = {"capabilities": {each: {} for each in capabilities}, "serverInfo": {"name": "s", "version": "1"}}
        self.ask("initialize", {"capabilities": {"elicitation": {}}}).answer({"protocolVersion": revision, **about})

    def ask(self, method, params=None):
        self.id += 1
        self.judge.observe(Traced("sent", {"jsonrpc": "2.0", "id": self.id, "method": method, "params": params or {}}))
        return self

    def hear(self, **message):
        self.found += self.judge.observe(Traced("received", {"jsonrpc": "2.0", **message}))
        return self

    def answer(self, result):
        return self.hear(id=self.id, result=result)

    def refuse(self, code, message="No"):
        return self.hear(id=self.id, error={"code": code, "message": message})

    def listing(self, *tools, cursor=None, **more):
        return self.ask("tools/list", cursor and {"cursor": cursor}).answer({"tools": list(tools), **more})

    def calling(self, params=VALID):
        return self.listing(COUNTER).ask("tools/call", params)

    def progress(self, value):
        return self.hear(method="notifications/progress", params={"progressToken": "t", "progress": value})

    @property
    def rules(self):
        return [each.rule + "?" * each.is_warning for each in self.found]


def test_what_is_sound_or_not_of_this_revision_passes():
    talk = Talk().calling().progress(1).progress(1.5).answer(RESULT).ask("server/discover").answer({})
    assert (
        talk.ask("x/y").answer({}).hear(method="notifications/x").hear(id=None, error={"code": 1, "message": ""}).rules
        == []
    )


def test_a_later_revisions_field_is_only_a_warning():
    talk = Talk("2024-11-05").ask("prompts/list").answer({"prompts": [{"name": "p", "title": "P"}] * 2})
    assert talk.rules == ["tolerated?"] * 2
    assert talk.found[1].text == "prompts/list: prompts[1].title: 2024-11-05 does not have this field"
    assert Talk().ask("resources/list").answer({"resources": [{"uri": "a:", "name": "a", "size": 1.0}]}).rules == [
        "tolerated?"
    ]


def test_a_name_is_unique_over_all_pages_of_one_walk():
    assert Talk().listing(COUNTER).listing(COUNTER).rules == []
    [twice] = Talk().listing(COUNTER, nextCursor="2").listing(COUNTER, cursor="2").found
    assert twice.text == "2 tools are named 'count'"


def test_a_name_and_a_schema():
    name, schema = (
        Talk().listing({"name": "a b", "inputSchema": OBJECT, "outputSchema": {**OBJECT, "required": 1}}).found
    )
    assert name.text.startswith("The tool name 'a b' should be")
    assert schema.text.startswith("The outputSchema of 'a b' cannot be used")


@pytest.mark.parametrize(
    ("params", "code", "message", "rules"),
    [
        (VALID, -32603, "Oops", ["internal-error"]),
        (VALID, 0, "Oops", ["internal-error"]),
        (VALID, -32602, "n is too small", []),
        (VALID, -32602, "Tool count: file not found", []),
        (VALID, -32602, "Tool count not found", ["unfetchable"]),
        (VALID, -32021, "Needs sampling", []),
        ({"name": "count"}, -32603, "Oops", ["error-code?"]),
        ({"name": "count"}, -32602, "n is missing", []),
        ({"name": "other"}, -32601, "No such tool", ["error-code?"]),
    ],
)
def test_an_error_is_judged_by_whether_the_request_was_valid(params, code, message, rules):
    assert Talk().calling(params).refuse(code, message).rules == rules


def test_a_tools_own_error_is_no_finding():
    assert Talk().calling().answer({"content": [], "isError": True}).rules == []


def test_a_list_that_has_changed_promises_nothing():
    talk = Talk().listing(COUNTER).hear(method="notifications/tools/list_changed")
    assert talk.ask("tools/call", VALID).refuse(-32601).rules == ["undeclared"]


def test_a_server_need_have_no_templates():
    assert Talk().ask("resources/templates/list").refuse(-32601).ask("prompts/list").refuse(-32601).rules == []
    assert Talk().ask("resources/list").refuse(-32601).rules == ["unfetchable"]


def test_late_progress_is_in_doubt_where_messages_may_overtake_each_other():
    assert Talk().calling().answer(RESULT).progress(1).rules == ["progress-late"]
    assert Talk(in_order=False).calling().answer(RESULT).progress(1).rules == ["progress-late?"]


def test_a_tasks_progress_goes_on_and_its_result_is_the_tools():
    talk = Talk().calling().answer({"task": {"taskId": "7"}}).progress(1)
    assert talk.ask("tasks/result", {"taskId": "7"}).answer({"content": []}).rules == ["output-schema"]


def test_a_mode_of_elicitation_must_be_declared():
    visit = {"mode": "url", "message": "Go", "url": "https://a.invalid", "elicitationId": "1"}
    assert Talk().hear(id=1, method="elicitation/create", params=visit).rules == ["undeclared"]


@pytest.mark.parametrize(("data", "rules"), [("AAAA\nAA==\n", []), ("", []), ("AAA", ["base64"]), ("é", ["base64"])])
def test_base64(data, rules):
    assert (
        Talk().ask("resources/read", {"uri": "a:"}).answer({"contents": [{"uri": "a:", "blob": data}]}).rules == rules
    )


def test_what_no_message_shows():
    judge = Judge()
    assert [each.rule for each in judge.observe(Warned("A banner", kind="output"))] == ["noise"]
    assert [each.rule for each in judge.observe(StateLost(ProcessError("It exited", 1)))] == ["crash"]
    assert judge.observe(Warned("A ping failed", kind="ping")) == judge.observe_error(HttpError("Slow down", 429)) == []
    assert [each.is_warning for status in (500, 503) for each in judge.observe_error(HttpError("Oops", status))] == [
        False,
        True,
    ]


@settings(max_examples=60)
@given(st.data(), st.sampled_from(["tools/call", "tools/list", "resources/read", "prompts/get", "initialize"]))
def test_nothing_that_a_server_sends_breaks_the_judge(data, method):
    talk = Talk().listing(COUNTER).ask(method, VALID)
    sound = strategies.results(method, "2025-11-25").map(
        lambda result: {"jsonrpc": "2.0", "id": talk.id, "result": result}
    )
    message = data.draw(strategies.near_valid(sound | strategies.messages("2025-11-25")))
    if isinstance(message, dict):
        assert all(each.text.isprintable() for each in talk.judge.observe(Traced("received", message)))


def test_a_recording_is_judged(tmp_path):
    lines = (Path(__file__).parents[1] / "testing" / "recording-v1.jsonl").read_text("utf-8").splitlines(keepends=True)
    (path := tmp_path / "talk.jsonl").write_text("".join(lines), "utf-8")
    assert [each for each in judge_recording(path) if not each.is_warning] == []
    path.write_text("".join([*lines, next(line for line in reversed(lines) if '"result"' in line)]), "utf-8")
    assert [each.rule for each in judge_recording(path) if not each.is_warning] == ["answered-twice"]


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("Traceback (most recent call last):\n  File 'a.py'\nOSError: full", ["exception"]),
        ("Error executing tool count: 'NoneType' object has no attribute 'x'", ["exception"]),
        ("Cannot read properties of undefined (reading 'x')", ["exception"]),
        ("Error: no\n    at count (file:///a.js:1:2)", ["exception"]),
        ("KeyError: 'x'", ["exception"]),
        ("FileNotFoundError: a.txt", ["exception?"]),
        ("Error executing tool count", ["exception?"]),
        ("Unexpected error in count; see the log", ["exception?"]),
        ("MCP error -32602: Output validation error: n is missing", ["output-schema"]),
        ("Error executing tool count: 1 validation error for countOutput", ["output-schema"]),
        ("Error executing tool count: 1 validation error for countArguments", []),
        ("ValidationError: n must be even", []),
    ],
)
def test_a_bug_that_is_wrapped_as_a_tools_failure(text, rules):
    failure = {"content": [{"type": "text", "text": text}], "isError": True}
    assert Talk().calling().answer(failure).rules == rules
    assert Talk().calling({"name": "count", "arguments": {}}).answer(failure).rules == []


@pytest.mark.parametrize(("arguments", "rules"), [({"code": "a"}, ["exception?"]), ({"word": "NameError"}, [])])
def test_an_exception_may_be_the_callers_own(arguments, rules):
    talk = Talk().calling({"name": "count", "arguments": {"n": 1, **arguments}})
    assert talk.answer({"content": [{"type": "text", "text": "NameError"}], "isError": True}).rules == rules


def test_an_sdk_may_send_an_error_in_place_of_a_bad_result():
    assert Talk().calling().refuse(-32602, "MCP error -32602: Invalid tools/call result: []").rules == ["output-schema"]


def test_error_0_is_a_fit_answer_only_to_a_cancelled_call():
    assert Talk().calling().refuse(0).rules == ["internal-error"]
    talk = Talk().calling()
    talk.judge.observe(Traced("sent", {"method": "notifications/cancelled", "params": {"requestId": talk.id}}))
    assert talk.refuse(0, "Request cancelled").rules == []
