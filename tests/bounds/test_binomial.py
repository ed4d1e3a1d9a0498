import jax
import numpy as np
import pytest
from scipy import stats

from pacbayes_jax import bounds
from tests.bounds import references as ref
from tests.bounds.cases import BERNOULLI


def test_float64_error_against_mpmath_up_to_a_billion_examples():
    rows = [
        (errors, n, delta)
        for n in (1, 2, 3, 10, 100, 10**4, 10**6, 10**9)
        for errors in {0, 1, 2, 5, 30, n // 1000, n // 10, n // 2, n - 30, n - 2, n - 1}
        for delta in (1e-30, 1e-9, 0.01, 0.05, 0.49, 0.51, 1 - 1e-9)
        # The reference sums about √errors terms.
        if 0 <= errors < n and (min(errors, n - errors) < 10**5 or delta == 0.05)
    ]
    errors, n, delta = np.array(rows).T
    with jax.enable_x64(True):
        limits = np.asarray(bounds.binomial_test_set(errors / n, n, delta))
    # So close to 1, the reference's one Newton step is not enough.
    near_one = limits > 1 - 1e-12
    assert np.abs(limits - ref.clopper_pearson(errors, n, delta))[near_one].max() < 1e-15
    found = np.array(
        [ref.clopper_pearson_error(limits[i], *rows[i]) for i in np.flatnonzero(~near_one)]
    )
    assert np.abs(found).max() < 1e-14
    assert np.abs(found[delta[~near_one] <= 0.05]).max() < 1e-15


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-6)])
def test_a_rate_counts_as_exactly_its_errors(dtype, tolerance):
    n, errors = np.tril_indices(130, -1)
    risk = (errors / n).astype(dtype)
    assert np.any(risk * n.astype(dtype) < errors)
    assert np.any(risk * n.astype(dtype) > errors)
    with jax.enable_x64(True):
        limits = bounds.binomial_test_set(risk, n.astype(dtype), 0.05)
    np.testing.assert_allclose(limits, ref.clopper_pearson(errors, n, 0.05), rtol=tolerance)


def test_a_fractional_count_is_rounded_up():
    limit = bounds.binomial_test_set(0.031, 100, 0.05)
    assert limit == pytest.approx(ref.clopper_pearson(4, 100, 0.05), rel=1e-6)


def test_exact_coverage_uses_all_of_delta_and_chernoff_is_looser():
    n, delta = 50, 0.05
    errors = np.arange(n + 1)
    with jax.enable_x64(True):
        exact = np.asarray(bounds.binomial_test_set(errors / n, n, delta))
        chernoff = np.asarray(bounds.test_set(BERNOULLI, errors / n, n, delta))
    assert np.all(exact <= chernoff + 1e-15)
    # Failure is likeliest when the true risk is just above one of the limits.
    risks = exact[:-1, None] + 1e-12
    failure = (stats.binom.pmf(errors, n, risks) * (exact < risks)).sum(axis=1)
    assert np.all((failure <= delta) & (failure > delta * (1 - 1e-6)))
