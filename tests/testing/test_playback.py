"""How a recording is cut into scenes and played, with no I/O."""

from copy import deepcopy

import pytest
from hypothesis import example, given, strategies as st

from sansmcp_core.protocol.revisions import SUBSCRIPTION_ID_KEY
from sansmcp_core.server import Playback


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def call(id, name, token=None, **arguments):
    return request(id, "tools/call", name=name, arguments=arguments, _meta={"progressToken": token or id})


def notice(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def reply(id, **result):
    return {"jsonrpc": "2.0", "id": id, "result": result}


def sent(message):
    return "sent", message


def got(message):
    return "received", message


def complaint(playback, message):
    [answer] = playback.receive(message)
    return answer["error"]["message"]


def test_ids_and_tokens_become_the_live_ones():
    entries = [sent(call(1, "a")), got(notice("progress", progressToken="1", progress=1)), got(reply("1", n=1))]
    before = deepcopy(entries)
    assert Playback(entries).receive(call(8, "a", "t")) == [
        notice("progress", progressToken="t", progress=1),
        reply(8, n=1),
    ]
    assert entries == before


def test_equal_calls_get_their_answers_in_turn_and_no_more():
    playback = Playback([sent(call(1, "a")), sent(call(2, "a")), got(reply(2, n=2)), got(reply(1, n=1))])
    assert playback.receive(call(1, "a")) + playback.receive(call(2, "a")) == [reply(1, n=1), reply(2, n=2)]
    assert complaint(playback, call(3, "a")) == "The recording has no further tools/call request"


@pytest.mark.parametrize(
    "recorded, live, words",
    [
        (1, True, "x: recorded 1, sent true"),
        ([1, {"y": "a"}], [1, {"y": None}], 'x[1].y: recorded "a", sent null'),
        ([1], [1, 2], "recorded a list of 1, sent a list of 2"),
        (1, {"password": "p"}, "recorded 1, sent an object"),
        ({"y": 1}, {"z": 1}, "x.y: recorded, but not sent; params.arguments.x.z: sent, but not recorded"),
        ("a<redacted>", "b-secret", 'recorded "a<redacted>", sent other text'),
    ],
)
def test_a_difference_is_told_against_the_same_tool(recorded, live, words):
    playback = Playback([sent(call(1, "other", x=live)), sent(call(2, "a", x=recorded))])
    assert complaint(playback, call(1, "a", x=live)).endswith(words)


def exchanges(*pairs):
    """Each is a call's arguments and its answer."""
    return [
        entry
        for id, (arguments, n) in enumerate(pairs, 1)
        for entry in (sent(call(id, "a", **arguments)), got(reply(id, n=n)))
    ]


def test_any_text_stands_in_for_a_secret_and_then_for_that_one_alone():
    ann, bob = {"key": "<redacted-1>"}, {"key": "<redacted-2>"}
    playback = Playback(exchanges(({**ann, "x": 1}, 1), (bob, 2), (ann, 3), ({**bob, "x": 2}, 4)))
    assert "cannot tell which is meant" in complaint(playback, call(1, "a", key="a"))
    assert playback.receive(call(1, "a", key="a", x=1)) == [reply(1, n=1)]
    assert "differs" in complaint(playback, call(1, "a", key="a", x=2))
    assert playback.receive(call(1, "a", key="a")) == [reply(1, n=3)]
    assert playback.receive(call(1, "a", key="b")) == [reply(1, n=2)]


def test_version_1_cannot_tell_its_secrets_apart():
    one = {"key": "<redacted>"}
    assert "cannot tell" in complaint(Playback(exchanges((one, 1), (one, 2))), call(1, "a", key="b"))
    assert Playback(exchanges((one, 1), (one, 1))).receive(call(1, "a", key="b")) == [reply(1, n=1)]


def test_the_text_between_two_secrets_is_compared():
    playback = Playback(exchanges(({"x": "<redacted> buys <redacted>"}, 1)))
    assert "sent other text" in complaint(playback, call(1, "a", x="a sells b"))
    assert playback.receive(call(1, "a", x="a buys b")) == [reply(1, n=1)]


def test_a_list_is_answered_only_for_its_own_meta():
    def listing(id, **meta):
        return request(id, "tools/list", _meta=meta)

    playback = Playback(
        [
            *(sent(listing(1, shop="a")), got(reply(1, n=1))),
            *(sent(listing(2, shop="b", token="<redacted-1>")), got(reply(2, n=2))),
        ]
    )
    assert playback.receive(listing(7, shop="b", token="t")) == [reply(7, n=2)]
    assert playback.receive(listing(8, shop="a")) == [reply(8, n=1)]
    assert 'shop: recorded "a", sent "c"' in complaint(playback, listing(9, shop="c"))


def test_connections_that_version_1_mixed_do_not_answer_for_each_other():
    at_once = [sent(call(1, "a")), sent(call(1, "b")), got(reply(1, n="a")), got(reply(1, n="b"))]
    assert "mixes several connections" in complaint(Playback(at_once), call(1, "b"))
    playback = Playback([*exchanges(({}, 1)), *exchanges(({}, 2), ({"x": 1}, 3))])
    assert "mixes several connections" in complaint(playback, call(1, "a"))
    assert playback.receive(call(1, "a", x=1)) == [reply(1, n=3)]


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(1, 3)), max_size=8), st.booleans(), st.data())
def test_a_call_gets_an_answer_that_was_recorded_for_it_or_an_error(calls, is_numbered, data):
    def hidden(user):
        return f"<redacted-{user}>" if is_numbered else "<redacted>"

    playback = Playback(exchanges(*(({"key": hidden(user), "x": x}, [user, x]) for user, x in calls)))
    for user, x in data.draw(st.permutations(calls)):
        [answer] = playback.receive(call(1, "a", key=f"key of {user}", x=x))
        assert answer["result"]["n"] == [user, x] if "result" in answer else "cannot tell" in answer["error"]["message"]


