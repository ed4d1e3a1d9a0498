import pathlib
import re

import pytest

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "comparators.md"


def test_the_code_blocks_run():
    namespace = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(block, namespace)
    assert namespace["Binomial"](2.0)(0.1, 0.2) == pytest.approx(2 * 0.03669, rel=1e-4)
