"""A binding with no session: messages go through as they are."""

import pytest

from sansmcp_core import (
    Bearer,
    Closed,
    Config,
    Connected,
    ConnectionClosedError,
    Cookies,
    Ended,
    Exchanges,
    LimitError,
    Limits,
    Lost,
    Messages,
    Process,
    ProcessError,
    Relay,
    Relayed,
    Stdio,
    Streamable,
    UsageError,
    Warned,
)
from tests.core.bindings.rig import HttpRig
from tests.core.wire import SAID, D, E, Wire, greeting

META = {"io.modelcontextprotocol/protocolVersion": E}


class Relaying(Wire):
    def __init__(self, over="stdio"):
        super().__init__(over)
        bindings = {
            "stdio": lambda: Stdio(Process(["server"])),
            "http": lambda: Streamable("https://mcp.test/mcp", Exchanges()),
            "messages": Messages,
        }
        self.session = Relay(bindings[over]())

    def post(self, method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({} if id is None else {"id": id})
        self._after(self.session.send(message, self.now))
        return message

    def relayed(self):
        return [event.message for event in self.heard(Relayed)]

    def _read(self, message):
        self.unread.append(message)


@pytest.mark.parametrize("over", ["stdio", "http", "messages"])
def test_messages_pass_unchanged_with_no_deadline(over):
    wire = Relaying(over)
    sent = wire.post("tools/call", "a", name="t")
    assert wire.take("tools/call") == sent
    wire.wait(10_000)
    wire.reply(sent, SAID)
    assert wire.events == [Connected(), Relayed({"jsonrpc": "2.0", "id": "a", "result": SAID})]


def test_a_batch_is_split_and_junk_is_a_warning():
    wire = Relaying()
    wire.connect()
    ping, reply = {"jsonrpc": "2.0", "id": 1, "method": "ping"}, {"jsonrpc": "2.0", "id": [], "result": {}}
    wire.send([ping, 5, reply])
    wire.write(b'{"jsonrpc":"2.0","id":7,"result":{\n')
    assert wire.relayed() == [ping, reply]
    assert len(wire.warnings().splitlines()) == 2


@pytest.mark.parametrize(
    ("method", "key"), [("tools/call", "name"), ("resources/read", "uri"), ("tasks/get", "taskId")]
)
def test_the_name_header_is_mirrored(method, key):
    wire = Relaying("http")
    assert wire.headers(wire.post(method, 1, _meta=META, **{key: "x"}))["mcp-name"] == "x"


def test_a_request_that_fails_in_transit_gets_an_error_reply():
    wire = Relaying("http")
    wire.http(wire.post("tools/list", 1), 503)
    wire.error(wire.post("tools/list", 2), -32022, {"supported": [E]}, 400)
    first, second = wire.relayed()
    assert (first["id"], first["error"]["code"]) == (1, -31003)
    assert second["error"] == {"code": -32022, "message": "no", "data": {"supported": [E]}}


@pytest.mark.parametrize(("over", "notices"), [("stdio", 1), ("http", 0)])
def test_cancelling_follows_the_transport_and_the_era(over, notices):
    wire = Relaying(over)
    wire.post("tools/call", 1, name="t", _meta=META)
    wire.post("notifications/cancelled", requestId=1)
    assert len(wire.unread) == 1 + notices


def test_a_loss_closes_the_relay():
    wire = Relaying()
    wire.post("ping", 1)
    wire.die(3)
    _, lost, closed = wire.events
    assert (type(lost), type(lost.error), closed) == (Lost, ProcessError, Closed())
    with pytest.raises(ConnectionClosedError):
        wire.post("ping", 2)


def in_session():
    wire = Relaying("http")
    wire.standing_stream = True
    wire.reply(wire.post("initialize", 1), greeting(D))
    wire.post("notifications/initialized")
    return wire


def test_so_does_an_expired_session():
    wire = in_session()
    wire.forget_session(wire.post("ping", 2))
    assert len(wire.heard(Lost)) == len(wire.heard(Closed)) == 1


def test_a_break_in_the_standing_stream_is_a_warning():
    wire = in_session()
    wire.handle(Ended(wire.channel, "reset"))
    wire.wait(10)
    assert "may have been missed" in wire.warnings()


def test_only_dicts_can_be_sent():
    with pytest.raises(UsageError, match="as dicts"):
        Relay(Messages()).send("ping", 0)


def test_marked_arguments_are_mirrored_as_the_latest_list_says():
    def headers_after(kind):
        schema = {"properties": {"region": {"type": kind, "x-mcp-header": "Region"}}}
        wire.reply(wire.post("tools/list", 1, _meta=META), {"tools": [5, {"name": "t", "inputSchema": schema}]})
        return wire.headers(wire.post("tools/call", kind, name="t", arguments={"region": "eu"}, _meta=META))

    wire = Relaying("http")
    assert headers_after("string").items() >= {"mcp-name": "t", "mcp-param-region": "eu"}.items()
    assert "mcp-param-region" not in headers_after("array")


def test_a_reader_that_is_behind_loses_a_flood_but_no_reply_and_is_told_once():
    relay = Relay(Messages(), Config(limits=Limits(max_queued_notifications=2)))
    notice, answer = {"method": "notifications/message"}, {"id": 1, "result": {}}
    events = [Relayed(notice), Relayed(answer), Relayed(notice), Warned("odd")]
    first, *rest = (relay.for_reader(event, unread=2) for event in events)
    assert type(first) is LimitError and rest == [answer, None, None]
    assert relay.for_reader(Relayed(notice), unread=1) == notice


def test_large_messages_put_a_reader_behind_sooner():
    relay, notice = Relay(Messages()), {"method": "notifications/message", "params": {"data": "x" * 30_000_000}}
    *kept, told = (relay.for_reader(Relayed(notice), unread) for unread in range(5))
    assert all(each is notice for each in kept) and type(told) is LimitError
    assert relay.for_reader(Relayed(notice), unread=2) is notice


def test_the_marks_of_a_listing_with_meta_serve_only_calls_with_the_same():
    wire, south = Relaying("http"), {**META, "tenant": "south"}
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    wire.reply(wire.post("tools/list", 1, _meta=south), {"tools": [{"name": "t", "inputSchema": schema}]})
    for id, (meta, header) in enumerate([(south, "eu"), (META, None), ({**META, "tenant": "north"}, None)], 2):
        sent = wire.post("tools/call", id, name="t", arguments={"region": "eu"}, _meta=meta)
        assert wire.headers(sent).get("mcp-param-region") == header


@pytest.mark.parametrize("has_session", [False, True])
def test_another_token_gets_neither_the_cookie_nor_the_session(has_session):
    rig = HttpRig(Messages())
    rig.session = Relay(Streamable("https://mcp.test/mcp", Bearer(Cookies(Exchanges()))))
    for id, token in enumerate(["ann", "bob"]):
        method = "initialize" if has_session and token == "ann" else "tools/list"
        rig.session.send({"jsonrpc": "2.0", "id": id, "method": method, "params": {}}, 0)
        rig.drain(), rig.answer(token)
        if token == "ann":
            rig.take().reply({}, {"set-cookie": "of=ann", "mcp-session-id": "anns"})
    assert bool(rig.seen(Lost)) == has_session
    for request in rig.inbox:  # a session may be ended, with its own token
        said = str(request.headers)
        assert ("ann" in said) != ("bob" in said)
    assert has_session or rig.waiting == ["tools/list"]
