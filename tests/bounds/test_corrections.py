"""The counterexamples of docs/corrections.md."""

import math

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

from pacbayes_jax import bounds, comparators
from tests.bounds import references as ref

N, DELTA, HYPOTHESES = 100, 0.05, 10_000
KL = 0.01 * math.log(HYPOTHESES)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def test_a_simulation_breaks_the_printed_gamma_bounds_and_not_ours():
    gamma = comparators.gamma(5)
    capped = comparators.capped(gamma, 1)
    rng = np.random.default_rng(0)
    best = rng.gamma(5 * N, 1 / (5 * N), (300, HYPOTHESES)).min(axis=1)
    other = 1e-9 * rng.gamma(5 * N, 1 / (5 * N), 300)
    risks, truth = 0.01 * best + 0.99 * other, 0.01 + 0.99e-9

    assert np.mean(bounds.printed_xi_for_comparison(gamma, risks, KL, N, DELTA) < truth) > 0.99
    assert bounds.printed_average_for_comparison(gamma, risks.mean(), KL, N) < 0.9 * truth

    assert np.mean(bounds.pac_bayes(capped, risks, KL, N, DELTA) < truth) <= DELTA
    assert bounds.average(capped, risks.mean(), KL, N) >= truth
    logs = 0.01 * np.log(best) + 0.99 * np.log(other)
    geometric = bounds.geometric_mean(gamma, np.exp(logs), KL, N, DELTA)
    assert np.mean(geometric < 1e-9**0.99) <= DELTA
    # The worst case for a draw is that it lands on the selected hypothesis.
    assert np.mean(bounds.single_draw(gamma, best, math.log(HYPOTHESES), N, DELTA) < 1) <= DELTA


@pytest.mark.parametrize(
    ("family", "mean", "total", "row"),
    [
        (comparators.gamma(5), 1, stats.gamma(5 * N, scale=0.2), (0.9999997, 0.994, 0.00853)),
        (comparators.inverse_gaussian(1), 1, stats.invgauss(1 / N, scale=N**2), (1, 1, 0.00682)),
        (
            comparators.negative_binomial(3),
            1e4,
            stats.nbinom(3 * N, 3 / (3 + 1e4)),
            (0.9999977, 0.986, 81.3),
        ),
    ],
)
def test_a_the_table_of_exact_failure_probabilities(family, mean, total, row):
    def survival(least):
        return total.sf(N * least) ** HYPOTHESES

    def failure(delta):
        def shortfall(least):
            bound = bounds.printed_xi_for_comparison(family, 0.01 * least + 0.99e-9, KL, N, delta)
            return float(bound) - 0.01 * mean - 0.99e-9

        return 1 - survival(optimize.brentq(shortfall, 0.3 * mean, mean))

    grid = np.linspace(0, mean, 20_001)
    risk = 0.01 * np.trapezoid(survival(grid), grid)
    assert failure(DELTA) == pytest.approx(row[0], abs=5e-8)
    assert failure(DELTA / math.e) == pytest.approx(row[1], abs=5e-4)
    average = bounds.printed_average_for_comparison(family, risk, KL, N)
    assert float(average) == pytest.approx(row[2], rel=1e-3)


def test_c_arcs_break_every_constant_gaussian_log_term_and_not_ours():
    m, sigma = 400, 1e-9
    drops = 3.0 * np.arange(1, m + 1) + 3
    log_chances = -(drops**2) / 2 - math.log(2)
    # Off the arc, the loss is this far above its mean, in units of sigma.
    rises = drops / np.expm1(np.minimum(-log_chances - math.log(m), 700))
    t = np.geomspace(1e-3, 3 * drops[-1], 2000) * np.array([[-1], [1]])
    exponents = [
        log_chances - t[..., None] * drops,
        np.log(1 / m - np.exp(log_chances)) + t[..., None] * rises,
    ]
    assert np.all(special.logsumexp(np.concatenate(exponents, axis=-1), axis=-1) <= t**2 / 2)

    family, truth = comparators.gaussian(sigma**2), sigma * drops[-1]
    every_data_set = (truth - sigma * drops, drops**2 / 2 - math.log(m / 2), 1)
    for delta in (DELTA, DELTA / math.e):
        assert np.all(bounds.printed_xi_for_comparison(family, *every_data_set, delta) < truth)
    for constant in (1, 2 * math.e):
        bound = bounds.optimistic_for_comparison(family, *every_data_set, DELTA / constant)
        assert np.all(bound < truth)

    # With δ = 1/2 the log terms have little to spare.
    risks, kls, _ = every_data_set
    for bound in [
        bounds.pac_bayes(family, risks, kls, 1, 0.5),
        bounds.pac_bayes(family, risks, kls, 1, 0.5, log_term="kl_squared"),
        bounds.tuned(family, kls[m // 2], risks, kls, 1, 0.5),
        bounds.single_draw(family, risks, kls, 1, 0.5),
        bounds.ensemble(family, np.c_[risks, risks], np.c_[kls, kls], 1, 0.5),
    ]:
        assert np.mean(bound < truth) <= 0.5


def test_d_the_upper_tail_says_nothing_about_an_optimistic_training_loss():
    t = np.geomspace(1e-4, 0.999, 500)
    centred_cgf = np.log1p(1e-4 * np.expm1(-100 * t)) + 0.01 * t
    assert np.all(centred_cgf <= -np.log1p(-(t**2)))
    bound = bounds.printed_average_for_comparison(comparators.laplace(1), 0, math.log(1e4), 1)
    assert float(bound) == pytest.approx(12.05, abs=0.005)


def test_e_dominating_the_cgf_does_not_dominate_other_convex_functions():
    gaussian = stats.norm.expect(lambda x: math.exp(0.1 * abs(x)), lb=-40, ub=40)
    assert (math.exp(0.1), gaussian) == pytest.approx((1.105, 1.085), abs=5e-4)

    values, chances = np.array([1, 2, 5]), np.array([0.45, 0.4, 0.15])
    t = np.linspace(-20, 20, 4000)
    assert np.all(np.log(np.exp(np.outer(t, values)) @ chances) <= 2 * np.expm1(t))
    assert chances @ values == pytest.approx(2)
    assert (chances @ values**3, stats.poisson(2).moment(3)) == pytest.approx((22.4, 22))


def test_f_the_poisson_and_inverse_gaussian_formulas():
    risk, c = 2.0, 0.5
    assert risk * special.lambertw(math.exp(1 - c / risk)).real < risk
    corrected = -risk * special.lambertw(-math.exp(-1 - c / risk), -1).real
    assert float(bounds.average(comparators.poisson(), risk, c, 1)) == pytest.approx(corrected)

    q, p = stats.invgauss(0.5), stats.invgauss(2.0)
    divergence = q.expect(lambda x: q.logpdf(x) - p.logpdf(x))
    assert divergence == pytest.approx(ref.inverse_gaussian_cramer(1)(0.5, 2.0))
    assert divergence != pytest.approx((2.0 - 0.5) ** 2 / (2 * 2.0 * 0.5**2))
