import functools

import jax
import numpy as np
import pytest
from scipy import optimize

from pacbayes_jax import bounds, comparators
from tests.bounds.cases import BERNOULLI, CASES, GAMMA

KL_BOUND = functools.partial(bounds.pac_bayes, BERNOULLI)


@pytest.mark.parametrize("name", ["bernoulli", "laplace", "quadratic"])
def test_plans_match_a_root_finder_on_the_reference(name):
    case, targets, nats = CASES[name], np.array([0.11, 0.3, 0.6]), np.log(20)
    with jax.enable_x64(True):
        sizes = np.asarray(bounds.required_n(case.bound, targets, 0.1, 50, 0.05))
        kls = np.asarray(bounds.allowed_kl(case.bound, targets, 0.1, 10**6, 0.05))
    for target, n, kl in zip(targets, sizes, kls, strict=True):
        exact = optimize.brentq(lambda n, t=target: case.reference(0.1, 50, n, nats) - t, 20, 1e9)
        assert n == pytest.approx(exact, rel=1e-10)
        assert case.reference(0.1, kl, 10**6, nats) == pytest.approx(target, rel=1e-12)


def test_targets_out_of_reach_and_targets_always_met():
    assert bounds.required_n(KL_BOUND, [0.05, 1], 0.1, 50, 0.05).tolist() == [np.inf, 1]
    assert bounds.allowed_kl(KL_BOUND, [0.11, 1], 0.1, 100, 0.05).tolist() == [-np.inf, np.inf]


def test_derivatives_and_traced_bad_input():
    """For the average Gaussian bound, n = 2 · variance · kl / (target − risk)²."""

    def average(family, risk, kl, n, delta):
        return bounds.average(family, risk, kl, n)

    def size(variance, target, kl):
        bound = functools.partial(average, comparators.gaussian(variance))
        return bounds.required_n(bound, target, 0.1, kl, 0.05)

    plan = jax.jit(jax.value_and_grad(size, (0, 1, 2)))
    n, gradient = plan(2.0, 0.3, 10.0)
    np.testing.assert_allclose([n, *gradient], [1000, 500, -10_000, 100], rtol=1e-4)
    for bad in [(2.0, 0.3, -1.0), (2.0, np.nan, 10.0)]:
        n, gradient = plan(*bad)
        assert np.isnan([n, *gradient[1:]]).all()


def test_a_new_partial_does_not_compile_again(caplog):
    def plan(variance):
        family = comparators.gaussian(variance)
        bound = functools.partial(bounds.pac_bayes, family, log_term="kl_squared")
        return bounds.required_n(bound, 0.3, 0.1, 10, 0.05)

    first = float(plan(1))
    with jax.log_compiles():
        assert float(plan(3)) == pytest.approx(3 * first, rel=1e-5)
    assert "Compiling" not in caplog.text


def test_bad_input_is_refused():
    with pytest.raises(TypeError, match="bound must be a function"):
        bounds.required_n(BERNOULLI, 0.3, 0.1, 10, 0.05)
    with pytest.raises(ValueError, match="target must lie"):
        bounds.required_n(KL_BOUND, np.nan, 0.1, 10, 0.05)
    with pytest.raises(ValueError, match="delta must lie"):
        bounds.allowed_kl(KL_BOUND, 0.3, 0.1, 100, 2)
    with pytest.raises(ValueError, match="must be convex"):
        bounds.allowed_kl(functools.partial(bounds.pac_bayes, GAMMA), 0.3, 0.1, 100, 0.05)
