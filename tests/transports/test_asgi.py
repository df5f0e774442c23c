"""`asgi_client`: lifespans, faults, pressure and credentials. The behaviour suite has the protocol over it."""

import asyncio
import gzip
import json
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial

import anyio
import httpx2
import pytest
from fastapi import FastAPI
from hypothesis import given, settings, strategies as st
from mcp.server import MCPServer
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import Response

import sansmcp
from sansmcp import Client, ClientGroup, HttpOptions, Limits, OAuth, SyncClient, SyncClientGroup, Timeouts, asgi_client
from sansmcp.oauth import MemoryStore
from tests import drivers
from tests.adapters.threaded import Threaded
from tests.oauth.official_provider import Provider
from tests.referees import official_server

pytestmark = pytest.mark.anyio
BRIEFLY = Timeouts(shutdown=0.05)
driver, anyio_backend = drivers.driver, drivers.anyio_backend


@pytest.fixture
def connect(driver):
    """Also checks that the app's thread has gone."""
    yield lambda app, *url, http_client=None, **options: (Threaded if driver == "sync" else Client)(
        asgi_client(app, *url, http_client=http_client), **options
    )
    assert "sansmcp-asgi" not in [thread.name for thread in threading.enumerate()]


def start(status=200, kind="application/json", *more):
    return {"type": "http.response.start", "status": status, "headers": [(b"content-type", kind.encode()), *more]}


def body(data=b"", more=False):
    return {"type": "http.response.body", "body": data, "more_body": more}


def event(message):
    return b"data: %s\n\n" % json.dumps({"jsonrpc": "2.0", **message}).encode()


def text_result(request, text):
    return {"id": request["id"], "result": {"resultType": "complete", "content": [{"type": "text", "text": text}]}}


def bare_app(on_call=None, lifespan=None):
    """A modern server on no framework. Its tool "ok" answers; a call of any other is left to `on_call`."""
    results = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
        "tools/list": {"tools": []},
        "tools/call": {"content": [{"type": "text", "text": "ok"}]},
    }

    async def app(scope, receive, send):
        if scope["type"] == "lifespan" and lifespan:
            return await lifespan(scope, receive, send)
        assert scope["type"] == "http"
        request = json.loads((await receive())["body"])
        if request["params"].get("name", "ok") != "ok":
            return await on_call(request, scope, receive, send)
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **results[request["method"]]}
        await send(start())
        await send(body(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()))

    return app


def in_starlette(app, **options):
    outer = Starlette(**options)
    outer.mount("", app)
    return outer


def noting(seen):
    @asynccontextmanager
    async def lifespan(app):
        seen.append("started")
        yield {"shelf": "full"}
        await anyio.sleep(0.01)
        seen.append("stopped")

    return lifespan


async def answer(send, request, text):
    await send(start(200, "text/event-stream"))
    await send(body(event(text_result(request, text))))


async def happened(event):
    assert await anyio.to_thread.run_sync(event.wait, 60)


async def test_each_request_gets_a_copy_of_the_lifespans_state(connect):
    async def on_call(request, scope, receive, send):
        await answer(send, request, scope["state"].pop("shelf"))

    seen = []
    async with connect(in_starlette(bare_app(on_call), lifespan=noting(seen))) as client:
        assert [(await client.call_tool("take")).text for _ in range(2)] == ["full", "full"]
        assert seen == ["started"]
    assert seen == ["started", "stopped"]


async def returning(scope, receive, send):
    pass


async def answering_as_http(scope, receive, send):
    await receive()
    await send(start())


@pytest.mark.parametrize("lifespan", [None, returning, answering_as_http])
async def test_an_app_needs_no_lifespan(connect, lifespan):
    async with connect(bare_app(lifespan=lifespan)) as client:
        assert (await client.call_tool("ok")).text == "ok"


async def test_a_failed_start_names_the_cause(connect):
    @asynccontextmanager
    async def raising(app):
        raise LookupError("no database")
        yield

    async def refusing(scope, receive, send):
        await receive()
        await send({"type": "lifespan.startup.failed", "message": "no disk"})
        await receive()

    apps = {"LookupError: no database": in_starlette(bare_app(), lifespan=raising), "no disk": bare_app(None, refusing)}
    for cause, app in apps.items():
        with pytest.raises(sansmcp.ConnectError, match=f"the app failed to start: {cause}$"):
            async with connect(app):
                pass


