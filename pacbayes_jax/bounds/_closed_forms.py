"""The closed-form bounds for losses in [0, 1] that published work trains on.

They are not clipped at 1, so a vacuous one still has a gradient. All but Catoni's are relaxations
of `pac_bayes(bernoulli(), ...)`, which papers state with `log_term="sqrt"`.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from pacbayes_jax.bounds._evaluate import LossRange, evaluate
from pacbayes_jax.bounds._log_terms import LogTerm, budget, choose, per_example, proved_terms
from pacbayes_jax.comparators import Bernoulli

_BERNOULLI = Bernoulli()


def catoni(
    gamma: Any, risk: Any, kl: Any, n: Any, delta: Any, *, loss_range: LossRange = None
) -> Array:
    """(1 − exp(γ · risk − (kl + ln(1/δ)) / n)) / (1 − e^γ). Fix γ < 0 before seeing the data.

    It has no log term. Below 1 it equals `pac_bayes(comparators.catoni(gamma), ...)`.

    >>> print(f"{catoni(-0.8, 0.02, 500, 60_000, 0.05):.4f}")
    0.0437
    """
    return evaluate(_catoni, loss_range=loss_range, gamma=gamma, risk=risk, kl=kl, n=n, delta=delta)


def _catoni(gamma: Array, risk: Array, kl: Array, n: Array, nats: Array) -> Array:
    return jnp.expm1(gamma * risk - per_example(kl + nats, n)) / jnp.expm1(gamma)


def mcallester(
    risk: Any,
    kl: Any,
    n: Any,
    delta: Any,
    *,
    log_term: LogTerm | None = None,
    loss_range: LossRange = None,
) -> Array:
    """risk + √(c/2), where c = (kl + ln(1/δ) + log term) / n. Arguments are as in `pac_bayes`.

    >>> print(f"{mcallester(0.02, 500, 60_000, 0.05):.4f}")
    0.0851
    """
    return _relax(_pinsker, log_term, loss_range, risk=risk, kl=kl, n=n, delta=delta)


def quadratic(
    risk: Any,
    kl: Any,
    n: Any,
    delta: Any,
    *,
    log_term: LogTerm | None = None,
    loss_range: LossRange = None,
) -> Array:
    """(√(risk + c/2) + √(c/2))², with c as in `mcallester`, and tighter when it is below 1/4.

    >>> print(f"{quadratic(0.02, 500, 60_000, 0.05):.4f}")
    0.0488
    """
    return _relax(_quadratic, log_term, loss_range, risk=risk, kl=kl, n=n, delta=delta)


def pac_bayes_lambda(
    lam: Any,
    risk: Any,
    kl: Any,
    n: Any,
    delta: Any,
    *,
    log_term: LogTerm | None = None,
    loss_range: LossRange = None,
) -> Array:
    """(risk + c/λ) / (1 − λ/2), with c as in `mcallester`.

    It holds for all λ in (0, 2) at once, so λ may be learned. The best λ gives `quadratic`.

    >>> print(f"{pac_bayes_lambda(0.5, 0.02, 500, 60_000, 0.05):.4f}")
    0.0493
    """
    return _relax(_linear, log_term, loss_range, lam=lam, risk=risk, kl=kl, n=n, delta=delta)


def _pinsker(risk: Array, c: Array) -> Array:
    return risk + jnp.sqrt(c / 2)


def _quadratic(risk: Array, c: Array) -> Array:
    return (jnp.sqrt(risk + c / 2) + jnp.sqrt(c / 2)) ** 2


def _linear(risk: Array, c: Array, lam: Array) -> Array:
    return (risk + c / lam) / (1 - lam / 2)


def _relax(
    solution: Callable[..., Array], log_term: str | None, loss_range: LossRange, **numbers: Any
) -> Array:
    name, constant = choose(log_term, proved_terms(_BERNOULLI), _BERNOULLI, numbers["n"])
    return evaluate(_relaxed, solution, name, loss_range=loss_range, constant=constant, **numbers)


def _relaxed(
    solution: Callable[..., Array],
    name: str,
    risk: Array,
    kl: Array,
    n: Array,
    nats: Array,
    constant: Array,
    **parameters: Array,
) -> Array:
    return solution(risk, budget(name, _BERNOULLI, risk, kl, n, nats + constant), **parameters)
