"""`sansmcp serve --faults` on real pipes and a real port, against a host that calls again after any error."""

import json
import socket
import sys
from pathlib import Path

import pytest

from sansmcp import MCPError, StdioServerParameters, SyncClient, UsageError, stdio_client
from sansmcp.serve.journal import Journal
from sansmcp.serve.schedules import read_schedule
from sansmcp_core.protocol.numbers import read_exactly
from sansmcp_core.testing.faults import Cut, Kill, Split, Status, Wait, When
from sansmcp_core.testing.live import Counted
from tests.serve.http_support import rpc
from tests.serve.on_a_port import SERVE, serving

SCHEDULE = [When("finished", Kill()), Wait(0.5), Split([2, 3]), Status(429, headers={"retry-after": "1"})]
TWICE = "search_books arrived twice with the same arguments"
LAUNCHER = ["sh", "-c", '"$@"; exit $?', "launcher"]  # as `uv run` does, it stays as the parent
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="they send signals")


def search(client):
    """The errors that came before the answer."""
    errors = []
    while len(errors) < 4:
        try:
            assert "Dune" in client.call_tool("search_books", {"query": "dune"}).text
            break
        except MCPError as error:
            errors.append(error)
    return errors


@on_posix
@pytest.mark.parametrize("fault, launcher", [("Kill(3, 'Traceback: boom')", LAUNCHER), ("Cut()", [])])
def test_on_stdio_a_repeat_is_seen_across_a_restart(fault, launcher, tmp_path):
    command, *arguments = [*launcher, *SERVE, "demo", "--faults", f"When('finished', {fault})"]
    server = StdioServerParameters(command=command, args=arguments, env={"XDG_CACHE_HOME": str(tmp_path)})
    with (tmp_path / "said").open("w") as said, SyncClient(stdio_client(server, said)) as client:
        [error] = search(client)
    assert error.may_have_run
    said = (tmp_path / "said").read_text()
    assert TWICE in said and said.endswith("Tool calls: 2. Arrived twice: 1\n")
    assert ("boom" in said) == ("boom" in fault)


@on_posix
def test_on_a_port_a_repeat_is_reported_at_the_end():
    schedule = """Split([50]), When('half-sent', Cut()), When('written', Status(502), 2),
                  When('started', [Refuse(999), Kill()], 3)"""
    with serving("demo", "--faults", schedule) as served, SyncClient(served.url) as client:
        assert [error.status for error in search(client)][1:] == [502]
        with pytest.raises(MCPError):
            client.call_tool("search_books", {"query": "emma"})
        with pytest.raises(ConnectionError), socket.create_connection(("127.0.0.1", served.port)) as late:
            late.recv(1)
    assert TWICE in served.said and served.said.endswith("Tool calls: 3. Arrived twice: 1\n")
    assert served.process.returncode == 1


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_a_schedule_is_read_as_the_kit_prints_it(encoding, tmp_path):
    given = str(SCHEDULE)
    if encoding:
        (path := tmp_path / "faults (1).txt").write_text(f"# A crash\n{given}  # and more\n", encoding, newline="\r\n")
        given = str(path)
    assert read_schedule(given, "http") == SCHEDULE


@pytest.mark.parametrize("given", ["Cut(), Kill()", " [faults.Cut(),\n Kill(code=-9)]"])
def test_a_schedule_as_people_type_it(given):
    assert read_schedule(given, "stdio") == [Cut(), Kill()]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("print('hello')", "There is no fault print"),
        ("When(started, Cut())", "started is neither a fault"),
        ("[Cut(", "cannot be read"),
        ("Cut(depth=1)", "depth"),
        ("Wait(-1)", "seconds"),
        ("[1]", "a list of faults"),
        ("When('asked', Cancel())", "Cancel happens inside the host"),
        ("no-such-file", "a seed, a schedule or a file"),
    ],
)
def test_a_schedule_that_cannot_be_played(given, words):
    with pytest.raises(UsageError, match=words):
        read_schedule(given, "stdio")


def test_a_seed_always_draws_the_same_schedule():
    first, second, again = (read_schedule(seed, "http") for seed in "121")
    assert first == again != second
    assert read_schedule(str(first), "http") == first


def test_an_input_round_is_no_repeat_and_no_argument_is_stored(tmp_path):
    journal = Journal(SCHEDULE, path := tmp_path / "journal")
    for id, more in enumerate([{}, {"requestState": "1"}, {"requestState": "2"}, {"arguments": {"card": "other"}}]):
        journal.note_message(rpc("tools/call", id, params={"name": "pay", "arguments": {"card": "secret"}} | more))
    assert [*journal.repeats()] == [] and "secret" not in path.read_text()
    journal.note_message([rpc("tools/call", 9, params={"name": "pay", "arguments": {"card": "secret"}, "_meta": {}})])
    assert [*Journal(SCHEDULE, path).repeats()] == ["pay arrived twice with the same arguments, under the ids [0,9]"]
    assert json.loads(path.read_text().splitlines()[-1])["repeat"] is True


def test_amounts_that_round_to_one_float_are_no_repeat():
    journal = Journal(SCHEDULE)
    for amount in "0.10000000000000000001", "0.10000000000000000002":
        journal.note_message(rpc("tools/call", 1, params={"name": "pay", "arguments": {"sum": read_exactly(amount)}}))
    assert [*journal.repeats()] == []


def test_a_journal_of_version_1_opens():
    journal = Journal([Kill()], Path(__file__).with_name("journal-1.jsonl"))
    assert (journal.earlier, journal.summary()) == (
        [Counted(0.5, "written", "tools/call")],
        "Tool calls: 1. Arrived twice: 0",
    )


def test_another_file_is_not_taken_for_a_journal(tmp_path):
    (path := tmp_path / "notes").write_text("Buy milk")
    with pytest.raises(UsageError, match="is not a journal of this schedule"):
        Journal(SCHEDULE, path)
    assert path.read_text() == "Buy milk"
