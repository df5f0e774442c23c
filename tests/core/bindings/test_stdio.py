"""A server as a process: writing to it, losing it, and ending it."""

import pytest

from sansmcp_core import (
    EOF,
    KILL,
    TERMINATE,
    CallCancelledError,
    ConnectError,
    ConnectionClosedError,
    Ended,
    Exited,
    Process,
    ProcessError,
    Received,
    StateLost,
    Tcp,
    Timeouts,
    UsageError,
    Writable,
    requests,
)
from tests.core.bindings.rig import DISCOVERED, StdioRig, failure, initialized, log, reply, said, text

PING = {"jsonrpc": "2.0", "id": "p", "method": "ping"}


def test_any_text_goes_as_one_line():
    rig = StdioRig().modern()
    arguments = {"a": "one\ntwo\r\u2028é\ud83d"}
    rig.call("t", arguments)
    assert rig.take()["params"]["arguments"] == arguments


@pytest.mark.parametrize("value", [float("nan"), object(), b"bytes"])
def test_what_json_cannot_carry_is_refused_and_nothing_is_written(value):
    rig = StdioRig().modern()
    assert isinstance(rig.call("t", {"a": value}).error, UsageError)
    assert not rig.inbox


def test_one_process_serves_every_call():
    rig = StdioRig().modern()
    for word in "abc":
        call = rig.call()
        rig.print(reply(rig.take()["id"], text(word)))
        rig.wait(1000)
        assert said(call) == word
    assert len(rig.opened) == 1


@pytest.mark.parametrize("era", [StdioRig.modern, StdioRig.legacy])
def test_cancelling_sends_a_notice_in_both_eras(era):
    rig = era(StdioRig())
    call = rig.call()
    rig.cancel(call)
    request, notice = rig.inbox
    assert (notice["method"], notice["params"]["requestId"]) == ("notifications/cancelled", request["id"])
    failure(call, CallCancelledError, ran=True)


def test_messages_wait_while_the_pipe_is_full_and_a_cancelled_one_leaves_no_trace():
    rig = StdioRig().modern()
    rig.feed(Writable(1, ready=False))
    _, cancelled, _ = (rig.call(name) for name in "abc")
    rig.cancel(cancelled)
    failure(cancelled, CallCancelledError, ran=False)
    assert not rig.inbox
    rig.feed(Writable(1))
    assert [message["params"]["name"] for message in rig.inbox] == ["a", "c"]


@pytest.mark.parametrize("was_full", [False, True])
def test_a_burst_of_calls_stops_where_the_pipe_fills(was_full):
    rig = StdioRig().modern()
    rig.feed(Writable(1, ready=not was_full))
    calls = [rig.session.submit(requests.call_tool(name, {"a": "x" * 40_000}), rig.now) for name in "abcdefg"]
    rig.session.handle(Writable(1), rig.now)
    rig.session.handle(Writable(1, ready=False), rig.now)
    rig.cancel(calls[2])
    failure(calls[2], CallCancelledError, ran=False)
    assert [message["params"]["name"] for message in rig.inbox] == list("ab")
    rig.feed(Writable(1))
    assert [message["params"]["name"] for message in rig.inbox] == list("abdefg")


def test_replies_to_a_server_that_does_not_read_are_bounded():
    rig = StdioRig().legacy()
    rig.feed(Writable(1, ready=False))
    rig.print(*[PING] * 1000)
    rig.feed(Writable(1))
    assert len(rig.inbox) == 256 and "max_queued_replies" in rig.warnings[0]


# Losing the server


def test_a_missing_command_is_named_without_its_arguments():
    rig = StdioRig()
    rig.accepting = False
    call = rig.call()
    rig.feed(Ended(1, "no such command"))
    assert failure(call, ConnectError, ran=False) == "Cannot start 'server': no such command"
    assert len(rig.opened) == 1 and "hunter2" not in repr(rig.opened)


@pytest.mark.parametrize(
    ("code", "fate"),
    [
        (0, "exited with code 0"),
        (37, "exited with code 37"),
        (-15, "was killed by signal 15 (SIGTERM)"),
        (-99, "was killed by signal 99"),
        (0xC0000005, "crashed with an access violation (code 0xC0000005)"),
        (0xC0000135, "could not load, since a DLL was not found (code 0xC0000135)"),
        (0xC0001234, "failed (code 0xC0001234)"),
        (0xFFFFFFFF, "exited with code -1"),
    ],
)
def test_a_death_fails_the_pending_calls_with_its_cause(code, fate):
    rig = StdioRig().modern()
    written = rig.call()
    rig.feed(Writable(1, ready=False))
    unwritten = rig.call()
    rig.exit(code)
    assert failure(written, ProcessError, ran=True) == f"The server 'server' {fate}"
    assert failure(unwritten, ProcessError, ran=False) == f"The server 'server' {fate}"
    assert written.error.exit_code == code


