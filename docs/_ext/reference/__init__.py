"""The Sphinx extension that writes the reference.

Sphinx's autodoc would not do: our docstrings are Markdown, fields are explained by their comments, and each client
makes its verbs from `sansmcp_core.requests`. So `names` finds what is public, `signatures` and `entries` write MyST
for it, and `links` turns names into links. The pages in docs/reference use two directives:

- `{api} MODULE` shows the names in its body, or else all that the module exports first. With `:from: A B`, only those
  that are defined in the files A.py and B.py. With `:unexported:` the names are shown without their module.
- `{commands}` shows the `--help` of each command.
"""

from typing import ClassVar

import click
from docutils import nodes
from docutils.parsers.rst import directives
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from sansmcp.cli.app import group

from . import links
from .entries import entry
from .names import EXPORTS, definition, exports_of, is_home


class Api(SphinxDirective):
    required_arguments = 1
    has_content = True
    option_spec: ClassVar = {"from": str.split, "unexported": directives.flag}

    def run(self) -> list[nodes.Node]:
        [module] = self.arguments
        paths = [f"{module}.{name}" for line in self.content for name in line.split()]
        if not paths:
            paths = [path for path in EXPORTS if path.rpartition(".")[0] == module and is_home(path)]
            paths = [path for path in paths if not definition(path).is_module]
        if "from" in self.options:
            in_order = sorted(paths, key=lambda path: definition(path).lineno)
            paths = [path for file in self.options["from"] for path in in_order if definition(path).module.name == file]
        if not paths:
            raise self.error(f"There is nothing to show of {module}")
        made = []
        for path in paths:
            made += self.parse_text_to_nodes(entry(path, exported="unexported" not in self.options))
            for other in exports_of(path)[1:]:
                self.env.domains.python_domain.note_object(other, "class", path, aliased=True)
        for node in made:
            links.link_types_exactly(node)
            links.link_literals(node)
        return made


class Commands(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        top = click.Context(group, info_name="sansmcp", terminal_width=84, **group.context_settings)
        text = f"```text\n{top.get_help()}\n```\n"
        for name in group.list_commands(top):
            context = click.Context(group.get_command(top, name), top, name)
            text += f"\n## {name}\n\n```text\n{context.get_help()}\n```\n"
        return self.parse_text_to_nodes(text, allow_section_headings=True)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("api", Api)
    app.add_directive("commands", Commands)
    app.connect("doctree-read", links.link_named)
    return {"parallel_read_safe": True}
