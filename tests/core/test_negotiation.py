"""Finding the server's era."""

import pytest

from sansmcp_core import (
    AuthError,
    ConnectError,
    ConnectionClosedError,
    Ended,
    HttpError,
    HttpHead,
    LimitError,
    Messages,
    ProcessError,
    ProtocolError,
    Question,
    Ready,
    Received,
    RequestTimeoutError,
    ServerError,
    Tick,
    Timeouts,
    UnsupportedError,
    Warned,
    Writable,
    __version__,
    models,
)
from tests.core.wire import CAPABILITIES, INFO, LEGACY, SAID, TASKS, A, D, E, Wire, discovery, failure, greeting

PROBE, HANDSHAKE = "server/discover", "initialize"
MODERN_ONLY = {"supported": [E], "requested": D}


def probing(over="stdio", **config):
    wire = Wire(over, **config)
    return wire, wire.connect()


def racing(**config):
    """The probe has met silence, and the handshake has joined it."""
    wire, call = probing(**config)
    probe = wire.take(PROBE)
    assert wire.until_sent() == 3
    return wire, call, probe, wire.take(HANDSHAKE)


def agreed(wire, call):
    """The revision, once nothing else is left to do."""
    revision = call.result().protocol_version
    if revision != E:
        wire.take("notifications/initialized")
    wire.wait(1000)
    assert wire.unread == []
    assert wire.heard(Ready) == [call.result()] == [wire.session.server]
    return revision


def story(outcome):
    return [(round(seconds, 6), text.partition(":")[0]) for seconds, text in outcome.steps]


# A prompt answer


@pytest.mark.parametrize("over", ["stdio", "http", "messages"])
def test_a_modern_answer_settles_it(over):
    wire, call = probing(over)
    meta = wire.serve(PROBE, discovery(versions=["2099-01-01", E, D]) | {"instructions": "Be kind"})["_meta"]
    assert meta["io.modelcontextprotocol/protocolVersion"] == E
    assert meta["io.modelcontextprotocol/clientInfo"] == {"name": "sansmcp", "version": __version__}
    assert agreed(wire, call) == E
    server = call.result()
    assert (server.server_info.name, server.instructions) == ("shop", "Be kind")
    assert server.server_capabilities.to_wire() == CAPABILITIES
    assert story(server) == [(0, "connected"), (0, "server/discover offered a shared modern revision")]


@pytest.mark.parametrize("revision", LEGACY)
def test_the_handshake_offers_the_newest_revision_and_adopts_the_answer(revision):
    wire, call = probing(mode="legacy", client_info=models.Implementation(name="host", version="2"), roots=True)
    assert wire.serve(HANDSHAKE, greeting(revision) | {"instructions": "Be kind"}) == {
        "protocolVersion": D,
        "capabilities": {"roots": {"listChanged": True}},
        "clientInfo": {"name": "host", "version": "2"},
    }
    assert agreed(wire, call) == revision
    assert (call.result().server_info.name, call.result().instructions) == ("shop", "Be kind")


@pytest.mark.parametrize("version", ["2023-01-01", E, None, ["x"]])
def test_a_handshake_that_names_no_revision_of_ours_disconnects(version):
    wire, call = probing(mode="legacy")
    wire.serve(HANDSHAKE, greeting(version))
    error = failure(call, UnsupportedError, f"a handshake can agree on {A}")
    assert (error.code, error.data, error.may_have_run) == (-32022, {"supported": [version]}, None)
    assert wire.closes
    assert not wire.unread


def test_a_pinned_revision_sends_nothing_first():
    wire, call = probing(mode=E)
    assert agreed(wire, call) == E
    assert story(call.result()) == [(0, "connected"), (0, f"adopted {E}, as `mode` says")]


def test_calls_wait_for_negotiation_and_then_go_in_order():
    wire = Wire("stdio")
    calls = [wire.call(name) for name in "ab"]
    assert len(wire.unread) == 1
    wire.greet(A)
    assert [wire.serve("tools/call", SAID)["name"] for _ in calls] == ["a", "b"]
    assert all(call.result() for call in calls)


