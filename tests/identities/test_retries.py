"""Which failures are tried again, when, and for how long."""

from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from sansmcp import CallbackClient, HttpError, MCPError, Retry, UsageError
from sansmcp_core import Config, requests
from sansmcp_core.testing import ScriptedServer, World, faults, steps
from tests.identities.hosted import URL, Hosted


def failing(*mishaps, retry=Retry(), **options):  # noqa: B008
    server = Hosted()
    client = CallbackClient(URL, reactor=server, retry=retry, validate_tool_results=False, **options)
    server.wait(client.connect())
    server.requests.clear()
    server.times.clear()
    server.faults.extend(mishaps)
    return server, client


@pytest.mark.parametrize("mishap", [429, 503, "cut after", 401])
@pytest.mark.parametrize("kind", ["tool", "idempotent tool", "resource"])
def test_only_what_did_not_run_or_is_safe_is_sent_again(mishap, kind):
    server, client = failing(mishap)
    call = client.read_resource("private:a") if kind == "resource" else client.call_tool("t", idempotent=kind != "tool")
    server.advance(60)
    again = mishap != 401 and kind != "tool"
    assert (len(server.requests), call.exception() is None) == (1 + again, again)


def test_it_is_off_until_switched_on():
    server, client = failing(429, retry=None)
    with pytest.raises(HttpError):
        server.wait(client.call_tool("work", idempotent=True))


def test_retry_after_is_heeded_and_the_attempts_are_counted():
    server, client = failing(429, 429, 429)
    with pytest.raises(HttpError, match="429"):
        server.wait(client.call_tool("work", idempotent=True))
    first, second = (later - earlier for earlier, later in pairwise(server.times))
    assert 2 <= first < 2.3 and 2 <= second < 2.6


def test_a_wait_that_would_pass_the_deadline_is_not_begun():
    server, client = failing(429, 429, retry=Retry(attempts=9), read_timeout_seconds=3)
    with pytest.raises(HttpError) as raised:
        server.wait(client.call_tool("work", idempotent=True))
    assert raised.value.retry_after_seconds == 2 and len(server.requests) == 2 and server.time < 3


@pytest.mark.parametrize(("chance", "waited"), [(0, 0.5 + 1 + 1.5), (1, 1 + 2 + 3)])
def test_the_back_off_doubles_up_to_its_limit_with_the_jitter_given(chance, waited):
    retry = Retry(attempts=4, first_wait=1, longest_wait=3)
    config = Config(mode="2026-07-28", retry=retry, random=lambda: chance)
    world = World(transport="http", config=config, faults=faults.Refuse(100))
    with pytest.raises(MCPError, match="not sent"):
        world.call(requests.call_tool("echo"))
    assert world.now == pytest.approx(waited, abs=0.05)


@pytest.mark.parametrize("entering", [False, True])
def test_a_server_that_is_not_up_yet_is_waited_for(entering):
    world = World(transport="http", config=Config(retry=Retry(), random=lambda: 1), faults=faults.Refuse(1))
    call = world.session.connect(0) if entering else world.submit(requests.call_tool("echo"))
    world.run(call)
    assert call.error is None


@pytest.mark.parametrize(
    "make", [lambda: Retry(attempts=0), lambda: Retry(first_wait=0), lambda: Config(retry=Retry())]
)
def test_a_bad_policy_is_refused(make):
    with pytest.raises(UsageError):
        make()


MISHAPS = st.sampled_from(
    [
        faults.Cut(),
        faults.Kill(),
        faults.Refuse(1),
        faults.Expire(),
        faults.Hang(8),
        faults.Wait(0.003),
        faults.Wait(0.5),
    ]
)


@given(
    transport=st.sampled_from(World.TRANSPORTS),
    revision=st.sampled_from(["2025-11-25", "2026-07-28"]),
    schedule=st.lists(MISHAPS, max_size=8),
    random=st.randoms(use_true_random=False),
)
def test_whatever_fails_no_tool_runs_twice_and_each_call_ends_in_time(transport, revision, schedule, random):
    server = ScriptedServer(*["2024-11-05" if transport == "sse" else revision], tools={"slow": steps.Delay(0.2)})
    config = Config(retry=Retry(attempts=50), random=random.random, read_timeout_seconds=5, validate_tool_results=False)
    world = World(server, transport, config=config, faults=schedule)
    calls = [world.submit(requests.call_tool("slow", {"n": n})) for n in range(3)]
    world.run()
    assert world.now <= 5.01
    world.advance(60)
    for n, call in enumerate(calls):
        runs = sum(each.arguments == {"n": n} for each in server.ran)
        assert runs == 1 if call.error is None else runs <= call.error.may_have_run
    world.close()
    assert world.session.deadline is None
