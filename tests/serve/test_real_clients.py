"""The official clients reach real servers of each era through the real command, on stdio and over HTTP."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.referees import EVERYTHING, OFFICIAL, installed
from tests.referees.installed import HERE
from tests.serve.on_a_port import SERVE, serving

LONG_RUNNING = "trigger-long-running-operation"
ANSWERS = {"name": "Ada", "title": "Dune", "copies": 3}
# A tool that asks, how many forms it takes, what its answer then holds, and a tool that reports three steps.
WORK = {
    EVERYTHING: ("trigger-elicitation-request", 1, "Ada", [LONG_RUNNING, {"duration": 0.15, "steps": 3}]),
    OFFICIAL: ("order", 2, "3 x Dune", ["count", {"steps": 3}]),
}


def python_client(python):
    return [python, HERE / "official_client.py"], {}


def typescript_client():
    env = {"NODE_PATH": str(installed("typescript") / "node_modules")}
    return [installed("node") / "bin" / "node", HERE / "official_client.cjs"], env


# How to start it, its options, and the revision that it should get.
CLIENTS = {
    "python-1": (lambda: python_client(installed("mcp-1.30.0") / "bin" / "python"), {}, "2025-11-25"),
    "python-2": (lambda: python_client(sys.executable), {}, "2026-07-28"),
    "typescript": (typescript_client, {}, "2025-11-25"),
    "typescript-auto": (typescript_client, {"versionNegotiation": {"mode": "auto"}}, "2026-07-28"),
}


@pytest.fixture(scope="module")
def ways():
    """Each server behind each front. Most are reached over HTTP, so that they start only once."""
    with ExitStack() as stack:
        old, new = (stack.enter_context(server.serve()) for server in WORK)
        yield [
            (EVERYTHING, {"command": [*SERVE, old]}),
            (OFFICIAL, {"command": [*SERVE, new]}),
            (EVERYTHING, {"url": stack.enter_context(serving(shlex.join(EVERYTHING.command("stdio")))).url}),
            (OFFICIAL, {"url": stack.enter_context(serving(new)).url}),
        ]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("client", CLIENTS)
def test_a_form_and_progress_cross(ways, client):
    start, options, revision = CLIENTS[client]
    command, env = start()
    plan = [
        way | {"calls": [[WORK[server][0], {}], WORK[server][3]], "answers": ANSWERS, "options": options}
        for server, way in ways
    ]
    done = subprocess.run([*command, json.dumps(plan)], env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for (server, way), line in zip(ways, done.stdout.splitlines(), strict=True):
        visit, (_, forms, answer, _) = json.loads(line), WORK[server]
        asked, counted = visit["calls"]
        assert (visit["revision"], len(asked["forms"])) == (revision, forms), way
        assert answer in asked["text"], way
        assert counted["progress"] == [1, 2, 3], way
