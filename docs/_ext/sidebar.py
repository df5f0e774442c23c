"""Makes the site's sidebar from the lists of links in each index.md, so that those pages stay plain Markdown."""

import re

from sphinx.application import Sphinx


def add_toctrees(app: Sphinx, docname: str, source: list[str]) -> None:
    if docname.rpartition("/")[2] != "index":
        return
    for section in re.split(r"^## ", source[0], flags=re.MULTILINE)[1:]:
        if pages := re.findall(r"^- \[.*?\]\(([\w/-]+)\.md\)", section, re.MULTILINE):
            heading = section.partition("\n")[0]
            source[0] += "\n".join(["\n```{toctree}", ":hidden:", f":caption: {heading}", "", *pages, "```\n"])


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", add_toctrees)
    return {"parallel_read_safe": True}
