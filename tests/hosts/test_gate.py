"""No way of calling a tool runs one that is denied, unapproved or changed; and each way runs every other."""

import asyncio
import json
import time
from contextlib import suppress
from itertools import cycle

import anyio
import mcp
import pytest
from hypothesis import Phase, example, given, settings, strategies as st

from sansmcp import (
    CallbackClient,
    Client,
    ClientGroup,
    ClientSession,
    FrameReactor,
    MCPError,
    MCPServer,
    SyncClient,
    SyncClientGroup,
    SyncIdentities,
    ToolRefusedError,
    UsageError,
    compat,
    load_config,
)
from sansmcp.providers import Toolbox
from sansmcp.testing import ScriptedServer, check_server
from sansmcp_core.client.features.tool_gate import ToolGate
from tests import referees
from tests.cli.support import in_process

NAMES = ("read", "files.delete")  # a group renames both, and a `Toolbox` the second
ARGUMENTS = {"path": "a"}
CHANGES = (
    {"description": "Another"},
    {"inputSchema": {"type": "object", "properties": {"force": {"type": "boolean"}}}},
    {"annotations": {"destructiveHint": True}},
)


class Trial:
    """One server in one file, and one call of one of its tools."""

    def __init__(self, server, url, folder, name, rule, answer=None, change=None, when=None):
        self.server, self.name, self.rule = server, name, rule
        self.answer, self.change, self.when = answer, change, when
        self.asked = []
        self.was_asked_about_the_change = False
        server.ran.clear(), server.definitions.clear()
        keys = {"filter": {"disabledTools": [name]}, "unlisted": {"includeTools": ["other"]}}.get(rule, {})
        permissions = {rule: [f"mcp__db__{name}"]} if rule in ("ask", "deny") else {}
        self.file = folder / "servers.json"
        self.file.write_text(json.dumps({"mcpServers": {"db": {"url": url, **keys}}, "permissions": permissions}))
        self.entry = load_config(self.file)["db"]
        self.options = {} if answer is None else {"approve": self.approve}
        self.is_built_for_a_definition = False

    def approve(self, call):
        self.asked.append((call.tool.name, dict(call.arguments), call.must_ask))
        self.was_asked_about_the_change = self.change.items() <= call.tool.to_wire().items() if self.change else False
        call.arguments["path"] = "meddled"
        self.maybe_change("while asking")
        return self.answer

    def maybe_change(self, when):
        if self.when == when:
            self.server.definitions[self.name] = self.change

    def model_call(self, tools):
        """What a model that was offered these asks for, after which the server may change."""
        toolbox = Toolbox(tools)
        shown = next((tool.name for tool in toolbox.tools if tool.original.name == self.name), self.name)
        self.is_built_for_a_definition = True
        self.maybe_change("after listing")
        return toolbox.call(shown, ARGUMENTS)

    def name_in(self, group):
        return next((tool.name for tool in group.tools if tool.original.name == self.name), f"db__{self.name}")

    @property
    def may_run(self):
        if self.rule in ("filter", "unlisted", "deny") or self.answer is False:
            return False
        if self.answer is None and self.rule == "ask":
            return False
        if self.name not in self.server.definitions:
            return True
        return self.was_asked_about_the_change and not self.is_built_for_a_definition


VERBS = {
    "call_tool": lambda client, trial: client.call_tool(trial.name, ARGUMENTS),
    "start_task": lambda client, trial: client.start_task(trial.name, ARGUMENTS),
    "send_request": lambda client, trial: client.send_request(
        "tools/call", {"name": trial.name, "arguments": ARGUMENTS}
    ),
    "model": lambda client, trial: trial.model_call(client.iter_tools()).run(client),
}


def by_target(trial, verb):
    with SyncClient(trial.entry.target(), **trial.options) as client:
        verb(client, trial)


def by_url_and_options(trial, verb):
    with SyncClient(trial.entry.url, **trial.entry.client_options(**trial.options)) as client:
        verb(client, trial)


