"""Each fault does what it says, and a run that cannot end says so."""

from math import inf

import pytest
from attrs import evolve

from sansmcp_core import (
    REVISIONS,
    CallCancelledError,
    Close,
    Config,
    ConnectError,
    ConnectionClosedError,
    Exchanges,
    Exited,
    Finished,
    How,
    Http1,
    HttpError,
    HttpExchange,
    MCPError,
    Open,
    ProcessError,
    Received,
    RedirectError,
    RequestTimeoutError,
    ServerError,
    StateLost,
    Stdio,
    Streamable,
    Tcp,
    Timeouts,
    UsageError,
    Writable,
    parse_url,
    requests,
)
from sansmcp_core.testing import ScriptedServer, World, faults, steps
from tests.oauth.hosted import Hosted, Program
from tests.properties.support import REPLIES, answer

LEGACY = "2025-11-25"
HTTP = World.TRANSPORTS[2:]
ECHO = requests.call_tool("echo", {"word": "é \ud800"})


def warm(transport="stdio", *script, revision="2026-07-28", **options):
    """A world that has made one call, and has nothing in flight."""
    world = World(ScriptedServer(revision, script=[(), *script]), transport, **options)
    world.call(ECHO)
    world.advance(1)
    world.log.clear()
    return world


def logged(world, kind):
    return [entry for _, entry in world.log if isinstance(entry, kind)]


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("transport", World.TRANSPORTS)
def test_any_revision_works_over_any_transport(transport, revision):
    world = World(ScriptedServer(revision, tools={"café": lambda word: word}), transport)
    assert world.call(requests.call_tool("café", {"word": "é \ud800"})).content[0].text == "é \ud800"
    assert world.session.server.protocol_version == revision
    world.close()
    assert world.closed and not world.channels


@pytest.mark.parametrize("transport", World.TRANSPORTS)
@pytest.mark.parametrize("revision", [LEGACY, "2026-07-28"])
def test_a_timeout_comes_at_its_virtual_time_and_reaches_the_server(transport, revision):
    world = World(ScriptedServer(revision, script=[steps.Silence()]), transport, latency=0)
    with pytest.raises(RequestTimeoutError):
        world.call(ECHO)
    assert world.now == 300
    world.advance(0)
    assert world.server.ran[0].cancelled


@pytest.mark.parametrize(("transport", "kind"), [("http", b"application/json"), ("http-stream", b"text/event-stream")])
def test_http_replies_are_of_the_chosen_kind(transport, kind):
    world = warm(transport)
    world.call(ECHO)
    assert kind in logged(world, Received)[0].data


def test_split_cuts_bytes_into_the_given_sizes_until_it_is_undone():
    world = warm()
    world.inject(faults.Split([1, 5]))
    world.call(ECHO)
    assert [len(each.data) for each in logged(world, Received)[:4]] == [1, 5, 1, 5]
    world.inject(faults.Split(()))
    world.call(ECHO)
    assert logged(world, Received)[-1].data.startswith(b'{"jsonrpc"')


def test_lag_on_one_channel_lets_another_overtake_it():
    world = warm("http")
    first = world.submit(ECHO)
    world.inject(faults.Lag(2, channel=0))
    second = world.submit(ECHO)
    world.run()
    assert [each.call for each in logged(world, Finished)] == [second, first]


@pytest.mark.parametrize("transport", World.TRANSPORTS)
@pytest.mark.parametrize(("fault", "ran"), [(faults.Lag(2), 2), (faults.Stall(2), 1)])
def test_lag_holds_the_answer_and_stall_the_request(transport, fault, ran):
    world = warm(transport)
    call = world.submit(ECHO)
    world.inject(faults.Wait(0.0015 if transport.startswith("exchanges") else 0), fault)
    world.advance(1.9)
    assert not call.done and len(world.server.ran) == ran
    world.advance(0.2)
    assert call.result().content


def test_a_stall_is_reported_so_that_a_later_call_is_never_written():
    world = warm()
    world.inject(faults.Stall(5, channel=0))
    world.submit(ECHO)
    world.advance(1)
    world.cancel(later := world.submit(ECHO))
    world.run()
    assert [each.ready for each in logged(world, Writable)] == [False, True]
    assert isinstance(later.error, CallCancelledError) and later.error.may_have_run is False


@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize("transport", ["stdio", "http", "http-stream", "exchanges"])
def test_a_cut_lets_exactly_so_many_bytes_through(transport, clean):
    world = warm(transport)
    call = world.submit(ECHO)
    world.inject(faults.Cut(after=20, clean=clean))
    world.run()
    assert sum(len(each.data) for each in logged(world, Received) if isinstance(each.data, bytes)) == 20
    assert isinstance(call.error, ConnectionClosedError) and call.error.may_have_run


