"""Getting past a gateway that blocks the probe, and a server that refuses what the handshake offers."""

import copy
import json
import pickle

import pytest

from sansmcp_core import (
    AuthError,
    ConnectError,
    ConnectionClosedError,
    Extension,
    HttpError,
    ProtocolError,
    RequestTimeoutError,
    ServerError,
    Span,
    Tick,
    UnsupportedError,
    Warned,
    models,
)
from sansmcp_core.client.negotiation.findings import wants_handshake
from tests.core.test_negotiation import (
    HANDSHAKE,
    MODERN_ONLY,
    PROBE,
    TwoTransports,
    agreed,
    fail,
    probing,
    racing,
    story,
)
from tests.core.wire import ANSWERS_ALL, LEGACY, A, B, C, D, E, discovery, failure, greeting


def refuse_saying(wire, message):
    request = wire.take(HANDSHAKE)
    wire.http(
        request,
        200,
        json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": 1, "message": message}}).encode(),
    )


def unknown_probe(wire):
    wire.refuse(PROBE)


# What meets the probe, what meets the first handshake, and the revision that the last one offers.
OBSTACLES = {
    "forbidden": (lambda wire: wire.http(wire.take(PROBE), 403), None, D),
    "hung up on": (lambda wire: wire.cut(wire.take(PROBE)), None, D),
    "a list": (unknown_probe, lambda wire: wire.refuse(HANDSHAKE, -32602, {"supported": [A, B], "requested": D}), B),
    "a list with -32022": (unknown_probe, lambda wire: wire.refuse(HANDSHAKE, -32022, {"supported": [C]}, 400), C),
    "a list in words": (unknown_probe, lambda wire: refuse_saying(wire, f"{D} is not one of {C}, {A}"), C),
    "a list in a body": (unknown_probe, lambda wire: wire.http(wire.take(HANDSHAKE), 400, f"Use {A}".encode()), A),
    "both eras behind a gateway": (
        lambda wire: wire.http(wire.take(PROBE), 403),
        lambda wire: wire.refuse(HANDSHAKE, -32022, {"supported": [E, B]}),
        B,
    ),
    "capabilities": (unknown_probe, lambda wire: wire.refuse(HANDSHAKE, -32603), D),
    "capabilities, by 400": (unknown_probe, lambda wire: wire.http(wire.take(HANDSHAKE), 400), D),
    "capabilities, by 422": (unknown_probe, lambda wire: wire.http(wire.take(HANDSHAKE), 422), D),
    "capabilities, by 500": (unknown_probe, lambda wire: wire.http(wire.take(HANDSHAKE), 500), D),
}


def get_past(obstacle, **config):
    wire, call = probing("http", elicitation=True, **config)
    meet_probe, meet_handshake, revision = OBSTACLES[obstacle]
    meet_probe(wire)
    if meet_handshake:
        meet_handshake(wire)
    assert wire.serve(HANDSHAKE, greeting(revision))["protocolVersion"] == revision
    return wire, call, revision


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_one_more_handshake_gets_through_and_the_departure_is_told(obstacle):
    wire, call, revision = get_past(obstacle)
    assert agreed(wire, call) == revision
    assert {(each.kind, each.departure) for each in wire.heard(Warned)} == {("negotiation", True)}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_strict_reports_it_instead(obstacle):
    wire, call, _ = get_past(obstacle, strict=True)
    assert failure(call, ProtocolError, "refused by `strict`").strict
    assert not wire.unread


@pytest.mark.parametrize("status", [403, 404])
def test_credentials_that_are_really_refused_stay_the_error(status):
    wire, call = probing("http", elicitation=True)
    wire.http(wire.take(PROBE), 403)
    wire.http(wire.take(HANDSHAKE), status)
    assert (failure(call, HttpError).status, wire.unread, wire.warnings()) == (403, [], "")


def test_a_modern_server_behind_such_a_gateway_names_the_setting():
    wire, call = probing("http")
    wire.http(wire.take(PROBE), 403)
    wire.refuse(HANDSHAKE, -32022, MODERN_ONLY, 400)
    wire.http(wire.take(PROBE), 403)
    failure(call, HttpError, f'use mode="{E}"')


@pytest.mark.parametrize(("obstacle", "next_time"), [("forbidden", HANDSHAKE), ("hung up on", PROBE)])
def test_a_hang_up_may_pass_so_the_era_is_not_remembered(obstacle, next_time):
    wire, call, _ = get_past(obstacle)
    agreed(wire, call)
    wire.call()
    wire.forget_session(wire.take("tools/call"))
    wire.take(next_time)


def test_a_server_that_hung_up_on_the_probe_gets_its_time_to_start_again():
    wire, call = probing("http")
    wire.wait(50)
    wire.cut(wire.take(PROBE))
    assert wire.until_done(call) == 60
    failure(call, RequestTimeoutError)


FORBIDDEN, HUNG_UP = HttpError("Forbidden", 403), ConnectionClosedError("Hung up")
NO_ENDPOINT = HttpError("No such endpoint", 404)


