"""One `listen` for both eras, and logs."""

import pytest

from sansmcp_core import (
    Changed,
    ConnectionClosedError,
    Ended,
    Gap,
    HttpError,
    Listening,
    Notified,
    ProcessError,
    PromptsListChanged,
    ProtocolError,
    RequestTimeoutError,
    ResourcesListChanged,
    ResourceUpdated,
    ServerError,
    ToolsListChanged,
    models,
    requests,
)
from sansmcp_core.client.features import subscriptions
from tests.core.wire import CAPABILITIES, D, E, Wire, both_eras, connected, failure

LISTEN = "subscriptions/listen"
NO_SESSION = b'{"jsonrpc":"2.0","error":{"code":-32000,"message":"Bad Request: No valid session ID provided"}}'
TOOLS = requests.listen(tools_list_changed=True)


def watch(*uris):
    return requests.listen(resource_subscriptions=uris)


def about(request):
    return {"_meta": {"io.modelcontextprotocol/subscriptionId": request["id"]}} if request else {}


def grant(wire):
    """Play the server's part in setting a subscription up. Returns the request that stands for it, if one does."""
    if wire.session.server.protocol_version != E:
        while wire.unread:
            wire.serve("resources/subscribe")
        return None
    request = wire.take(LISTEN)
    honored = {"notifications": request["params"]["notifications"]}
    wire.notify("subscriptions/acknowledged", honored | about(request), on=request)
    return request


def listening(revision, request=TOOLS, over="stdio", **config):
    wire = connected(revision, over, **config)
    call = wire.submit(request)
    stream = grant(wire)
    assert changes(wire) == [Listening(models.SubscriptionFilter.from_wire(request.params))]
    return wire, call, stream


def changes(wire):
    return [event.change for event in wire.heard(Changed)]


@both_eras
def test_the_same_changes_come_in_both_eras_and_the_call_lasts(revision):
    everything = requests.listen(
        tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True, resource_subscriptions=["a:b"]
    )
    wire, call, stream = listening(revision, everything)
    wire.wait(100_000)
    for kind in ("tools", "prompts", "resources"):
        wire.notify(f"{kind}/list_changed", about(stream))
    wire.notify("resources/updated", {"uri": "a:b/c"} | about(stream))
    assert changes(wire) == [ToolsListChanged(), PromptsListChanged(), ResourcesListChanged(), ResourceUpdated("a:b/c")]
    assert len(wire.heard(Notified)) == 4 + (revision == E)
    assert not call.done


@both_eras
def test_only_what_was_asked_for_comes(revision):
    wire, _, stream = listening(revision)
    wire.notify("prompts/list_changed", about(stream))
    wire.notify("resources/updated", {"uri": "a:b"} | about(stream))
    assert changes(wire) == []


def test_changes_are_routed_by_subscription_id_and_only_after_the_acknowledgement():
    wire, first, stream = listening(E)
    wire.submit(TOOLS)
    wire.call()
    for request in (wire.take(LISTEN), wire.take("tools/call"), None, stream):
        wire.notify("tools/list_changed", about(request))
    wire.notify("subscriptions/acknowledged", {"notifications": {}})
    assert wire.heard(Changed) == [Changed(first, ToolsListChanged())]


def test_over_http_the_stream_itself_says_whose_a_change_is():
    wire, _, stream = listening(E, over="http")
    wire.notify("tools/list_changed", on=stream)
    assert changes(wire) == [ToolsListChanged()]


def test_in_the_handshake_era_capabilities_and_refusals_say_what_is_honored():
    wire = connected(D, capabilities={"tools": {}, "resources": {"subscribe": True}})
    wire.submit(requests.listen(tools_list_changed=True, resource_subscriptions=["a:1", "a:2", "a:1"]))
    wire.refuse("resources/subscribe")
    wire.serve("resources/subscribe")
    assert changes(wire) == [Listening(models.SubscriptionFilter(resource_subscriptions=["a:2"]))]
    wire = connected(D, capabilities={})
    wire.submit(watch("a:1"))
    assert (changes(wire), wire.unread) == ([Listening(models.SubscriptionFilter())], [])


def test_a_uri_is_subscribed_once_and_until_nobody_wants_it():
    wire, first, _ = listening(D, watch("a:b"))
    second = wire.submit(watch("a:b"))
    assert not wire.unread
    wire.submit(requests.subscribe_resource("a:b"))
    wire.serve("resources/subscribe")
    wire.cancel(first)
    assert wire.submit(requests.unsubscribe_resource("a:b")).result() == models.EmptyResult()
    assert not wire.unread
    wire.cancel(second)
    assert wire.serve("resources/unsubscribe") == {"uri": "a:b"}
    assert not wire.warnings()