def test_before_the_handshake_only_ping_is_answered():
    wire, _ = probing(mode="legacy", roots=True)
    wire.take(HANDSHAKE)
    wire.ask("ping")
    assert wire.take()["result"] == {}
    wire.ask("roots/list")
    assert wire.take()["error"]["code"] == -32601


FALLS_BACK = {
    "only older offered": lambda wire, probe: wire.reply(probe, discovery(versions=[D])),
    "refused, naming older": lambda wire, probe: wire.error(probe, -32022, {"supported": ["2099-01-01", A]}),
    "invalid params": lambda wire, probe: wire.error(probe, -32602),
    "another code with a list": lambda wire, probe: wire.error(probe, 1, {"supported": [E]}),
    "an empty result": lambda wire, probe: wire.reply(probe, {}),
    "versions that are no list": lambda wire, probe: wire.reply(probe, {"supportedVersions": E}),
    "a null result": lambda wire, probe: wire.reply(probe, None),
    "no id": lambda wire, probe: wire.error({"id": None}, -32601),
}


@pytest.mark.parametrize("case", FALLS_BACK)
def test_any_other_answer_means_the_handshake(case):
    wire, call = probing()
    FALLS_BACK[case](wire, wire.take(PROBE))
    wire.wait(10)
    wire.serve(HANDSHAKE, greeting())
    assert agreed(wire, call) == D
    assert len(wire.starts) == 1


def test_a_refusal_that_names_a_shared_revision_is_tried_again():
    wire, call = probing()
    wire.refuse(PROBE, -32022, MODERN_ONLY)
    wire.serve(PROBE, discovery())
    assert agreed(wire, call) == E


def test_it_is_tried_again_only_once():
    wire, call = probing()
    wire.refuse(PROBE, -32022, MODERN_ONLY)
    wire.refuse(PROBE, -32022, MODERN_ONLY)
    failure(call, UnsupportedError, "yet it refuses them")


@pytest.mark.parametrize(
    ("answer", "offered"),
    [
        (lambda wire: wire.serve(PROBE, discovery(versions=["2099-01-01"])), ["2099-01-01"]),
        (lambda wire: wire.refuse(PROBE, -32022, {"supported": ["2099-01-01"]}), ["2099-01-01"]),
        (lambda wire: wire.refuse(PROBE, -32022, {"supported": E}), []),
        (lambda wire: wire.refuse(PROBE, -32022, "junk"), []),
    ],
)
def test_a_modern_server_with_nothing_shared_is_an_error(answer, offered):
    wire, call = probing()
    answer(wire)
    error = failure(call, UnsupportedError, f"this client speaks {', '.join([*LEGACY, E])}")
    assert (error.code, error.data) == (-32022, {"supported": offered})
    assert not wire.unread


@pytest.mark.parametrize("code", [-32020, -32021])
def test_other_modern_errors_are_final(code):
    wire, call = probing("http")
    wire.refuse(PROBE, code, status=400)
    assert failure(call, ServerError).code == code
    assert not wire.unread


def test_legacy_mode_says_what_would_reach_a_modern_server():
    wire, call = probing(mode="legacy")
    wire.refuse(HANDSHAKE, -32022, MODERN_ONLY)
    failure(call, UnsupportedError, 'use mode="auto"')


@pytest.mark.parametrize(("offered", "advice"), [(D, "yet it refuses them"), ("2099-01-01", ", ".join(LEGACY))])
def test_legacy_mode_judges_an_offer_by_the_revisions_that_it_can_speak(offered, advice):
    wire, call = probing(mode="legacy")
    wire.refuse(HANDSHAKE, -32022, {"supported": [offered]})
    assert failure(call, UnsupportedError).message.endswith(advice)


def test_a_refused_handshake_is_the_error_and_tells_how_far_it_got():
    wire = Wire("stdio")
    wire.wait(100)
    call = wire.connect()
    wire.wait(1)
    wire.refuse(PROBE)
    wire.wait(1)
    wire.refuse(HANDSHAKE, -32603)
    error = failure(call, ServerError)
    assert error.code == -32603
    assert error.steps == ((0, "connected"), (1, f"{PROBE} was not understood: no"), (2, "initialize was refused: no"))