async def test_clients_that_are_open_together_share_one_lifespan(connect):
    app = official_server.build().streamable_http_app()  # whose lifespan can run only once
    first = await connect(app).__aenter__()
    async with connect(app, mode="legacy") as second:
        await first.aclose()
        assert (await second.call_tool("echo", {"text": "still here"})).text == "still here"
    with pytest.raises(sansmcp.ConnectError, match=r"failed to start: RuntimeError.*only be called once"):
        async with connect(app):
            pass


async def test_the_session_is_ended_before_the_app_is(connect):
    inner, seen = official_server.build().streamable_http_app(), []

    async def app(scope, receive, send):
        await inner(scope, receive, send)
        seen.append(scope.get("method", "lifespan"))

    async with connect(app, mode="legacy"):
        pass
    assert "DELETE" in seen
    assert seen[-1] == "lifespan"


@pytest.mark.parametrize("has_begun", [False, True])
async def test_cancelling_disconnects(connect, has_begun):
    heard, disconnected = [], threading.Event()

    async def on_call(request, scope, receive, send):
        if has_begun:
            await send(start(200, "text/event-stream"))
        heard.append(await receive())
        await send(body(b"too late"))
        disconnected.set()

    async with connect(bare_app(on_call)) as client:
        with pytest.raises(sansmcp.RequestTimeoutError):
            await client.call_tool("wait", read_timeout_seconds=0.2)
        await happened(disconnected)
    assert heard == [{"type": "http.disconnect"}]


async def raising(send):
    raise LookupError("no shelf")


async def raising_midway(send):
    await send(start(200, "text/event-stream"))
    await send(body(b": wait\n\n", more=True))
    raise LookupError("no shelf")


async def compressing(send):
    await send(start(200, "application/json", (b"content-encoding", b"gzip")))
    await send(body(gzip.compress(b"{}")))


async def exiting(send):
    raise SystemExit(3)


async def cancelled_by_itself(send):
    raise asyncio.CancelledError


FAULTS = [
    (raising, sansmcp.HttpError, "500.*the app raised LookupError: no shelf"),
    (raising_midway, sansmcp.ConnectionClosedError, "the app raised LookupError: no shelf"),
    (compressing, sansmcp.ConnectionClosedError, r"the app compressed its response \(gzip\) although asked not to"),
    (exiting, sansmcp.HttpError, "the app raised SystemExit: 3"),
    (cancelled_by_itself, sansmcp.HttpError, "the app raised CancelledError"),
    (lambda send: anyio.sleep(0), sansmcp.HttpError, "returned before it had answered"),
    (lambda send: send(start()), sansmcp.ConnectionClosedError, "returned before it had answered"),
    (lambda send: send(body()), sansmcp.HttpError, "Expected the ASGI message 'http.response.start'"),
]


@pytest.mark.parametrize("wrap", [lambda app: app, in_starlette], ids=["bare", "starlette"])
async def test_an_apps_fault_fails_one_call_and_is_named(connect, wrap):
    ran = []

    async def on_call(request, scope, receive, send):
        ran.append(number := int(request["params"]["name"]))
        await FAULTS[number][0](send)

    async with connect(wrap(bare_app(on_call))) as client:
        for number, (_, kind, words) in enumerate(FAULTS):
            with pytest.raises(kind, match=words) as caught:
                await client.call_tool(str(number))
            assert caught.value.may_have_run
            assert (await client.call_tool("ok")).text == "ok"
    assert ran == list(range(len(FAULTS)))


async def test_compression_middleware_is_asked_not_to_compress(connect):
    options = HttpOptions(headers={"Accept-Encoding": "gzip"})
    async with connect(GZipMiddleware(bare_app(), minimum_size=1), http_client=options) as client:
        assert (await client.call_tool("ok")).text == "ok"


async def test_work_after_the_response_holds_up_the_close_and_not_the_call(connect):
    seen, answered = [], threading.Event()

    async def on_call(request, scope, receive, send):
        await answer(send, request, "early")
        await happened(answered)
        await anyio.sleep(0.01)
        seen.append("worked")

    app = in_starlette(bare_app(on_call), lifespan=noting(seen))
    async with connect(app, timeouts=Timeouts(shutdown=float("inf"))) as client:
        assert (await client.call_tool("work")).text == "early"
        answered.set()
    assert seen == ["started", "worked", "stopped"]