def test_an_update_goes_to_its_watcher_or_if_it_has_none_to_all():
    wire, first, _ = listening(D, watch("a:/1"))
    second = wire.submit(watch("a:/2/"))
    grant(wire)
    changes(wire)
    for uri in ("a:/2/x", "b:other"):
        wire.notify("resources/updated", {"uri": uri})
    assert [event.call for event in wire.heard(Changed)] == [second, first, second]


def test_cancelling_ends_a_modern_subscription():
    wire, call, stream = listening(E)
    wire.cancel(call)
    assert wire.take("notifications/cancelled")["params"]["requestId"] == stream["id"]


@pytest.mark.parametrize("ways", [["result"], ["notice"], ["notice", "result"], ["result", "notice"]])
def test_the_server_can_end_one(ways):
    wire, call, stream = listening(E)
    for way in ways:
        wire.reply(stream, {}) if way == "result" else wire.notify("cancelled", {"requestId": stream["id"]})
    assert (call.result(), wire.unread, wire.warnings()) == (None, [], "")


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (lambda wire: wire.wait(300), RequestTimeoutError),
        (lambda wire: wire.refuse(LISTEN), ServerError),
        (lambda wire: wire.serve(LISTEN), ProtocolError),
        (lambda wire: wire.die(), ProcessError),
    ],
)
def test_a_subscription_that_never_stood_is_an_error(answer, kind):
    wire = connected(E, "stdio")
    call = wire.submit(TOOLS)
    answer(wire)
    failure(call, kind)


@both_eras
@pytest.mark.parametrize("afterwards", [D, E])
def test_after_a_crash_it_is_restored_with_a_gap(revision, afterwards):
    wire, call, _ = listening(revision, watch("a:b"))
    wire.die()
    wire.until_sent()
    if (revision, afterwards) == (D, E):
        wire.refuse("initialize", -32022, {"supported": [E]})
    wire.greet(afterwards)
    assert (changes(wire), len(wire.unread)) == ([], 1)
    stream = grant(wire)
    wire.notify("resources/updated", {"uri": "a:b"} | about(stream))
    assert changes(wire) == [Gap("The server 'server' exited with code 1"), ResourceUpdated("a:b")]
    assert not call.done


def test_it_follows_a_server_to_another_era():
    wire, call, stream = listening(E, over="http")
    wire.cut(stream)
    wire.until_sent()
    wire.refuse(LISTEN, -32022, {"supported": [D]}, 400)
    wire.until_sent()
    wire.greet(D)
    assert ([type(change) for change in changes(wire)], call.done) == ([Gap], False)


def test_a_refused_version_is_tried_again_only_once():
    wire = connected()
    call = wire.submit(TOOLS)
    for _ in range(2):
        wire.until_sent()
        wire.refuse(LISTEN, -32022, {"supported": [E]})
    failure(call, ServerError)


def test_a_stream_that_keeps_closing_is_reopened_with_back_off_until_it_holds():
    wire, _, stream = listening(E, over="http")
    pauses = []
    for held in (0, 0, 0, 30, 0):
        wire.wait(held)
        wire.cut(stream)
        pauses.append(wire.until_sent())
        stream = grant(wire)
    assert pauses == [0.25, 0.5, 1, 0, 0.25]
    assert [type(change) for change in changes(wire)] == [Gap] * 5


def test_a_passing_refusal_is_waited_out_and_a_lasting_one_ends_it():
    wire, call, stream = listening(E, over="http")
    wire.cut(stream)
    for status in (503, 403):
        wire.until_sent()
        wire.http(wire.take(LISTEN), status)
    assert failure(call, HttpError).status == 403


@both_eras
def test_it_ends_when_no_restart_will_come(revision):
    wire, call, _ = listening(revision, max_restarts=0)
    wire.die()
    failure(call, ProcessError)


@pytest.mark.parametrize(("status", "body"), [(404, b""), (400, NO_SESSION)])
def test_it_outlives_an_expired_session(status, body):
    wire, call, _ = listening(D, over="http")
    wire.call()
    wire.forget_session(wire.take("tools/call"), status, body)
    wire.greet(D)
    wire.wait(1)
    assert ([type(change) for change in changes(wire)], call.done) == ([Gap], False)


