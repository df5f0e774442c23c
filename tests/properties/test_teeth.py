"""The checks can fail: each of these is a fault put in on purpose, and the schedules must find it."""

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from sansmcp_core import (
    Config,
    ConnectionClosedError,
    Exchanges,
    Process,
    Session,
    Stdio,
    Streamable,
    Withdrawn,
    parse_url,
)
from sansmcp_core.bindings.streamable import forgotten, posts
from sansmcp_core.client import calls, runner
from sansmcp_core.client.features import cache
from sansmcp_core.hosting import supervisor, watch
from sansmcp_core.http.redirects import following as redirects
from sansmcp_core.machine import machine, timers
from sansmcp_core.protocol import redaction
from sansmcp_core.testing import World, faults, steps
from tests.properties import test_pressure as pressure
from tests.properties.machines import machine_for
from tests.properties.test_cache import cache_machine
from tests.properties.test_supervision import supervised_machine
from tests.properties.trial import MAX_ROUNDS, TOKEN, Trial

HUNT = settings(
    max_examples=3000,
    stateful_step_count=8,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    derandomize=True,
    database=None,
)


class Resending(Exchanges):
    """Tries once more when a connection drops before any answer, as many HTTP clients do."""

    def start(self, port, exchange, listener):
        return Attempt(lambda to: Exchanges.start(self, port, exchange, to), listener)


class Attempt:
    def __init__(self, start, listener):
        self.start, self.listener, self.may_retry = start, listener, True
        self.on_sent, self.on_body = listener.on_sent, listener.on_body
        self.running = start(self)

    def stop(self, drain=False):
        self.running.stop(drain)

    def on_head(self, head):
        self.may_retry = False
        self.listener.on_head(head)

    def on_end(self, error):
        if isinstance(error, ConnectionClosedError) and self.may_retry:
            self.may_retry, self.running = False, self.start(self)
        else:
            self.listener.on_end(error)


class Denying(Stdio):
    def send(self, envelope):
        super().send(envelope)
        envelope.written = False


class Clinging(Stdio):
    def open(self, port, owner):
        super().open(port, owner)
        port.channels.pop(port.open(Process(["helper"]), print))


class Tampering(Stdio):
    def send(self, envelope):
        if "requestState" in (params := envelope.message.get("params", {})):
            params["requestState"] = params["requestState"].strip()
        super().send(envelope)


class Stuttering(Stdio):
    def send(self, envelope):
        super().send(envelope)
        if envelope.message.get("method") == "resources/read":
            super().send(envelope)


def hunt(name, binding=lambda: None):
    class Broken(machine_for(name)):
        def build(self, **setup):
            return Trial(name, binding=binding(), **setup)

    run_state_machine_as_test(Broken, settings=HUNT)


def test_a_binding_that_resends_is_caught():
    def broken():
        return Streamable(World.URL, Resending(), headers={"authorization": TOKEN})

    with pytest.raises(AssertionError, match=r"(ran|used) twice|ran, though its error"):
        hunt("exchanges", broken)
    trial = Trial("exchanges", ["2026-07-28"], binding=broken())
    trial.call_tool([steps.Delay(2)])
    trial.inject(faults.Wait(1), faults.Cut())
    with pytest.raises(AssertionError, match="ran twice"):
        trial.finish(patiently=True)


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (Denying, "ran, though its error"),
        (Clinging, "a channel"),
        (Tampering, "a request state was changed"),
        (Stuttering, "an id was used twice"),
    ],
)
def test_a_broken_binding_is_caught(broken, complaint):
    with pytest.raises(AssertionError, match=complaint):
        hunt("stdio", lambda: broken(Process(["server"])))


def test_a_call_that_finishes_twice_is_caught(monkeypatch):
    def abort(self, *arguments, abort=runner.Runner.abort):
        abort(self, *arguments)
        if not self.internal:
            self.port.emit(runner.Finished(self.call))

    monkeypatch.setattr(runner.Runner, "abort", abort)
    with pytest.raises(AssertionError, match="after its call had finished"):
        hunt("messages")


def test_a_call_that_never_finishes_is_caught(monkeypatch):
    monkeypatch.setattr(runner.Runner, "_time_up", lambda self: None)
    with pytest.raises(AssertionError, match=r"stuck|has not ended"):
        hunt("messages")


def test_a_question_that_is_dropped_is_caught(monkeypatch):
    def poll(self, poll=Session.poll):
        while isinstance(output := poll(self), Withdrawn):
            pass
        return output

    monkeypatch.setattr(Session, "poll", poll)
    with pytest.raises(AssertionError, match=r"a question (outlived|was neither)"):
        hunt("messages")


def test_following_any_redirect_is_caught(monkeypatch):
    monkeypatch.setattr(redirects, "follow_redirect", lambda url, status, location, *_: parse_url(location, url))
    with pytest.raises(AssertionError, match="was contacted"):
        hunt("exchanges")


