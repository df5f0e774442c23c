"""Whatever clients and the server do, in any order, an endpoint keeps callers apart and leaves nothing behind."""

from collections import Counter
from itertools import count

from hypothesis import given, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from sansmcp_core.testing import strategies
from tests.properties.support import examples
from tests.serve.http_support import USUAL, Endpoint, modern, rpc

MAX_SESSIONS, MAX_REQUESTS = 3, 8
IDS = st.sampled_from([1, 2, "1"])  # few, so that callers share them and reuse them
ACCEPTS = st.sampled_from([USUAL["accept"], USUAL["accept"], "application/json", "text/event-stream"])
ANY = st.integers(0, 7)


def pick(items, index):
    return items[-1 - index % len(items)]


class Traffic(RuleBasedStateMachine):
    """Each request and each message of the server's bears a `mark` of its own, by which it is followed."""

    def __init__(self):
        super().__init__()
        self.endpoint = Endpoint(max_sessions=MAX_SESSIONS, max_requests=MAX_REQUESTS, idle_seconds=100)
        self.marks = count()
        self.sessions = dict([self.endpoint.session("2025-03-26"), self.endpoint.session()])  # caller: headers
        self.posts = {}  # mark: the HTTP request that brought it
        self.owners = {}  # HTTP request: the session that it named
        self.said = {}  # mark: the caller that it was for, and the mark of the request that it answers
        self.over = set()  # marks of requests that were answered or cancelled
        self.left = set()  # HTTP requests whose client left, or stopped reading

    def requests(self):
        return [each for each in self.endpoint.delivered if each.message.get("mark") is not None]

    def running(self):
        gone = self.endpoint.hung_up
        return [each for each in self.requests() if each.message["mark"] not in self.over and each.caller not in gone]

    def post(self, messages, headers, as_batch=False):
        marked = [each | {"mark": next(self.marks)} for each in messages]
        request = self.endpoint.post(marked if as_batch else marked[0], headers)
        self.posts |= {each["mark"]: request for each in marked}
        return request

    @rule()
    def shake_hands(self):
        request = self.post([rpc("initialize", 0)], {})
        if request.status is None:
            caller = self.owners[request] = self.endpoint.delivered[-1].caller
            self.sessions[caller] = {"mcp-session-id": request.response_headers["mcp-session-id"]}

    @rule(which=ANY, ids=st.lists(IDS, min_size=1, max_size=2), accept=ACCEPTS)
    def call_in_a_session(self, which, ids, accept):
        caller, headers = pick([*self.sessions.items()], which)
        has_ended = caller in self.endpoint.hung_up
        request = self.post([rpc("tools/call", id) for id in ids], headers | {"accept": accept}, len(ids) > 1)
        self.owners[request] = caller
        assert request.status == 503 or (request.status == 404) == has_ended

    @rule(id=IDS, accept=ACCEPTS)
    def call_alone(self, id, accept):
        body, headers = modern(id=id)
        if (request := self.post([body], headers | {"accept": accept})).status is None:
            self.owners[request] = self.endpoint.delivered[-1].caller

    @rule(which=ANY, method=st.sampled_from(["GET", "GET", "DELETE"]))
    def listen_or_end(self, which, method):
        caller, headers = pick([*self.sessions.items()], which)
        self.owners[self.endpoint.request(method, headers=headers)] = caller

    @precondition(lambda self: self.running())
    @rule(which=ANY)
    def cancel(self, which):
        each = pick(self.running(), which)
        notice = rpc("notifications/cancelled", params={"requestId": each.message["id"]})
        if each.caller in self.sessions and self.endpoint.post(notice, self.sessions[each.caller]).status == 202:
            self.over.add(each.message["mark"])

    @precondition(lambda self: self.endpoint.open)
    @rule(which=ANY, stalls=st.booleans())
    def leave(self, which, stalls):
        self.left.add(request := pick(self.endpoint.open, which))
        self.endpoint.stalled.add(request) if stalls else self.endpoint.leave(request)

    @precondition(lambda self: self.running())
    @rule(which=ANY, kind=st.sampled_from(["result", "result", "error", "progress", "question", "notice"]))
    def server_speaks(self, which, kind):
        each, mark = pick(self.running(), which), next(self.marks)
        id, is_reply = each.message["id"], kind in ("result", "error")
        message = {
            "result": rpc(id=id, result={"protocolVersion": "2025-03-26"}),
            "error": rpc(id=id, error={"code": -32602, "message": "No"}),
            "progress": rpc("notifications/progress"),
            "question": rpc("roots/list", 1),
            "notice": rpc("notifications/tools/list_changed"),
        }[kind]
        self.said[mark] = each.caller, each.message["mark"] if is_reply else None
        self.endpoint.do("send", each.caller, message | {"mark": mark}, None if kind == "notice" else id)
        if is_reply:
            self.over.add(each.message["mark"])
            request = self.posts[each.message["mark"]]
            if not request.awaited and request not in self.left:
                assert mark in [heard.get("mark") for heard in self.endpoint.heard(request)]

    @rule(which=ANY)
    def server_dismisses(self, which):
        self.endpoint.do("dismiss", pick(self.endpoint.delivered, which).caller)

    @rule(seconds=st.sampled_from([1, 15, 80, 101]))
    def time_passes(self, seconds):
        self.endpoint.wait(seconds)

    @invariant()
    def nothing_crosses_callers_or_comes_twice(self):
        seen = Counter()
        for request in self.owners:
            for message in self.endpoint.heard(request):
                if "mark" in message:
                    caller, answered = self.said[message["mark"]]
                    assert self.owners[request] is caller
                    assert answered is None or self.posts[answered] is request
                    seen[message["mark"]] += 1
        assert set(seen.values()) <= {1}
        assert len(set(self.endpoint.hung_up)) == len(self.endpoint.hung_up)

    @invariant()
    def a_refusal_means_that_nothing_ran(self):
        delivered = Counter(each.message["mark"] for each in self.requests())
        for mark, request in self.posts.items():
            is_refused = request.status in (404, 503) or (request.status == 400 and mark not in self.over)
            assert delivered[mark] == (not is_refused)

    @invariant()
    def the_limits_hold(self):
        assert len(self.sessions.keys() - set(self.endpoint.hung_up)) <= MAX_SESSIONS
        assert sum(not each.ended for each in self.endpoint.open) <= MAX_REQUESTS

    def teardown(self):
        unanswered, endpoint = self.running(), self.endpoint
        endpoint.do("close")
        for each in unanswered:
            if (request := self.posts[each.message["mark"]]) not in self.left:
                replies = [heard.get("id") for heard in endpoint.heard(request) if "method" not in heard]
                assert replies.count(each.message["id"]) == 1
        endpoint.wait(100)
        assert (endpoint.open, endpoint.machine.deadline) == ([], None)
        assert set(endpoint.hung_up) == {each.caller for each in endpoint.delivered}


