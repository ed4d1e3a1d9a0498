"""Appends every script in examples/ to the page that introduces them."""

from sphinx.application import Sphinx


def append_listings(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "examples":
        for script in sorted(app.srcdir.parent.glob("examples/*.py")):
            source[0] += f"\n## {script.name}\n\n````python\n{script.read_text('utf-8')}````\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_listings)