async def test_what_will_not_end_is_cancelled_by_the_close(connect):
    cancelled = []

    async def hang(name):
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.append(name)

    async def on_call(request, scope, receive, send):
        await answer(send, request, "early")
        await hang("request")

    async def lifespan(scope, receive, send):
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await hang("lifespan")

    async with connect(bare_app(on_call, lifespan), timeouts=BRIEFLY) as client:
        await client.call_tool("hang")
    assert cancelled == ["request", "lifespan"]

    with pytest.raises(sansmcp.MCPError, match="startup"):
        async with connect(bare_app(None, lambda *_: hang("start")), timeouts=Timeouts(startup=0.1, shutdown=0.05)):
            pass
    assert cancelled[2:] == ["start"]


async def test_an_app_cannot_send_faster_than_the_client_reads(connect):
    read, ahead = [], []

    async def on_call(request, scope, receive, send):
        await send(start(200, "text/event-stream"))
        for sent in range(1, 51):
            await send(body(event({"method": "notifications/example"}), more=True))
            ahead.append(sent - read.count("notifications/example"))
        await send(body(event(text_result(request, "done"))))

    async with connect(bare_app(on_call), trace=lambda _, message: read.append(message.get("method"))) as client:
        await client.call_tool("flood")
    assert ahead == [0] * 50


async def test_an_endless_response_is_cut_at_the_limit(connect):
    sent = []

    async def on_call(request, scope, receive, send):
        async def pour():
            while True:
                await send(body(b"x" * 1000, more=True))
                sent.append(1000)

        await send(start())
        async with anyio.create_task_group() as group:
            group.start_soon(pour)
            await receive()
            group.cancel_scope.cancel()

    async with connect(bare_app(on_call), limits=Limits(max_message_bytes=100_000)) as client:
        with pytest.raises(sansmcp.LimitError, match="max_message_bytes"):
            await client.call_tool("pour")
    assert 100_000 <= sum(sent) < 150_000


async def test_the_scope_is_what_a_server_would_give(connect):
    caller, scopes = ContextVar("caller", default="nobody"), []

    async def on_call(request, scope, receive, send):
        scopes.append(scope)
        await answer(send, request, caller.get())

    caller.set("the test")
    options = HttpOptions(headers={"X-Shop": "north"}, auth=("ann", "sesame"))
    async with connect(bare_app(on_call), "https://shop.example/caf%C3%A9?a=b%20c", http_client=options) as client:
        assert (await client.call_tool("look")).text == "nobody"
    wanted = {"scheme": "https", "path": "/café", "raw_path": b"/caf%C3%A9", "query_string": b"a=b%20c"}
    assert scopes[0].items() >= {**wanted, "method": "POST", "server": ("shop.example", 443)}.items()
    headers = {b"host": b"shop.example", b"x-shop": b"north", b"authorization": b"Basic YW5uOnNlc2FtZQ=="}
    assert dict(scopes[0]["headers"]).items() >= headers.items()


async def test_a_mount_in_fastapi_with_middleware_a_redirect_a_cookie_and_tokens(connect):
    server, tokens = official_server.build(), iter(["stale"])
    inner = server.streamable_http_app(streamable_http_path="/")
    app = FastAPI(lifespan=lambda app: server.session_manager.run())
    app.mount("/tools", inner)  # which redirects to /tools/

    @app.middleware("http")
    async def guard(request, call_next):
        if request.headers["authorization"] != "Bearer fresh":
            return Response(status_code=401)
        response = await call_next(request)
        response.set_cookie("shelf", "7")
        return response

    seen = []
    async with connect(app, "/tools", http_client=HttpOptions(auth=partial(next, tokens, "fresh"))) as client:
        assert (await client.call_tool("header", {"name": "cookie"})).text == "shelf=7"
        await client.call_tool("count", {"steps": 2}, progress_callback=lambda done, *_: seen.append(done))
    assert seen == [1, 2]


async def test_an_app_with_only_http_and_sse(connect):
    async with connect(official_server.build().sse_app(), "/sse") as client:
        assert (await client.call_tool("add", {"a": 19, "b": 23})).text == "42"


