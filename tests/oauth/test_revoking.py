"""Signing out, with no I/O."""

import json
from pathlib import Path

import pytest

from sansmcp_core import AuthError, Exchanges, OAuthSettings, Revocation
from tests.oauth.hosted import ISSUER, SECRET, URL, Hosted, Program, error, form, header, records_in, signed_in

REVOKE = f"{ISSUER}/revoke"


@pytest.fixture
def hosted():
    hosted = Hosted(revocation_endpoint=REVOKE)
    hosted.routes[REVOKE] = lambda _: (200, {}, b"")
    return hosted


def revoke(hosted, store):
    """The result, and the requests that were made to revoke. The world drives any machine as it does a session."""
    world = Program(hosted, store)
    world.session = revocation = Revocation(
        Exchanges(), URL, OAuthSettings(), random=bytes, clock=lambda _: hosted.time
    )
    revocation.start(world.now)
    world.run(lambda: world.closed)
    assert not world.questions and not world.channels
    return revocation.result(), [request for request in world.requests if request.url.full == REVOKE]


def test_both_tokens_are_revoked_as_their_client(hosted):
    store = signed_in(hosted, client_id="given", client_secret=f"{SECRET}-given")
    found, requests = revoke(hosted, store)
    assert found and records_in(store) == []
    assert [form(each) for each in requests] == [
        {"token": next(iter(hosted.refresh)), "token_type_hint": "refresh_token"},
        {"token": next(iter(hosted.access)), "token_type_hint": "access_token"},
    ]
    assert all(header(each, "authorization").startswith("Basic ") for each in requests)
    assert revoke(hosted, store) == (False, [])


def test_an_access_token_that_cannot_be_revoked_is_left_to_run_out(hosted):
    hosted.say(REVOKE, None, error("unsupported_token_type"))
    assert revoke(hosted, signed_in(hosted))[0]


@pytest.mark.parametrize(
    ("address", "answer", "words"),
    [
        (REVOKE, (503, {}, b""), "HTTP 503"),
        (REVOKE, error("invalid_client", 401), "invalid_client"),
        (REVOKE, (307, {"location": "https://other.test"}, b""), "another origin"),
        ("https://10.0.0.1/revoke", None, "is not contacted"),
        (None, None, "offers no way to revoke"),
    ],
)
def test_what_is_not_revoked_stays_stored(hosted, address, answer, words):
    hosted.metadata["revocation_endpoint"] = address
    hosted.say(REVOKE, answer)
    with pytest.raises(AuthError, match=words):
        revoke(hosted, store := signed_in(hosted))
    assert len(records_in(store)) == 1


def test_tokens_that_are_renewed_meanwhile_are_revoked_too(hosted):
    def renew_once(_):
        records_in(store)[0]["tokens"]["refresh_token"] = "newer"
        return 200, {}, b""

    store, hosted.routes[REVOKE] = signed_in(hosted), renew_once
    assert "newer" in [form(each)["token"] for each in revoke(hosted, store)[1]] and records_in(store) == []


def test_a_released_store_of_version_1_is_used_refreshed_and_revoked(hosted):
    store = json.loads(Path(__file__).with_name("store-v1.json").read_text("utf-8"))
    [record] = records_in(store)
    client_id, tokens = record["client"]["client_id"], record["tokens"]
    hosted.clients[client_id] = None
    hosted.access[tokens["access_token"]] = set(), tokens["expires_at"]
    hosted.refresh[tokens["refresh_token"]] = {"client_id": client_id}
    program = Program(hosted, store, interactive=False)
    assert program.echo().fetched == []
    hosted.time += 3600
    assert program.echo().store["version"] == 2 and hosted.grants == ["refresh_token"]
    assert len(revoke(hosted, store)[1]) == 2