def test_a_handshake_refused_in_a_modern_way_is_probed_once_more():
    wire, call = probing()
    wire.refuse(PROBE, -32603)
    wire.refuse(HANDSHAKE, -32022, MODERN_ONLY)
    wire.refuse(PROBE, -32022, MODERN_ONLY)
    probe = wire.take(PROBE)
    wire.wait(10)
    wire.reply(probe, discovery())
    assert agreed(wire, call) == E


def test_if_that_probe_fails_the_refusal_explains_more():
    wire, call = probing()
    wire.refuse(PROBE)
    wire.refuse(HANDSHAKE, -32022, MODERN_ONLY)
    wire.refuse(PROBE)
    assert failure(call, ServerError).data == MODERN_ONLY


def test_unless_the_server_died():
    wire, call = probing()
    wire.refuse(PROBE)
    wire.refuse(HANDSHAKE, -32022, MODERN_ONLY)
    wire.die(3)
    failure(call, ProcessError, "code 3")


# Silence


def test_an_ignored_probe_costs_three_seconds_and_is_never_cancelled():
    wire, call, probe, handshake = racing()
    wire.reply(handshake, greeting())
    assert wire.until_done(call) == 0.25
    wire.reply(probe, discovery())
    assert agreed(wire, call) == D
    assert call.result().steps[:3] == ((0, "connected"), (3, "no answer yet"), (3, "initialize was accepted"))
    assert not wire.warnings()


def test_the_wait_is_a_setting_and_starts_once_connected():
    wire = Wire("stdio", timeouts=Timeouts(probe=0.5))
    wire.opens_at_once = False
    wire.connect()
    wire.wait(7)
    wire.handle(Writable(wire.channel))
    wire.take(PROBE)
    assert wire.until_sent() == 0.5


SLOW_STARTERS = {
    "modern": ([("probe", discovery()), ("handshake", -32022)], E),
    "modern, with no word on the handshake": ([("probe", discovery()), ("handshake", -32601)], E),
    "modern, answering out of order": ([("handshake", -32601), ("probe", discovery())], E),
    "old": ([("probe", -32601), ("handshake", greeting())], D),
    "old, with discovery": ([("probe", discovery(versions=[D])), ("handshake", greeting())], D),
    "of both eras, refusing the probe": ([("probe", -32022), ("handshake", greeting())], D),
}


@pytest.mark.parametrize("kind", SLOW_STARTERS)
def test_a_server_that_needs_45_seconds_is_started_once(kind):
    wire, call, probe, handshake = racing()
    wire.wait(42)
    answers, revision = SLOW_STARTERS[kind]
    for which, answer in answers:
        assert not call.done
        request = probe if which == "probe" else handshake
        wire.error(request, answer, MODERN_ONLY) if isinstance(answer, int) else wire.reply(request, answer)
        wire.wait(2)
    assert agreed(wire, call) == revision
    assert call.result().server_info.name == "shop"
    assert wire.starts == [0]


def accepting_both(probe_first=True, **config):
    wire, call, probe, handshake = racing(**config)
    for request, result in [(probe, discovery()), (handshake, greeting())][:: 1 if probe_first else -1]:
        wire.reply(request, result)
    return wire, call


@pytest.mark.parametrize("probe_first", [True, False])
def test_a_slow_server_of_both_eras_is_met_in_the_modern_one(probe_first):
    wire, call = accepting_both(probe_first=probe_first)
    wire.serve(PROBE, discovery())
    assert agreed(wire, call) == E
    assert wire.starts == [0]


@pytest.mark.parametrize("tied", [lambda wire: wire.refuse(PROBE), lambda wire: wire.take(PROBE) and wire.wait(3)])
def test_one_that_the_handshake_has_tied_to_the_older_era_is_started_again_and_only_probed(tied):
    wire, call = accepting_both()
    tied(wire)
    wire.wait(45)
    wire.serve(PROBE, discovery())
    assert agreed(wire, call) == E
    assert len(wire.starts) == 2


