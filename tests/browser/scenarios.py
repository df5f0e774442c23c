"""Runs inside Pyodide, which has no pytest. Each scenario is given the origin of cors_server.py."""

import asyncio
import json
import logging
import traceback
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import sansmcp
from sansmcp import Client, HttpOptions, MCPError, UsageError
from sansmcp_core import Stdio, Tcp

SCENARIOS = {"node": {}, "chromium": {}}
FRONTS = {}  # drive.cjs adds the origins of fronts.cjs
WAYS = {"modern": ("/mcp", "auto"), "legacy": ("/mcp", "legacy"), "sse": ("/sse", "legacy")}


def on(*hosts):
    def register(scenario):
        for host in hosts or SCENARIOS:
            SCENARIOS[host][scenario.__name__] = scenario

    return register


def every_way(scenario):
    """The scenario is given a function that makes a client."""
    for way, (path, mode) in WAYS.items():

        def run(origin, path=path, mode=mode):
            return scenario(partial(Client, origin + path, mode=mode))

        run.__name__ = f"{scenario.__name__}-{way}"
        on()(run)


@contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"No {kind.__name__} was raised")


async def add(target, **options):
    async with Client(target, **options) as client:
        return (await client.call_tool("add", {"a": 19, "b": 23})).text


def fill_in(context, params):
    return {"action": "accept", "content": {"title": "Dune"} if "Which" in params.message else {"copies": 2}}


@every_way
async def large_text_and_headers_arrive_whole(connect):
    async with connect(http_client=HttpOptions(headers={"Authorization": "Bearer key"})) as client:
        text = "é\n🦀" * 50_000
        assert (await client.call_tool("echo", {"text": text})).text == text
        assert (await client.call_tool("header", {"name": "authorization"})).text == "Bearer key"


@every_way
async def progress_streams_in_and_a_cancellation_reaches_the_server(connect):
    async with connect() as client:
        started, key = asyncio.Event(), {"key": repr(connect)}
        slow = client.call_tool("slow", {"seconds": 600, **key}, progress_callback=lambda *_: started.set())
        task = asyncio.create_task(slow)
        await started.wait()
        task.cancel()
        assert (await client.call_tool("cancelled", key)).text == "true"


@every_way
async def more_forms_at_once_than_a_browser_has_connections(connect):
    async with connect(elicitation_callback=fill_in) as client:
        orders = await asyncio.gather(*(client.call_tool("order") for _ in range(8)))
    assert [order.text for order in orders] == ["2 x Dune"] * 8


@on()
async def a_subscription_hears_of_a_change(origin):
    async with Client(origin + "/mcp") as client, client.listen(tools_list_changed=True) as changes:
        await client.call_tool("announce", {"what": "tools"})
        assert isinstance(await anext(changes), sansmcp.ToolsListChanged)


@on()
async def a_deadline_ends_a_call_and_closing_ends_its_request(origin):
    async with Client(origin + "/mcp") as client:
        with raises(sansmcp.RequestTimeoutError, ""):
            await client.call_tool("slow", {"seconds": 600}, read_timeout_seconds=0.2)
        started, key = asyncio.Event(), {"key": repr(client) + str(id(client))}
        slow = client.call_tool("slow", {"seconds": 600, **key}, progress_callback=lambda *_: started.set())
        task = asyncio.create_task(slow)
        await started.wait()
    with raises(MCPError, "closed"):
        await task
    async with Client(origin + "/mcp") as client:
        assert (await client.call_tool("cancelled", key)).text == "true"


@on()
async def a_group_works(origin):
    async with sansmcp.ClientGroup({"shop": origin + "/mcp"}) as group:
        [name] = [tool.name for tool in group.tools if tool.name.endswith("echo")]
        assert (await group.call_tool(name, {"text": "hello"})).text == "hello"


@on()
async def a_server_in_memory_runs_async_handlers(origin):
    async def total(a: int, b: int) -> int:
        return a + b

    server = sansmcp.MCPServer("sums")
    server.add_tool(total, "add")
    assert await add(server) == "42"


