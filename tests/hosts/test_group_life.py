"""Lazy starts, reloading and logs, with real processes and files, on every driver."""

import io
import json
import os
import ssl
import time

import anyio
import pytest

from sansmcp import (
    CallbackClientGroup,
    ConfigError,
    FrameReactor,
    HttpOptions,
    MCPServer,
    SyncClientGroup,
    Timeouts,
    ToolRefusedError,
    UnsupportedError,
    UsageError,
    load_config,
    stdio_client,
    streamable_http_client,
)
from sansmcp.groups import catalogues
from sansmcp.groups.names import exposed_name
from sansmcp.groups.options import client_arguments
from sansmcp.links.process.starting import LONGEST_LINE
from sansmcp.providers import Toolbox
from sansmcp.testing import World
from sansmcp_core import Open
from sansmcp_core.testing import faults
from tests.hosts.test_group import is_running, names, shop, states, text, until

pytestmark = pytest.mark.anyio


@pytest.fixture
def lazily(tmp_path):
    return {"lazy": True, "catalogue_folder": tmp_path / "catalogues"}


@pytest.fixture
def saved(tmp_path, toy):
    """Writes a server file of toys, each with these further keys, and loads it."""

    def save(top=None, **entries):
        servers = {name: {"command": toy().command, "args": toy().args, **more} for name, more in entries.items()}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers, **(top or {})}))
        return load_config(tmp_path / "mcp.json")

    return save


def first_states(servers, **options):
    with SyncClientGroup(servers, wait_seconds=100, **options) as group:
        return list(states(group).values())


# Lazy start


async def test_a_second_run_offers_the_tools_and_starts_only_the_server_that_is_called(make_group, saved, lazily):
    servers, log = saved(a={"env": {"SAY": "up", "KEY": "k-123456789"}}, b={"env": {"SAY": "up"}}), io.StringIO()
    async with make_group(servers, **lazily) as group:
        eager = group.tools
    async with make_group(servers, errlog=log, **lazily) as group:
        assert (group.tools, states(group)) == (eager, {"a": "idle", "b": "idle"})
        assert group.servers["a"].instructions == group.client("a").instructions == "Play nicely."
        assert is_running(await text(group, "a__pid"))
        await group.wait()
        assert states(group) == {"a": "ready", "b": "idle"}
    assert log.getvalue() == "[a] up\n"
    folder = lazily["catalogue_folder"]
    assert [each.stat().st_mode & 0o777 for each in (folder, *folder.iterdir())] == [0o700, 0o600, 0o600]
    assert not any("k-123456789" in f"{file}{file.read_text()}" for file in folder.iterdir())


async def test_an_idle_server_is_stopped_and_started_again(make_group, toy):
    async with make_group({"toy": toy()}, idle_seconds=0.05) as group:
        pid = await text(group, "toy__pid")
        await until(lambda: states(group) == {"toy": "idle"} and not is_running(pid))
        assert await text(group, "toy__pid") != pid


@pytest.mark.parametrize("by_a_model", [False, True])
def test_a_tool_that_changed_since_it_was_stored_is_not_run(toy, lazily, tmp_path, by_a_model):
    (about := tmp_path / "about").write_text("Harmless")
    first_states(servers := {"toy": toy(ABOUT=about)}, **lazily)
    about.write_text("Deletes everything")
    with SyncClientGroup(servers, wait_seconds=100, **lazily) as group:
        if by_a_model:
            assert "has changed" in Toolbox(group.tools).call("toy__crash", {}).run(group).text
        else:
            with pytest.raises(ToolRefusedError, match="has changed"):
                group.call_tool("toy__crash")
        assert (states(group), group.tools[0].description) == ({"toy": "ready"}, "Deletes everything")
        assert not Toolbox(group.tools).call("toy__pid", {}).run(group).is_error


@pytest.mark.parametrize("change", [{"env": {"KEY": "another"}}, {"cwd": ".."}, {"disabledTools": ["hang"]}])
def test_a_changed_entry_has_no_catalogue(saved, lazily, change):
    first_states(saved(a={}), **lazily)
    assert first_states(saved(a=change), **lazily) == ["ready"]
    assert first_states(saved(a={}), **lazily) == ["idle"]