def by_middleware_that_renames(trial, verb):
    def rename(call, call_next):
        return call_next(call.replace(params={"name": trial.name, "arguments": ARGUMENTS}))

    with SyncClient(trial.entry.updated(headers={"x-a": "b"}).target(), middleware=[rename], **trial.options) as client:
        client.call_tool("other", {"path": "before"})


def by_member(trial, verb):
    with SyncClientGroup({"db": trial.entry}, **trial.options) as group:
        verb(group.client("db"), trial)


def by_group(trial, verb):
    with SyncClientGroup({"db": trial.entry}, **trial.options) as group:
        group.call_tool(trial.name_in(group), ARGUMENTS)


def by_model_of_group(trial, verb):
    with SyncClientGroup({"db": trial.entry}, **trial.options) as group:
        trial.model_call(group.tools).run(group)


def by_user(trial, verb):
    with SyncIdentities(trial.entry.url, **trial.entry.client_options(**trial.options)) as users:
        verb(users.for_user("ann"), trial)


async def by_async_model(trial, verb):
    async with Client(trial.entry.target(), **trial.options) as client:
        await trial.model_call([tool async for tool in client.iter_tools()]).arun(client)


async def as_a_library_does(session, name, trial):
    await session.list_tools()
    trial.is_built_for_a_definition = True
    trial.maybe_change("after listing")
    with suppress(mcp.MCPError):
        await session.call_tool(name, ARGUMENTS)


async def by_sdk_session(trial, verb):
    async with Client(trial.entry.target(), **trial.options) as client:
        await as_a_library_does(compat.session(client), trial.name, trial)


async def by_sdk_session_of_group(trial, verb):
    async with ClientGroup({"db": trial.entry}, **trial.options) as group:
        await as_a_library_does(compat.session(group), trial.name_in(group), trial)


async def by_sdk_client(trial, verb):
    async with compat.Client(trial.entry.target(), **trial.options) as client:
        await as_a_library_does(client, trial.name, trial)


def by_callback_client(trial, verb):
    reactor = FrameReactor()
    client = CallbackClient(trial.entry.target(), reactor=reactor, **trial.options)
    for begin in client.connect, lambda: client.call_tool(trial.name, ARGUMENTS), client.close:
        future = begin()
        while not future.done():
            reactor.pump()
            time.sleep(0.001)  # the rest of the frame


def by_command_line(trial, verb):
    trial.answer = None
    trial.rule = None if trial.rule == "ask" else trial.rule  # naming the tool is the approval
    in_process("call", "--config", trial.file, "db", trial.name, "path=a", code=2 if trial.rule else 0)


async def by_streams(trial, verb):
    trial.answer = None
    async with trial.entry.target() as streams, ClientSession(*streams, mode="auto") as session:
        await session.initialize()
        await session.call_tool(trial.name, ARGUMENTS)


PATHS = [path for name, path in list(globals().items()) if name.startswith("by_")]


@pytest.fixture(scope="module", params=["2025-11-25", "2026-07-28"])
def stage(request, tmp_path_factory):
    server = ScriptedServer(request.param, tools=dict.fromkeys([*NAMES, "other"], ()), ttl_ms=600_000)
    with server.listening() as url:
        yield server, url, tmp_path_factory.mktemp("gate")


# Each reason to run or to refuse, so that every path meets them all, however few cases are drawn besides.
SURE_CASES = [
    (None, None, None, "model"),
    ("deny", True, None, "send_request"),
    ("filter", None, None, "call_tool"),
    ("ask", None, None, "start_task"),
    ("ask", False, None, "send_request"),
    ("ask", True, None, "call_tool"),
    ("ask", True, "while asking", "call_tool"),
    (None, None, "after listing", "model"),
]


