"""The Sphinx extension that writes the reference.

Sphinx's autodoc would not do: our docstrings are Markdown, fields are explained by their comments, and each client
makes its verbs from `sansmcp_core.requests`. So `names` finds what is public, `signatures` and `entries` write MyST
for it, and `links` turns names into links. The pages in docs/reference use two directives:

- `{api} MODULE` shows the names in its body. A `*` among them stands for the module's docstring and its other names.
  With `:from: A B` it shows the names that A.py and B.py define. With `:unexported:` it leaves out the module's name.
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
from .entries import entry, introduction
from .names import definition, exports_of, names_in


class Api(SphinxDirective):
    required_arguments = 1
    has_content = True
    option_spec: ClassVar = {"from": str.split, "unexported": directives.flag}

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()  # the source may have changed, though the page has not
        [module] = self.arguments
        names = " ".join(self.content).split()
        paths = [f"{module}.{name}" for name in names if name != "*"]
        others = [path for path in names_in(module) if path not in paths]
        made = []
        if "*" in names:
            made += self.parse_text_to_nodes(introduction(module))
            paths += others
        for file in self.options.get("from", ()):
            defined = [path for path in others if definition(path).module.name == file]
            paths += sorted(defined, key=lambda path: definition(path).lineno)
        if not paths:
            raise self.error(f"There is nothing to show of {module}")
        for path in paths:
            made += self.parse_text_to_nodes(entry(path, exported="unexported" not in self.options))
            for other in exports_of(path)[1:]:
                self.env.domains.python_domain.note_object(other, "class", path, aliased=True)
        for node in made:
            links.link_types_exactly(node)
            links.link_literals(node, module)
        return made


class Commands(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        top = click.Context(group, info_name="sansmcp", terminal_width=84, **group.context_settings)
        text = f"## sansmcp\n\n```text\n{top.get_help()}\n```\n"
        for name in group.list_commands(top):
            context = click.Context(group.get_command(top, name), top, name)
            text += f"\n## {name}\n\n```text\n{context.get_help()}\n```\n"
        return self.parse_text_to_nodes(text, allow_section_headings=True)


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("api", Api)
    app.add_directive("commands", Commands)
    app.connect("doctree-read", links.link_named)
    return {"parallel_read_safe": True}