def test_where_it_cannot_be_started_again_the_handshake_stands():
    wire, call = accepting_both(over=Messages(reopens=False))
    wire.refuse(PROBE)
    assert agreed(wire, call) == D


def test_a_slow_modern_server_that_dies_of_the_handshake_is_started_again():
    wire, call, probe, _ = racing()
    wire.reply(probe, discovery())
    wire.die()
    wire.wait(45)
    wire.serve(PROBE, discovery())
    assert agreed(wire, call) == E


def test_a_late_modern_answer_stands_if_the_handshake_is_ignored():
    wire, call, probe, _ = racing()
    wire.reply(probe, discovery())
    assert wire.until_done(call) == 3
    assert agreed(wire, call) == E


def test_even_if_the_time_to_start_runs_out_first():
    wire, call, probe, _ = racing()
    wire.wait(56)
    wire.reply(probe, discovery())
    assert wire.until_done(call) == 1
    assert agreed(wire, call) == E


def test_a_slow_starter_that_missed_the_probe_gets_another():
    wire, call, probe, handshake = racing()
    wire.error(handshake, -32022, MODERN_ONLY)
    wire.error(probe)  # too late to count
    wire.serve(PROBE, discovery())
    assert agreed(wire, call) == E


def test_a_late_refusal_of_the_probe_may_still_name_a_revision():
    wire, call, probe, handshake = racing()
    wire.error(handshake)
    wire.error(probe, -32022, MODERN_ONLY)
    wire.serve(PROBE, discovery())
    assert agreed(wire, call) == E


def test_a_refused_handshake_waits_briefly_for_the_probe():
    wire, call, _, handshake = racing()
    wire.error(handshake, -32603)
    assert wire.until_done(call) == 3
    assert failure(call, ServerError).code == -32603


# Death


@pytest.mark.parametrize("when", ["at once", "on the next line", "after refusing it"])
def test_a_server_that_dies_of_the_probe_is_started_again_without_it(when):
    wire, call = probing()
    if when == "on the next line":
        wire.wait(3)
    elif when == "after refusing it":
        wire.refuse(PROBE)
    wire.unread.clear()
    wire.die()
    wire.wait(50)
    wire.serve(HANDSHAKE, greeting(A))
    assert agreed(wire, call) == A
    assert len(wire.starts) == 2
    assert [text for _, text in story(call.result())][-4:] == [
        "the connection ended",
        "started again, without the probe",
        "connected",
        "initialize was accepted",
    ]


def test_it_is_started_again_only_once():
    wire, call = probing()
    wire.die()
    wire.die(2, "ImportError: no such module")
    assert failure(call, ProcessError, "ImportError").exit_code == 2
    assert len(wire.starts) == 2


@pytest.mark.parametrize(("over", "mode"), [("stdio", "legacy"), (Messages(reopens=False), "auto")])
def test_there_is_no_second_start_without_a_probe_or_a_way_to_reopen(over, mode):
    wire, call = probing(over, mode=mode)
    wire.die()
    failure(call, ConnectionClosedError)
    assert len(wire.starts) == 1


@pytest.mark.parametrize("probe_wait", [3, 100])
def test_a_mute_server_is_started_again_and_then_given_up(probe_wait):
    wire, call = probing(timeouts=Timeouts(probe=probe_wait))
    assert wire.until_done(call) == 120
    failure(call, RequestTimeoutError, "after 60 s waiting for the server's first answer (Timeouts.startup)")
    assert wire.starts == [0, 60]
    assert len(wire.closes) == 2
    assert "notifications/cancelled" not in [message["method"] for message in wire.unread]


def test_a_probe_that_may_wait_longer_than_the_start_still_gives_way_to_the_handshake():
    wire, call = probing(timeouts=Timeouts(probe=100))
    wire.take(PROBE)
    assert wire.until_sent() == 60
    wire.serve(HANDSHAKE, greeting(A))
    assert agreed(wire, call) == A