def test_a_cut_loses_a_request_in_flight():
    world = warm("messages")
    call = world.submit(ECHO)
    world.inject(faults.Cut())
    world.run()
    assert isinstance(call.error, ConnectionClosedError) and len(world.server.ran) == 1


def test_a_legacy_stream_that_is_cut_is_resumed_where_it_broke():
    world = warm("http-stream", [steps.Progress(1), steps.Delay(2)], revision=LEGACY)
    world.inject(faults.Wait(1), faults.Cut())
    assert world.call(ECHO).content
    assert dict(world.requests[-1].headers)["last-event-id"].endswith("-2")  # the opening event, and the progress
    assert world.transcript().count("Progressed") == 1 and len(world.server.ran) == 2


@pytest.mark.parametrize("transport", World.TRANSPORTS)
@pytest.mark.parametrize("ending", [steps.HangUp(), steps.Crash()])
def test_a_hang_up_or_a_crash_fails_the_call_and_the_next_one_works(transport, ending):
    world = warm(transport, ending, revision=LEGACY)
    with pytest.raises(ConnectionClosedError):
        world.call(ECHO)
    assert world.now < 5 and world.call(ECHO).content


@pytest.mark.parametrize("orphan", [False, True])
def test_kill_ends_a_process_with_its_code_and_last_words(orphan):
    world = warm("stdio", steps.Silence())
    world.inject(faults.Wait(1), faults.Kill(3, "boom", orphan))
    with pytest.raises(ProcessError, match=r"code 3.*boom"):
        world.call(ECHO)
    assert bool(logged(world, Exited)) == orphan
    world.advance(10)
    assert not world.channels


@pytest.mark.parametrize(
    ("schedule", "ladder"), [([], [How.EOF]), ([faults.Linger()], [How.EOF, How.TERMINATE, How.KILL])]
)
def test_a_lingering_process_must_be_killed(schedule, ladder):
    world = warm(faults=schedule)
    world.close()
    assert [each.how for each in logged(world, Close)] == ladder


@pytest.mark.parametrize("transport", World.TRANSPORTS)
def test_refuse_lasts_for_its_time(transport):
    world = World(transport=transport, faults=[faults.Refuse(5), faults.Cut(), faults.Lag(99, 0)])
    with pytest.raises(ConnectError):
        world.call(ECHO)
    world.advance(5)
    assert world.call(ECHO).content


@pytest.mark.parametrize("fault", [faults.Expire(), faults.Kill()])
@pytest.mark.parametrize("transport", HTTP)
def test_a_lost_session_brings_a_new_handshake(transport, fault):
    world = warm(transport, revision=LEGACY)
    world.inject(fault)
    world.advance(0.01)
    assert world.call(ECHO).content
    assert len(logged(world, StateLost)) == 1
    assert [each.get("method") for each in world.server.received].count("initialize") == 2


@pytest.mark.parametrize("transport", HTTP)
def test_redirects(transport):
    world = warm(transport)
    world.inject(faults.Redirect())
    assert world.call(ECHO).content and world.requests[-1].url.path == "/mcp/"
    world.inject(faults.Redirect(308, "https://elsewhere.test/"))
    with pytest.raises(RedirectError, match=r"elsewhere\.test"):
        world.call(ECHO)
    world.inject(faults.Redirect(location="/nowhere"))
    with pytest.raises(HttpError, match="404"):
        world.call(ECHO)


@pytest.mark.parametrize("forwarded", [False, True])
def test_a_proxy_answers_and_may_pass_the_request_on(forwarded):
    world = warm("http")
    world.inject(faults.Status(503, forwarded, {"Retry-After": "7", "Connection": "close"}, "busy"))
    with pytest.raises(HttpError) as caught:
        world.call(ECHO)
    assert (caught.value.retry_after, caught.value.body, len(world.server.ran)) == ("7", "busy", 1 + forwarded)


def test_a_question_stays_open_until_it_is_answered_or_withdrawn():
    world = World(ScriptedServer(tools={"echo": steps.Ask("roots")}), config=Config(roots=True))
    answered, cancelled = world.submit(ECHO), world.submit(ECHO)
    world.run(lambda: len(world.questions) == 2)
    world.cancel(cancelled)
    [question] = world.questions
    world.answer(question, REPLIES["roots"])
    world.run()
    assert answered.result().content and not world.questions
    assert world.server.ran[-1].answers == [REPLIES["roots"]]


