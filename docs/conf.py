"""The site's configuration. `make docs` builds it."""

import sys
from pathlib import Path

import pacbayes_jax

sys.path.insert(0, str(Path(__file__).parent / "_extensions"))

project = html_title = "pacbayes_jax"
release = pacbayes_jax.__version__

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx_argparse_cli",
    "sphinx-mathjax-offline",  # Copies MathJax into the site, which then needs no network.
    # In _extensions:
    "docstrings",
    "example_listings",
    "public_names",
]

# The pages keep to the Markdown that a repository browser renders too.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

default_role = "py:obj"  # In a docstring, `name` is code, and a link if the name is public.
smartquotes = False  # A quoted word in a docstring is a string to be typed.
add_module_names = False
autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["tables.css"]
html_theme_options = {"light_css_variables": {"code-font-size": "0.73rem"}}  # Fits 100 columns.
html_show_copyright = False
html_copy_source = False