@on()
async def the_missing_library_is_logged_once(origin):
    assert find_spec("jsonschema_rs") is None
    logged, handler = [], logging.Handler()
    handler.emit = lambda record: logged.append(record.getMessage())
    logging.getLogger("sansmcp").addHandler(handler)
    async with Client(origin + "/mcp") as client:
        assert [(await client.call_tool(name)).text for name in ("digits", "more_digits")] == ["42", "42"]
    assert len(logged) == 1 and "jsonschema-rs is not installed" in logged[0], logged


@on()
async def what_cannot_work_says_so(origin):
    with raises(UsageError, "Pyodide lacks: use Client"), sansmcp.SyncClient(origin):
        pass
    with raises(UsageError, "Pyodide lacks: use Client"), sansmcp.SyncClientGroup({"shop": origin}):
        pass
    with raises(sansmcp.ConnectError, "stdio cannot work there"):
        await add(sansmcp.StdioServerParameters("server"))
    with raises(sansmcp.ConnectError, "Pyodide has no sockets"):
        await add(Stdio(Tcp("127.0.0.1", int(origin.rpartition(":")[2]))))
    with raises(UsageError, "HttpOptions.verify cannot work in Pyodide"):
        await add(origin, http_client=HttpOptions(verify=False))
    with raises(UsageError, "OAuth cannot work in Pyodide"):
        await add(origin, auth=sansmcp.OAuth())
    with raises(sansmcp.ConnectError, "must start with http"):
        await add("/mcp")


@on()
async def an_address_that_only_javascript_refuses_is_explained(origin):
    with raises(sansmcp.ConnectError, "127.0.0.300/mcp: the URL is not valid"):
        await add("http://127.0.0.300/mcp?key=secret")


@on("node")
async def a_redirect_is_followed_by_our_own_rules(origin):
    assert await add(origin + "/moved") == "42"


@on("chromium")
async def a_hidden_redirect_is_explained(origin):
    with raises(MCPError, "redirect, whose target a browser hides"):
        await add(origin + "/moved")


@on("chromium")
async def a_server_without_cors_is_explained(origin):
    for mode in "auto", "legacy":
        with raises(sansmcp.TransportError, "CORS settings do not allow the origin http://127.0.0.1:"):
            await add(origin + "/no-cors", mode=mode)


@on("chromium")
async def a_hidden_session_is_explained(origin):
    assert await add(origin + "/nothing-exposed") == "42"  # the latest revision has no sessions
    with raises(MCPError, "CORS settings must expose Mcp-Session-Id"):
        await add(origin + "/nothing-exposed", mode="legacy")


@on("chromium")
async def over_http2_the_browser_does_not_send_a_call_again(origin):
    for mode in "auto", "legacy":
        async with Client(FRONTS["http2"] + "/mcp", mode=mode) as client:
            assert (await client.call_tool("echo", {"text": "é🦀"})).text == "é🦀"
            with raises(sansmcp.ConnectionClosedError, "may have run"):  # a second try would be answered
                await client.call_tool("echo", {"text": f"hang up once {mode}"})
    async with Client(FRONTS["http2"] + "/mcp", mode="2026-07-28") as client:  # with no negotiation before the call
        with raises(sansmcp.ConnectionClosedError, "may have run"):
            await client.call_tool("echo", {"text": "hang up once pinned"})


@on("chromium")
async def https_works_without_http2(origin):
    for mode in "auto", "legacy", "2026-07-28":
        assert await add(FRONTS["http1"] + "/mcp", mode=mode) == "42"


async def run_all(origin, host):
    """JSON: for each scenario, "passed" or what went wrong, such as a task that it left or an error that was lost."""
    outcomes, lost = {}, []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: lost.append(context))
    for name, scenario in SCENARIOS[host].items():
        try:
            async with asyncio.timeout(60):
                await scenario(origin)
            assert not lost, lost
            assert not [task for task in asyncio.all_tasks() if task.get_name() == "sansmcp"]
            outcomes[name] = "passed"
        except Exception:
            outcomes[name] = traceback.format_exc()
            lost.clear()
    return json.dumps(outcomes)
