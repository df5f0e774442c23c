"""Groups of servers that were written elsewhere."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from queue import SimpleQueue

import pytest

from sansmcp import ConnectError, HttpOptions, StdioServerParameters, SyncClientGroup, TransportError, load_config
from tests import referees


@pytest.mark.anyio
async def test_three_reference_servers_and_a_mistyped_command(make_group, tmp_path, monkeypatch):
    programs = referees.installed("servers") / "node_modules/.bin"
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "note.txt").write_text("from a file")
    servers = {
        "everything": {"command": "mcp-server-everything", "args": ["stdio"]},
        "files": {"command": "mcp-server-filesystem", "args": [str(tmp_path)]},
        "typo": {"command": "mcp-server-memroy"},
        "memory": {"command": "mcp-server-memory", "env": {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    calls = [
        ("everything__echo", {"message": "hello"}, "hello"),
        ("files__read_text_file", {"path": str(tmp_path / "note.txt")}, "from a file"),
        ("memory__create_entities", {"entities": [{"name": "Ada", "entityType": "person", "observations": []}]}, "Ada"),
    ]
    async with make_group(load_config(tmp_path / "mcp.json")) as group:
        assert [status.state for status in group.servers.values()] == ["ready", "ready", "failed", "ready"]
        assert isinstance(group.servers["typo"].error, ConnectError)
        assert "mcp-server-memroy" in str(group.servers["typo"].error)
        for name, arguments, answer in calls:
            assert name in [tool.name for tool in group.tools]
            result = await group.call_tool(name, arguments)
            assert not result.is_error
            assert answer in result.content[0].text
        assert "everything__simple-prompt" in [prompt.name for prompt in await group.list_prompts()]
        assert (await group.get_prompt("everything__simple-prompt")).messages
        template = (await group.list_resource_templates())[0].uri_template
        for uri in (await group.list_resources())[0].uri, template.format(resourceId=1):
            assert [each.uri for each in (await group.read_resource(uri)).contents] == [uri]


def test_a_reference_servers_stored_tools_pass_the_gate_when_it_starts(tmp_path):
    command, *args = referees.node("servers", "mcp-server-everything")
    servers = {"everything": StdioServerParameters(command, [*args, "stdio"])}
    for state in "ready", "idle":
        with SyncClientGroup(servers, lazy=True, catalogue_folder=tmp_path, wait_seconds=100) as group:
            assert group.servers["everything"].state == state and group.servers["everything"].instructions
            assert "hello" in group.call_tool("everything__echo", {"message": "hello"}).text


def test_a_files_urls_against_the_official_server(tmp_path):
    headers, changes = {"X-Key": "${env:KEY}"}, SimpleQueue()
    with ExitStack() as running, referees.OFFICIAL.serve("sse") as old_url:
        url = running.enter_context(referees.OFFICIAL.serve("http"))
        servers = {
            "http": {"type": "http", "url": url, "headers": headers},
            "auto": {"url": url, "headers": headers},
            "sse": {"type": "sse", "url": old_url, "headers": headers},
            "fallback": {"url": old_url, "headers": headers},
            "lost": {"type": "http", "url": url + "/${env:KEY}/${env:ODD}"},
        }
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        config = load_config(tmp_path / "mcp.json", environ={"KEY": "s3cret", "ODD": 's3cret é/"<{|}>+'})
        shared = HttpOptions(headers={"x-key": "beneath the file's", "X-Team": "core"})
        with SyncClientGroup(config, wait_seconds=100, on_change=changes.put, http_client=shared) as group:
            for name in "http", "auto", "sse", "fallback":
                assert group.call_tool(f"{name}__header", {"name": "x-key"}).content[0].text == "s3cret"
                assert group.call_tool(f"{name}__header", {"name": "x-team"}).content[0].text == "core"
            assert "404" in str(group.servers["lost"])
            assert "s3cret" not in f"{group.servers['lost']!r} {vars(group.servers['lost'].error)}"

            group.call_tool("http__add_tool", {"name": "new"})
            while not any(tool.name == "auto__new" for tool in changes.get(timeout=60).tools):
                pass

            running.close()
            with pytest.raises(TransportError):
                group.call_tool("http__whoami")
            group.wait()
            assert (group.servers["http"].state, group.servers["sse"].state) == ("failed", "ready")


def test_the_blocking_group_has_one_reactor_and_no_event_loop(toy):
    code = f"""
import os, sys, threading, sansmcp
server = sansmcp.StdioServerParameters({toy().command!r}, {toy().args!r})
group = sansmcp.SyncClientGroup({{f"s{{n}}": server for n in range(10)}}, wait_seconds=100).__enter__()
assert len(group.tools) == 40
assert [thread.name for thread in threading.enumerate()].count("sansmcp-reactor") == 1
if not (child := os.fork()):
    try:
        group.wait()
    except RuntimeError as error:
        os._exit("after a fork" not in str(error))
    os._exit(1)
assert os.waitpid(child, 0)[1] == 0
print(group.call_tool("s9__pid").content[0].text)
assert not {{"anyio", "asyncio"}} & set(sys.modules)
"""
    pid = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout
    with pytest.raises(ProcessLookupError):  # though the program forgot to close its group
        os.kill(int(pid), 0)
