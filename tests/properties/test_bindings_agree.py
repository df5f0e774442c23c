"""One script gives one outcome on every binding, however its bytes are split, and no call harms another."""

from hypothesis import given, strategies as st

from sansmcp_core import REVISIONS, Progressed
from sansmcp_core.testing import faults, steps, strategies
from tests.properties.support import examples
from tests.properties.trial import BINDINGS, Trial

# A crash or a hang-up takes with it whatever shares its channel, and that is the binding's own matter.
BEHAVIOURS = strategies.behaviours().filter(lambda behaviour: not isinstance(behaviour[-1], steps.Crash | steps.HangUp))
WITHOUT_STATUS = BEHAVIOURS.filter(lambda behaviour: not isinstance(behaviour[-1], steps.Respond))  # only HTTP has one


def outcomes(name, revision, script, sizes=()):
    trial = Trial(name, [revision])
    trial.inject(faults.Split(sizes))
    calls = [trial.call_tool(behaviour) for behaviour in script]
    trial.run()
    trial.advance(1)
    rounds = sorted((each.name, each.round, each.cancelled) for each in trial.server.ran)
    trial.finish(patiently=False)
    return [
        (
            call.result() if call.error is None else (type(call.error), call.error.code, call.error.may_have_run),
            [event.progress for event in trial.events if isinstance(event, Progressed) and event.call is call],
            [each[1:] for each in rounds if each[0] == name],
        )
        for name, call in zip(trial.tool_calls, calls, strict=True)
    ]


@examples(100, 3000)
@given(
    st.sampled_from(REVISIONS),
    st.lists(WITHOUT_STATUS, min_size=1, max_size=3),
    st.lists(st.integers(1, 200), max_size=3),
)
def test_one_script_gives_one_outcome_on_every_binding(revision, script, sizes):
    expected = outcomes("messages", revision, script)
    for name in BINDINGS[1:]:
        assert outcomes(name, revision, script, sizes) == expected, name


@examples(60, 2000)
@given(st.sampled_from(BINDINGS), st.sampled_from(REVISIONS), BEHAVIOURS, st.lists(BEHAVIOURS, min_size=1, max_size=3))
def test_a_call_ends_as_it_would_alone(name, revision, behaviour, siblings):
    assert outcomes(name, revision, [behaviour, *siblings])[0] == outcomes(name, revision, [behaviour])[0]