def lose(wire, error):
    wire.over.owner.lost(error)
    wire.handle(Tick())


@pytest.mark.parametrize("obstacle", [FORBIDDEN, HUNG_UP], ids=str)
def test_a_probe_that_is_blocked_late_leaves_it_to_the_handshake(obstacle):
    wire, call = probing(TwoTransports())
    wire.wait(3)
    fail(wire, PROBE, obstacle)
    wire.serve(HANDSHAKE, greeting())
    assert agreed(wire, call) == D


def test_no_modern_mode_is_advised_for_a_server_that_has_not_named_one():
    wire, call = probing(TwoTransports())
    wire.wait(3)
    wire.error(wire.unread.pop(), -32603)
    fail(wire, PROBE, FORBIDDEN)
    assert "mode=" not in str(failure(call, (ServerError, HttpError)))


def test_a_403_that_signing_in_could_not_mend_is_not_taken_for_a_gateway():
    wire, call = probing(TwoTransports())
    error = AuthError("The scope was not granted")
    error.status = 403
    fail(wire, PROBE, error)
    failure(call, AuthError, "The scope was not granted")
    assert not wire.unread


@pytest.mark.parametrize(("obstacle", "words"), [(FORBIDDEN, "Forbidden"), (HUNG_UP, "No such endpoint")])
def test_if_no_transport_is_found_a_forbidden_probe_is_the_error_but_a_hang_up_is_not(obstacle, words):
    wire, call = probing(TwoTransports(reopens=True))
    wire.opens_at_once = False
    fail(wire, PROBE, obstacle)
    fail(wire, HANDSHAKE, NO_ENDPOINT)
    lose(wire, HttpError("The GET failed too", 405))
    failure(call, HttpError, words)


def test_a_forbidden_probe_is_not_the_error_once_the_older_transport_has_opened():
    wire, call = probing(TwoTransports(reopens=True))
    fail(wire, PROBE, FORBIDDEN)
    fail(wire, HANDSHAKE, NO_ENDPOINT)
    fail(wire, PROBE, HttpError("Slow down", 429))
    failure(call, HttpError, "Slow down")


def test_nor_if_the_server_then_went_away():
    wire, call = probing(TwoTransports(reopens=True))
    wire.opens_at_once = False
    fail(wire, PROBE, FORBIDDEN)
    lose(wire, HUNG_UP)
    lose(wire, ConnectError("Connection refused"))
    failure(call, ConnectError, "Connection refused")


def test_a_named_revision_is_offered_only_once():
    wire, call = probing(mode="legacy")
    wire.refuse(HANDSHAKE, -32602, {"supported": [B]})
    wire.refuse(HANDSHAKE, -32602, {"supported": [A]})
    assert (failure(call, ServerError).data, wire.unread) == ({"supported": [A]}, [])
    assert story(call.error)[-1] == (0, "initialize was refused")


@pytest.mark.parametrize(("mode", "method"), [("auto", PROBE), ("legacy", HANDSHAKE)])
def test_of_the_revisions_that_a_refusal_names_the_newest_that_the_mode_allows_is_tried(mode, method):
    wire, call = probing(mode=mode)
    if mode == "auto":
        wire.refuse(PROBE)
    wire.refuse(HANDSHAKE, -32022, {"supported": [B, E]})
    wire.serve(method, discovery() if mode == "auto" else greeting(B))
    assert agreed(wire, call) == (E if mode == "auto" else B)


def test_a_server_that_ignores_the_probe_may_name_a_revision_too():
    wire, call, _, handshake = racing()
    wire.error(handshake, -32602, {"supported": [B]})
    assert wire.serve(HANDSHAKE, greeting(B))["protocolVersion"] == B
    wire.until_done(call)
    assert agreed(wire, call) == B


@pytest.mark.parametrize("data", [{"supported": [B]}, None], ids=["naming a revision", "perhaps for the details"])
def test_no_second_handshake_is_made_once_the_probe_has_had_a_modern_answer(data):
    wire, call, probe, handshake = racing(elicitation=True)
    wire.reply(probe, discovery())
    wire.error(handshake, -32602, data)
    assert agreed(wire, call) == E


@pytest.mark.parametrize("data", [{"supported": [B]}, None], ids=["naming a revision", "perhaps for the details"])
def test_legacy_mode_makes_the_second_handshake_too(data):
    wire, call = probing(mode="legacy", elicitation=True)
    wire.refuse(HANDSHAKE, -32602, data)
    wire.serve(HANDSHAKE, greeting(B))
    assert agreed(wire, call) == B


def test_a_date_on_a_sign_in_page_is_no_offer_of_a_revision():
    wire, call = probing("http", mode=C)
    wire.http(wire.take(HANDSHAKE), 401, f"Your key expired on {A}".encode())
    assert failure(call, HttpError).status == 401


