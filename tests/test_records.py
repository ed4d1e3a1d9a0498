"""The certificates behind the table of records verify, and the table says what they do."""

import math
from pathlib import Path

import pytest

import pacbayes_jax as pb
from benchmarks.recipes import RECIPES

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("row", RECIPES)
def test_the_table_matches_the_saved_certificates(row):
    lines = (ROOT / "docs" / "records.md").read_text("utf-8").splitlines()
    cells = [line.replace("*", "").split(" | ") for line in lines if line.startswith(f"| {row} |")]
    assert cells
    for _, seed, bound, *_ in cells:
        certificate = pb.Certificate.load(ROOT / "benchmarks" / "certified" / f"{row}-{seed}.json")
        assert float(bound) == math.ceil(certificate.risk_bound * 1e4) / 1e4
        assert certificate.delta == 0.035
        assert certificate.candidates == RECIPES[row].candidates()