def test_what_was_asked_of_the_first_start_is_not_awaited_from_the_second():
    wire, call, _, first_handshake = racing()
    wire.wait(57)
    wire.reply(first_handshake, greeting())
    wire.serve(HANDSHAKE, greeting(A))
    assert agreed(wire, call) == A


def test_a_server_whose_first_start_outlasts_the_wait_is_still_met_in_the_modern_era():
    wire, call, _, _ = racing()
    wire.wait(57)
    wire.serve(HANDSHAKE, greeting())
    wire.serve(PROBE, discovery())
    assert agreed(wire, call) == E
    assert wire.starts == [0, 60, 60]


def test_one_that_hangs_on_the_probe_again_is_left_in_the_older_era():
    wire, call, _, _ = racing()
    wire.wait(57)
    wire.serve(HANDSHAKE, greeting())
    wire.take(PROBE)
    wire.wait(3)
    wire.take(HANDSHAKE)
    wire.wait(57)
    wire.serve(HANDSHAKE, greeting())
    assert agreed(wire, call) == D


def test_a_server_struck_dumb_by_the_probe_is_started_again():
    wire, call = probing()
    wire.refuse(PROBE)
    wire.take(HANDSHAKE)
    assert wire.until_sent() == 60
    wire.serve(HANDSHAKE, greeting())
    assert agreed(wire, call) == D


def test_a_command_that_cannot_start_is_no_verdict():
    wire = Wire("stdio")
    wire.opens_at_once = False
    call = wire.call()
    wire.die("no such file")
    assert failure(call, ConnectError, "no such file").may_have_run is False
    assert len(wire.starts) == 1


def test_a_start_that_never_connects_is_not_repeated():
    wire = Wire("stdio")
    wire.opens_at_once = False
    call = wire.connect()
    assert wire.until_done(call) == 60
    failure(call, RequestTimeoutError)


# HTTP


def rpc_error(code):
    return b'{"jsonrpc":"2.0","id":"server-error","error":{"code":%d,"message":"no"}}' % code


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, rpc_error(-32600)),
        (400, b"Bad request"),
        (404, rpc_error(-32601)),
        (404, b"<html>"),
        (405, b""),
        (422, b""),
        (500, b""),
        (200, b"junk"),
        (202, b""),
    ],
)
def test_these_statuses_mean_the_handshake(status, body):
    wire, call = probing("http")
    wire.http(wire.take(PROBE), status, body)
    wire.serve(HANDSHAKE, greeting())
    assert agreed(wire, call) == D


def test_so_does_a_stream_with_nothing_in_it():
    wire, call = probing("http")
    channel = wire.posts[wire.take(PROBE)["id"]][0]
    wire.handle(Received(channel, HttpHead(200, [("content-type", "text/event-stream")])))
    wire.handle(Ended(channel))
    wire.serve(HANDSHAKE, greeting())
    assert agreed(wire, call) == D
    assert story(call.result())[1] == (0, "server/discover was not understood")  # and was not hung up on


@pytest.mark.parametrize("status", [401, 407, 408, 429])
def test_these_statuses_are_no_verdict(status):
    wire, call = probing("http")
    wire.http(wire.take(PROBE), status)
    assert failure(call, HttpError).status == status
    assert not wire.unread


def test_silence_over_http_is_no_verdict():
    wire, call = probing("http")
    wire.take(PROBE)
    assert wire.until_done(call) == 60
    failure(call, RequestTimeoutError)
    assert not wire.unread


def test_a_second_hang_up_is_the_error():
    wire, call = probing("http")
    wire.cut(wire.take(PROBE))
    wire.cut(wire.take(HANDSHAKE))
    failure(call, ConnectionClosedError)
    assert not wire.unread


@pytest.mark.parametrize(("status", "next_time"), [(500, PROBE), (499, HANDSHAKE)])
def test_an_era_found_after_a_server_error_is_not_remembered(status, next_time):
    wire, _ = probing("http")
    wire.http(wire.take(PROBE), status)
    wire.greet(D)
    wire.call()
    wire.forget_session(wire.take("tools/call"))
    wire.take(next_time)


