"""Calls on plain numbers, outside any transformation."""

import jax
import numpy as np
import pytest

from benchmarks.speed.compiling import watch
from pacbayes_jax import bounds, comparators

CALLS = {
    "pac_bayes": lambda n, delta, a: bounds.pac_bayes(comparators.gaussian(a), 0.1, 5, n, delta),
    "loss_range": lambda n, delta, a: bounds.mcallester(0.1, 5, n, delta, loss_range=(0, a)),
    "upsilon_exact": lambda n, delta, a: bounds.quadratic(
        0.1, a, n, delta, log_term="upsilon_exact"
    ),
    "catoni": lambda n, delta, a: bounds.catoni(-a, 0.1, 5, n, delta),
    "stacked": lambda n, delta, a: bounds.ensemble(comparators.gaussian(a), [0.1], [5], n, delta),
    "allowed_kl": lambda n, delta, a: bounds.allowed_kl(bounds.mcallester, a, 0.1, n, delta),
    "invert": lambda n, delta, a: comparators.invert(comparators.gaussian(a), n, delta),
}


@pytest.mark.parametrize("name", CALLS)
def test_new_numbers_of_any_type_compile_nothing(name):
    call, results = CALLS[name], []
    call(100, 0.05, 2.0)
    kinds = [(int, float), (float, float), (np.int64, np.float64), (np.int32, np.float32)]
    for whole, real in [*kinds, (np.array, np.array)]:
        for numbers in [(whole(300), real(0.25), whole(3)), (real(300), real(0.25), real(3))]:
            assert watch(lambda x=numbers: results.append(float(call(*x)))).programs == 0
    assert len(set(results)) == 1
    assert results[0] != call(100, 0.05, 2.0)


def test_the_count_sees_a_compilation():
    assert watch(lambda: jax.jit(lambda x: x + 1)(0.0)).programs == 1


def test_plain_numbers_keep_their_width_and_do_not_promote():
    exact = 0.1 + np.sqrt((5 + np.log(2 * np.sqrt(300) / 0.05)) / 600)
    with jax.enable_x64(True):
        wide = bounds.mcallester(0.1, 5, 300, 0.05, log_term="sqrt")
        assert float(wide) == pytest.approx(exact, rel=1e-15)
        assert bounds.mcallester(np.float32([0.1]), 5, np.int64(300), 0.05).dtype == np.float32
