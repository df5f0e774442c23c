"""What a group offers when the account of one of its servers changes."""

import pytest

from sansmcp import AuthError, CallbackClientGroup, OAuth
from sansmcp.oauth import MemoryStore
from tests.identities.hosted import URL, sign_in, without_a_thread
from tests.identities.trusting import Trusting, accounts

ANN, BOB = "user_ann-0", "user_bob-0"
LAZY_OR_NOT = pytest.mark.parametrize("lazy", [False, True])


class Shouting(Trusting):
    """It stamps in capitals, since a catalogue that repeats a token is not stored."""

    def _result(self, method, params, token, tenant):
        return super()._result(method, params, token.upper(), tenant)


@pytest.fixture(autouse=True)
def _in_virtual_time(monkeypatch):
    monkeypatch.setattr("sansmcp.runtime.callbacks.in_thread", without_a_thread)


@pytest.fixture
def server():
    return Shouting()


@pytest.fixture
def auth():
    sign_in(auth := OAuth(store=MemoryStore(), interactive=False), ANN)
    return auth


@pytest.fixture
def group_of(server, tmp_path):
    """A lazy one has had an earlier run, so it is idle."""

    def connected(lazy, **options):
        options |= {"lazy": lazy, "catalogue_folder": tmp_path, "reactor": server}
        if lazy:
            server.wait(server.wait(CallbackClientGroup({"shop": URL}, **options).connect()).close())
        groups.append(group := server.wait(CallbackClientGroup({"shop": URL}, **options).connect()))
        assert (group.servers["shop"].state, shown(group.servers["shop"])) == ("idle" if lazy else "ready", {ANN})
        return group

    groups = []
    yield connected
    server.wait(groups[0].close())


def shown(status):
    """The accounts whose tools or instructions it has."""
    return accounts(str([status.instructions, *(tool.input_schema for tool in status.tools)]).lower())


@LAZY_OR_NOT
def test_the_last_accounts_lists_are_not_offered_while_the_next_connects(server, auth, group_of, lazy):
    history = []
    group = group_of(lazy, auth=auth, on_change=history.append)
    sign_in(auth, BOB)
    history.clear()
    server.wait(group.client("shop").list_tools())
    server.wait(group.wait())
    assert [(each.state, shown(each)) for each in history] == [("reconnecting", set()), ("ready", {BOB})]


@LAZY_OR_NOT
@pytest.mark.parametrize("source", ["OAuth", "function"])
def test_waiting_for_a_group_finds_the_next_account(server, auth, group_of, lazy, source):
    tokens = [ANN]
    group = group_of(lazy, auth=auth if source == "OAuth" else lambda: tokens[-1])
    sign_in(auth, BOB), tokens.append(BOB)
    assert server.wait(group.wait()) and shown(group.servers["shop"]) == {BOB}


@LAZY_OR_NOT
def test_a_sign_out_leaves_nothing_on_offer_or_stored_until_the_next_sign_in(server, auth, group_of, tmp_path, lazy):
    group = group_of(lazy, auth=auth)
    auth.forget(URL)
    server.wait(group.wait())
    assert isinstance(group.servers["shop"].error, AuthError) and not shown(group.servers["shop"])
    assert not [*tmp_path.iterdir()]
    with pytest.raises(AuthError):
        server.wait(group.call_tool("shop__work", {"n": 0}))
    sign_in(auth, BOB)
    server.wait(group.wait())
    assert shown(group.servers["shop"]) == {BOB}


def test_waiting_costs_no_request_while_the_account_stays(server, auth, group_of):
    group = group_of(False, auth=auth)
    before = len(server.requests)
    server.advance(5)
    assert server.wait(group.wait()) and len(server.requests) == before
