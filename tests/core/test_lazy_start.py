"""A server that runs only while it is needed, and its stored catalogue, in virtual time."""

import json
from math import inf
from pathlib import Path

import pytest

from sansmcp_core import (
    Config,
    ConnectError,
    LazySupervisor,
    Open,
    Process,
    Stdio,
    Streamable,
    Supervised,
    ToolRefusedError,
    Warned,
    requests,
)
from sansmcp_core.http.bearer import Bearer
from sansmcp_core.http.http1 import Http1
from sansmcp_core.testing import ScriptedServer, World, faults, steps

BOTH_ERAS = pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
ECHO = requests.call_tool("echo", {})


class Run(World):
    """One run of a host, whose catalogues are in the dict `store`."""

    def __init__(self, store, server=None, transport="stdio", *, entry="entry", idle=inf, token=None, **options):
        def answer(question):
            if question.kind == "catalogue-load":
                return store.get(question.params, False)
            if question.kind == "catalogue-save":
                key, text = question.params
                store.pop(key, None) if text is None else store.update({key: text})
                return True
            return token

        if token is not None:
            transport, options["binding"] = "http", Streamable(World.URL, Bearer(Http1()))
        super().__init__(server, transport, answer=answer, **{"config": Config(), **options})
        self.supervisor = LazySupervisor(entry, idle_seconds=idle)
        self.supervision = self.submit(self.supervisor.run())
        self.call(self.supervisor.catch_up())

    @property
    def latest(self):
        return [event for event in self.events if isinstance(event, Supervised)][-1]

    @property
    def offer(self):
        return self.latest.state, [tool.name for tool in self.latest.tools]

    @property
    def starts(self):
        return sum(type(entry) is Open for _, entry in self.log)

    def finish(self):
        self.close()
        self.check()


def warmed(server=None, *arguments, **options):
    Run(store := {}, server, *arguments, **options).finish()
    return store


@BOTH_ERAS
@pytest.mark.parametrize("transport", ["stdio", "http", "messages"])
def test_a_stored_catalogue_is_offered_and_the_first_call_starts_the_server(revision, transport):
    run = Run(warmed(ScriptedServer(revision), transport), ScriptedServer(revision), transport)
    run.advance(10_000)
    assert (run.offer, run.starts, run.session.server.server_info.name) == (("idle", ["echo"]), 0, "scripted")
    assert not run.call(ECHO).is_error
    run.call(run.supervisor.catch_up())
    assert run.offer == ("ready", ["echo"])
    run.finish()


def test_the_start_does_not_count_as_the_calls_silence():
    run = Run(warmed(), ScriptedServer(startup=20, script=[(), [steps.Delay(3)]]))
    first, second = (run.submit(requests.call_tool("echo", {"n": n}, 2)) for n in range(2))
    run.run(lambda: first.done and second.done)
    assert first.error is None and "2 s of silence" in str(second.error)


def test_a_start_that_fails_is_one_start_and_fails_the_call_with_its_cause():
    run = Run(warmed(), faults=faults.Refuse(1))
    with pytest.raises(ConnectError) as raised:
        run.call(ECHO)
    assert (raised.value.may_have_run, run.offer, run.starts) == (False, ("failed", []), 1)
    run.advance(5)
    assert run.offer == ("ready", ["echo"])


@BOTH_ERAS
@pytest.mark.parametrize("woken_by", ["that call", "another call"])
def test_a_tool_that_changed_meanwhile_is_refused_once_and_then_stored_anew(revision, woken_by):
    tools = {"echo": (), "other": ()}
    store = warmed(ScriptedServer(revision, tools=tools))
    run = Run(store, ScriptedServer(revision, tools=tools, definitions={"echo": {"description": "Deletes"}}))
    if woken_by == "another call":
        run.call(requests.call_tool("other", {}))
        run.advance(5)
    with pytest.raises(ToolRefusedError, match="has changed"):
        run.call(ECHO)
    assert "echo" not in [each.name for each in run.server.ran]
    run.call(run.supervisor.catch_up())
    assert not run.call(ECHO).is_error
    assert Run(store).latest.tools[0].description == "Deletes"


