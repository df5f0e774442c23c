"""Users' sign-ins in the store: nobody gets another's, and none is lost with the session that renewed it."""

import gc

import pytest

from sansmcp import AuthError, CallbackClient, CallbackIdentities, OAuth, Timeouts
from sansmcp.oauth import MemoryStore, access
from tests.identities.hosted import URL, Hosted, sign_in


@pytest.fixture(autouse=True)
def in_virtual_time(monkeypatch):
    def without_a_thread(reactor, function, done):
        def run():
            try:
                outcome = function(), None
            except AuthError as error:
                outcome = None, error
            done(*outcome)

        return reactor.call_at(reactor.now(), run)

    monkeypatch.setattr("sansmcp.runtime.callbacks.in_thread", without_a_thread)
    monkeypatch.setattr(access, "_with_unsaved", {})


def token_of(server, client):
    return server.wait(client.call_tool("work")).content[0].text.removesuffix("|")


def test_a_second_user_on_one_store_is_refused_in_any_process_until_the_first_signs_out(tmp_path):
    def call(name):
        users = CallbackIdentities(URL, reactor=server)
        return token_of(server, users.for_user(name, auth=OAuth(store=tmp_path / "oauth.json")))

    server, auth = Hosted(), OAuth(store=tmp_path / "oauth.json")
    sign_in(auth, "user_ann-0")
    assert call("ann") == "user_ann-0"
    server.requests.clear()
    with pytest.raises(AuthError, match=r"same store as another user's.*for_user"):
        call("bob")
    assert not server.requests and call("ann") == "user_ann-0"
    auth.forget(URL), sign_in(auth, "user_bob-0")
    assert call("bob") == "user_bob-0"
    with pytest.raises(AuthError, match="same store"):
        call("ann")


def test_the_store_is_taken_before_anyone_has_signed_in():
    server, auth = Hosted(), OAuth(store=MemoryStore(), interactive=False)
    users = CallbackIdentities(URL, reactor=server)
    assert token_of(server, users.for_user("ann", auth=auth)) == ""
    with pytest.raises(AuthError, match="same store"):
        token_of(server, users.for_user("bob", auth=auth))


class Fails(MemoryStore):
    """It takes no write from when the provider is asked for a token until it is `mended`."""

    server, mended = None, False

    def save(self, document):
        if self.server and "/token" in self.server.methods and not Fails.mended:
            raise ConnectionError("down")
        super().save(document)


def stored_token(store):
    [entries] = store.load()["issuers"].values()
    [entry] = entries.values()
    return entry["tokens"]["access_token"]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(Fails, "server", Hosted())
    monkeypatch.setattr(Fails, "mended", False)
    return Fails.server


def refreshed(server, client):
    token_of(server, client)
    server.faults.append(401)
    return token_of(server, client)


@pytest.mark.parametrize("how", ["evicted", "idle", "closed"])
@pytest.mark.parametrize("then", ["time passes", "all are closed", "they come back"])
def test_a_token_that_could_not_be_saved_outlives_its_users_session(server, how, then):
    store = Fails()
    sign_in(OAuth(store=store).for_user("ann"), "user_ann-0")
    users = CallbackIdentities(URL, reactor=server, auth=OAuth(store=store), max_users=1, idle_seconds=30)
    new = refreshed(server, users.for_user("ann"))
    if how != "idle":
        server.wait(users.for_user("ann").close() if how == "closed" else users.for_user("bob").connect())
    server.advance(20 if how != "idle" else 100)
    assert users.for_user("ann")._engine is None and stored_token(store.for_user("ann")) == "user_ann-0" != new
    if then == "they come back":
        assert token_of(server, users.for_user("ann")) == new
    Fails.mended = True
    server.wait(users.close()) if then == "all are closed" else server.advance(16)
    assert stored_token(store.for_user("ann")) == new and not access._with_unsaved


@pytest.mark.parametrize("then", ["used", "signed out"])
def test_and_a_client_that_is_closed(server, then):
    def connected():
        return server.wait(CallbackClient(URL, reactor=server, auth=OAuth(store=store)).connect())

    store = Fails()
    sign_in(OAuth(store=store), "user_ann-0")
    new = refreshed(server, client := connected())
    server.wait(client.close())
    del client
    gc.collect()
    Fails.mended = True
    if then == "used":
        assert token_of(server, connected()) == new and server.methods.count("/token") == 1
        access._save_at_exit()
        assert stored_token(store) == new
    else:
        assert OAuth(store=store).forget(URL)
        access._save_at_exit()
        assert not OAuth(store=store).has_tokens(URL)


def test_a_user_whose_token_is_on_its_way_is_not_closed():
    server, auth = Hosted(), OAuth(store=MemoryStore())
    sign_in(auth.for_user("ann"), "user_ann-0")
    users = CallbackIdentities(URL, reactor=server, auth=auth, idle_seconds=1, timeouts=Timeouts(shutdown=0.1))
    token_of(server, users.for_user("ann"))
    server.faults.extend([401, None, None, "slow"])
    call = users.for_user("ann").call_tool("work")
    server.advance(0.5)
    assert server.methods[-1] == "/token" and call.cancel()
    server.advance(10)
    assert stored_token(auth.for_user("ann").store) != "user_ann-0"
