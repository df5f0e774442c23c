"""mypy and pyright pass every program of the manual, and refuse just the lines of usage.py that say so.

Each example is a program by itself. Those fenced as `py` need a provider's SDK or a framework,
so they are checked apart, against the referee environment that has those.
"""

import ast
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sansmcp import Client
from tests.referees.installed import installed, node
from tests.test_docs import PAGES, ROOT, examples, text_of

USAGE = Path(__file__).with_name("usage.py")
AGENT = ROOT / "docs" / "examples" / "terminal_agent.py"  # it needs a provider's SDK
# An example may open one `client` after another, so a name may be bound again.
MYPY = (
    "--config-file=mypy.ini --check-untyped-defs --strict-equality --allow-redefinition --disable-error-code=no-redef"
)
# The frameworks import these, but no program does, and mypy would take long over them.
MYPY_INI = "[mypy]\n[mypy-google.*,langsmith.*,langgraph_sdk.*,numpy.*]\nfollow_imports = skip\n"
PYRIGHT = {"typeCheckingMode": "standard", "reportRedeclaration": False}


@pytest.fixture
def programs(tmp_path):
    """Writes them to `tmp_path`. By the name of each file there: where it comes from."""
    origins = {}
    for page in PAGES:
        for line, program in examples(page).items():
            name = f"page_{page.stem.replace('-', '_')}_{line}.py"
            (tmp_path / name).write_text(program, encoding="utf-8")
            origins[name] = page
    for path in USAGE, *sorted({*(ROOT / "docs" / "examples").glob("*.py")} - {AGENT}):
        shutil.copy(path, tmp_path)
        origins[path.name] = path
    return origins


def output_of(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr  # it ran to the end, and found what was planted
    return done.stdout


def mypy(folder, python=sys.executable):
    (folder / "mypy.ini").write_text(MYPY_INI, encoding="utf-8")
    cache = ROOT / ".mypy_cache" / f"programs-{Path(python).parents[1].name}"
    options = [*MYPY.split(), f"--cache-dir={cache}", f"--python-executable={python}"]
    for line in output_of([sys.executable, "-m", "mypy", *options, "."], folder).splitlines():
        if found := re.match(r"(.+?):(\d+): error: (.*)", line):
            yield found[1], int(found[2]), found[3]


def pyright(folder, python=sys.executable):
    (folder / "pyrightconfig.json").write_text(json.dumps(PYRIGHT), encoding="utf-8")
    command = [*node("pyright", "pyright"), "--outputjson", "--pythonpath", python]
    for each in json.loads(output_of(command, folder))["generalDiagnostics"]:
        if each["severity"] == "error":
            yield Path(each["file"]).name, each["range"]["start"]["line"] + 1, each["message"]


@pytest.mark.timeout(600)  # with no cache, mypy reads every library that the manual uses
@pytest.mark.parametrize("checker", [mypy, pyright], ids=lambda checker: checker.__name__)
def test_only_the_planted_mistakes_are_refused(checker, programs, tmp_path):
    found = {(programs.get(name, ROOT / name), line): message for name, line, message in checker(tmp_path)}
    lines = enumerate(text_of(USAGE).splitlines(), 1)
    planted = {(USAGE, number) for number, line in lines if line.endswith("# refused")}
    problems = [
        f"{path.relative_to(ROOT)}:{line}: {found.get((path, line), 'was not refused')}"
        for path, line in sorted(planted ^ found.keys())
    ]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("checker", [mypy, pyright], ids=lambda checker: checker.__name__)
def test_the_programs_for_sdks_and_frameworks(checker, tmp_path, monkeypatch):
    python = installed("agents") / "bin" / "python"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(str(ROOT / folder) for folder in ("core", "adapters")))
    programs = [each for page in PAGES for each in re.findall(r"(?ms)^```py\n(.*?)^```$", text_of(page))]
    assert programs
    for number, program in enumerate([*programs, text_of(AGENT)]):
        (tmp_path / f"program_{number}.py").write_text(program, encoding="utf-8")
    (tmp_path / "planted.py").write_text("from sansmcp.frameworks.pydantic_ai import Toolset\nToolset(42)\n")
    found = list(checker(tmp_path, python))
    assert [(name, line) for name, line, _ in found] == [("planted.py", 2)], found


def test_a_checker_knows_each_option_that_a_group_passes_on():
    passed_on = inspect.signature(Client).parameters.keys() - {"server", "reactor"}
    module = ast.parse(text_of(ROOT / "adapters/sansmcp/clients/signatures.py"))  # which only checkers can load
    [options] = [node for node in module.body if getattr(node, "name", None) == "GroupOptions"]
    declared = {node.target.id for node in options.body if isinstance(node, ast.AnnAssign)}
    assert declared == passed_on | {
        "include_tools",
        "exclude_tools",
        "lazy",
        "idle_seconds",
        "catalogue_folder",
        "errlog",
    }
