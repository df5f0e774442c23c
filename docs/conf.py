"""The manual as a site: `sphinx-build --fail-on-warning docs docs/_build`, with .ci/requirements.txt installed."""

import sys
from pathlib import Path

from sansmcp import __version__

sys.path.insert(0, str(Path(__file__).with_name("_ext")))

project = "sansmcp"
release = __version__
extensions = ["myst_parser", "reference", "sidebar"]
exclude_patterns = ["_build", "examples"]

myst_heading_anchors = 4  # the same ones as a repository's viewer makes
myst_disable_syntax = ["html_block", "html_inline"]  # so that <API_KEY> in a sentence is shown
smartquotes = False  # so that "auto" and --config can be copied

python_use_unqualified_type_names = True
maximum_signature_line_length = 64
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"sansmcp {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
