"""Adapts docstrings that are written for `help` to the site."""

import re
import sys
from typing import Any

from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer


def adapt(app: Sphinx, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    if lines and lines[0].startswith("Alias for field number"):  # A named tuple's filler.
        lines.clear()
    if kind == "data":  # A constant's docstring is in the module that defines it.
        short = name.rpartition(".")[2]
        for path, module in list(sys.modules.items()):
            if path.startswith("pacbayes_jax.") and getattr(module, short, None) is value:
                lines[:] = ModuleAnalyzer.for_module(path).find_attr_docs().get(("", short), lines)
    lines[:] = [re.sub(r"\bdocs/(\w+)\.md", r":doc:`/\1`", line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", adapt)
