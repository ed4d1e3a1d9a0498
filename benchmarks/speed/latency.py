"""One scalar call of each inverse and bound from Python: compiling, dispatch and recompiling."""

import functools
import statistics
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import pacbayes_jax as pb
from benchmarks.speed.compiling import watch
from benchmarks.speed.tables import Settings, header, heading, row
from benchmarks.speed.timing import best_seconds, isolated
from pacbayes_jax import bounds, comparators

Case = Callable[[Any, Any, Any, Any], tuple[Any, ...]]
"""Maps (risk, n, δ, a family's parameter) to a function and its arguments."""

KL, BERNOULLI = 20.0, comparators.bernoulli()


def _usual(bound: Callable[..., Any], first: Callable[[Any], Any] | None = None) -> Case:
    """A bound of (risk, kl, n, delta), perhaps after an argument made from the parameter."""
    return lambda q, n, delta, a: (bound, *([first(a)] if first else []), q, KL, n, delta)


def _bernoulli(_: Any) -> comparators.Comparator:
    return BERNOULLI


_KL_BOUND = functools.partial(bounds.pac_bayes, BERNOULLI)
CASES: dict[str, Case] = {
    "pac_bayes, bernoulli": _usual(bounds.pac_bayes, _bernoulli),
    "pac_bayes, gaussian": _usual(bounds.pac_bayes, comparators.gaussian),
    "pac_bayes, poisson": _usual(bounds.pac_bayes, lambda _: comparators.poisson()),
    "pac_bayes, laplace": _usual(bounds.pac_bayes, comparators.laplace),
    "pac_bayes, catoni": _usual(bounds.pac_bayes, lambda a: comparators.catoni(-a)),
    "single_draw, gamma": _usual(bounds.single_draw, comparators.gamma),
    "single_draw, inverse_gaussian": _usual(bounds.single_draw, comparators.inverse_gaussian),
    "single_draw, negative_binomial": _usual(bounds.single_draw, comparators.negative_binomial),
    "single_draw_surrogate": _usual(bounds.single_draw_surrogate, comparators.gamma),
    "geometric_mean": _usual(bounds.geometric_mean, comparators.gamma),
    "occam": _usual(bounds.occam, _bernoulli),
    "catoni": _usual(bounds.catoni, lambda a: -a),
    "mcallester": _usual(bounds.mcallester),
    "quadratic": _usual(bounds.quadratic),
    "pac_bayes_lambda": _usual(bounds.pac_bayes_lambda, lambda a: 1 / a),
    "tandem_vote": _usual(bounds.tandem_vote),
    "optimistic_for_comparison": _usual(bounds.optimistic_for_comparison, _bernoulli),
    "printed_xi_for_comparison": _usual(bounds.printed_xi_for_comparison, comparators.gamma),
    "binomial_occam": _usual(bounds.binomial_occam),
    "binomial_single_draw": _usual(bounds.binomial_single_draw),
    "binomial_test_set": lambda q, n, d, a: (bounds.binomial_test_set, q, n, d),
    "test_set": lambda q, n, d, a: (bounds.test_set, BERNOULLI, q, n, d),
    "tuned": lambda q, n, d, a: (bounds.tuned, comparators.gaussian(a), KL, q, KL, n, d),
    "average": lambda q, n, d, a: (bounds.average, BERNOULLI, q, KL, n),
    "poisson_average": lambda q, n, d, a: (bounds.poisson_average, q, KL, n),
    "laplace_average": lambda q, n, d, a: (bounds.laplace_average, a, q, KL, n),
    "printed_average_for_comparison": lambda q, n, d, a: (
        *(bounds.printed_average_for_comparison, comparators.gamma(a), q, KL, n),
    ),
    "majority_vote": lambda q, n, d, a: (bounds.majority_vote, q),
    "sampled_risk": lambda q, n, d, a: (bounds.sampled_risk, q, n, d),
    "ensemble": lambda q, n, d, a: (bounds.ensemble, BERNOULLI, q * _TWO, KL * _TWO, n, d),
    "combined_draws": lambda q, n, d, a: (bounds.combined_draws, q, KL * _TWO, n, d),
    "samplewise": lambda q, n, d, a: (bounds.samplewise, BERNOULLI, q * _TWO, _TWO),
    "betting": lambda q, n, d, a: (functools.partial(bounds.betting, counts=n), q * _TWO, _TWO, d),
    "required_n": lambda q, n, d, a: (bounds.required_n, _KL_BOUND, 0.2, q, KL, d),
    "allowed_kl": lambda q, n, d, a: (bounds.allowed_kl, _KL_BOUND, 0.3, q, n, d),
    "kl_inverse": lambda q, n, d, a: (pb.kl_inverse, q, d),
    "invert, gamma": lambda q, n, d, a: (pb.invert, comparators.gamma(a), q, d),
}
_TWO = np.array([0.5, 1.0])

RISK, NUMBERS = 0.1, (1000, 0.05, 2.0)
OTHER_NUMBERS = (
    (60_000, 0.035, 3),
    (1e6, 1e-3, 4.5),
    (np.int64(500), np.float64(0.01), np.float64(5)),
    (np.int32(700), np.float32(0.02), np.float32(6)),
)


def call(case: Case, *numbers: Any) -> jax.Array:
    function, *arguments = case(*numbers)
    return function(*arguments)


def seconds_per_call(function: Callable[..., jax.Array], *arguments: Any) -> float:
    def run() -> None:
        for _ in range(50):
            function(*arguments).block_until_ready()

    return best_seconds(run, 0.01) / 50


def measure(case: Case) -> tuple[float, float, float, int]:
    """One row's cells."""
    jax.clear_caches()
    first = watch(lambda: jax.jit(jax.value_and_grad(lambda q: call(case, q, *NUMBERS)))(RISK))
    trivial = jax.jit(lambda q, c: q + c)
    pairs = [
        (seconds_per_call(*case(RISK, *NUMBERS)), seconds_per_call(trivial, RISK, KL))
        for _ in range(5)
    ]
    others = watch(lambda: [call(case, RISK, *numbers) for numbers in OTHER_NUMBERS])
    ratio = statistics.median(ours / unit for ours, unit in pairs)
    return first.seconds, 1e6 * min(pairs)[0], ratio, others.programs


def report(settings: Settings) -> None:
    # `log_upsilon` is a sum on the host, with no gradient.
    untimed = set(bounds.__all__) - {name.partition(",")[0] for name in CASES}
    if untimed := untimed - {"LogTerm", "log_upsilon"}:
        raise NotImplementedError(f"CASES lacks {sorted(untimed)}.")
    heading("One scalar call")
    isolated(_print_table, settings)


def _print_table(settings: Settings) -> None:
    header(
        "From Python, outside jit, in float32. A trivial call is a jitted sum of two floats. "
        f"Recompilations are counted over {len(OTHER_NUMBERS)} other values of n, δ and the "
        "family's parameter, as Python ints and floats and as NumPy scalars.",
        *("Function", "First call with gradient, s", "Warm call, µs", "Trivial calls"),
        "Recompilations",
    )
    jax.jit(abs)(1.0)  # Starting the backend is no bound's cost.
    for name in settings.rows(CASES):
        row(name, *measure(CASES[name]))
