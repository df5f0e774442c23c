"""The manual builds as a site with no warning, and its reference is whole and true.

`.ci/run` runs this by name, since it takes a while: `pytest tests/site/check_site.py`.
"""

import html
import inspect
import re
import subprocess
import sys
from functools import cache
from pkgutil import resolve_name

import attrs
import click
import pytest
from sphinx.util.inventory import InventoryFile

from sansmcp import types
from sansmcp.cli.app import group
from sansmcp_core.models.codec import fields_of
from tests.test_docs import DOCS, text_of
from tests.test_public_api import PINNED

pytestmark = pytest.mark.timeout(300)
NAMES = re.findall(r"^[\w.]+", text_of(PINNED), re.MULTILINE)


class Site:
    def __init__(self, folder, build):
        self.build = build
        inventory = InventoryFile.loads((folder / "objects.inv").read_bytes(), uri="").data
        self.links = {
            name: item.uri for kind in inventory if kind[:3] == "py:" for name, item in inventory[kind].items()
        }
        self.page = cache(lambda path: text_of(folder / path))

    def link(self, name):
        """That of a member is found through its class, which the reference shows under only one of its names."""
        owner, _, member = name.rpartition(".")
        return self.links.get(name) or self.links.get(f"{self.links.get(owner, '').partition('#')[2]}.{member}")

    def entry(self, name):
        """Its signature, and the text up to the next entry, each as one line."""
        path, anchor = self.link(name).split("#")
        whole = self.page(path).partition(f' id="{anchor}">')[2].partition('<dt class="sig')[0]
        signature, _, text = plain(whole).partition("¶")
        return signature.replace("( ", "(").replace(", )", ")"), text


def plain(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", DOCS, folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (folder / "objects.inv").exists(), done.stderr
    return Site(folder, done)


def test_it_builds_with_no_warning(site):
    if site.build.returncode:
        pytest.fail(site.build.stderr, pytrace=False)


def test_every_public_name_is_in_the_reference(site):
    assert [name for name in NAMES if not site.link(name) and not inspect.ismodule(resolve_name(name))] == []


def test_every_signature_has_the_parameters_that_python_sees(site):
    wrong = []
    for name in re.findall(r"^([\w.]+)\(", text_of(PINNED), re.MULTILINE):
        value, (shown, _) = resolve_name(name), site.entry(name)
        if value is types.Model or shown.startswith("type "):  # an alias, which links to its class
            continue
        fields = attrs.fields(value) if isinstance(value, type) and attrs.has(value) else ()
        private = {each.alias for each in fields if each.kw_only and each.name[0] == "_"}
        for each in inspect.signature(value).parameters.values():
            is_named = each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            is_public = each.name[0] != "_" and each.name not in private
            if is_named and is_public != bool(re.search(rf"[( ]{each.name}\b", shown)):
                wrong.append((name, each.name))
    assert wrong == []


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("Client.call_tool", r"async call_tool\(name: str, .*, \*, .*idempotent: bool = \.\.\..*\) → CallToolResult"),
        ("SyncClient.iter_tools", r"iter_tools\(\*, allow_partial: bool = False, .*\) → Iterator\[Tool\]"),
        ("CallbackClient.iter_tools", r"iter_tools\(.*\) → Future\[list\[Tool\]\]"),
        ("CallbackClient.listen", r"listen\(on_change: OnChange, /, .*\) → Future\[CallbackSubscription\]"),
        ("SyncClientGroup.get_prompt", r"get_prompt\(name: str, .*\) → GetPromptResult"),
        ("SyncClient", r"class sansmcp.SyncClient\(server: ServerLike, \*, mode: str = 'auto', .*\)"),
        ("frameworks.pydantic_ai.Toolset", r"class .*Toolset\(client: AnyClient, .*\)"),
    ],
    ids=lambda value: value if "\\" not in value else "",
)
def test_a_signature_is_the_one_that_a_caller_uses(site, name, pattern):
    assert re.fullmatch(pattern, site.entry(f"sansmcp.{name}")[0])


def test_every_field_of_the_protocol_is_shown_with_its_wire_name(site):
    for name in types.__all__:
        if inspect.isclass(model := getattr(types, name)) and issubclass(model, types.Model):
            for key, field in fields_of(model).items():
                signature, text = site.entry(f"sansmcp.types.{model.__name__}.{field.name}")
                assert signature.startswith(f"{field.name}: ")
                assert key == field.name or f'"{key}" on the wire' in text


def test_every_option_of_the_command_line_is_shown(site):
    context = click.Context(group)
    for name in group.list_commands(context):
        section = site.page("reference/cli.html").partition(f'<section id="{name}">')[2].partition("</section>")[0]
        options = [each for each in group.get_command(context, name).params if isinstance(each, click.Option)]
        assert f"sansmcp {name}" in plain(section)
        assert [each.opts for each in options if not each.hidden and each.opts[-1] not in plain(section)] == []


def test_a_name_in_a_page_links_to_its_entry(site):
    assert 'href="reference/options.html#sansmcp.Retry"' in site.page("troubleshooting.html")
