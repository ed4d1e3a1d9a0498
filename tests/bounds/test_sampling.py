import itertools
import math

import jax
import numpy as np
import pytest

from pacbayes_jax import bounds
from tests.bounds import references as ref
from tests.bounds.cases import BERNOULLI


def test_a_published_chain():
    """The figures are those published with pacbayes-cert."""
    with jax.enable_x64(True):
        # That chain spends ln(2/0.005) on sampling.
        risk = bounds.sampled_risk(0.019833683333333334, 2000, 0.005 / 2)
        bound = bounds.pac_bayes(BERNOULLI, risk, 179.151611328125, 30000, 0.005, log_term="sqrt")
        assert float(risk) == pytest.approx(0.03260373662840127, rel=1e-9)
        assert float(bound) == pytest.approx(0.0566622497425622, rel=1e-9)


@pytest.mark.parametrize(("dtype", "margin"), [(np.float64, 1e-11), (np.float32, 2e-3)])
def test_betting_is_never_below_the_exact_root_and_close_to_it(dtype, margin):
    rng = np.random.default_rng(0)
    shape = (60, 4)
    means = rng.uniform(size=shape) ** rng.integers(1, 9, (60, 1)) * rng.integers(0, 2, shape)
    means[:5, 0], means[5:10] = 1, means[5:10, :1]
    weights = np.where(rng.uniform(size=shape) < 0.5, 1, rng.uniform(size=shape))
    counts = np.round(10 ** rng.uniform(0.5, 7, shape))
    blocks = [array.astype(dtype) for array in (means, weights, counts)]
    with jax.enable_x64(True):
        roots = np.asarray(bounds.betting(*blocks[:2], 0.01, counts=blocks[2]))
    assert roots.dtype == dtype
    for root, *row in zip(roots, *blocks, strict=True):
        assert root == 1 or ref.betting_wealth(root, *row) >= 100
        assert ref.betting_wealth(float(root) * (1 - margin), *row) < 100


def test_betting_gives_one_when_no_bet_can_win():
    assert bounds.betting([1, 1], [1, 1], 0.05, counts=1000) == 1
    assert bounds.betting([0, 0], [1, 1], 0.05, counts=0) == 1


def test_counts_stand_for_repeated_blocks_and_large_blocks_favour_betting():
    means = np.random.default_rng(0).binomial(250, 0.02, 20_000) / 250
    values, counts = np.unique(means, return_counts=True)
    with jax.enable_x64(True):
        listed = float(bounds.betting(means, np.ones(20_000), 0.01))
        counted = float(bounds.betting(values, np.ones_like(values), 0.01, counts=counts))
        blocks = float(bounds.sampled_risk(means.mean(), 20_000, 0.01))
    assert listed == pytest.approx(counted, rel=1e-10)
    assert 0 < listed - means.mean() < (blocks - means.mean()) / 5


def blocks_bound(means, weights, delta):
    mean = means @ np.tile([100, 1], 3) / 303
    return bounds.sampled_risk(mean, weights.sum(), delta)


@pytest.mark.parametrize("bound", [blocks_bound, bounds.betting])
def test_a_short_block_is_covered_only_with_its_true_weight(bound):
    """Three passes in blocks of 100 and 1, where a draw errs on the whole large block or not."""
    outcomes = np.array(list(itertools.product([0, 1], repeat=3)))
    means = np.stack([outcomes, 0 * outcomes], axis=-1).reshape(8, 6)
    rates = np.linspace(0, 1, 1001)[:, None]
    chances = rates ** outcomes.sum(1) * (1 - rates) ** (3 - outcomes.sum(1))

    def failure(weights):
        wrong = np.asarray(bound(means, np.tile(weights, 3), 0.05)) < rates * 100 / 101
        return (chances * wrong).sum(axis=1).max()

    assert failure([1, 0.01]) <= 0.05 < failure([1, 1])


@pytest.mark.parametrize("method", ["blocks", "betting"])
def test_coverage_over_many_blocks(method):
    errors = np.random.default_rng(1).binomial(400, 0.2, 4000)

    def failure(claimed, delta=0.1):
        if method == "blocks":
            limits = bounds.sampled_risk(errors / 400, claimed * 400, delta)
        else:
            counts = claimed * np.stack([400 - errors, errors], axis=1)
            limits = bounds.betting([0, 1], [1, 1], delta, counts=counts)
        return np.mean(np.asarray(limits) < 0.2)

    # The second counts ten examples that share a draw as ten blocks.
    assert failure(1) <= 0.1 < failure(10) - 3 * math.sqrt(0.1 / 4000)
