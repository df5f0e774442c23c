"""`check` finds nothing through the bridge that it does not find without it, on either front and in either era."""

import sys

import pytest

from sansmcp import StdioServerParameters
from sansmcp.testing import check_server
from tests.referees import MCP_1_30
from tests.serve.on_a_port import SERVE, serving

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the bridge is stopped by a signal")


def found(target, mode):
    """Findings and warnings alike."""
    report = check_server(target, all_tools=True, seed=1, max_examples=1, timeout=60, client_options={"mode": mode})
    assert report.tools["add"].succeeded
    return {(each.rule, each.subject): each.text for each in [*report.findings, *report.warnings]}


@pytest.fixture(scope="module")
def behind():
    with MCP_1_30.serve() as url:
        yield url, found(url, "auto")


@pytest.mark.parametrize(("front", "mode"), [("http", "legacy"), ("http", "auto"), ("stdio", "auto")])
def test_the_bridge_adds_nothing(behind, front, mode):
    url, direct = behind
    if front == "stdio":
        bridged = found(StdioServerParameters(command=SERVE[0], args=[*SERVE[1:], url]), mode)
    else:
        with serving(url) as served:
            bridged = found(served.url, mode)
    assert [text for key, text in bridged.items() if key not in direct] == []
