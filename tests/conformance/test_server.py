"""The suite's server scenarios that need no fixed set of tools, against `sansmcp serve --http`."""

import json
import sys
from pathlib import Path

import pytest

from tests.conformance.suite import Outcome, run_suite
from tests.referees.servers import Server
from tests.serve.on_a_port import serving

BEHIND = Server(
    "behind", "2026-07-28", ("http",), lambda way: [sys.executable, Path(__file__).with_name("server.py"), way]
)
IN_BOTH = (
    "completion-complete dns-rebinding-protection prompts-list resources-list server-sse-multiple-streams tools-list"
)
SCENARIOS = {
    "2025-11-25": """logging-set-level ping resources-subscribe resources-unsubscribe server-initialize
        server-session-lifecycle""",
    "2026-07-28": """caching http-custom-header-server-validation http-header-validation
        input-required-result-unsupported-methods sep-2164-resource-not-found server-stateless""",
}


@pytest.fixture(scope="module")
def url():
    pytest.importorskip("mcp")
    with BEHIND.serve() as behind, serving(behind) as served:
        yield served.url


@pytest.mark.parametrize("wire", SCENARIOS)
def test_the_scenarios_pass(url, wire, tmp_path):
    """One run of them all costs less than a run of each. The rest fail for want of their tools, and are not read."""
    _, output = run_suite("server", "--url", url, "--suite", "all", "--spec-version", wire, "--output-dir", tmp_path)
    failed = {}
    for name in f"{IN_BOTH} {SCENARIOS[wire]}".split():
        [path] = tmp_path.glob(f"server-{name}-2*/checks.json")
        checks = json.loads(path.read_bytes())
        if not Outcome(0, checks, output).passed:
            failed[name] = [check for check in checks if check["status"] != "SUCCESS"]
    assert failed == {}
