"""Under any schedule, a lazy server runs only while it is needed, and no call meets a definition that it was not shown.

And under any series of reloads, a group has just the servers that it was last given.
"""

from functools import cache

import pytest
from hypothesis import given, strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test

from sansmcp import SyncClientGroup
from sansmcp.testing import World
from sansmcp_core import LazySupervisor, Supervised, ToolRefusedError, requests
from sansmcp_core.hosting.lazy_start import LazySupervision
from sansmcp_core.protocol.retry import is_final
from sansmcp_core.testing import ScriptedServer
from tests.core.test_lazy_start import Run, warmed
from tests.properties.machines import PAUSES, machine_for
from tests.properties.support import examples
from tests.properties.trial import Trial

IDLE = 3


class LazyTrial(Trial):
    """A `Trial` whose server is stopped after a few idle seconds. Every invariant of trial.py holds for it too."""

    def __init__(self, name, **setup):
        self.latest = None
        super().__init__(name, **setup)
        self.supervisor = LazySupervisor(idle_seconds=IDLE)
        self.supervision = self.submit(self.supervisor.run())
        self.calls.append(self.supervision)

    def supervise(self, how, *arguments):
        self.calls.append(self.submit(getattr(self.supervisor, how)(*arguments)))
        return self.calls[-1]

    def cancel_one(self, index):
        super().cancel_one(index, spare=self.supervision)

    def call_tool(self, *arguments):
        """Its tool may be new, or now be a task, which would rightly be refused as changed."""
        self.session._accounts.current.runners.totals.unconfirmed_tools.clear()
        return super().call_tool(*arguments)

    def is_lasting(self, call):
        return call is self.supervision or super().is_lasting(call)

    def _note(self, event):
        if isinstance(event, Supervised):
            if event.state == "idle":
                waiting = [call for call in self.calls if not call.done and call.request.method]
                assert not waiting, "the server was stopped under a call"
                assert event.tools == self.latest.tools, "stopping changed the tools"
            self.latest = event
        super()._note(event)

    def check_idle(self):
        assert not self.supervision.done, f"the supervision ended: {self.supervision.error}"
        if self.latest.error is not None and is_final(self.latest.error):
            self.run(self.supervise("refresh"))
        for call in self.calls:
            if call is not self.supervision:
                self.cancel(call)
        self.advance(60)
        assert self.latest.state == "idle", f"an unused server was left {self.latest.state}"
        assert not self.channels, "an idle server has a channel"
        start = len(self.log)
        self.advance(1000)
        assert len(self.log) == start, "something happened to an idle server"
        self.server.tools["grown"] = ()
        self.run(self.supervise("refresh"))
        assert [tool.name for tool in self.latest.tools] == [*self.server.tools], "the tools are out of date"


@cache
def lazy_machine(name):
    class LazySchedules(machine_for(name)):
        def build(self, **setup):
            return LazyTrial(name, **setup)

        @rule(move=st.sampled_from([("follow", "resources"), ("refresh",), ("catch_up",)]), pause=PAUSES)
        def supervise(self, move, pause):
            self.move("supervise", *move, pause=pause)

        @rule(late=st.sampled_from([-0.002, 0, 0.001, 0.003, 0.5]))
        def wait_until_about_to_stop(self, late):
            self.move("advance", IDLE + late)

    return LazySchedules


@pytest.mark.parametrize("name", ["stdio", "http", "sse"])
def test_an_unused_server_stops_and_every_call_still_ends_as_promised(name):
    run_state_machine_as_test(lazy_machine(name), settings=examples(40, stateful_step_count=8))


TOOLS = st.sampled_from("ab")
MOVES = st.lists(
    st.tuples(st.sampled_from(["call", "call", "upgrade", "new run", "wait", "wait"]), TOOLS, PAUSES), max_size=12
)
SETUPS = st.tuples(st.sampled_from(["2025-11-25", "2026-07-28"]), st.sampled_from(["stdio", "http"]))


def play_upgrades(setup, moves):
    """The server is upgraded only while it is idle. The host calls by name, and looks at the tools when refused."""
    (revision, transport), versions = setup, {"a": 0, "b": 0}

    def definitions():
        return {name: {"description": str(version)} for name, version in versions.items()}

    def server():
        tools = {name: lambda name=name, **_: str(versions[name]) for name in versions}
        return ScriptedServer(revision, tools=tools, definitions=definitions())

    def offered():
        return {tool.name: tool.description for tool in run.latest.tools}

    run = Run(store := warmed(server(), transport), server(), transport, idle=IDLE)
    known = offered()
    for number, (move, name, pause) in enumerate(moves):
        if move == "call":
            try:
                ran = run.call(requests.call_tool(name, {"number": number})).text
                assert ran == known[name], "a call ran against a definition that its caller never saw"
            except ToolRefusedError:
                assert known[name] != str(versions[name]), "a tool that had not changed was refused"
                run.call(run.supervisor.catch_up())
                known[name] = offered()[name]
                assert known[name] == str(versions[name]), "the new definition is not on offer"
        elif move == "upgrade" and run.latest.state == "idle":
            versions[name] += 1
            run.server.definitions = definitions()
        elif move == "new run":
            run.finish()
            run = Run(store, server(), transport, idle=IDLE)
            known = offered()
            assert (run.latest.state, run.starts) == ("idle", 0), "a server with a catalogue was started"
        run.advance(pause)
    run.finish()


@examples(100)
@given(SETUPS, MOVES)
def test_no_call_runs_against_a_tool_that_changed_while_its_server_was_idle(setup, moves):
    play_upgrades(setup, moves)


def test_trusting_the_stored_catalogue_is_caught(monkeypatch):
    monkeypatch.setattr(LazySupervision, "_become_idle", lambda self, tools: self._become("idle", None, tools))
    with pytest.raises(AssertionError, match="never saw"):
        play_upgrades(("2026-07-28", "stdio"), [("upgrade", "a", 0), ("call", "a", 0)])


FILES = st.lists(st.dictionaries(st.sampled_from("abc"), st.integers(0, 1)), min_size=1, max_size=5)


@examples(30)
@given(FILES, st.sampled_from([0, 10]))
def test_after_any_reloads_a_group_has_the_last_servers_and_restarted_only_the_changed(files, wait_seconds):
    worlds = {(name, n): World(ScriptedServer(tools={f"v{n}": ()}, startup=1)) for name in "abc" for n in range(2)}
    starts, before, clock = dict.fromkeys(worlds, 0), {}, worlds["a", 0]
    with SyncClientGroup(reactor=clock.reactor, wait_seconds=wait_seconds) as group:
        for file in files:
            group.reload({name: worlds[name, n] for name, n in file.items()})
            for each in file.items() - before.items():
                starts[each] += 1
            before = file
            assert list(group.servers) == list(file)
        for name, n in before.items():
            assert not group.call_tool(f"{name}__v{n}").is_error
        assert [tool.name for tool in group.tools] == [f"{name}__v{n}" for name, n in before.items()]
        assert {each for each, world in worlds.items() if world.channels} == set(before.items())
    assert {each: len(world.server.conversations) for each, world in worlds.items()} == starts
    for world in worlds.values():
        world.check()
