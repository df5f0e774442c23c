"""Whose a stored sign-in is, and what becomes of one from version 1 of the store. There is no I/O."""

import json
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from sansmcp_core import OAuthSettings, forget_tokens, has_tokens
from tests.oauth.hosted import ECHO, SECRET, URL, Hosted, Program, form, header, records_in, signed_in
from tests.oauth.test_two_requests import BACK, App

SERVICE = {"grant": "client_credentials", "client_id": "given", "client_secret": f"{SECRET}-given"}
OWNERS = {
    "bare": {},
    "work": {"account": "work"},
    "home": {"account": "home"},
    "query a": {"url": f"{URL}?key={SECRET}-a"},
    "query b": {"url": f"{URL}?key={SECRET}-b"},
    "service": SERVICE,
    "service for books": {**SERVICE, "token_params": {"audience": "books"}},
    "another service": {**SERVICE, "client_id": "other"},
    "workload": {"grant": "jwt_bearer"},
}


@pytest.fixture
def hosted():
    return Hosted()


def token_of(program):
    return header(program.echo().requests[-1], "authorization").removeprefix("Bearer ")


def in_store(function, store, url=URL, **settings):
    return function(url, OAuthSettings(**settings))(store)


def opened(hosted, name):
    """A saved store, whose tokens the provider honours."""
    store = json.loads(Path(__file__).with_name(name).read_text("utf-8"))
    for record in records_in(store):
        client, tokens = record["client"], record["tokens"]
        hosted.clients[client["client_id"]] = client["client_secret"] or None
        hosted.access[tokens["access_token"]] = set(), tokens["expires_at"]
        hosted.refresh[tokens["refresh_token"]] = {"client_id": client["client_id"]}
    for _ in range(100):  # so that it issues none of them again
        hosted.secret("")
    return store


MOVES = st.tuples(st.sampled_from(["call", "call", "sign out", "expire"]), st.sampled_from(list(OWNERS)))


@given(st.lists(MOVES, min_size=4, max_size=14))
def test_no_owner_uses_replaces_or_removes_anothers_sign_in(moves):
    hosted, store, holders, present = Hosted(), {}, {}, set()
    hosted.clients["other"] = f"{SECRET}-given"
    for move, name in moves:
        settings = OWNERS[name]
        if move == "expire":
            hosted.time += 3600
        elif move == "sign out":
            assert in_store(forget_tokens, store, **settings) == (name in present)
            present.discard(name)
        else:
            before = len(hosted.sign_ins)
            assert holders.setdefault(token_of(Program(hosted, store, **settings)), name) == name
            assert len(hosted.sign_ins) - before == (name not in present and "grant" not in settings)
            present.add(name)
        assert {each for each in OWNERS if in_store(has_tokens, store, **OWNERS[each])} == present
    assert "key=" not in json.dumps(store) and f'{SECRET}-a"' not in json.dumps(store)


def test_tokens_for_assertions_do_not_pile_up(hosted):
    store = {}
    for run in range(10):
        Program(hosted, store, grant="jwt_bearer", account=f"run {run}").echo()
        hosted.time += 86_400
    assert len(records_in(store)) == 2


def test_only_a_fresh_service_sign_in_serves_those_who_name_no_client(hosted):
    store = signed_in(hosted, **SERVICE)
    Program(hosted, store, interactive=False).fails("needs a sign-in")
    Program(hosted, store, fresh=True, token_params={"audience": "books"}, **SERVICE).echo()  # as `login` does
    hosted.time += 3600
    Program(hosted, store, interactive=False).echo()
    assert [form(each).get("audience") for each in hosted.token_requests] == [None, "books", "books"]


def test_two_accounts_take_turns_at_the_browser_and_share_no_failure(hosted):
    work = Program(hosted, account="work")
    home = Program(hosted, work.store, account="home")
    home.turns = work.turns
    work.leave_open("oauth-sign-in")
    work.submit(ECHO), work.advance(1)
    call = home.submit(ECHO)
    home.advance(1)
    [page], [turn] = work.questions, home.questions
    assert page.params.account == "work" and turn.kind == "oauth-turn"
    work.answer(page, OSError("no browser"))
    home.answer(turn, home.usual_reply(turn))
    home.run()
    assert call.error is None