def test_the_tail_of_stderr_is_quoted_on_one_line_without_the_environments_secrets():
    rig = StdioRig(Process(["server"], {"API_KEY": "sk-12345678", "HOME": "/home/someone", "TOKEN": "x"})).modern()
    call = rig.call()
    rig.exit(1, "noise\n" * 500 + "in /home/someone\n\n\x1b[31mbad key sk-12345678\n")
    message = failure(call, ProcessError, ran=True)
    assert message.startswith("The server 'server' exited with code 1; its stderr ends: ...")
    assert message.endswith("noise | in /home/someone | \\x1b[31mbad key <API_KEY>") and len(message) < 700
    assert "sk-1" not in call.error.stderr


@pytest.mark.parametrize(
    "frame", ["    at Module._load (node:internal/loader:1216:25)", "\tat shop.Main.run(Main.java:7)"]
)
@pytest.mark.parametrize("depth", [1, 30])
def test_a_long_stack_trace_does_not_push_its_message_out_of_the_error(frame, depth):
    rig = StdioRig().modern()
    call = rig.call()
    rig.exit(1, "\n".join(["Error: no module 'shop'", *[frame] * depth, "", "Goodbye"]))
    between = f" | {frame.strip()} | " if depth == 1 else " | "
    assert failure(call, ProcessError, ran=True).endswith(f"its stderr ends: Error: no module 'shop'{between}Goodbye")
    assert call.error.stderr.count(frame) == depth


@pytest.mark.parametrize(
    ("argv", "env", "shown"),
    [
        (["--token=hunter2-x"], {}, "<token>"),
        (["--api-key", "hunter2-x"], {}, "<api-key>"),
        (["--header", "Authorization: Bearer hunter2-x"], {}, "<Authorization>"),
        (["-e", "GITHUB_PAT=hunter2-x"], {}, "<GITHUB_PAT>"),
        ([], {"AUTH_HEADER": "Bearer hunter2-x"}, "<AUTH_HEADER>"),
    ],
)
def test_stderr_repeats_no_secret_of_the_command_line_and_no_urls_password(argv, env, shown):
    rig = StdioRig(Process(["server", "--no-auth", "--root=/srv/files", *argv], env)).modern()
    call = rig.call()
    rig.exit(2, "bad hunter2-x for --root=/srv/files at postgres://me:hunter2@db/x")
    assert call.error.stderr == f"bad {shown} for --root=/srv/files at postgres://me:<hidden>@db/x"
    assert failure(call, ProcessError, ran=True).endswith(call.error.stderr)


def test_a_whole_line_given_as_the_command_is_quoted_without_its_secret():
    rig = StdioRig(Process(["npx server --token hunter2-x"]))
    rig.accepting = False
    rig.connect().feed(Ended(1, "not found"))
    assert rig.connecting.error.message == "Cannot start 'npx server --token <token>': not found"


def test_an_exit_fails_calls_at_once_while_a_grandchild_holds_the_pipe():
    rig = StdioRig().modern()
    call = rig.call()
    rig.feed(Exited(1, 3, "boom"))
    assert failure(call, ProcessError, ran=True).endswith("code 3; its stderr ends: boom")
    rig.wait(2)
    assert rig.closes == [(0, EOF), (0, TERMINATE), (2, KILL)]


def test_a_server_that_closes_its_output_but_lives_is_lost_after_a_second():
    rig = StdioRig().modern()
    call = rig.call()
    rig.feed(Received(1, b""))
    rig.wait(0.9)
    assert not call.done
    rig.wait(0.1)
    assert failure(call, ConnectionClosedError, ran=True) == "The server closed its input or output"
    assert rig.closes == [(1, EOF)]


def test_a_call_made_after_the_output_has_ended_is_not_written():
    rig = StdioRig().modern()
    rig.feed(Received(1, b""))
    call = rig.call()
    rig.feed(Writable(1))
    rig.feed(Ended(1, 1))
    failure(call, ProcessError, ran=False)
    assert not rig.inbox


@pytest.mark.parametrize("news", [Received(1, b""), Exited(1, 0), Ended(1, 0)])
def test_a_last_reply_without_its_newline_counts(news):
    rig = StdioRig().modern()
    call = rig.call()
    rig.print(reply(rig.take()["id"], text("bye")), end=b"")
    rig.feed(news)
    assert said(call) == "bye"


