"""The providers' real SDKs and the real frameworks, which live in an environment of their own and not in ours."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings

from tests import referees
from tests.providers.conversations import sampling_requests
from tests.providers.schemas import input_schemas

ROOT = Path(__file__).parents[2]
CHECKS = Path(__file__).with_name("with_sdks")


def draw_into(path, strategy):
    """The other environment has no Hypothesis. An infinity would not reach it through a server."""
    drawn = []

    @settings(max_examples=50)
    @given(strategy)
    def keep(case):
        drawn.append(case)

    keep()
    path.write_text(json.dumps(drawn).replace("Infinity", "1e300"), "utf-8")
    return path


@pytest.mark.timeout(600)
def test_the_checks_that_need_them(tmp_path):
    referees.installed("servers"), referees.installed("node")
    python = referees.installed("agents") / "bin" / "python"
    # Nothing is inherited that could hold a key or a provider's address, or switch tracing on.
    env = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CACHE_HOME") if name in os.environ}
    env["PYTHONPATH"] = os.pathsep.join(str(ROOT / folder) for folder in ("core", "adapters"))
    env["DRAWN_SCHEMAS"] = str(draw_into(tmp_path / "schemas.json", input_schemas))
    env["DRAWN_SAMPLING"] = str(draw_into(tmp_path / "sampling.json", sampling_requests()))
    options = ["--confcutdir", CHECKS, "--basetemp", tmp_path / "checks", "-p", "no:cacheprovider", "-q"]
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    argv = [python, "-m", "pytest", "-p", "anyio", "-p", "timeout", *options, *sorted(CHECKS.glob("check_*.py"))]
    done = subprocess.run(argv, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("package", ["providers", "frameworks"])
def test_only_public_names_are_used(package):
    lines = (ROOT / "tests/public_api.txt").read_text("utf-8").splitlines()
    public = {line.split("(")[0].split(":")[0].split()[0] for line in lines}
    for path in (ROOT / "adapters/sansmcp" / package).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("sansmcp")):
                assert node.level == 1 or {f"{node.module}.{each.name}" for each in node.names} <= public, path
            elif isinstance(node, ast.Import):
                assert not any(each.name.startswith("sansmcp") for each in node.names), path
            elif isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[1] != "_":
                assert ast.unparse(node.value) == "self", f"{path}: {ast.unparse(node)}"


def test_nothing_is_loaded_until_it_is_used():
    script = """
import sys
from sansmcp import Client, ClientGroup, SyncClient, SyncClientGroup
assert not {"sansmcp.providers", "sansmcp.frameworks"} & set(sys.modules)
import sansmcp.providers, sansmcp.frameworks
assert not {"anthropic", "openai", "google.genai", "pydantic", "langchain", "agents", "mcp"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
