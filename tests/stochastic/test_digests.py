import numpy as np
import pytest

from pacbayes_jax.stochastic._digests import Digests


def copies(values):
    digests = Digests()
    for part in np.array_split(values, 3):
        digests.update(part, np.zeros(len(part)))
    return digests.copies


@pytest.mark.parametrize("values", [2, 20, 100, 500, 1000, 2000, 10_000])
def test_chance_repeats_are_not_taken_for_copies(values):
    """A uniform source meets the inequality that is tested with equality."""
    random = np.random.default_rng(values)
    assert {copies(random.integers(values, size=2000)) for _ in range(30)} == {None}


@pytest.mark.parametrize(("values", "times"), [(25, 2), (20_000, 2), (100, 50)])
def test_copies_are_counted(values, times):
    assert copies(np.tile(np.arange(values), times)) == times


def test_copies_of_data_that_repeat_by_chance():
    assert copies(np.tile(np.random.default_rng(0).integers(500, size=1000), 2)) == 2
