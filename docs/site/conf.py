"""The site that `make docs` builds from the pages and the docstrings.

Its root is the repository's, so a relative link leads to the same page here as in a checkout.
"""

import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.ext.autodoc.mock import mock

from simlog import __version__, errors

HERE = Path(__file__).parent
API = (HERE.parents[1] / "tests/api.txt").read_text("utf-8")
SECTION = re.compile(r"^## (simlog\S*)\n((?:.+\n)+)", re.MULTILINE)
BASES = "tuple, Sequence, BaseException, OSError, ImportError"  # whose members are not shown

project, release = "simlog", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
root_doc = "README"
include_patterns = [
    "*.md",
    "docs",
    "docs/*.md",
    "docs/site",
    "docs/site/*.md",
    "struct",
    "struct/*.md",
]
myst_heading_anchors = 4
smartquotes_action = "D"  # Dashes alone, since quotes in docstrings are those of Python.

default_role = "literal"
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_mock_imports = ["tensorflow"]
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_member_order = "bysource"
napoleon_numpy_docstring = False
napoleon_attr_annotations = False
napoleon_use_ivar = True
copybutton_exclude = ".gp, .go"  # prompts and output

html_theme, html_title = "furo", "simlog"
html_css_files, html_static_path = ["site.css"], ["site.css"]
html_copy_source = html_show_copyright = html_domain_indices = html_use_index = False
html_additional_pages = {"index": "index.html"}
templates_path = ["."]


def documented(section: re.Match[str]) -> str:
    """A directive for each name that one section of the listing has."""
    module, signatures = section.groups()
    lines = [f".. automodule:: {module}"]
    for name in re.findall(r"^\w+", signatures, re.MULTILINE):
        if name in errors.__all__ and module != errors.__name__:
            continue  # With two entries, the links to it would be ambiguous.
        item = pkgutil.resolve_name(f"{module}:{name}")
        if inspect.isclass(item):
            lines += [f".. autoclass:: {name}", "   :members:", f"   :inherited-members: {BASES}"]
        elif callable(item):
            lines.append(f".. autofunction:: {name}")
        else:  # A constant's docstring is found only in the module that defines it.
            lines += [f".. autodata:: {type(item).__module__}.{name}", "   :no-value:"]
    return "\n".join([f"\n## {module}\n\n```{{eval-rst}}", *lines, "```\n"])


def complete(app: Sphinx, page: str, source: list[str]) -> None:
    """Give the README the sidebar, and the reference its docstrings."""
    if page == root_doc:
        source[0] += "\n" + (HERE / "sidebar.txt").read_text("utf-8")
    elif page == "docs/site/reference":
        with mock(autodoc_mock_imports):
            source[0] += "\n" + API.partition("\n")[0] + ".\n"
            source[0] += "".join(map(documented, SECTION.finditer(API)))


def skip_fields(app: Sphinx, what: str, name: str, value: Any, *_: Any) -> bool | None:
    """A class's docstring has its fields, under `Attributes`."""
    is_field = not (inspect.isroutine(value) or isinstance(value, property))
    return is_field or None


def hide_constructor(app: Sphinx, what: str, name: str, *_: Any) -> tuple[str, str] | None:
    """The listing shows a class without arguments if users do not construct it."""
    is_bare = re.search(rf"^{name.rpartition('.')[2]}$", API, re.MULTILINE)
    return ("", "") if what == "class" and is_bare else None


def setup(app: Sphinx) -> None:
    app.connect("source-read", complete)
    app.connect("autodoc-skip-member", skip_fields)
    app.connect("autodoc-process-signature", hide_constructor)