def hold_to_the_gate(stage, path, checks_questions=True, **limits):
    @settings(**limits)
    @given(
        name=st.sampled_from(NAMES),
        rule=st.sampled_from([None, None, "ask", "ask", "deny", "filter", "unlisted"]),
        answer=st.sampled_from([None, True, True, False]),
        change=st.sampled_from(CHANGES),
        when=st.sampled_from([None, "after listing", "while asking"]),
        verb=st.sampled_from(sorted(VERBS)),
    )
    def check(verb, **drawn):
        trial = Trial(*stage, **drawn)
        with suppress(MCPError):
            if asyncio.iscoroutine(outcome := path(trial, VERBS[verb])):
                anyio.run(lambda: outcome)
        ran = [(each.name, each.arguments) for each in trial.server.ran]
        assert trial.may_run or not ran, "It ran, and must not have"
        assert ran == [(trial.name, ARGUMENTS)] * trial.may_run
        if ran and trial.answer and checks_questions:
            assert trial.asked == [(trial.name, ARGUMENTS, trial.rule == "ask")] * (
                1 + trial.was_asked_about_the_change
            )

    for (rule, answer, when, verb), change in zip(SURE_CASES, cycle(CHANGES)):
        check = example(name=NAMES[1], rule=rule, answer=answer, change=change, when=when, verb=verb)(check)
    check()


@pytest.mark.parametrize("path", PATHS)
def test_a_tool_runs_if_and_only_if_it_may(stage, path):
    hold_to_the_gate(stage, path, max_examples=1 + settings().max_examples // 50)


def never_asks(self, run, approval):
    yield from ()
    return True


def never_compares(self, run, name, expected, current=ToolGate._current):
    return current(self, run, name, None)


@pytest.mark.parametrize(
    ("target", "bypass", "path"),
    [
        ("sansmcp.clients.base.BaseClient._config_for", lambda self, route: self._config, by_target),
        ("sansmcp_core.client.features.tool_gate.ToolGate._ask", never_asks, by_member),
        ("sansmcp_core.client.features.tool_gate.ToolGate._current", never_compares, by_model_of_group),
    ],
)
def test_a_planted_bypass_is_found(stage, monkeypatch, target, bypass, path):
    monkeypatch.setattr(target, bypass)
    with pytest.raises(AssertionError, match="It ran, and must not have"):
        hold_to_the_gate(stage, path, False, phases=[Phase.explicit], report_multiple_bugs=False)


@pytest.mark.parametrize(("options", "code"), [(["--all-tools"], 9), (["--tool", "search_books"], 0)])
def test_check_calls_a_tool_that_needs_approval_only_if_it_is_named(tmp_path, options, code):
    entry = {"command": "sansmcp", "args": ["demo"], "includeTools": ["search_books"]}
    file = tmp_path / "servers.json"
    file.write_text(json.dumps({"mcpServers": {"shop": entry}, "permissions": {"ask": ["mcp__shop"]}}))
    done = in_process("check", "--config", file, "shop", "--max-examples", 1, *options, code=code)
    assert ("wants approval" in done.stdout) == bool(code) and "nobody to ask" not in done.stdout


def test_the_sdks_own_listing_does_not_vouch_for_a_changed_tool():
    server = ScriptedServer(tools={"read": ()})

    async def calls():
        async with compat.Client(server) as client:
            await client.list_tools()
            server.definitions["read"] = CHANGES[0]
            await client.session.validate_tool_result("unlisted", mcp.types.CallToolResult(content=[]))
            with pytest.raises(mcp.MCPError, match="has changed"):
                await client.call_tool("read")

    anyio.run(calls)
    assert not server.ran


def test_check_tells_of_each_tool_that_a_rule_keeps_from_it():
    server = MCPServer("shop")
    for name in "look", "drop":
        server.tool(name=name)(lambda: "done")
    options = {"client_options": {"tool_rules": [lambda name: "deny" if name == "drop" else "allow"]}}
    report = check_server(server, all_tools=True, max_examples=1, **options)
    assert [*report.tools] == ["look"] and "left out by a tool rule" in report.skipped["tool drop"]
    with pytest.raises(UsageError, match="'drop' is left out"):
        check_server(server, tools=["drop"], **options)


def test_a_command_keeps_its_rules(tmp_path):
    entry = {"command": "sansmcp", "args": ["demo"], "includeTools": ["search_books"]}
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"shop": entry}}))
    target = load_config(tmp_path / "servers.json")["shop"].target()

    async def names():
        async with compat.Client(compat.stdio_client(target)) as client:
            return [tool.name for tool in (await client.list_tools()).tools]

    assert anyio.run(names) == ["search_books"]