@pytest.mark.parametrize(
    ("config", "plain"),
    [
        ({"elicitation": True}, {"elicitation": {}}),
        ({"elicitation": models.ElicitationCapability.from_wire({"url": {}})}, {}),
        ({"sampling": models.SamplingCapability.from_wire({"tools": {}})}, {"sampling": {}}),
        ({"extensions": [Extension("com.example/x", span=Span())]}, {}),
    ],
)
def test_the_plainest_capabilities_promise_nothing_new_and_are_tried_once(config, plain):
    wire, call = probing(mode="legacy", **config)
    assert wire.refuse(HANDSHAKE, -32603)["capabilities"] != plain
    assert wire.refuse(HANDSHAKE, -32600)["capabilities"] == plain
    assert (failure(call, ServerError).code, wire.unread) == (-32600, [])


@pytest.mark.parametrize("status", [401, 404, 429, 502, 503])
def test_no_capability_is_given_up_for_a_failure_on_the_way(status):
    wire, call = probing("http", mode="legacy", elicitation=True)
    wire.http(wire.take(HANDSHAKE), status)
    assert (failure(call, HttpError).status, wire.unread) == (status, [])


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (lambda wire: wire.refuse(HANDSHAKE, -32601), ServerError),
        (lambda wire: wire.refuse(HANDSHAKE, -32603, status=404), ServerError),
        (lambda wire: wire.reply(wire.take(HANDSHAKE), None), ProtocolError),
    ],
    ids=["no such method", "no such endpoint", "a malformed result"],
)
def test_nor_for_an_answer_that_is_not_about_them(answer, error):
    wire, call = probing("http", mode="legacy", elicitation=True)
    answer(wire)
    failure(call, error)
    assert not wire.unread


def test_forms_declared_by_an_empty_object_are_offered_in_an_older_revision():
    wire, _ = probing(mode=C, elicitation=models.ElicitationCapability())
    assert wire.take(HANDSHAKE)["params"]["capabilities"] == {"elicitation": {}}


def test_the_older_transport_is_offered_the_details_again_and_is_not_blamed_for_the_first():
    wire, call = probing(TwoTransports(reopens=True), mode="legacy", elicitation=True, strict=True)
    for _ in range(2):
        fail(wire, HANDSHAKE, HttpError("Bad request", 400))
    assert wire.serve(HANDSHAKE, greeting())["capabilities"] == {"elicitation": {"form": {}, "url": {}}}
    assert (agreed(wire, call), wire.over.older) == (D, True)


def test_a_server_that_ignores_the_probe_gets_its_second_handshake():
    wire, call, _, handshake = racing(elicitation=True)
    wire.error(handshake, -32603)
    wire.serve(HANDSHAKE, greeting())
    wire.until_done(call)
    assert agreed(wire, call) == D


def test_a_slow_modern_server_is_still_found_meanwhile():
    wire, call, probe, handshake = racing(elicitation=True)
    wire.error(handshake, -32603)
    wire.reply(probe, discovery())
    wire.refuse(HANDSHAKE, -32603)
    assert (agreed(wire, call), wire.warnings()) == (E, "")


@pytest.mark.parametrize(
    ("revision", "elicitation"), list(zip(LEGACY, [None, None, {}, {"form": {}, "url": {}}], strict=True))
)
def test_a_pinned_revision_is_offered_in_its_own_words(revision, elicitation):
    wire, call = probing(mode=revision, **ANSWERS_ALL)
    offer = wire.serve(HANDSHAKE, greeting(revision))
    assert (offer["protocolVersion"], offer["capabilities"].get("elicitation")) == (revision, elicitation)
    assert agreed(wire, call) == revision


@pytest.mark.parametrize(
    "answer",
    [lambda wire: wire.serve(HANDSHAKE, greeting(A)), lambda wire: wire.refuse(HANDSHAKE, -32602, {"supported": [A]})],
)
def test_a_pinned_revision_is_the_only_one_taken(answer):
    wire, call = probing(mode=C)
    answer(wire)
    assert (failure(call, UnsupportedError, 'use mode="auto"').data, wire.unread) == ({"supported": [A]}, [])


def test_steps_are_plain_pairs_to_a_program():
    steps = get_past("capabilities")[1].result().steps
    plain = tuple((seconds, text) for seconds, text in steps)
    assert steps == plain == pickle.loads(pickle.dumps(steps)) == copy.deepcopy(steps)
    assert (repr(steps), json.dumps(steps)) == (repr(plain), json.dumps(plain))


@pytest.mark.parametrize(
    ("error", "wants"),
    [
        (ServerError(-32600, "Server not initialized"), True),
        (ServerError(-32002, "Send initialize first"), True),
        (ServerError(-32602, "Order 17 not found"), False),
        (ServerError(models.INTERNAL_ERROR, "Server not initialized"), False),  # a handler's own failure
        (ServerError(models.HEADER_MISMATCH, "Server not initialized"), False),  # only a modern server knows this code
        (ProtocolError("Server not initialized"), False),
    ],
)
def test_only_a_servers_refusal_that_says_so_asks_for_the_handshake(error, wants):
    assert wants_handshake(error) is wants