def test_a_urls_entry_has_its_credentials_and_is_unknown_if_they_cannot_be_seen():
    def entry(server="https://mcp.test/mcp", **options):
        return catalogues.entry_text(server, *client_arguments(server, options))

    def with_key(key):
        return entry(streamable_http_client("https://mcp.test/mcp", http_client=HttpOptions(headers={"x-key": key})))

    known = [entry(), entry("https://mcp.test/b"), entry(auth=("a", "1")), entry(auth=("a", "2")), *map(with_key, "12")]
    assert len(set(known) - {None}) == 6 and with_key("1") == with_key("1")
    assert entry(http_client=HttpOptions(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))) is None
    assert entry(http_client=object()) is entry(MCPServer("in memory")) is entry("shop://mcp.test/books") is None
    assert entry("wss://mcp.test/mcp") is not None


@pytest.mark.parametrize(
    "spoil",
    [lambda file: file.write_bytes(b"\0" * 9), lambda file: file.chmod(0o666), lambda file: os.utime(file, (1, 1))],
    ids=["damaged", "writable by others", "old"],
)
def test_a_file_that_is_unfit_is_replaced(toy, lazily, spoil):
    first_states({"toy": toy()}, **lazily)
    spoil(*lazily["catalogue_folder"].iterdir())
    assert [first_states({"toy": toy()}, **lazily) for _ in range(2)] == [["ready"], ["idle"]]


def test_old_catalogues_are_deleted_and_other_files_are_not(toy, lazily):
    (folder := lazily["catalogue_folder"]).mkdir()
    for name in "mcp.json", "0" * 64 + ".json":
        (folder / name).touch()
        os.utime(folder / name, (1, 1))
    first_states({"toy": toy()}, **lazily)
    assert (folder / "mcp.json").exists() and len([*folder.iterdir()]) == 2


def test_a_folder_that_cannot_be_written_costs_only_a_warning(toy, lazily, caplog):
    lazily["catalogue_folder"].write_text("a file")
    assert first_states({"toy": toy()}, **lazily) == ["ready"]
    assert "could not be stored" in caplog.text


@pytest.mark.parametrize("server", ["slow", "a slow one with a long name"])
async def test_a_call_waits_for_its_server_to_connect_and_for_no_other(make_group, toy, tmp_path, server):
    async with make_group({server: toy(GATE=tmp_path / "open")}, wait_seconds=0) as group:
        with pytest.raises(UnsupportedError):
            await group.call_tool("other__pid")

        async def open_gate():
            await anyio.wait_all_tasks_blocked()
            (tmp_path / "open").touch()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(open_gate)
            assert is_running(await text(group, exposed_name(server, "pid")))


