"""The state machine that plays moves on a `Trial`."""

import sys
from collections import Counter
from functools import cache

from hypothesis import note, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from sansmcp_core import REVISIONS, Retry, Timeouts
from sansmcp_core.testing import strategies
from sansmcp_core.testing.faults import Cut, Expire, Redirect, Status
from sansmcp_core.testing.steps import Ask, Delay
from sansmcp_core.testing.strategies.mishaps import ELSEWHERE, mixed_faults, responses
from tests.properties.trial import HARD_CAP, OTHER_REQUESTS, TOKEN, TRANSPORT_OF, Trial

SERVERS = [
    {"revisions": ["2026-07-28"]},
    {"revisions": ["2025-11-25"]},
    *({"revisions": [revision]} for revision in REVISIONS),
    {"revisions": ["2025-11-25", "2026-07-28"]},
    {"revisions": ["2026-07-28"], "startup": 4},
    {"revisions": ["2026-07-28"], "tasks": True},
    {"revisions": ["2025-11-25"], "tasks": True},
    {"revisions": ["2026-07-28"], "mode": "2026-07-28"},
    {"revisions": ["2025-06-18"], "mode": "legacy"},
    *({"revisions": ["2025-03-26"], "probe": probe} for probe in ("ignore", "die", "die_later")),
]
CLIENTS = [
    {},
    {"prompt": False},  # questions wait for a move to answer them
    {"pool_size": 1},
    {"pool_size": 2, "prompt": False, "log_level": "debug"},
    {"max_restarts": 1, "timeouts": Timeouts(call=HARD_CAP, ping_interval=100)},
    {"strict": True},
    {"retry": Retry(), "random": lambda: 0.5},
]
SCRIPTED = [
    "tools/list",
    "resources/read",
    "subscriptions/listen",
    "resources/subscribe",
    "initialize",
    "server/discover",
]
ECHO = Status(500, body=f"Not accepted: Bearer {TOKEN}")  # a proxy that repeats the credential
TWO_ROUNDS = st.permutations([Ask(), Ask(with_state=False)])  # which chance alone would seldom bring together
INDEXES = st.integers(0, 3)
PAUSES = st.sampled_from([0, 0.001, 0.002, 0.003, 0.005, 0.01, 0.3, 1, 3, 5, 31, 301])
played = Counter()  # whole schedules, by binding


@cache
def machine_for(name):
    transport = TRANSPORT_OF.get(name, name)
    is_http = transport not in ("stdio", "messages")
    schedules = mixed_faults(transport, 2) | strategies.schedules(transport, max_faults=2)

    class Schedules(RuleBasedStateMachine):
        """Each rule is a move, and then a pause."""

        trial = None

        def build(self, **setup):
            return Trial(name, **setup)

        def move(self, method, *arguments, pause=0):
            for move in [(method, *arguments)] + [("advance", pause)] * bool(pause):
                self.moves.append(move)
                getattr(self.trial, move[0])(*move[1:])

        @initialize(server=st.sampled_from(SERVERS), client=st.sampled_from(CLIENTS), patiently=st.booleans())
        def start(self, server, client, patiently):
            self.setup, self.moves, self.patiently = {**server, **client}, [], patiently
            self.trial = self.build(**self.setup)

        @rule(
            behaviour=strategies.behaviours(),
            options=st.sampled_from([(), (), (), (2,), (None, True)]),
            faults=schedules,
            pause=PAUSES,
        )
        def call_tool(self, behaviour, options, faults, pause):
            self.move("call_tool", behaviour, *options)
            self.move("inject", *faults, pause=pause)

        @rule(behaviour=strategies.behaviours() | TWO_ROUNDS, pause=PAUSES)
        def call_tool_in_peace(self, behaviour, pause):
            self.move("call_tool", behaviour, pause=pause)

        @rule(kind=st.sampled_from(list(OTHER_REQUESTS)), pause=PAUSES)
        def request(self, kind, pause):
            self.move("request", kind, pause=pause)

        @rule(faults=schedules, echo=st.sampled_from([(), (), (), (ECHO,)]), pause=PAUSES)
        def inject(self, faults, echo, pause):
            self.move("change")
            self.move("inject", *echo, *faults, pause=pause)

        # The next three rules make moves that chance alone would take thousands of schedules to bring together.

        @precondition(lambda self: is_http)
        @rule(place=st.sampled_from(ELSEWHERE), pause=PAUSES)
        def request_and_be_redirected(self, place, pause):
            self.move("inject", Redirect(307, place))
            self.move("request", "read", pause=pause)

        @precondition(lambda self: is_http)
        @rule(pause=st.sampled_from([0.005, 0.01]))
        def call_tool_and_lose_its_stream(self, pause):
            """The next move comes while the client waits to resume the stream."""
            self.move("call_tool", [Delay(31)], pause=1)
            self.move("inject", *(Cut(channel) for channel in range(3)), pause=pause)

        @precondition(lambda self: is_http)
        @rule(response=responses(), hops=st.integers(0, 4), then=st.sampled_from([(), (Expire(),)]), pause=PAUSES)
        def call_tool_that_refuses_after_its_work(self, response, hops, then, pause):
            """Its session may end before the client has checked it."""
            self.move("call_tool", [response], pause=hops * 0.001)
            self.move("inject", *then, pause=pause)

        @rule(method=st.sampled_from(SCRIPTED), behaviour=strategies.behaviours(max_steps=1))
        def script(self, method, behaviour):
            self.move("script", method, behaviour)

        @rule(index=INDEXES, how=st.sampled_from(["cancel", "well", "cancel", "badly", "raise"]), pause=PAUSES)
        def cancel_or_answer(self, index, how, pause):
            self.move(*(("cancel_one", index) if how == "cancel" else ("answer_one", index, how)), pause=pause)

        def teardown(self):
            if self.trial is None or sys.exception() is not None:
                return
            try:
                self.move("finish", self.patiently)
                self.check()
            except Exception:
                note(self.trial.transcript(80))
                raise
            played[name] += 1

        def check(self):
            """For a subclass with more to ask of a whole run."""

    return Schedules
