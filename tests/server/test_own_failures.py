"""An exception inside `MCPServer` itself, and not in a handler, still answers the call and says why."""

import errno
import subprocess
import sys
import threading

import pytest

from sansmcp import MCPError, SyncClient
from tests.adapters import shop
from tests.server.test_stdio import lines

ECHO = "echo", {"text": "hello"}


def raising(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.fixture
def reported(monkeypatch):
    errors = []
    monkeypatch.setattr(threading, "excepthook", lambda details: errors.append(details.exc_value))
    return errors


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    "place",
    ["sansmcp_core.server.answering.admit", "sansmcp.server.serving.Context", "sansmcp_core.server.responder.result"],
)
def test_a_bug_answers_its_call_and_is_reported(mode, place, reported):
    bug = KeyError("planted")
    with SyncClient(shop.build(), mode=mode) as client:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(MCPError, match="planted"):
            patch.setattr(place, raising(bug))
            client.call_tool(*ECHO).raise_for_error()
        assert client.call_tool(*ECHO).text == "hello"
    assert reported == [bug]


def test_a_bug_in_a_notification_does_not_cost_the_reply(monkeypatch, reported):
    monkeypatch.setattr("sansmcp_core.server.Responder.progress", raising(KeyError("planted")))
    with SyncClient(shop.build()) as client:
        assert client.call_tool("count", {"steps": 2}).text == "2"
    assert len(reported) == 2


def test_a_bug_that_belongs_to_no_request_answers_those_that_are_open(monkeypatch, reported):
    with SyncClient(shop.build()) as client:

        def break_it(*progress):
            monkeypatch.setattr("sansmcp_core.server.Responder.deliver", raising(KeyError("planted")))
            client.send_notification("notifications/anything")

        with pytest.raises(MCPError, match="planted"):
            client.call_tool("slow", {"seconds": 60}, progress_callback=break_it)
    assert len(reported) == 1


def test_a_shortage_is_named_and_is_no_bug(monkeypatch, reported, caplog):
    with SyncClient(shop.build()) as client:
        monkeypatch.setattr("sansmcp_core.server.answering.admit", raising(OSError(errno.EMFILE, "Too many")))
        with pytest.raises(MCPError, match=r"The server could not answer: .*(descriptors|files)"):
            client.call_tool(*ECHO)
    assert reported == [] and "The server could not answer" in caplog.text


def test_on_stdio_the_traceback_is_printed():
    program = "from sansmcp.server.demo import server; del server._offer.shelves['tools']; server.run()"
    done = subprocess.run([sys.executable, "-c", program], input=lines(ECHO), capture_output=True, text=True)
    assert "a bug in sansmcp (KeyError: 'tools')" in done.stdout
    assert "Traceback" in done.stderr and "KeyError: 'tools'" in done.stderr
