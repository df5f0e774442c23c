"""A server that offers the modern revision, and then asks for `initialize`."""

import pytest

from sansmcp_core import Diagnosis, Judge, ServerError
from tests.core.wire import D, E, Wire, connected, failure


def refuse(wire, method, words, code=-32600):
    wire.send({"jsonrpc": "2.0", "id": wire.take(method)["id"], "error": {"code": code, "message": words}})


@pytest.mark.parametrize(
    ("revision", "code", "words", "is_advised"),
    [
        (E, -32600, "initialize is required", True),
        (E, -32002, "Server not initialized", True),
        (E, -32601, 'The first message must be "initialize"', True),
        (E, -32602, "Could not initialize the printer", False),
        (E, -32603, "The mail server is not initialized", False),
        (D, -32600, "initialize is required", False),
    ],
)
def test_the_error_names_the_mode_and_the_call_is_not_sent_again(revision, code, words, is_advised):
    wire = connected(revision)
    call = wire.call()
    refuse(wire, "tools/call", words, code)
    error = failure(call, ServerError)
    assert error.message == words
    assert ('mode="legacy"' in str(error)) is is_advised
    assert not wire.unread


def test_check_has_a_finding():
    wire, judge = connected(E, trace=True), Judge()
    wire.call()
    refuse(wire, "tools/call", "initialize is required")
    found = [each for event in wire.events for each in judge.observe(event)]
    assert [(each.rule, each.is_warning) for each in found] == [("wants-handshake", False)]


@pytest.mark.parametrize(("words", "state"), [("initialize is required", "flawed"), ("No such name", "ok")])
def test_doctor_finds_it_without_naming_a_tool(words, state):
    wire, diagnosis = Wire(trace=True), Diagnosis()
    wire.connect()
    wire.greet(E)

    def observe():
        for event in wire.heard(object):
            diagnosis.observe(event)

    observe()
    for trial in diagnosis.trials():
        wire.submit(trial)
        refuse(wire, trial.method, words)
    observe()
    report = diagnosis.report()
    assert report["state"] == state
    assert any('mode="legacy"' in each for each in report["advice"]) is (state == "flawed")
