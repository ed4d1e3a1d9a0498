import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy.special import rel_entr

from pacbayes_jax import bounds, comparators
from tests.bounds import references as ref
from tests.bounds.cases import BERNOULLI, PINSKER, pinsker


def on_unit_square(function):
    return comparators.from_function(function, domain=(0, 1), convex=True)


@pytest.mark.parametrize("n", [1, 2, 3, 10, 101, 500])
def test_the_bernoulli_sum_is_exact_and_rounded_up(n):
    with mpmath.workdps(40):
        shares = [mpmath.mpf(k) / n for k in range(n + 1)]
        terms = (mpmath.binomial(n, k) * x**k * (1 - x) ** (n - k) for k, x in enumerate(shares))
        assert 0 <= bounds.log_upsilon(BERNOULLI, n) - mpmath.log(mpmath.fsum(terms)) < 1e-12


def test_the_closed_forms_lie_above_the_sum_and_approach_it():
    sizes = np.array([*range(1, 200), 60_000, 10**6, 10**9])
    exact = bounds.log_upsilon(BERNOULLI, sizes)
    excess = np.array([ref.log_upsilon_bound(n) for n in sizes]) - exact
    # The sum's own upward margin is what is left at n = 10^9.
    assert np.all(excess[:-1] > 0)
    assert abs(excess[-1]) < 1e-10
    assert np.all(exact <= np.log(2 * np.sqrt(sizes)) + 1e-12)


def narrow(q, p):
    """Its moment peaks sharply at a p that no coarse grid contains."""
    return 3 * (p - q) + 0.2 * abs(p - 0.3712)


@pytest.mark.parametrize("n", [1, 30, 400])
@pytest.mark.parametrize("function", [pinsker, narrow])
def test_a_users_comparator_is_never_underestimated(function, n):
    found = ref.log_upsilon_search(function, n)
    for tolerance in (100, 0.01, 1e-5):
        excess = bounds.log_upsilon(on_unit_square(function), n, tolerance=tolerance) - found
        assert 0 <= excess <= tolerance


def test_catoni_has_a_moment_of_one():
    assert 0 <= bounds.log_upsilon(comparators.catoni(-1.5), 100) <= 0.01


def test_it_is_found_in_float64_from_inside_a_float32_trace():
    traced = jax.jit(lambda risk: bounds.average(PINSKER, risk, 3, 77))(0.1)
    moment = ref.log_upsilon_search(pinsker, 77)
    assert math.sqrt((3 + moment) / 154) <= traced - 0.1 <= math.sqrt((3.011 + moment) / 154)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda q, p: jnp.sqrt(jnp.abs(p - q)), "must be jointly convex"),
        (lambda q, p: q**2 + p**2 - 3 * q * p, "must be jointly convex"),
        (lambda q, p: rel_entr(q, p) + rel_entr(1 - q, 1 - p), r"must be finite.*bernoulli"),
    ],
)
def test_a_comparator_whose_moment_cannot_be_bounded_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        bounds.pac_bayes(on_unit_square(function), 0.1, 5, 100, 0.05)


def test_the_sum_needs_concrete_whole_numbers():
    with pytest.raises(TypeError, match="n must be concrete"):
        jax.jit(lambda n: bounds.pac_bayes(PINSKER, 0.1, 5, n, 0.05))(100)
    with pytest.raises(ValueError, match="n must be a whole number"):
        bounds.log_upsilon(BERNOULLI, 2.5)
    with pytest.raises(TypeError, match="concrete scalar parameters"):
        jax.jit(lambda a: bounds.log_upsilon(on_unit_square(lambda q, p: a * p), 9))(1.0)
