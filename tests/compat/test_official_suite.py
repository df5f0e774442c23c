"""The official SDK's own interaction tests, unchanged and from its source distribution, on `sansmcp.compat`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.referees import installed

HERE = Path(__file__).parent
MANUAL = (HERE.parents[1] / "docs" / "maintaining.md").read_text(encoding="utf-8")


def run(cache):
    """The ids of those that passed, and of those that did not."""
    source = installed("mcp-source")
    path = os.pathsep.join(map(str, (HERE, source, installed("mcp-test-tools"))))
    command = [sys.executable, "-B", "-m", "pytest", "-q", "--confcutdir=tests/interaction"]
    command += ["-p", "anyio", "-p", "swap"]  # in this order, so that the choice of a backend is the second's
    command += ["-o", "addopts=", "-o", "log_cli=false", "-o", "filterwarnings=ignore", "-o", f"cache_dir={cache}"]
    command += ["--timeout=60", "--tb=no", "--color=no", "-rpfE"]
    command += ["tests/interaction/lowlevel", "tests/interaction/mcpserver"]
    done = subprocess.run(command, cwd=source, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    outcomes = re.findall(r"^(PASSED|FAILED|ERROR) tests/interaction/(\S+)", done.stdout, re.MULTILINE)
    return {id for word, id in outcomes if word == "PASSED"}, {id for word, id in outcomes if word != "PASSED"}


@pytest.mark.timeout(900)
def test_just_the_known_tests_fail(tmp_path):
    lines = (HERE / "official_failures.txt").read_text(encoding="utf-8").splitlines()
    known = sorted(line for line in lines if line and not line.startswith("#"))
    passed, failed = run(tmp_path)
    assert sorted(failed) == known
    assert f"{len(passed)} of its {len(passed | failed)} interaction tests" in MANUAL
