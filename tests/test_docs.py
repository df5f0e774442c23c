"""Every Python example in the manual runs by itself, and every link leads somewhere. `-k PAGE` picks a page."""

import re
import subprocess
import sys
from pathlib import Path

import anyio
import attrs
import pytest

import sansmcp
from sansmcp.testing import check_transport

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def examples(page):
    """Each example by the number of its first line, and padded to start there, so that errors name the page's lines."""
    text, found = text_of(page), {}
    for match in re.finditer(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
        above = text.count("\n", 0, match.start(1))
        found[above + 1] = "\n" * above + match[1]
    return found


EXAMPLES = {f"{name_of(page)}:{line}": program for page in PAGES for line, program in examples(page).items()}


@pytest.mark.parametrize("place", EXAMPLES)
def test_an_example_runs_by_itself(place, tmp_path):
    (tmp_path / "example.py").write_text(EXAMPLES[place], encoding="utf-8")
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stderr


def test_the_readmes_property_holds_and_its_framing_is_sound():
    names = {}
    for program in list(examples(ROOT / "README.md").values())[1:]:
        exec(program, names)
    names["test_my_host"]()
    anyio.run(check_transport, names["ZeroEnded"])


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```$", "", text_of(page), flags=re.DOTALL | re.MULTILINE)  # `f[T](x)` is no link
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_index_lists_every_page():
    index = DOCS / "index.md"
    pages = [name_of(page) for page in PAGES[1:] if page != index and page.parent.name != "reference"]
    assert [page for page in pages if f"({page})" not in text_of(index)] == []


@pytest.mark.parametrize("kind", [sansmcp.Limits, sansmcp.Timeouts])
def test_every_limit_and_timeout_has_a_row_in_its_docstring(kind):
    assert sorted(re.findall(r"^ *\| `(\w+)` \|", kind.__doc__, re.MULTILINE)) == sorted(attrs.fields_dict(kind))


def test_every_error_code_is_in_a_docstring():
    for kind in (getattr(sansmcp, name) for name in sansmcp.__all__ if name.endswith("Error")):
        if "CODE" in vars(kind):
            assert str(kind.CODE) in kind.__doc__, kind