TestTraffic = Traffic.TestCase
TestTraffic.settings = examples(80, stateful_step_count=30)

NAMES = [*USUAL, "origin", "authorization", "content-length", "mcp-session-id", *modern()[1], "mcp-param-shard"]
TEXT = st.text(st.characters(max_codepoint=255), max_size=12) | st.sampled_from(["s1", "2026-07-28", "=?base64??="])
CALL, HEADERS = modern("tools/call", name="route", arguments={"shard": 1})
NEARLY = strategies.near_valid(st.sampled_from([CALL, rpc("notifications/cancelled", params={"requestId": 1})]))


@examples(200)
@given(st.dictionaries(st.sampled_from(NAMES), TEXT, max_size=2), NEARLY | st.binary(max_size=9), st.booleans())
def test_any_request_is_delivered_or_answered(headers, body, in_session):
    endpoint = Endpoint()
    usual = endpoint.session()[1] if in_session else HEADERS | {"mcp-param-shard": "1"}
    before = len(endpoint.delivered)
    request = endpoint.post(body, usual | headers)
    if request.status in (None, 202):
        assert request.status == 202 or endpoint.delivered[-1].message == body
    else:
        assert 400 <= request.status < 500 and len(endpoint.delivered) == before
        assert "error" in endpoint.heard(request)[0]


@given(st.sampled_from(["POST", "GET", "DELETE", "OPTIONS"]), TEXT, st.sampled_from(["Bearer ", "bearer sesame", ""]))
def test_nothing_is_done_without_the_token(method, rest, start):
    endpoint = Endpoint(token="sesame")
    request = endpoint.request(method, CALL, HEADERS | {"authorization": f"{start}{rest}x"})
    assert (request.status, endpoint.delivered) == (401, [])