class TwoTransports(Messages):
    """Stands for Streamable HTTP with HTTP+SSE behind it, and lets the test speak for either."""

    older = False

    def open(self, port, owner):
        self.port, self.owner = port, owner
        super().open(port, owner)

    def fall_back(self):
        self.older = not self.older
        return self.older


def fall_back(wire, status=405, mode="auto"):
    for method in (PROBE, HANDSHAKE) if mode == "auto" else (HANDSHAKE,):
        fail(wire, method, HttpError("No such endpoint", status))


def fail(wire, method, error):
    wire.over.owner.failed(wire.take(method)["id"], error)
    wire.handle(Tick())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("status", [400, 404, 405])
def test_with_no_endpoint_the_older_transport_is_tried_from_the_start(status, mode):
    wire, call = probing(TwoTransports(reopens=True), mode=mode)
    fall_back(wire, status, mode)
    assert wire.unread[0]["method"] == (PROBE if mode == "auto" else HANDSHAKE)
    wire.greet(A)
    assert (0, "trying HTTP+SSE") in call.result().steps
    assert wire.over.older


@pytest.mark.parametrize("error", [HttpError("Oops", 500), HttpError("Sign in", 401), ServerError(-32020, "no")])
def test_no_other_failure_leads_there(error):
    wire, call = probing(TwoTransports(), mode="legacy")
    error.status = error.status or 400
    fail(wire, HANDSHAKE, error)
    failure(call, type(error), error.message)
    assert (len(wire.starts), wire.over.older) == (1, False)


def test_with_no_older_transport_the_status_is_the_error():
    wire, call = probing("http", mode="legacy")
    wire.http(wire.take(HANDSHAKE), 404)
    failure(call, HttpError, "404")


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (HttpError("The GET failed too", 404), "No such endpoint"),
        (ProtocolError("The endpoint is on another origin"), "another origin"),
        (AuthError("Signing in failed"), "Signing in"),
    ],
)
def test_if_no_stream_opens_the_more_telling_error_is_kept(error, words):
    wire, call = probing(TwoTransports(reopens=True))
    wire.opens_at_once = False
    fall_back(wire)
    wire.over.owner.lost(error)
    wire.handle(Tick())
    assert words in str(call.error)
    assert not wire.over.older  # the next attempt starts from the first transport


def test_once_the_stream_is_open_its_own_failure_is_the_error():
    wire, call = probing(TwoTransports(reopens=True))
    fall_back(wire)
    wire.refuse(PROBE)
    wire.refuse(HANDSHAKE, -32022, MODERN_ONLY)
    wire.serve(PROBE, {"odd": 1})
    failure(call, ProtocolError, 'server/discover was not understood, with {"odd":1}')


def test_the_older_transport_is_tried_only_once():
    wire, call = probing(TwoTransports(reopens=True))
    fall_back(wire, 405)
    fall_back(wire, 404)
    assert failure(call, HttpError).status == 404
    assert (len(wire.starts), wire.over.older) == (2, False)


def test_the_probe_may_be_answered_late_on_each_transport():
    wire, call = probing(TwoTransports(reopens=True))
    for is_last in (False, True):
        wire.wait(3)
        wire.refuse(PROBE)
        wire.serve(HANDSHAKE, greeting()) if is_last else fail(wire, HANDSHAKE, HttpError("No such endpoint", 404))
    assert agreed(wire, call) == D


def test_only_a_connection_that_has_ended_is_started_again():
    wire, call = probing(TwoTransports(reopens=True))
    wire.over.owner.lost(LimitError("Too long a message"))
    wire.handle(Tick())
    failure(call, LimitError, "Too long a message")
    assert len(wire.starts) == 1


def test_time_spent_signing_in_is_not_the_servers_silence():
    wire, call = probing(TwoTransports(), mode="legacy")
    question = wire.over.port.ask(Question("sign-in", None), lambda reply: None)
    wire.wait(500)
    wire.answer(question, None)
    assert wire.until_done(call) == 60


# What the server says of itself