def test_a_probe_is_refused_if_a_handshake_decided():
    probe, handshake = request(1, "server/discover"), request(2, "initialize", clientInfo={"version": "1"})
    for fate in ([], [got(reply(1, supportedVersions=["2026-07-28"]))]):  # an HTTP refusal or silence; a late answer
        playback = Playback([sent(probe), sent(handshake), *fate, got(reply(2))])
        assert complaint(playback, probe) == "Method not found"
        assert playback.receive(request(2, "initialize", clientInfo={"version": "2"})) == [reply(2)]


def test_a_slow_modern_server_answers_the_probe():
    refusal = {"jsonrpc": "2.0", "id": 2, "error": {"code": -32022, "message": "No"}}
    playback = Playback(
        [sent(request(1, "server/discover")), sent(request(2, "initialize")), got(reply(1)), got(refusal)]
    )
    assert playback.receive(request(1, "server/discover")) == [reply(1)]


def test_what_the_client_sent_again_by_itself_is_one_request():
    playback = Playback([sent(call(1, "a", "t")), sent(call(2, "a", "t")), got(reply(2))])
    assert playback.receive(call(1, "a")) == [reply(1)]


def test_what_the_application_sent_again_fails_first():
    playback = Playback([sent(call(1, "a")), sent(call(2, "a")), got(reply(2))])
    assert "no answer" in complaint(playback, call(1, "a"))
    assert playback.receive(call(2, "a")) == [reply(2)]


def test_a_request_that_was_given_up_stays_silent():
    cancel = notice("cancelled", requestId=1)
    playback = Playback([sent(call(1, "a")), sent(cancel), sent(cancel), got(reply(1))])
    assert playback.receive(call(1, "a")) == playback.receive(cancel) == []


def test_a_list_is_answered_as_of_the_calls_made_so_far():
    def listing(id, n):
        return [sent(request(id, "tools/list")), got(reply(id, n=n))]

    def listed(playback):
        return playback.receive(request(9, "tools/list"))[0]["result"]["n"]

    entries = [*listing(1, 1), *listing(2, 2), sent(call(3, "a")), got(reply(3)), *listing(4, 3)]
    more, fewer = Playback(entries), Playback(entries)
    assert [listed(more) for _ in range(3)] == [1, 2, 2]
    fewer.receive(call(1, "a"))
    assert listed(fewer) == listed(Playback(entries[4:])) == 3
    assert "cursor: sent, but not recorded" in complaint(more, request(9, "tools/list", cursor="2"))


def test_a_question_holds_back_the_rest_of_its_scene():
    question, log = request("q", "roots/list"), notice("message", data="after")
    entries = [
        sent(call(1, "a")),
        sent(call(2, "b")),
        got(question),
        got(reply(1)),
        sent(reply("q", roots=[])),
        got(log),
        got(reply(2)),
    ]
    playback = Playback([*entries, sent(reply("stray"))])
    assert playback.receive(call(1, "a")) == [reply(1)]
    assert playback.receive(call(2, "b")) == [question]
    assert playback.receive(reply("other")) == []
    assert playback.receive(reply("q", roots=[])) == [log, reply(2)]
    playback = Playback(entries)
    playback.receive(call(2, "b"))
    assert "answer to roots/list differs" in complaint(playback, reply("q", roots=[1]))


def test_what_came_unasked_follows_the_message_before_it():
    ready, question, early = notice("initialized"), request(0, "roots/list"), notice("message", data="early")
    playback = Playback([got(early), sent(ready), got(question), sent(reply(0, roots=[]))])
    assert playback.receive(ready) == [question]
    assert playback.receive(reply(0, roots=["other"])) == []


def test_a_change_waits_for_both_its_cause_and_its_listener():
    def named(method, id):
        return notice(method, _meta={SUBSCRIPTION_ID_KEY: id})

    ack, change = "subscriptions/acknowledged", "tools/list_changed"
    entries = [
        sent(request(1, "subscriptions/listen")),
        got(named(ack, 1)),
        sent(call(2, "a")),
        got(named(change, 1)),
        got(reply(2)),
    ]
    playback = Playback(entries)
    assert playback.receive(request(5, "subscriptions/listen")) == [named(ack, 5)]
    assert playback.receive(call(6, "a")) == [named(change, 5), reply(6)]
    playback = Playback(entries)
    assert playback.receive(call(6, "a")) == [reply(6)]
    assert playback.receive(request(7, "subscriptions/listen")) == [named(ack, 7), named(change, 7)]


ODD = st.sampled_from(
    [None, 1, "1", [], {}, {"progressToken": 1}, {"requestId": []}, {"_meta": {SUBSCRIPTION_ID_KEY: 1}}]
)
METHODS = st.sampled_from(["tools/call", "tools/list", "initialize", "subscriptions/listen", "notifications/cancelled"])
MESSAGES = st.fixed_dictionaries({}, optional={"id": ODD, "method": METHODS | ODD, "params": ODD, "result": ODD})


@example([("sent", {"id": 1, "method": "tools/call"}), ("sent", {"method": "tools/call"})] * 2)
@given(st.lists(st.tuples(st.sampled_from(["sent", "received"]), MESSAGES), max_size=12))
def test_no_recording_makes_it_raise(entries):
    playback = Playback(entries)
    for id, (direction, message) in enumerate(entries):
        if direction == "sent" and isinstance(message.get("method", ""), str):
            live = {**message, "id": id} if "method" in message and "id" in message else message
            assert all(isinstance(each, dict) for each in playback.receive(live))
