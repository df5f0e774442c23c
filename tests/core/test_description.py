"""What a server says of itself, as the application gets it, and when an earlier answer stands for a new one."""

import pytest

from sansmcp_core import Config, Http1, Messages, Session, models
from sansmcp_core.hosting.users import UserPool
from tests.core.test_negotiation import HANDSHAKE, PROBE, agreed, probing
from tests.core.wire import CAPABILITIES, INFO, D, E, Wire, discovery, greeting

MORE = {"instructions": "Be kind", "new": 1}


def described(method, answer):
    wire, _ = probing(mode="auto" if method == PROBE else "legacy")
    assert wire.session.description is None
    wire.serve(method, answer)
    assert type(wire.session.description) is (models.DiscoverResult if method == PROBE else models.InitializeResult)
    return wire.session.description.to_wire()


@pytest.mark.parametrize("more", [{}, MORE])
@pytest.mark.parametrize(("method", "answer"), [(PROBE, discovery(versions=[D, E])), (HANDSHAKE, greeting())])
def test_the_description_is_the_whole_answer(method, answer, more):
    assert described(method, answer | more) == answer | more


def test_a_part_that_cannot_be_read_is_left_out_and_the_rest_is_kept():
    odd = {"capabilities": CAPABILITIES | {"completions": "yes"}, "serverInfo": "shop"}
    assert (
        described(HANDSHAKE, greeting() | odd | MORE) == greeting() | {"serverInfo": {"name": "", "version": ""}} | MORE
    )


@pytest.mark.parametrize(
    ("method", "answer", "kept"),
    [(PROBE, discovery(versions=[D, E]), {"supportedVersions": [E]}), (HANDSHAKE, greeting(), greeting())],
)
def test_if_the_rest_cannot_be_read_what_was_agreed_remains(method, answer, kept):
    found = described(method, answer | MORE | {"_meta": 5})
    assert found == kept | {"capabilities": CAPABILITIES, "instructions": "Be kind"}


def test_a_pinned_revision_is_described_as_that_alone():
    wire, _ = probing(mode=E)
    assert wire.session.description.to_wire() == {"supportedVersions": [E], "capabilities": {}}


def test_a_pinned_revision_takes_the_description_that_it_is_given():
    prior = models.DiscoverResult.from_wire(discovery() | MORE)
    wire, call = probing(mode=E, prior_discover=prior)
    assert agreed(wire, call) == E
    assert (call.result().server_info.to_wire(), wire.session.description) == (INFO, prior)


def two_users():
    pool, wires = UserPool(Http1()), (Wire(), Wire())
    for wire in wires:
        wire.session = Session(Messages(reopens=True, one_user=True), Config(cache=True), pool)
    return wires


PUBLIC = discovery() | {"cacheScope": "public", "ttlMs": 60_000}


def test_a_public_answer_to_one_user_spares_the_next_the_probe():
    ann, bob = two_users()
    ann.connect()
    ann.serve(PROBE, PUBLIC)
    call = bob.connect()
    assert (agreed(bob, call), bob.session.description.to_wire()) == (E, PUBLIC)


def test_but_not_a_user_who_has_found_the_server_to_be_old():
    ann, bob = two_users()
    bob.connect()
    bob.greet(D)
    bob.die()
    ann.connect()
    ann.serve(PROBE, PUBLIC)
    call = bob.connect()
    bob.until_sent()
    bob.serve(HANDSHAKE, greeting())
    assert call.result().protocol_version == D