@pytest.mark.parametrize("body", [b"no such order", NO_SESSION])
def test_and_one_whose_end_was_found_by_way_of_another_refusal(body):
    wire, call, _ = listening(D, over="http")
    wire.call()
    wire.http(wire.take("tools/call"), 400, body)
    wire.http(wire.take("tools/list"), 404)
    wire.until_sent()
    wire.greet(D)
    wire.wait(1)
    assert ([type(change) for change in changes(wire)], call.done) == ([Gap], False)


def restore_fails(wire):
    wire.call()
    wire.forget_session(wire.take("tools/call"))
    wire.greet(D)
    wire.http(wire.take("resources/subscribe"), 503)
    wire.serve("tools/call", {"content": []})


def test_a_subscription_that_is_restored_late_has_another_gap():
    wire, _, _ = listening(D, watch("a:b"), "http")
    restore_fails(wire)
    assert wire.until_sent() == 1
    changes(wire)
    wire.serve("resources/subscribe")
    assert changes(wire) == [Gap("a subscription was restored late")]


def test_one_that_cannot_be_restored_ends():
    wire, call, _ = listening(D, watch("a:b"), "http")
    other = wire.submit(TOOLS)
    restore_fails(wire)
    for pause in (1, 2, 4, 8, 16):
        assert wire.until_sent() == pause
        wire.http(wire.take("resources/subscribe"), 503)
    failure(call, ConnectionClosedError, "could not be restored")
    assert not other.done


@pytest.mark.parametrize("end", [Wire.cancel, lambda wire, call: wire.close()])
def test_one_that_nobody_wants_any_more_is_not_restored(end):
    wire, call, _ = listening(D, watch("a:b"), "http")
    restore_fails(wire)
    end(wire, call)
    wire.wait(100)
    assert [message["method"] for message in wire.unread] == ["resources/unsubscribe"]


def test_a_break_in_the_standing_stream_is_a_gap():
    wire = Wire("http", mode="legacy")
    wire.standing_stream = True
    wire.submit(TOOLS)
    wire.greet(D)
    wire.submit(watch("a:b"))  # not standing yet, so it has missed nothing
    wire.handle(Ended(wire.channel, "reset"))
    wire.wait(10)
    assert [type(change) for change in changes(wire)] == [Listening, Gap]


# Logs


def logs(wire, *levels):
    for level in levels:
        wire.notify("message", {"level": level, "data": "x"})
    return [event.log.level for event in wire.heard(Notified)]


def test_the_log_level_is_set_before_any_call_goes():
    wire = Wire(mode="legacy", log_level="error")
    wire.call()
    wire.greet(D)
    assert len(wire.unread) == 1
    assert wire.serve("logging/setLevel") == {"level": "error"}
    wire.take("tools/call")


def test_a_server_that_cannot_be_told_the_level_is_filtered():
    wire = connected(D, capabilities=CAPABILITIES | {"logging": None}, log_level="warning")
    assert not wire.unread
    assert logs(wire, "info", "warning", "alert", "novel") == ["warning", "alert", "novel"]
    assert logs(connected(D), "debug") == logs(connected(E, log_level="error"), "debug") == ["debug"]


def test_an_update_costs_no_more_than_a_pass_or_two_over_the_watched_uris(monkeypatch):
    wire, _, _ = listening(D, watch(*(f"a:/{number}" for number in range(100))))
    looks, covers = [], subscriptions.covers
    monkeypatch.setattr(subscriptions, "covers", lambda *uris: looks.append(uris) or covers(*uris))
    wire.notify("resources/updated", {"uri": "a:/99"})
    assert (changes(wire), len(looks)) == ([ResourceUpdated("a:/99")], 200)


@pytest.mark.parametrize("again", [watch("a:b"), requests.subscribe_resource("a:b")])
@pytest.mark.parametrize("end", [Wire.reply, lambda wire, *_: wire.wait(10)])
def test_a_new_subscription_cannot_overtake_the_end_of_the_last(again, end):
    wire, call, _ = listening(D, watch("a:b"), over="http")
    wire.cancel(call)
    leaving = wire.take("resources/unsubscribe")
    wire.submit(again)
    assert not wire.unread
    end(wire, leaving, {})
    assert wire.unread[-1]["method"] == "resources/subscribe"


def test_what_is_fetched_once_the_subscription_stands_is_current():
    wire = connected()
    wire.submit(requests.list_prompts())
    wire.serve("prompts/list", {"prompts": [], "ttlMs": 60_000})
    wire.submit(requests.listen(prompts_list_changed=True))
    grant(wire)
    wire.submit(requests.list_prompts())
    wire.take("prompts/list")