@pytest.mark.parametrize(
    ("sent", "read", "warning"),
    [
        (None, {}, ""),
        ([], {}, ""),
        ({"tools": [], "logging": True, "new": True}, {"tools": {}, "logging": {}, "new": True}, ""),
        ({"tools": {}, "prompts": "yes"}, {"tools": {}}, "capability prompts"),
    ],
)
def test_odd_capabilities_do_not_cost_the_connection(sent, read, warning):
    wire, call = probing()
    wire.greet(D, sent)
    assert call.result().server_capabilities.to_wire() == read
    said = wire.warnings()
    assert warning in said
    assert bool(said) == bool(warning)


@pytest.mark.parametrize(("info", "warned"), [(None, False), ("shop", True)])
def test_nor_does_an_odd_name(info, warned):
    wire, call = probing(mode="legacy")
    wire.serve(HANDSHAKE, greeting() | {"serverInfo": info, "instructions": 5})
    assert (call.result().server_info, call.result().instructions) == (None, None)
    assert [(each.kind, "name and version" in each.text) for each in wire.heard(Warned)] == [("result", True)] * warned


def test_a_modern_server_need_not_give_its_name():
    wire, call = probing()
    wire.serve(PROBE, {"supportedVersions": [E], "serverInfo": INFO})
    assert call.result().server_info is None


@pytest.mark.parametrize(("mode", "method", "good"), [("auto", PROBE, discovery()), ("legacy", HANDSHAKE, greeting())])
def test_strict_refuses_what_is_otherwise_tolerated(mode, method, good):
    wire, call = probing(mode=mode, strict=True)
    wire.serve(method, good)
    assert call.error is None
    wire, call = probing(mode=mode, strict=True)
    wire.serve(method, good | {"capabilities": None})
    failure(call, ProtocolError, "capabilities: expected an object, got null (refused by `strict`)")
    assert not wire.unread


def test_under_strict_a_banner_is_an_error_and_no_reason_to_change_era():
    wire, call = probing(strict=True)
    wire.take(PROBE)
    wire.write(b"Listening...\n")
    failure(call, ProtocolError, "Listening...")
    assert not wire.unread


def test_a_handshake_that_fails_on_the_way_does_not_wait_for_the_probe():
    wire, call, _, handshake = racing()
    wire.write(f'{{"jsonrpc":"2.0","id":{handshake["id"]},"result":{"[" * 300}{"]" * 300}}}\n'.encode())
    failure(call, LimitError, "Limits.max_depth")


def test_a_probe_whose_answer_passes_a_limit_is_no_verdict():
    wire, call = probing()
    wire.write(f'{{"jsonrpc":"2.0","id":{wire.take(PROBE)["id"]},"result":{"[" * 300}{"]" * 300}}}\n'.encode())
    failure(call, LimitError, "Limits.max_depth")
    assert not wire.unread


def test_a_program_that_only_copies_its_input_is_named_for_it():
    wire, call = probing(mode="legacy")
    wire.send(wire.take(HANDSHAKE))
    wire.until_done(call)
    failure(call, RequestTimeoutError, "(Timeouts.startup). The server copies its input to its output")


ROOTS = {"roots": {"listChanged": True, "new": 1}}


@pytest.mark.parametrize(
    ("theirs", "tasks", "told"),
    [
        (ROOTS, False, {"roots": {"new": 1}}),  # 2026-07-28 has no listChanged for roots
        ({"sampling": {}}, True, {"sampling": {}, "extensions": {TASKS: {}}}),
        ({"extensions": {"com.example/x": {}}}, True, {"extensions": {"com.example/x": {}, TASKS: {}}}),
    ],
)
def test_a_bridge_declares_its_clients_capabilities_and_its_own_extensions(theirs, tasks, told):
    wire, _ = probing(declares=theirs, tasks=tasks)
    assert wire.take(PROBE)["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] == told


def test_a_bridge_keeps_list_changed_of_roots_in_the_handshake():
    wire, _ = probing(declares=ROOTS, mode="legacy")
    assert wire.take(HANDSHAKE)["params"]["capabilities"] == ROOTS
