"""Formulas of the paper that are **not valid bounds**, kept to compare with and to plot."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from pacbayes_jax.bounds._evaluate import evaluate, require_comparator
from pacbayes_jax.bounds._log_terms import squared_term
from pacbayes_jax.bounds._posterior import inverted
from pacbayes_jax.comparators import Comparator


def optimistic_for_comparison(family: Comparator, risk: Any, kl: Any, n: Any, delta: Any) -> Array:
    """`pac_bayes` without a log term. **Not a certificate**: a floor under any comparator.

    >>> from pacbayes_jax.comparators import bernoulli
    >>> print(f"{optimistic_for_comparison(bernoulli(), 0.02, 500, 60_000, 0.05):.4f}")
    0.0437
    """
    require_comparator(family, "family")
    numbers = {"risk": risk, "kl": kl, "n": n, "delta": delta}
    return evaluate(inverted, "none", comparator=family, certifies=False, **numbers)


def printed_xi_for_comparison(family: Comparator, risk: Any, kl: Any, n: Any, delta: Any) -> Array:
    """The paper's (40), with Ξ = π² (1 + min(n · risk, kl))² / 3. **Not a certificate.**

    It is false for some families and unproved for the rest; see docs/corrections.md.

    >>> from pacbayes_jax.comparators import gamma
    >>> print(f"{printed_xi_for_comparison(gamma(5), 1.0, 10, 1000, 0.05):.4f}")
    1.0924
    """
    require_comparator(family, "family")
    numbers = {"risk": risk, "kl": kl, "n": n, "delta": delta}
    return evaluate(_printed_xi, comparator=family, certifies=False, **numbers)


def _printed_xi(comparator: Comparator, risk: Array, kl: Array, n: Array, nats: Array) -> Array:
    # The paper's losses are non-negative.
    log_xi = squared_term(math.pi**2 / 3, jnp.clip(n * risk, 0, kl))
    return inverted("none", comparator, risk, kl, n, nats, log_xi)


def printed_average_for_comparison(family: Comparator, risk: Any, kl: Any, n: Any) -> Array:
    """The paper's (26), which its figures plot. **Not a bound** unless the family is convex.

    For a convex family it equals `average`.

    >>> from pacbayes_jax.comparators import gamma
    >>> print(f"{printed_average_for_comparison(gamma(5), 1.0, 1000, 1000):.4f}")
    2.0274
    """
    require_comparator(family, "family")
    return evaluate(inverted, "none", comparator=family, certifies=False, risk=risk, kl=kl, n=n)