@pytest.mark.parametrize("revision", [LEGACY, "2026-07-28"])
@pytest.mark.parametrize("transport", ["stdio", "http", "http-stream"])
def test_a_task_is_polled_answered_and_cancelled_in_both_designs(transport, revision):
    tools = {"echo": [steps.Task(2), steps.Ask("roots"), steps.Delay(400)], "bad": [steps.Task(), steps.Error(7)]}
    world = World(ScriptedServer(revision, tools=tools), transport, config=Config(roots=True), answer=answer)
    assert world.call(requests.call_tool("echo", {"a": 1})).structured_content == {"a": 1}
    assert world.now > 400 and world.server.ran[0].answers[0]["roots"] == REPLIES["roots"]["roots"]
    with pytest.raises(ServerError) as caught:
        world.call(requests.call_tool("bad"))
    assert caught.value.code == 7
    task = world.call(requests.start_task("echo"))
    world.call(requests.cancel_task(task.task_id))
    assert world.call(requests.get_task(task.task_id)).status == "cancelled"
    with pytest.raises(ServerError, match="Unknown task"):
        world.call(requests.get_task("none"))


def test_a_client_without_tasks_gets_a_plain_call():
    world = World(ScriptedServer(tools={"echo": steps.Task()}), config=Config(tasks=False))
    assert world.call(ECHO).content and world.now < 1


class SigningIn:
    """An `Http` wrapper that fetches a token from another origin before each exchange."""

    def __init__(self, inner):
        self.inner, self.release = inner, inner.release

    def start(self, port, exchange, listener):
        inner = self.inner

        class Fetch:
            token = b""
            on_sent = on_head = lambda *_: None

            def on_body(self, data):
                self.token += data

            def on_end(self, error):
                signed = evolve(exchange, headers=[*exchange.headers, ("authorization", self.token.decode())])
                self.running = inner.start(port, signed, listener)

            def stop(self, drain=False):
                self.running.stop(drain)

        fetch = Fetch()
        fetch.running = inner.start(port, HttpExchange("GET", parse_url("https://auth.test/token?a=1"), []), fetch)
        return fetch


@pytest.mark.parametrize(("transport", "inner"), [("http", Http1), ("exchanges", Exchanges), ("sse", Http1)])
@pytest.mark.parametrize(("body", "token"), [("text", "text"), (b"bytes", "bytes"), ({"a": 1}, '{"a":1}')])
def test_a_wrapper_meets_the_routes_that_it_needs(transport, inner, body, token):
    routes = {
        "https://auth.test/token": lambda request: (200, {}, body),
        "/mcp": lambda request: None if ("authorization", token) in request.headers else (401, {}, ""),
    }
    assert World(None, transport, http=SigningIn(inner()), routes=routes).call(ECHO).content
    with pytest.raises(HttpError, match="401"):
        World(None, transport, routes=routes).call(ECHO)


def test_a_binding_of_ones_own():
    world = warm("stdio", steps.Crash(), binding=Stdio(Tcp("lines.test", 7)))
    with pytest.raises(ConnectionClosedError):
        world.call(ECHO)
    assert world.call(ECHO).content
    assert logged(world, Open)[0].target == Tcp("lines.test", 7)


def test_the_server_refuses_headers_that_contradict_the_body():
    class Mislabelling(Streamable):
        def send(self, envelope):
            envelope.headers = {"mcp-name": "another"}
            super().send(envelope)

    with pytest.raises(Exception, match="The header mcp-name does not match"):
        World(None, "http", binding=Mislabelling(World.URL)).call(ECHO)


def test_a_run_that_can_never_end_fails_with_the_log():
    config = Config(read_timeout_seconds=inf, timeouts=Timeouts(call=inf))
    with pytest.raises(AssertionError, match=r"(?s)stuck.*tools/call"):
        World(ScriptedServer(script=[steps.Silence()]), config=config).call(ECHO)


def test_a_livelock_fails_after_its_bound():
    world = World(ScriptedServer(LEGACY), config=Config(timeouts=Timeouts(ping_interval=1)), max_steps=500)
    world.call(ECHO)
    with pytest.raises(AssertionError, match="not ended after 500 steps"):
        world.run(lambda: False)


def test_a_binding_that_spins_with_no_time_passing_fails_too():
    class Spinning(Stdio):
        def open(self, port, owner):
            port.open(Tcp("lines.test", 7), lambda input: self.open(port, owner))

    with pytest.raises(AssertionError, match="not ended after 500 steps"):
        World(binding=Spinning(None), latency=0, max_steps=500).call(ECHO)