def test_nothing_is_written_to_a_server_that_died_asking():
    rig = StdioRig().legacy()
    rig.print(PING, end=b"")
    rig.feed(Ended(1, 0))
    assert not rig.inbox


def test_under_strict_a_death_is_still_reported_as_a_death():
    rig = StdioRig(strict=True).legacy()
    call = rig.call()
    rig.exit(9)
    failure(call, ProcessError, ran=True)


def test_the_next_call_starts_the_server_again_and_the_old_one_is_not_heard():
    rig = StdioRig().modern()
    rig.feed(Exited(1, 1))
    call = rig.call()
    rig.feed(Received(1, b'{"jsonrpc":"2.0","id":2,"result":{}}\n'))
    rig.feed(Writable(1))
    rig.feed(Ended(1, 1))
    rig.print(reply(rig.take()["id"], DISCOVERED))
    rig.print(reply(rig.take()["id"], text("again")))
    assert said(call) == "again" and len(rig.opened) == 2 and len(rig.seen(StateLost)) == 1


def test_a_server_that_dies_of_the_probe_is_started_once_more_without_it():
    rig = StdioRig().connect()
    assert rig.take()["method"] == "server/discover"
    rig.exit(1)
    handshake = rig.take()
    rig.print(reply(handshake["id"], initialized()))
    assert handshake["method"] == "initialize" and rig.connecting.result().protocol_version == "2025-11-25"


# The ladder


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_ladder_stops_where_the_server_exits(steps):
    rig = StdioRig().modern()
    rig.close()
    rig.wait(2 * steps - 0.1)
    assert not rig.closed
    rig.exit(0)
    assert rig.closes == [(0, EOF), (2, TERMINATE), (4, KILL)][:steps]
    assert rig.closed and rig.session.deadline is None


def test_a_process_that_survives_even_the_kill_is_given_up():
    rig = StdioRig(timeouts=Timeouts(shutdown=0.5)).modern()
    rig.close()
    rig.close()
    rig.wait(1.5)
    assert rig.closes[:3] == [(0, EOF), (0.5, TERMINATE), (1, KILL)] and rig.closed


def test_what_the_server_leaves_behind_is_terminated_without_a_wait():
    rig = StdioRig().modern()
    rig.close()
    rig.wait(0.5)
    rig.feed(Exited(1, 0))
    assert rig.closes == [(0, EOF), (0.5, TERMINATE)] and not rig.closed
    rig.feed(Ended(1, 0))
    assert rig.closed


def test_closing_writes_the_notices_but_not_the_waiting_requests():
    rig = StdioRig().legacy()
    running = rig.call()
    rig.feed(Writable(1, ready=False))
    waiting = rig.call()
    rig.submit(requests.send_notification("notifications/own"))
    rig.close()
    methods = [message["method"] for message in rig.inbox]
    assert methods == ["tools/call", "notifications/own", "notifications/cancelled"]
    failure(running, ConnectionClosedError, ran=True)
    failure(waiting, ConnectionClosedError, ran=False)


def test_nothing_is_heard_or_written_after_closing():
    rig = StdioRig().legacy()
    rig.close()
    rig.print(PING, log("late"), "junk")
    assert not (rig.inbox or rig.logs or rig.warnings)


def test_closing_while_the_process_starts_still_ends_it():
    rig = StdioRig()
    rig.accepting = False
    rig.connect().close()
    rig.feed(Writable(1))
    rig.wait(4)
    assert [how for _, how in rig.closes] == [EOF, TERMINATE, KILL] and not rig.inbox


def test_closing_an_unused_session_starts_nothing():
    rig = StdioRig()
    rig.close()
    assert rig.closed and not rig.opened


# The same framing on a socket


@pytest.mark.parametrize(
    ("news", "message"),
    [
        (Received(1, b""), "The server closed its input or output"),
        (Ended(1), "The connection to the server closed"),
        (Ended(1, "reset"), "The connection to the server closed: reset"),
    ],
)
def test_a_socket_that_ends_fails_its_calls_at_once(news, message):
    rig = StdioRig(Tcp("a.test", 1)).modern()
    call = rig.call()
    rig.feed(news)
    assert failure(call, ConnectionClosedError, ran=True) == message


def test_a_socket_that_cannot_be_reached():
    rig = StdioRig(Tcp("a.test", 1))
    rig.accepting = False
    call = rig.call()
    rig.feed(Ended(1, "refused"))
    assert failure(call, ConnectError, ran=False) == "Cannot reach the server at a.test, port 1: refused"


def test_killing_a_socket_is_final():
    rig = StdioRig(Tcp("a.test", 1)).modern()
    rig.close()
    rig.wait(4)
    assert rig.closed and not rig.channels
