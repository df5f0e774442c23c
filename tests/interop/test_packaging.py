"""Installed outside the checkout, with only what it declares, the README's example and the command line work.

This reaches the package index, so like the other referees it runs only after `.ci/install-referees`.
"""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests import referees
from tests.test_docs import examples

ROOT = Path(__file__).parents[2]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    [built] = folder.glob("sansmcp-*.whl")
    return built.as_uri()


def git(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}".replace("://", "://localhost")  # older versions of pip need a host


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git])
def test_installed(source, tmp_path):
    scripts = tmp_path / "venv" / "bin"
    path = [scripts, referees.installed("servers") / "node_modules" / ".bin", referees.installed("node") / "bin"]
    venv.create(scripts.parent, symlinks=True)
    install = sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-compile"
    location = source(tmp_path)
    if source is wheel:
        run(*install, f"sansmcp @ {location}")
        first, *_ = examples(ROOT / "README.md").values()
        assert "Dune" in run(scripts / "python", "-c", first, cwd=tmp_path, env={})
    run(*install, f"sansmcp[cli] @ {location}")

    def sansmcp(*args):
        return run(scripts / "sansmcp", *args, cwd=tmp_path, env={"PATH": os.pathsep.join(map(str, path))})

    assert "dune" in sansmcp("call", "demo", "search_books", "query=dune").lower()
    assert "42" in sansmcp("call", "mcp-server-everything stdio", "get-sum", "a=19", "b=23")
    typed = scripts.parent.glob("lib/*/site-packages/sansmcp*/py.typed")
    assert {marker.parent.name for marker in typed} == {"sansmcp", "sansmcp_core"}
    [metadata] = scripts.parent.glob("lib/*/site-packages/sansmcp-*/METADATA")
    assert re.findall(r"^Requires-Dist: [^;\n]*==.*", metadata.read_text("utf-8"), re.MULTILINE) == []
