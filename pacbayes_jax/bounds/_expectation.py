"""Bounds in expectation over the data, which have no δ.

Their `risk` and `kl` are expectations over data sets too, so these are tools for analysis: the
values from one training run do not make a certificate.
"""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from pacbayes_jax import comparators
from pacbayes_jax.bounds._evaluate import LossRange, evaluate
from pacbayes_jax.bounds._log_terms import choose, has_tail, proved_terms, require_convex
from pacbayes_jax.bounds._posterior import inverted
from pacbayes_jax.comparators import Chernoff, Comparator, Family


def average(
    comparator: Comparator, risk: Any, kl: Any, n: Any, *, loss_range: LossRange = None
) -> Array:
    """Bounds the expected population loss, given the expected training loss and expected KL.

    For a convex family it is `invert(comparator, risk, kl / n)`, and no comparator does better. A
    comparator that is not a Cramér function also pays ln Υ(n). Arguments are as in `pac_bayes`.

    >>> from pacbayes_jax.comparators import gaussian
    >>> print(f"{average(gaussian(1), 0.5, 2, 100):.4f}")
    0.7000
    """
    name, constant = _choose(comparator, n, loss_range)
    numbers = {"risk": risk, "kl": kl, "n": n, "constant": constant}
    return evaluate(inverted, name, comparator=comparator, loss_range=loss_range, **numbers)


def _choose(comparator: Comparator, n: Any, loss_range: LossRange) -> tuple[str, Any]:
    require_convex(comparator, loss_range)
    proved = ("none",) if has_tail(comparator) else proved_terms(comparator)
    return choose(None, proved, comparator, n)


def samplewise(
    comparator: Comparator,
    risks: Any,
    kls: Any,
    *,
    reduce: Literal["min", "mean"] = "min",
    loss_range: LossRange = None,
) -> Array:
    """Bounds the expected population loss from each example's own information.

    Args:
        comparator: as in `average`.
        risks: along the last axis, the expected loss on each training example.
        kls: the expected KL to the prior of the hypothesis's law given that example alone.
        reduce: each example gives a bound. The least is the tightest; the paper takes their mean.
        loss_range: as in `pac_bayes`.

    >>> from pacbayes_jax.comparators import gaussian
    >>> print(f"{samplewise(gaussian(1), [0.5, 0.5], [0.02, 0.08], reduce='mean'):.4f}")
    0.8000
    """
    if reduce not in ("min", "mean"):
        raise ValueError(f'reduce must be "min" or "mean", but is {reduce!r}.')
    name, constant = _choose(comparator, 1, loss_range)
    numbers = {"risks": risks, "kls": kls, "constant": constant}
    return evaluate(
        _samplewise, name, reduce, comparator=comparator, loss_range=loss_range, **numbers
    )


def _samplewise(
    name: str, reduce: str, comparator: Comparator, risks: Array, kls: Array, constant: Array
) -> Array:
    def each(risk: Array, kl: Array) -> Array:
        return inverted(name, comparator, risk, kl, jnp.ones_like(constant), constant=constant)

    bounds = jax.vmap(each, in_axes=-1)(risks, kls)
    return bounds.min(axis=0) if reduce == "min" else bounds.mean(axis=0)


def poisson_average(risk: Any, kl: Any, n: Any, *, t: Any = None) -> Array:
    """(t · risk + kl/n) / (1 − e^−t) for t > 0: the paper's Corollary 11, for a sub-Poisson loss.

    Without `t` it is the infimum over t, which equals `average(poisson(), ...)`.

    >>> print(f"{poisson_average(1.0, 50, 100, t=1):.4f} {poisson_average(1.0, 50, 100):.4f}")
    2.3730 2.3577
    """
    return _at_slope(comparators.poisson(), t, risk=risk, kl=kl, n=n)


def laplace_average(scale: Any, risk: Any, kl: Any, n: Any, *, t: Any = None) -> Array:
    """risk + (kl/n − ln(1 − scale² t²)) / t: the paper's Corollary 14, for a sub-Laplace loss.

    It is infinite for t ≥ 1/scale. Without `t` it is the infimum over t > 0, which equals
    `average(laplace(scale), ...)`.

    >>> print(f"{laplace_average(1, 1.0, 50, 100, t=0.5):.4f}")
    2.5754
    """
    return _at_slope(comparators.laplace(scale), t, risk=risk, kl=kl, n=n)


def _at_slope(family: Family, t: Any, **numbers: Any) -> Array:
    if t is None:
        return average(family, **numbers)
    return evaluate(_chernoff, comparator=family, t=t, **numbers)


def _chernoff(comparator: Family, t: Array, risk: Array, kl: Array, n: Array) -> Array:
    return inverted("none", Chernoff(comparator, -t), risk, kl, n)
