"""The tutorial's programs print what it shows, and its test passes."""

import re
import subprocess
import sys

import pytest

from tests.test_docs import DOCS, text_of

TUTORIAL = text_of(DOCS / "tutorial.md")
STEPS = re.findall(r"(?ms)^```python\n(.*?)^```\n\n```text\n(.*?)^```$", TUTORIAL)


def output_of(*arguments, folder):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(("program", "shown"), STEPS, ids=range(len(STEPS)))
def test_a_program_prints_what_is_shown(program, shown, tmp_path):
    assert output_of("-c", program, folder=tmp_path) == shown


def test_the_command_prints_what_is_shown(tmp_path):
    [(command, shown)] = re.findall(r"(?ms)^\$ (.*?)\n(.*?)^```$", TUTORIAL)
    assert output_of("-m", *command.split(), folder=tmp_path) == shown


def test_the_agents_test_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "agent.py").write_text(STEPS[-1][0], encoding="utf-8")
    assert "1 passed" in output_of("-m", "pytest", "agent.py", folder=tmp_path)
