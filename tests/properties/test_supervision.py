"""Under any schedule, a supervised server comes back by itself, and what is known of its tools is current."""

from functools import cache

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import rule, run_state_machine_as_test

from sansmcp_core import Supervised, Supervisor
from sansmcp_core.protocol.retry import is_final
from tests.properties.machines import PAUSES, machine_for
from tests.properties.support import examples
from tests.properties.trial import Trial


class SupervisedTrial(Trial):
    """A `Trial` whose session is a group's member. Every invariant of trial.py holds for it too."""

    def __init__(self, name, **setup):
        self.latest = None
        self.scripted_listen = False
        self.following = None
        super().__init__(name, **setup)
        self.supervisor = Supervisor()
        self.supervision = self.submit(self.supervisor.run())
        self.calls.append(self.supervision)

    # Moves

    def script(self, method, behaviour):
        super().script(method, behaviour)
        self.scripted_listen |= method == "subscriptions/listen"

    def grow(self):
        self.server.tools[f"grown{len(self.server.tools)}"] = ()
        self.server.notify("notifications/tools/list_changed")
        if self.following is not None:
            self.server.resources[f"grown:/{len(self.server.resources)}"] = ""
            self.server.notify("notifications/resources/list_changed")

    def follow(self):
        self.following = self.submit(self.supervisor.follow("resources"))
        self.calls.append(self.following)

    def wait(self, how):
        self.calls.append(self.submit(getattr(self.supervisor, how)()))
        return self.calls[-1]

    def cancel_one(self, index):
        super().cancel_one(index, spare=self.supervision)

    # Checks

    def is_lasting(self, call):
        return call is self.supervision or super().is_lasting(call)

    def _note(self, event):
        if isinstance(event, Supervised):
            assert (event.error is None) == (event.state == "ready"), "a state and its error disagree"
            assert not (event.state == "failed" and event.tools), "a failed server offers tools"
            if event.state == "reconnecting":
                assert (self.latest.state, self.latest.tools) == ("ready", event.tools), "a restart lost the tools"
            self.latest = event
        super()._note(event)

    def check_idle(self):
        """Nobody has made a call since the faults ended."""
        assert not self.supervision.done, f"the supervision ended: {self.supervision.error}"
        if self.latest.error is not None and is_final(self.latest.error):
            self.run(self.wait("refresh"))
        assert self.latest.state == "ready", f"the server was left {self.latest.state}: {self.latest.error}"
        self.advance(5)
        self.grow()
        if self.scripted_listen or self.was_refused:  # a subscription that is refused is not asked for again
            self.run(self.wait("refresh"))
        self.advance(5)
        assert [tool.name for tool in self.latest.tools] == [*self.server.tools], "the tools are out of date"
        if self.following is not None:
            uris = [each.uri for each in self.latest.resources]
            assert uris == [*self.server.resources], "the resources are out of date"
        listed = self.latest
        self.advance(300)
        assert self.latest is listed, "the tools were listed for no reason"


@cache
def supervised_machine(name):
    class SupervisedSchedules(machine_for(name)):
        def build(self, **setup):
            return SupervisedTrial(name, **setup)

        @rule(move=st.sampled_from([("grow",), ("follow",), ("wait", "refresh"), ("wait", "catch_up")]), pause=PAUSES)
        def grow_or_wait(self, move, pause):
            self.move(*move, pause=pause)

    return SupervisedSchedules


@pytest.mark.parametrize("name", ["stdio", "http", "exchanges-stream", "sse"])
def test_a_supervised_server_comes_back_with_its_current_tools(name):
    run_state_machine_as_test(supervised_machine(name), settings=examples(100, stateful_step_count=8))