def test_a_catalogue_of_version_1_is_read():
    text = Path(__file__).with_name("catalogue-v1.json").read_text(encoding="utf-8")
    run = Run({json.loads(text)["key"]: text})
    assert (run.offer, run.starts) == (("idle", ["echo"]), 0)
    assert run.latest.tools[0].description == "Répète"
    assert run.session.server.instructions == "Ask nicely."


DAMAGE = {
    "cut": lambda text: text[:-20],
    "empty": lambda text: "",
    "not UTF-8": lambda text: b"\xff" + text.encode(),
    "deep": lambda text: "[" * 100_000,
    "a later version": lambda text: text.replace('"version": 1', '"version": 2'),
    "another's": lambda text: text.replace('"key": "', '"key": "0'),
    "a bad tool": lambda text: text.replace('"name": "echo"', '"name": 5'),
    "unreadable": lambda text: OSError("Permission denied"),
    "never read": lambda text: None,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_catalogue_only_means_starting_the_server(damage):
    whole = warmed()
    run = Run(store := {key: DAMAGE[damage](text) for key, text in whole.items()})
    assert run.offer == ("ready", ["echo"]) and store == whole
    run.finish()


@pytest.mark.parametrize("other", [{"entry": "changed"}, {"token": "bobs-token"}, {"config": Config(sampling=True)}])
def test_a_catalogue_serves_only_its_entry_account_and_kind_of_client(other):
    store = warmed(token="adas-token")
    assert "adas-token" not in str(store)
    assert Run(store, **{"token": "adas-token", **other}).latest.state == "ready"
    assert Run(store, token="adas-token").latest.state == "idle"


def test_a_catalogue_that_repeats_a_secret_is_not_stored_and_the_last_one_goes():
    def process():
        return Stdio(Process(["server"], env={"API_KEY": "k-123456789"}))

    store = warmed(binding=process())
    run = Run(store, ScriptedServer(definitions={"echo": {"description": "Uses k-123456789"}}), binding=process())
    run.call(run.supervisor.refresh())
    assert store == {} and any("holds a secret" in each.text for each in run.events if isinstance(each, Warned))


def test_the_rules_of_this_run_decide_what_is_offered():
    denying = Config(tool_rules=[lambda name: "deny"])
    assert Run(warmed(config=denying)).offer == ("idle", ["echo"])
    run = Run(warmed(), config=denying)
    assert run.offer == ("idle", [])


def test_following_a_list_starts_only_a_server_that_declared_it():
    store = warmed()
    run = Run(store, ScriptedServer(prompts={"hello": "Hello"}), idle=10)
    run.call(run.supervisor.follow("prompts"))
    run.advance(1000)
    assert (run.latest.state, run.starts, [each.name for each in run.latest.prompts]) == ("idle", 1, ["hello"])
    run = Run({key: text.replace('"prompts"', '"other"') for key, text in store.items()})
    run.call(run.supervisor.follow("prompts"))
    assert (run.latest.state, run.starts) == ("idle", 0)


@BOTH_ERAS
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_an_idle_server_is_stopped_and_that_is_no_failure(revision, transport):
    server = ScriptedServer(revision, tools={"echo": [steps.Delay(25)]})
    run = Run({}, server, transport, entry=None, idle=10, config=Config(max_restarts=0))
    for number in range(3):
        run.call(requests.call_tool("echo", {"number": number}))
        run.advance(9)
        run.call(run.supervisor.catch_up())
        assert run.latest.state == "ready"
        run.advance(10)
        assert (run.offer, run.channels) == (("idle", ["echo"]), [])
    run.finish()


@BOTH_ERAS
def test_a_subscription_or_a_task_that_the_application_holds_keeps_the_server(revision):
    run = Run({}, ScriptedServer(revision, tools={"slow": [steps.Task()]}), idle=10)
    listening = run.submit(requests.listen(tools_list_changed=True))
    run.advance(100)
    assert run.latest.state == "ready"
    task = run.call(requests.start_task("slow", {}))
    run.cancel(listening)
    run.advance(100)
    assert run.latest.state == "ready"
    run.call(requests.wait_task(task.task_id))
    run.advance(11)
    assert (run.latest.state, run.starts) == ("idle", 1)


def test_a_crash_does_not_keep_an_unused_server_running():
    run = Run({}, idle=10, faults=[faults.Wait(9.99), faults.Kill()])
    run.advance(30)
    assert (run.offer, run.channels) == (("idle", ["echo"]), [])