def test_a_sign_in_over_two_requests_belongs_to_its_whole_url():
    app = App()
    app.sign_in(url=f"{URL}?key={SECRET}-a")
    assert has_tokens(f"{URL}?key={SECRET}-a")(store := app.users["ada"]) and not has_tokens(URL)(store)


# Version 1


@pytest.mark.parametrize(("first", "second"), [("work", "home"), ("query a", "query b")])
def test_a_sign_in_from_version_1_serves_one_account_and_the_bare_url(hosted, first, second):
    store = opened(hosted, "store-v1.json")
    [old] = hosted.access
    assert all(in_store(has_tokens, store, **OWNERS[name]) for name in (first, second, "bare"))
    assert token_of(Program(hosted, store, **OWNERS[first])) == old and store["version"] == 2
    assert token_of(Program(hosted, store, **OWNERS[second])) != old
    assert token_of(Program(hosted, store)) == old
    hosted.time += 3600
    assert token_of(Program(hosted, store, **OWNERS[first])) == token_of(Program(hosted, store))
    assert hosted.grants == ["authorization_code", "refresh_token"]


def test_of_two_accounts_that_start_together_one_adopts_it(hosted):
    store = opened(hosted, "store-v1.json")
    [old] = hosted.access
    programs = [Program(hosted, store, account=name) for name in ("work", "home")]
    for program in programs:
        program.leave_open("oauth-update")
        program.submit(ECHO), program.advance(0.1)
    for program in programs:
        program.answer_now()
    assert [token_of(program) == old for program in programs] == [True, False]


def test_a_new_account_leaves_it_to_the_old_one_and_never_falls_back_on_it(hosted):
    store = opened(hosted, "store-v1.json")
    [old] = hosted.access
    Program(hosted, store, account="home", fresh=True).echo()
    assert in_store(forget_tokens, store, account="home") and not in_store(has_tokens, store, account="home")
    assert token_of(Program(hosted, store, account="work")) == old
    Program(hosted, store, account="work", fresh=True).echo()
    assert old not in json.dumps(store)


def test_signing_out_of_the_url_leaves_none_of_its_tokens(hosted):
    store = opened(hosted, "store-v1.json")
    Program(hosted, store, fresh=True).echo()
    assert forget_tokens(URL)(store) and store["issuers"] == {}


def test_it_goes_on_serving_each_endpoint_that_has_used_it(hosted):
    store = opened(hosted, "store-v1.json")
    [old], [record] = hosted.access, records_in(store)
    record["urls"].append(other := f"{URL}/other")
    Program(hosted, store).echo(), Program(hosted, store, fresh=True).echo()
    (program := Program(hosted, store, url=other)).submit(ECHO), program.advance(0.1)
    assert header(program.requests[0], "authorization") == f"Bearer {old}"


def test_it_is_used_from_a_store_that_cannot_be_written(hosted):
    program = Program(hosted, opened(hosted, "store-v1.json"), account="work")
    program.replies["oauth-update"] = lambda _: OSError("read-only")
    assert program.echo().fetched == []


def test_a_machine_does_not_adopt_or_remove_a_persons(hosted):
    store = opened(hosted, "store-v1.json")
    [old] = hosted.access
    assert token_of(Program(hosted, store, **SERVICE)) != old and in_store(forget_tokens, store, **SERVICE)
    assert token_of(Program(hosted, store)) == old


def test_a_sign_in_that_began_in_version_1_ends_in_version_2():
    app = App()
    app.users["ada"] = store = json.loads(Path(__file__).with_name("store-v1-steps.json").read_text("utf-8"))
    store["issuers"] = opened(app.hosted, "store-v1.json")["issuers"]
    app.hosted.say(f"{app.hosted.issuer}/token", (200, {}, {"access_token": "new"}))
    app.hosted.access["new"] = set(), app.hosted.time + 1
    app.finish(f"{BACK}?code=1&state={store['steps']['pending'][0]['state']}").result()
    assert token_of(Program(app.hosted, store, url=f"{URL}?key=1")) == "new" and len(records_in(store)) == 1


def test_a_store_of_version_2_opens(hosted):
    store = opened(hosted, "store-v2.json")
    tokens = {token_of(Program(hosted, store, **OWNERS[name])) for name in ("work", "home", "query a", "service")}
    assert len(tokens) == 4 and hosted.token_requests == []
    app = App(hosted, account="work")
    app.users["ada"] = store
    app.finish(f"{BACK}?error=access_denied&state={store['steps']['pending'][0]['state']}").refused("access_denied")