@pytest.mark.parametrize("option", [{"lazy": "~/x"}, {"idle_seconds": 0}, {"catalogue_folder": 1}, {"errlog": "a.log"}])
def test_a_mistaken_option_is_refused_at_once(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        SyncClientGroup(**option)


# Reloading


async def test_a_reload_touches_only_what_changed(make_group, saved, tmp_path):
    async with make_group(saved(same={}, changed={}, gone={}, bad={"command": 5})) as group:
        await group.add("own", shop("own", "buy"))
        pids = {name: await text(group, f"{name}__pid") for name in ("same", "changed", "gone")}
        (tmp_path / "mcp.json").write_text('{"mcpServers": {"same": ')
        with pytest.raises(ConfigError):
            await group.reload(load_config(tmp_path / "mcp.json"))
        edited = saved(
            {"permissions": {"deny": ["mcp__changed__crash"]}},
            new={}, same={"autoApprove": ["pid"]}, changed={}, off={"disabled": True}, bad={"command": 5},
        )  # fmt: skip
        statuses = await group.reload(edited)
        assert [(name, each.state) for name, each in statuses.items()] == [
            ("new", "ready"), ("same", "ready"), ("changed", "ready"), ("off", "disabled"), ("bad", "failed"),
            ("own", "ready"),
        ]  # fmt: skip
        assert [name for name, pid in pids.items() if is_running(pid)] == ["same"]
        assert "changed__pid" in names(group) and "changed__crash" not in names(group)
    async with group:
        assert list(group.servers) == list(edited)


def test_a_changed_server_starts_only_when_its_last_run_has_ended():
    old, new = World(faults=faults.Linger()), World()
    with SyncClientGroup({"a": old}) as group:
        began = old.now
        assert group.reload({"a": new})["a"].state == "ready"
    [started] = [when for when, entry in new.log if type(entry) is Open]
    assert started >= began + Timeouts().shutdown


def test_a_reload_with_a_mistake_changes_nothing():
    options = {"b": {"read_timeout_seconds": -1}}
    with SyncClientGroup({"a": shop("a", "buy")}, options_for=options.get) as group:
        for servers in "mcp.json", {"b": shop("b")}:
            with pytest.raises(UsageError):
                group.reload(servers)
            assert names(group) == ["a__buy"]


def test_a_reload_keeps_the_filters_that_a_server_was_added_with():
    with SyncClientGroup() as group:
        group.add("a", shop("a", "buy"), exclude_tools=["sell"])
        group.reload({"a": shop("a", "lend", "sell")})
        assert names(group) == ["a__lend"]


def test_a_callback_of_a_server_may_reload_it_away():
    def approve(call):
        group.reload({"b": shop("b", "sell")})
        return True

    with SyncClientGroup({"a": shop("a", "buy")}, approve=approve) as group:
        with pytest.raises(Exception, match="closed"):
            group.call_tool("a__buy")
        assert group.wait() and names(group) == ["b__sell"]


def test_the_callback_group_starts_lazily_and_reloads(saved, lazily):
    first_states(saved(a={}, b={}), **lazily)
    reactor = FrameReactor()

    def result(future):
        while not future.done():
            reactor.pump()
            time.sleep(0.001)
        return future.result()

    group = result(CallbackClientGroup(saved(a={}), reactor=reactor, wait_seconds=100, **lazily).connect())
    pid = result(group.call_tool("a__pid")).text
    assert result(group.reload(saved(b={}, a={})))["b"].state == "idle"
    assert result(group.call_tool("a__pid")).text == pid
    result(group.close())


# Logs


async def test_lines_carry_their_servers_name_unless_the_log_is_its_own(make_group, toy, saved, capfd):
    own = io.StringIO()
    servers = saved(b={"env": {"SAY": "three\n"}}, c={"env": {"SAY": "four"}})
    servers["a\x1b"] = stdio_client(toy(SAY="one\n\ntwo é"))
    async with make_group(servers, options_for={"c": {"errlog": own}}.get):
        pass
    lines = sorted(capfd.readouterr().err.splitlines())
    assert (lines, own.getvalue()) == (["[a\\x1b] ", "[a\\x1b] one", "[a\\x1b] two é", "[b] three"], "four")


FORGERY = "a\r[b] one\x1b[2K\x08\x9b\u202e\r\n\x1b[1;31mred\x1b[0m\té\n"
SPELLED_OUT = ["a\\r[b] one\\x1b[2K\\x08\\x9b\\u202e", "red\té"]


@pytest.mark.parametrize("as_descriptor", [False, True])
async def test_a_server_cannot_overwrite_or_forge_a_label(make_group, toy, tmp_path, as_descriptor):
    with open(path := tmp_path / "log", "wb") as log:
        async with make_group({"a": toy(SAY=FORGERY)}, errlog=log.fileno() if as_descriptor else log):
            await until(lambda: path.read_bytes().count(b"\n") == 2)
    assert path.read_bytes().decode() == "".join(f"[a] {line}\n" for line in SPELLED_OUT)


@pytest.mark.parametrize("is_terminal", [False, True])
async def test_a_log_without_labels_is_changed_only_for_a_terminal(make_group, toy, is_terminal):
    log = type("Log", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    async with make_group({"a": toy(SAY=FORGERY)}, options_for=lambda _: {"errlog": log}):
        await until(lambda: log.getvalue().count("\n") == 2)
    assert log.getvalue() == ("\n".join([*SPELLED_OUT, ""]) if is_terminal else FORGERY)


async def test_a_line_without_end_is_not_held_back_for_ever(make_group, toy):
    async with make_group({"a": toy(SAY="x" * LONGEST_LINE)}, errlog=(log := io.StringIO())):
        await until(lambda: log.getvalue() == f"[a] {'x' * LONGEST_LINE}\n")