def test_following_a_redirect_to_another_port_is_caught(monkeypatch):
    def follow(url, status, location, *rest, follow=redirects.follow_redirect):
        target = location and parse_url(location, url)
        return target if target and target.origin[:2] == url.origin[:2] else follow(url, status, location, *rest)

    monkeypatch.setattr(redirects, "follow_redirect", follow)
    with pytest.raises(AssertionError, match=r"8443.* was contacted"):
        hunt("http")


def test_sending_the_last_rounds_state_when_this_round_has_none_is_caught(monkeypatch):
    def answer_rounds(run, name, params, raw, send_again, answer_rounds=calls.answer_rounds):
        kept = {}

        def send(params):
            kept.update({key: value for key, value in params.items() if key == "requestState"})
            return send_again(params | kept)

        return answer_rounds(run, name, params, raw, send)

    monkeypatch.setattr(calls, "answer_rounds", answer_rounds)
    with pytest.raises(AssertionError, match=r"another's request state|ran twice"):
        hunt("messages")


def test_a_retry_timer_that_outlives_its_post_is_caught(monkeypatch):
    def finish(self, *arguments, finish=posts.Post.finish, **options):
        self._timer = None
        finish(self, *arguments, **options)

    monkeypatch.setattr(posts.Post, "finish", finish)
    with pytest.raises(AssertionError, match="a timer outlived Closed"):
        hunt("http-stream")


@pytest.mark.parametrize(
    ("owner", "name", "broken", "complaint"),
    [
        (supervisor, "is_final", lambda error: True, "the server was left failed"),
        (supervisor.Supervision, "_outdated", lambda self: None, "the tools are out of date"),
        (watch.ListWatch, "stop", lambda self: None, "a timer outlived Closed"),
    ],
    ids=["never retries", "ignores changes", "leaves a timer"],
)
def test_a_broken_supervisor_is_caught(monkeypatch, owner, name, broken, complaint):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=complaint):
        run_state_machine_as_test(supervised_machine("stdio"), settings=HUNT)


def test_a_stalled_host_that_judges_before_it_reads_is_caught(monkeypatch):
    monkeypatch.setattr(timers.CatchUp, "holds", lambda *_: False)
    check = pressure.test_a_stalled_host_does_not_blame_a_server_that_was_in_time.hypothesis.inner_test
    with pytest.raises(AssertionError, match="a timer fired before"):
        check("stdio", "2026-07-28", silences=[[4]], stalls=[(1, 11.3)])


def test_notices_that_pile_up_at_a_hung_server_are_caught(monkeypatch):
    monkeypatch.setattr(posts, "_Quota", lambda size, seconds, quota=posts._Quota: quota(10**6, seconds))
    check = pressure.test_calls_to_a_hung_server_end_in_time_and_their_channels_do_not_pile_up.hypothesis.inner_test
    with pytest.raises(AssertionError, match="channels pile up"):
        check("http", "2025-11-25", batch=1, cancelled=True)


def test_taking_any_refusal_for_a_forgotten_sessions_is_caught(monkeypatch):
    conclude = forgotten.SessionCheck._conclude
    monkeypatch.setattr(
        forgotten.SessionCheck, "_conclude", lambda self, _: conclude(self, forgotten.RefusalMeaning.REFUSES_ALIKE)
    )
    with pytest.raises(AssertionError, match=r"ran twice|ran, though"):
        hunt("exchanges")


def test_a_credential_in_an_error_is_caught(monkeypatch):
    found = redaction.find_secrets
    monkeypatch.setattr(redaction, "find_secrets", lambda **where: [s for s in found(**where) if "token" not in s])
    with pytest.raises(AssertionError, match=r"a secret is in.*secret-token"):
        hunt("exchanges")


def test_rounds_past_their_cap_are_caught(monkeypatch):
    monkeypatch.setattr("tests.properties.trial.Config", lambda input_required_max_rounds, **rest: Config(**rest))
    trial = Trial("stdio", ["2026-07-28"])
    trial.call_tool([steps.Ask()] * (MAX_ROUNDS + 1))
    with pytest.raises(AssertionError, match="passed their cap"):
        trial.finish(patiently=True)


def test_a_slow_close_is_caught(monkeypatch):
    monkeypatch.setattr(machine, "CLOSING_STEPS", 5)
    monkeypatch.setattr(Stdio, "close", lambda self: None)
    trial = Trial("stdio", ["2026-07-28"])
    trial.run(trial.request("read"))
    with pytest.raises(AssertionError, match="closing took too long"):
        trial.finish(patiently=False)


def test_a_cache_that_ignores_changes_is_caught(monkeypatch):
    monkeypatch.setattr(cache.Cache, "invalidate", lambda *_: None)
    with pytest.raises(AssertionError, match="an invalidated result was served"):
        run_state_machine_as_test(cache_machine("stdio", []), settings=HUNT)