def app_with_a_provider():
    auth = AuthSettings(
        issuer_url="http://127.0.0.1:8000",
        resource_server_url="http://127.0.0.1:8000/mcp",
        validate_token_resource=True,
        required_scopes=["books"],
        client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["books"]),
    )
    server = MCPServer("shelf", auth=auth, auth_server_provider=(provider := Provider()), log_level=None)
    server.add_tool(lambda: "let in", name="enter")
    return server.streamable_http_app(), provider


async def test_signs_in_with_a_provider_in_the_same_app_and_leaves_the_default_store_alone(
    connect, tmp_path, monkeypatch
):
    for name in "HOME", "XDG_DATA_HOME", "LOCALAPPDATA":
        monkeypatch.setenv(name, str(tmp_path))
    app, provider = app_with_a_provider()

    async def approve(url):
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app)) as browser:
            return (await browser.get(url)).headers["location"]

    auth = OAuth(redirect_handler=approve)
    async with connect(app, http_client=HttpOptions(auth=auth)) as client:
        provider.access.clear()
        assert (await client.call_tool("enter")).text == "let in"
    assert provider.grants == ["code", "refresh"] and not [*tmp_path.rglob("oauth.json*")]


async def test_no_browser_is_sent_to_an_app_that_has_no_socket(connect):
    with pytest.raises(sansmcp.MCPError, match="give OAuth a redirect_handler"):
        async with connect(app_with_a_provider()[0], http_client=HttpOptions(auth=OAuth(store=MemoryStore()))):
            pass


async def test_a_group_stops_the_app_of_a_server_that_it_removes(driver):
    seen = []
    servers = {"kept": asgi_client(official_server.build().streamable_http_app())}
    servers["removed"] = asgi_client(in_starlette(bare_app(), lifespan=noting(seen)))
    if driver == "sync":
        with SyncClientGroup(servers) as group:
            group.remove("removed")
            assert seen == ["started", "stopped"]
            assert group.call_tool("kept__add", {"a": 19, "b": 23}).text == "42"
    else:
        async with ClientGroup(servers) as group:
            await group.remove("removed")
            assert seen == ["started", "stopped"]
            assert (await group.call_tool("kept__add", {"a": 19, "b": 23})).text == "42"


@pytest.mark.parametrize("driver", ["asyncio", "trio"])
async def test_entered_for_streams_it_ends_its_app_too(driver):
    seen = []
    async with Client(wrapped(asgi_client(in_starlette(bare_app(), lifespan=noting(seen))))) as client:
        assert (await client.call_tool("ok")).text == "ok"
    assert seen == ["started", "stopped"]


@asynccontextmanager
async def wrapped(transport):
    async with transport as streams:
        yield streams


STEPS = [start(), start(500, "text/plain"), start(200, "text/event-stream"), body(), body(b":\n", more=True)]
STEPS += [body("text"), {"type": "http.response.start"}, {}, "result", "raise"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(STEPS), max_size=4))
def test_whatever_an_app_sends_its_call_runs_once_and_ends(steps):
    ran = []

    async def on_call(request, scope, receive, send):
        ran.append(request)
        for step in steps:
            if step == "raise":
                raise LookupError
            await send(body(event(text_result(request, "done")), more=True) if step == "result" else step)

    with SyncClient(asgi_client(bare_app(on_call)), read_timeout_seconds=30) as client:
        try:
            outcome = client.call_tool("any").text
        except (sansmcp.HttpError, sansmcp.ConnectionClosedError, sansmcp.ProtocolError):
            outcome = None
        assert outcome is None or (outcome == "done" and "result" in steps)
        assert outcome == "done" or steps[:2] != [STEPS[2], "result"]
        assert client.call_tool("ok").text == "ok"
    assert len(ran) == 1


def test_wrong_arguments_are_refused_at_once():
    with pytest.raises(sansmcp.UsageError, match="streamable_http_app"):
        asgi_client(official_server.build())
    with pytest.raises(sansmcp.UsageError, match=r"asgi_client\(app\)"), SyncClient(FastAPI()):
        pass
    with pytest.raises(sansmcp.UsageError, match="HttpOptions"):
        asgi_client(bare_app(), http_client={"headers": {}})
