"""Sphinx's configuration. `make docs` builds the site from the Markdown pages and the code."""

import re
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent))
import references

project = "acdc-jax"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
# The site is rooted at the checkout, so that one link works both there and on the site.
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*", "results", "runs", "site", "tests"]
myst_heading_anchors = 4
default_role = "code"
autodoc_member_order = "bysource"
autodoc_class_signature = "separated"
html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]

_GENERATED = {"docs/settings": references.settings, "docs/python": references.api}


def setup(app: Any) -> None:
    """Have Sphinx complete each page as it reads it."""
    app.connect("source-read", _complete)
    app.connect("autodoc-process-docstring", _drop_filler)


def _drop_filler(app: Any, kind: str, name: str, public: Any, options: Any, lines: list) -> None:
    """Python gives each field of a named tuple a docstring that says nothing."""
    if lines and lines[0].startswith("Alias for field number"):
        lines.clear()


def _complete(app: Any, page: str, source: list[str]) -> None:
    if page in _GENERATED:
        source[0] += _GENERATED[page]()
    if page == root_doc:
        source[0] += _side_bar(source[0].partition("## Manual")[2])


def _side_bar(manual: str) -> str:
    """Each group of pages in the README's table of the manual becomes a group of the side bar."""
    groups = re.findall(r"^\| (\w[^|]*) \| (.*\.md.*) \|$", manual, re.MULTILINE)
    lines = []
    for caption, links in groups:
        pages = re.findall(r"\]\(([^)]+)\.md\)", links)
        lines += ["", "```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
    return "\n".join(lines)