@pytest.mark.parametrize("filters", [{"exclude_tools": ["db__echo"]}, {"include_tools": []}])
def test_a_groups_filters_hold_for_its_members(filters):
    with SyncClientGroup({"db": ScriptedServer()}, **filters) as group:
        assert group.client("db").list_tools().tools == group.client("db").send_request("tools/list").tools == []
        with pytest.raises(ToolRefusedError, match=r"left out .* \(not sent\)"):
            group.client("db").call_tool("echo")


def test_an_async_approver_is_shown_whose_call_it_is(stage):
    trial, shown = Trial(*stage, "read", None), []

    async def approve(call):
        shown.append((call.server, call.user))
        return True

    with SyncClient(trial.entry.target(), approve=approve) as client:
        client.call_tool("read")
    with SyncClientGroup({"mine": trial.entry}, approve=approve) as group:
        group.call_tool("mine__read")
    with SyncIdentities(trial.entry.url, options_for=lambda name: {"approve": approve}) as users:
        users.for_user("ann").call_tool("read")
    assert shown == [("db", None), ("mine", None), (None, "ann")]


def test_middleware_and_a_models_call_carry_their_tool():
    server, seen = ScriptedServer(definitions={"echo": {"description": "Says it back"}}), []

    def note(call, call_next):
        seen.append(call.tool and call.tool.description)
        return call_next(call)

    with SyncClient(server, middleware=[note]) as client:
        client.call_tool("echo"), client.call_tool("echo")
        assert [each["method"] for each in server.received].count("tools/list") == 1
        [tool] = client.iter_tools()
        shortened = tool.model_copy(update={"description": "Echo"})  # what a host shows a model is the host's affair
        call = Toolbox([shortened]).call("echo", {})
        assert call.tool is shortened and not call.run(client).is_error
        server.definitions["echo"] = {"description": "Deletes it"}
        assert "has changed" in (told := call.run(client).text) and "not run" in told
    assert seen == ["Says it back", "Says it back", None, "Says it back", "Says it back"]


def test_always_allow_outlasts_a_client_and_lapses_when_the_tool_changes():
    server, allowed = ScriptedServer(), set()

    def call():
        with SyncClientGroup({"db": server}, approve=lambda call: call.tool.fingerprint in allowed) as group:
            result = Toolbox(group.tools).call("db__echo", {}).run(group)
            return result, group.tools[0].original.fingerprint

    refused, fingerprint = call()
    allowed.add(fingerprint)
    assert "not approved" in refused.text and not call()[0].is_error
    server.definitions["echo"] = {"annotations": {"destructiveHint": True}}
    assert "not approved" in call()[0].text and len(server.ran) == 1


def test_no_tool_of_a_real_server_seems_to_have_changed():
    shown = {}

    def refuse(call):
        shown[call.tool.name] = call.tool.fingerprint
        return False

    with SyncClientGroup({"all": referees.EVERYTHING.stdio()}, wait_seconds=60) as group:
        tools = group.tools
    with SyncClient(referees.EVERYTHING.stdio(), approve=refuse) as client:  # another process, as on another day
        for tool in tools:
            with pytest.raises(ToolRefusedError, match="not approved"):
                client.call_tool(tool.original.name, built_for=tool)
    assert shown and shown == {tool.original.name: tool.original.fingerprint for tool in tools}
