"""Links to the reference that need no Sphinx syntax, so that pages and docstrings stay plain Markdown.

In a page, [`Timeouts`](reference/index.md) leads to that name. In a docstring, a public name in backticks is enough.
"""

import re
from collections import defaultdict

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util.logging import getLogger

from .names import EXPORTS, MEMBERS, definition, exports_of, members_of

HOMES: dict[str, set[str]] = defaultdict(set)  # by each way to end a public path: Tool, types.Tool, sansmcp.types.Tool
for _path in EXPORTS:
    if not definition(_path).is_module:
        _parts = _path.split(".")
        for _start in range(len(_parts)):
            HOMES[".".join(_parts[_start:])].add(exports_of(_path)[0])


def find(name: str, module: str = "sansmcp") -> str | None:
    """The entry that a name means. If several modules have it, that of `module` wins, and then that of `sansmcp`."""
    for path in f"{module}.{name}", f"sansmcp.{name}", name:
        if len(homes := HOMES.get(path, ())) == 1:
            return next(iter(homes))
    owner, _, member = name.rpartition(".")
    if owner and (home := find(owner, module)) and (cls := definition(home)).is_class:
        if member in MEMBERS[cls.path]:
            return f"{home}.{member}"
        if member in members_of(cls):  # a field, or an inherited member
            return home
    return None


def _link(target: str, *children: nodes.Node, domain: str = "py", kind: str = "obj") -> addnodes.pending_xref:
    return addnodes.pending_xref(
        "", *children, refdomain=domain, reftype=kind, reftarget=target, refexplicit=True, refwarn=True
    )


def link_types_exactly(entry: nodes.Node) -> None:
    """In an annotation, Sphinx would guess at a name that it does not know, and link `list` to a field of that name."""
    for link in list(entry.findall(addnodes.pending_xref)):
        if link.get("refdomain") == "py":
            for hint in "refspecific", "py:module", "py:class":
                link.attributes.pop(hint, None)


def link_literals(entry: nodes.Node, module: str) -> None:
    """In the docstrings of one entry, link the names of other entries, and the manual's pages."""
    signature = entry.next_node(addnodes.desc_signature)
    own = signature["ids"] if signature else []
    for literal in list(entry.findall(nodes.literal)):
        name = literal.astext().removesuffix("()")
        # A plain word, such as `transport`, is more often an argument than the function of that name.
        target = None if name.isalpha() and name.islower() else find(name, module)
        if target and target not in own and not isinstance(literal.parent, addnodes.pending_xref | nodes.reference):
            literal.replace_self(_link(target, literal.deepcopy()))
    for text in list(entry.findall(nodes.Text)):
        pieces = re.split(r"\b(docs/[\w/-]+\.md)", text)
        if len(pieces) > 1 and isinstance(text.parent, nodes.paragraph):
            made: list[nodes.Node] = [nodes.Text(piece) for piece in pieces]
            made[1::2] = [_link(page[4:-3], nodes.inline("", page), domain="std", kind="doc") for page in pieces[1::2]]
            text.parent.replace(text, made)


def link_named(app: Sphinx, doctree: nodes.document) -> None:
    for link in list(doctree.findall(addnodes.pending_xref)):
        literal = link.next_node(nodes.literal)
        if link["reftarget"] == "reference/index" and literal and literal.astext() == link.astext():
            if target := find(name := link.astext().removesuffix("()")):
                link.replace_self(_link(target, literal))
            else:
                getLogger(__name__).warning("%s is no public name, or several modules have it", name, location=link)
