"""What a new sign-in, or a sign-out in another process, does to a session, its calls and a supervision."""

import pytest

from sansmcp_core import AuthError, LazySupervisor, Notified, Supervised, Supervisor, requests
from sansmcp_core.oauth import forget_tokens
from sansmcp_core.testing import steps
from tests.oauth.hosted import ECHO, URL, Hosted, Program, header

LEGACY, MODERN = "2025-11-25", "2026-07-28"
BOTH_ERAS = pytest.mark.parametrize("revision", [LEGACY, MODERN])


def tokens_by_session(program):
    found = {}
    for request in program.requests:
        if session := header(request, "mcp-session-id"):
            found.setdefault(session, set()).add(header(request, "authorization"))
    return list(found.values())


@pytest.mark.parametrize("transport", ["http", "exchanges"])
@pytest.mark.parametrize("reason", ["more scope", "revoked"])
def test_the_call_that_led_to_a_sign_in_begins_again_in_a_new_session(transport, reason):
    program = Program(hosted := Hosted(), transport=transport, revision=LEGACY).echo()
    if reason == "revoked":
        hosted.access.clear(), hosted.refresh.clear()
    else:
        hosted.required = {"write"}
    program.echo().finish()
    assert len(hosted.sign_ins) == len(program.server.ran) == 2
    assert [len(tokens) for tokens in tokens_by_session(program)] == [1, 1]


def test_a_machine_that_gets_a_new_token_is_the_same_account():
    hosted = Hosted()
    settings = {"grant": "client_credentials", "client_id": "given", "client_secret": hosted.clients["given"]}
    program = Program(hosted, revision=LEGACY, **settings).echo()
    hosted.access.clear()
    assert [len(tokens) for tokens in tokens_by_session(program.echo())] == [2]


@BOTH_ERAS
def test_a_call_that_is_refused_does_not_take_up_a_sign_in_that_it_did_not_ask_for(revision):
    first = Program(hosted := Hosted(), revision=revision).echo()
    hosted.access.clear(), hosted.refresh.clear()
    Program(hosted, first.store).echo()
    first.fails("account has changed")
    assert len(first.server.ran) == 1
    first.echo().finish()


@BOTH_ERAS
def test_a_task_is_not_polled_as_the_next_account(revision):
    program = Program(hosted := Hosted(), transport="http", revision=revision)
    program.server.tools = {"slow": [steps.Task(poll_seconds=5), steps.Delay(60), steps.Reply("done")]}
    call = program.submit(requests.call_tool("slow"))
    program.advance(20)
    assert not call.done and b"tasks/get" in program.requests[-1].body
    forget_tokens(URL)(program.store)
    Program(hosted, program.store).echo()
    sent = len(program.requests)
    program.advance(100)
    assert isinstance(call.error, AuthError) and call.error.may_have_run and len(program.requests) == sent
    program.finish()


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_client_that_only_listens_hears_of_a_sign_out(transport):
    program = Program(Hosted(), transport=transport, revision=LEGACY).echo()
    listening = program.submit(requests.listen(tools_list_changed=True))
    program.advance(5)
    forget_tokens(URL)(program.store)
    sent = len(program.requests)
    program.server.notify("notifications/tools/list_changed")
    program.advance(5)
    assert isinstance(listening.error, AuthError) and len(program.requests) == sent
    assert not [event for event in program.events if isinstance(event, Notified)]
    program.finish()


def test_events_that_wait_for_a_look_at_the_store_all_come_in_order():
    program = Program(Hosted(), transport="http", revision=LEGACY).echo()
    program.advance(5)
    program.leave_open("oauth-load")
    for name in "tools", "prompts":
        program.server.notify(f"notifications/{name}/list_changed")
        program.advance(1)
    program.answer_now()
    program.advance(1)
    told = [event.notification.method for event in program.events if isinstance(event, Notified)]
    assert told == ["notifications/tools/list_changed", "notifications/prompts/list_changed"]


def test_a_call_that_waits_for_a_slow_store_does_not_begin_as_one_who_signed_in_meanwhile():
    program = Program(hosted := Hosted()).echo()
    program.advance(5)
    program.leave_open("oauth-load")
    call = program.submit(ECHO)
    program.advance(1)
    hosted.time += 10
    forget_tokens(URL)(program.store)
    Program(hosted, program.store).echo()
    program.answer_now()
    program.advance(1)
    assert "account has changed" in str(call.error) and len(program.server.ran) == 1
    program.echo().finish()


@BOTH_ERAS
def test_a_supervision_drops_its_lists_and_makes_them_anew(revision):
    program = Program(hosted := Hosted(), transport="http", revision=revision)
    supervisor = Supervisor()
    supervision = program.submit(supervisor.run())
    program.call(supervisor.follow("prompts"))
    forget_tokens(URL)(program.store)
    Program(hosted, program.store).echo()
    program.server.tools = {**program.server.tools, "theirs": ()}
    program.advance(1)
    seen = len(program.events)
    program.call(ECHO), program.call(supervisor.catch_up())
    lists = [[tool.name for tool in each.tools] for each in program.events[seen:] if isinstance(each, Supervised)]
    assert lists[0] == [] and lists[-1] == ["echo", "theirs"] and not supervision.done
    program.finish()


@BOTH_ERAS
def test_a_stored_catalogue_is_offered_only_to_the_sign_in_that_it_was_listed_for(revision):
    hosted, tokens, catalogues = Hosted(), {}, {}

    def begin():
        program = Program(hosted, tokens, transport="http", revision=revision)
        program.replies["catalogue-load"] = lambda question: catalogues.get(question.params, False)
        program.replies["catalogue-save"] = lambda question: catalogues.update([question.params]) or True
        supervisor = LazySupervisor("entry")
        program.submit(supervisor.run()), program.call(supervisor.catch_up())
        program.advance(100)
        state = [each for each in program.events if isinstance(each, Supervised)][-1].state
        was_contacted = bool(program.requests)
        program.echo().finish()
        return state, was_contacted

    assert [begin(), begin()] == [("ready", True), ("idle", False)]
    forget_tokens(URL)(tokens)
    assert [begin(), begin()] == [("ready", True), ("idle", False)]
    assert len(catalogues) == len(hosted.sign_ins) == 2


@BOTH_ERAS
def test_a_supervision_outlasts_a_sign_in_of_its_own(revision):
    program = Program(hosted := Hosted(), transport="http", revision=revision)
    supervisor = Supervisor()
    program.submit(supervisor.run()), program.call(supervisor.follow("prompts"))
    hosted.access.clear(), hosted.refresh.clear()
    program.call(supervisor.refresh())
    last = [each for each in program.events if isinstance(each, Supervised)][-1]
    assert (last.state, len(last.tools), len(hosted.sign_ins)) == ("ready", 1, 2)
    program.finish()
