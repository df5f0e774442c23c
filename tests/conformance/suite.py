"""Run one scenario of the official conformance suite against `client.py`.

Each runs alone, since a run of a whole set ignores the client's exit code. Even alone, the suite passes a client that
did nothing, so a pass here also needs a check that succeeded.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.referees import node

CLIENT = shlex.join([sys.executable, str(Path(__file__).with_name("client.py"))])
CLIENT_SECONDS = 90  # only a bound: a loaded machine may be very slow


@dataclass
class Outcome:
    status: int  # the suite's own verdict, which covers the client's exit code and a timeout
    checks: list[dict]
    output: str

    def ids(self, *statuses):
        """The checks that ended as SUCCESS, FAILURE, WARNING, SKIPPED or INFO."""
        return [check["id"] for check in self.checks if check["status"] in statuses]

    @property
    def passed(self):
        return self.status == 0 and bool(self.ids("SUCCESS")) and not self.ids("FAILURE", "WARNING")


def run_suite(*args):
    argv = [*node("conformance", "conformance"), *args]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0) as suite:
        try:
            output, _ = suite.communicate(timeout=CLIENT_SECONDS + 20)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(suite.pid, signal.SIGKILL)  # on a timeout the suite ends the shell, and not our client
    return suite.returncode, output


def scenarios():
    """The suite's client scenarios, each with its tags: revisions, or "extension"."""
    _, output = run_suite("list", "--client")
    rows = [line.split() for line in output.splitlines() if line.startswith("  - ")]
    return {name: tags.strip("[]").split(",") for _, name, tags in rows}


def run(scenario, wire=None, client=CLIENT):
    """Run `scenario` on the revision `wire`. An extension's scenario has none."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--scenario", scenario, "--timeout", str(CLIENT_SECONDS * 1000), "--output-dir", folder]
        status, output = run_suite("client", "--command", client, *options, *(["--spec-version", wire] if wire else []))
        checks = [check for path in Path(folder).rglob("checks.json") for check in json.loads(path.read_bytes())]
    return Outcome(status, checks, output)


def check(scenario, wire=None):
    """`run`, and assert a pass."""
    outcome = run(scenario, wire)
    assert outcome.passed, outcome.output
    return outcome