def test_the_transcript_tells_the_run():
    world = World(None, "exchanges", faults=[faults.Status(401)])
    world.run(world.submit(ECHO))
    lines = [line.split(maxsplit=1) for line in world.transcript().splitlines()]
    assert lines[0] == ["0.000", "Status(status=401)"]
    assert lines[1][1].startswith('Open(1) POST https://mcp.test/mcp {"jsonrpc"')
    assert lines[-1][1].startswith("Finished tools/call with HttpError")
    assert len(world.transcript(2).splitlines()) == 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: World(transport="pigeon"), "transport must be one of"),
        (lambda: World("http"), "server must be a ScriptedServer"),
        (lambda: World(http=Exchanges()), "needs an HTTP transport"),
        (lambda: World(faults=[steps.Crash()]), "made of faults"),
        (lambda: World().advance(-1), "0 or more"),
        (lambda: World().advance(inf), "finite"),
        (lambda: faults.Split([0]), "above 0"),
        (lambda: faults.Split(3), "Split.sizes must be a list"),
        (lambda: faults.Split([1.5]), "whole numbers"),
        (lambda: faults.Wait("1"), "Wait.seconds must be a number"),
        (lambda: faults.Lag(-1), "0 or more"),
        (lambda: faults.Status(100), "from 200 to 599"),
    ],
)
def test_a_mistake_is_named_at_once(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()


def test_an_answer_function_is_enough_to_be_asked():
    world = World(ScriptedServer(script=[steps.Ask()]), answer=lambda question: {"action": "decline"})
    world.call(requests.call_tool("echo"))
    assert world.server.ran[-1].answers == [{"action": "decline"}]


def test_a_tools_value_that_is_not_json_fails_only_its_call():
    result = World(ScriptedServer(tools={"odd": lambda: {1}})).call(requests.call_tool("odd"))
    assert result.is_error and "set is not JSON" in result.content[0].text


@pytest.mark.parametrize("transport", ["http", "exchanges"])
@pytest.mark.parametrize(
    "fault", [faults.Status(204, body="text"), faults.Redirect(307, "https://日本.test/")], ids=repr
)
def test_a_proxys_odd_answer_reaches_the_client(transport, fault):
    world = World(None, transport, config=Config(mode="2026-07-28"), faults=fault)
    with pytest.raises(MCPError):
        world.call(requests.call_tool("echo"))
    assert len(world.requests) == 1


@pytest.mark.parametrize("transport", World.TRANSPORTS)
def test_a_hung_server_neither_reads_nor_finishes_its_work_until_the_hang_ends(transport):
    world = World(ScriptedServer("2025-11-25", script=[steps.Delay(2)]), transport)
    begun = world.submit(requests.call_tool("echo"))
    world.advance(1)
    world.inject(faults.Hang(20))
    later = world.submit(requests.call_tool("echo"))
    world.advance(19.9)
    assert (begun.done, later.done, len(world.server.ran)) == (False, False, 1)
    world.advance(0.2)
    assert begun.result() and later.result()


@pytest.mark.parametrize(("command_at", "woken_at"), [(None, 21), (5, 5)])
def test_a_suspended_host_hears_nothing_until_its_time_is_up_or_it_gives_a_command(command_at, woken_at):
    world = World(ScriptedServer(script=[steps.Delay(2)]), faults=[faults.Wait(1), faults.Suspend(20)])
    call = world.submit(requests.call_tool("echo"))
    if command_at is not None:
        world.advance(command_at)
        world.submit(requests.list_tools())
    world.run(lambda: any(when > 1 for when, _ in world.log))
    assert min(when for when, _ in world.log if when > 1) == woken_at
    world.run(call)
    assert call.result()


@pytest.mark.parametrize("reads", [False, True])
def test_a_broken_store_fails_for_a_while(reads):
    program = Program(Hosted())
    program.inject(faults.BreakStore(10, reads))
    call = program.submit(requests.call_tool("echo"))
    program.run(call)
    assert "The token store is broken" in str(call.error if reads else program.warnings)
    assert not program.store
    program.advance(10)
    program.hosted.time += 3600
    assert program.echo().store


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
@pytest.mark.parametrize("transport", HTTP)
def test_a_tool_can_run_and_then_answer_with_any_status(transport, revision):
    world = warm(transport, steps.Respond(404, {"detail": "Order 17 not found"}), revision=revision)
    with pytest.raises(HttpError, match=r"HTTP 404.*Order 17 not found.*may have run"):
        world.call(ECHO)
    assert len(world.server.ran) == 2 and not logged(world, StateLost)
