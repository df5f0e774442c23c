"""The benchmarks still run, on next to no work. Their figures are not judged here."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests import referees
from tests.bench.chart import ROWS, draw

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name(script), *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(400)
def test_every_section_gives_its_table(tmp_path):
    referees.installed("typescript")
    pytest.importorskip("fastmcp")
    figures, chart = tmp_path / "figures.json", tmp_path / "chart.svg"
    # The peers take long over large results, so only `peak` has those.
    output = run("run", "--rounds", "1", "--seconds", "0.001", "--save", figures, "--only", *ROWS)
    tables = output.strip().split("\n\n")
    assert [len(table.splitlines()) - 1 for table in tables] == [8, 6, 2, 1, 2, 2, 2, 5]
    assert tables[0].splitlines()[0].split()[-5:] == ["sansmcp", "mcp", "typescript", "fastmcp", "floor"]
    run("chart.py", figures, chart)
    assert len(ElementTree.parse(chart).findall("{*}rect")) == 8 * 4


def test_the_chart_names_the_rows_that_we_lose():
    figures = {row: {"sansmcp": 100, "typescript": 200, "floor": 50} for row in ROWS}
    assert "behind" not in draw(figures)
    figures["list-200"]["typescript"] = 80
    assert "A listing of 200 tools: sansmcp takes 1.25 times the CPU of Official TypeScript." in draw(figures)


def test_an_earlier_checkout_can_be_the_other_column(tmp_path):
    (tmp_path / "adapters").mkdir()
    (tmp_path / "adapters" / "sansmcp.py").write_text("from floor import *\nballast = b'x' * 2**26")
    table = run("run", "cpu", "--rounds=1", "--before", tmp_path, "--only", "cold-MiB")
    _, before, _, now, _ = table.splitlines()[1].split()
    assert float(before) > 64 > float(now)


def test_rows_and_columns_can_be_chosen():
    head, *rows = run("run", "cpu", "--rounds=2", "--seconds=0.001", "--only", "floor", "stdio").strip().splitlines()
    assert head.split()[-2:] == ["CPU", "floor"]
    assert [row.split()[0] for row in rows] == ["stdio"]


# `sansmcp_core.` is left off ours.
NOT_FOR_A_FIRST_CALL = """
anyio email hashlib httpx2 idna jsonschema_rs opentelemetry pydantic truststore
oauth client.input_required.questions hosting models.lifecycle models.messages models.params models.tools
jsonschema.schema sansmcp.groups sansmcp.clients.middleware sansmcp.configs sansmcp.oauth sansmcp.server
"""


@pytest.mark.parametrize(("transport", "other"), [("stdio", "h11"), ("json", "bindings.stdio")])
def test_a_first_call_loads_only_what_it_needs(transport, other):
    program = """
import asyncio, sys, worker
async def main():
    async with worker.connect("sansmcp", *sys.argv[1:]) as client:
        await client.call_tool("echo", {"text": "hi"})
asyncio.run(main())
print(*(name.removeprefix("sansmcp_core.") for name in sys.modules))
"""
    here, pipes = Path(__file__).parent, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, here / "stub.py", "http"], text=True, **pipes) as stub:
        command = [sys.executable, "-c", program, transport, stub.stdout.readline().strip()]
        loaded = subprocess.check_output(command, cwd=here, text=True).split()
    assert not {*NOT_FOR_A_FIRST_CALL.split(), other} & set(loaded)


def test_a_short_soak_loses_and_leaves_nothing():
    report = run("soak.py", "--calls=4200", "--in-flight=100", "--mishap-every=700", "--timeout=1", "--rounds=8")
    assert "\nlost: 0\n" in report
    assert "'may have run'" in report
    assert "'timed out'" in report


def test_many_users_stay_within_the_pool_and_make_one_request_a_call():
    users, connections, _, requests, *_ = run("users.py", "1", "40").splitlines()[1].strip("| ").split(" | ")
    assert (users, requests) == ("40", "1") and 1 < int(connections) <= 20


def test_a_search_over_2000_tools_has_small_definitions():
    tools, _, kilobytes, *_ = run("search.py", "1", "2000").splitlines()[1].strip("| ").split(" | ")
    assert tools == "2,000" and float(kilobytes) < 10


def test_a_lazy_start_offers_the_same_tools_with_no_child():
    referees.installed("servers")
    eager, lazy = (row.strip("| ").split(" | ") for row in run("lazy_start.py", "1", "2").splitlines()[1:3])
    assert eager[4] == lazy[4] != "0" and eager[5] != lazy[5] == "0"


def test_both_clients_finish_an_instant_task():
    referees.installed("fastmcp-tasks")
    assert [line.partition(":")[0] for line in run("instant_task.py", "1", "1").splitlines()] == [
        "sansmcp",
        "FastMCP",
        "ratio",
    ]


def test_three_bridges_carry_their_calls():
    referees.installed("mcp-remote")
    pytest.importorskip("fastmcp")
    rows = run("bridges.py", "1", "1").splitlines()[1:]
    assert [row.split(" | ")[0] for row in rows] == ["| sansmcp serve", "| mcp-remote", "| fastmcp run"]
