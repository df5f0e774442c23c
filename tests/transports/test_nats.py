"""The example package, as installed, through a real broker to the official SDK's server."""

import json
import os
import runpy
import subprocess
import sys
from contextlib import contextmanager

import pytest

from sansmcp import AuthError, Client, ConnectError, NotSentError, SyncClient, SyncClientGroup, load_config
from tests.cli.support import in_process, piped
from tests.referees import OFFICIAL, installed
from tests.referees.nats_server import nats_server
from tests.transports.support import EXAMPLES

PACKAGE = EXAMPLES / "mcp-over-nats"
TOKEN = "secret-token-1234"


@pytest.fixture(scope="module", autouse=True)
def package():
    folder = installed("mcp-over-nats")
    is_current = (folder / "mcp_over_nats.py").read_bytes() == (PACKAGE / "mcp_over_nats.py").read_bytes()
    assert is_current, "The example has changed: run .ci/install-referees"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield


@contextmanager
def relayed(url, *command):
    argv = [sys.executable, "-m", "mcp_over_nats", url, *command]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as relay:
        try:
            assert relay.stdout.readline() == "Serving\n"
            yield url
        finally:
            relay.kill()  # its children end with their input


@pytest.fixture(scope="module")
def broker():
    with nats_server() as url:
        yield url


@pytest.fixture(scope="module")
def official(broker):
    with relayed(f"{broker}/official", *OFFICIAL.command("stdio")) as url:
        yield url


def test_its_own_contract_test_passes(broker, monkeypatch):
    monkeypatch.setenv("NATS_URL", broker)
    runpy.run_path(PACKAGE / "test_contract.py")["test_the_transport_keeps_the_contract"]()


def test_call(official):
    assert json.loads(piped("call", official, "add", "a=19", "b=23", "--json").stdout)["content"][0]["text"] == "42"


def test_check(official):
    options = "--tool", "add", "--max-examples", 1, "--max-time", 1000, "--timeout", 30, "--seed", 1, "--json"
    report = json.loads(in_process("check", official, *options, code=1).stdout)
    assert "tool add" in report["covered"]
    # As on any transport: its template raises KeyError for a title that it lacks.
    assert [(each["rule"], each["subject"]) for each in report["findings"]] == [("internal-error", "resources/read")]


def test_a_group_from_a_server_file(official, tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"sums": {"url": official}}}))
    with SyncClientGroup(load_config(tmp_path / "mcp.json")) as group:
        with pytest.raises(NotSentError, match="max_payload"):
            group.call_tool("sums__add", {"a": 19, "b": 23, "padding": "x" * 2**20})
        assert group.call_tool("sums__add", {"a": 19, "b": 23}).text == "42"


def test_a_subject_that_nobody_serves(broker):
    with pytest.raises(ConnectError, match="no responders"), SyncClient(f"{broker}/nobody"):
        pass


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_broker_that_wants_a_token():
    with nats_server("--auth", TOKEN) as url, relayed(url.replace("//", f"//{TOKEN}@") + "/demo", "sansmcp", "demo"):
        stale = ["secret-and-stale"]
        async with Client(f"{url}/demo", auth=lambda: stale.pop() if stale else TOKEN) as client:
            assert "Frank Herbert" in (await client.call_tool("search_books", {"query": "dune"})).text
        with pytest.raises(AuthError, match="The NATS broker refused"):
            await Client(f"{url}/demo", auth=lambda: "secret-and-wrong").__aenter__()
