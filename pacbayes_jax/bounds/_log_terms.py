"""Which log terms are proved for which comparators, and their formulas.

A log term is what a bound adds to KL + ln(1/δ). docs/mathematics.md has the proofs.
"""

import math
from typing import Any, Literal

import jax.numpy as jnp
from jax import Array

from pacbayes_jax.bounds._evaluate import LossRange, require_comparator
from pacbayes_jax.bounds._upsilon import log_upsilon
from pacbayes_jax.comparators import (
    Bernoulli,
    Capped,
    Chernoff,
    Comparator,
    Difference,
    Family,
    Gamma,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    SecondMoment,
)

LogTerm = Literal[
    "upsilon",
    "upsilon_exact",
    "sqrt",
    "universal",
    "kl_squared",
    "risk_squared",
    "min_squared",
    "none",
]

# The log terms that bound E exp(n Δ), and so depend on neither the KL nor the training loss.
MOMENTS = ("upsilon", "upsilon_exact", "sqrt", "none")
_TAILS = ("universal", "kl_squared")
_COUNTS = ("risk_squared", "min_squared")

_KL_SQUARED = 4.75


def has_tail(comparator: Comparator) -> bool:
    """Whether P(n Δ > x) ≤ e^−x for each hypothesis, under the comparator's own assumption."""
    return isinstance(comparator, (Family, Chernoff, Capped, SecondMoment))


def require_tail(comparator: Any, name: str = "family") -> None:
    require_comparator(comparator, name)
    if not has_tail(comparator):
        raise ValueError(
            f"{name} must be a family, or come from chernoff, capped or second_moment, but is a "
            f"{type(comparator).__name__}: this bound rests on Chernoff's inequality."
        )


def require_convex(comparator: Any, loss_range: LossRange) -> None:
    """Refuses a comparator for which no bound on a posterior's average is proved."""
    require_comparator(comparator)
    family = getattr(comparator, "family", comparator)
    if not comparator.convex and isinstance(family, (Gamma, InverseGaussian, NegativeBinomial)):
        raise ValueError(
            f"comparator must be convex, and {type(family).__name__} is not: for such a loss no "
            "bound on a posterior's average follows from (risk, kl, n, delta) alone; see "
            "docs/corrections.md. Use comparators.capped(family, cap) if the population loss has a "
            "known cap, comparators.second_moment(v), bounds.single_draw or bounds.ensemble for "
            "drawn hypotheses, or bounds.geometric_mean for gamma. To train for a drawn "
            "hypothesis, use bounds.single_draw_surrogate."
        )
    if not comparator.convex:
        raise ValueError(
            "comparator must be jointly convex to bound a posterior's average. If yours is, "
            "declare it with convex=True."
        )
    if not has_tail(comparator) and loss_range is None and comparator.domain != (0, 1):
        raise ValueError(
            "loss_range is needed: a comparator that is not a Cramér function has a log term only "
            "for bounded losses. For a loss in [0, 1], pass loss_range=(0, 1)."
        )


def proved_terms(comparator: Comparator) -> tuple[str, ...]:
    """The log terms of a convex comparator, with its default first."""
    if isinstance(comparator, Bernoulli):
        return ("upsilon", "upsilon_exact", "sqrt", *_TAILS, *_COUNTS)
    if isinstance(comparator, Poisson):
        return (*_TAILS, *_COUNTS)
    if isinstance(comparator, Chernoff):
        return ("none",)
    if has_tail(comparator):
        return _TAILS
    return ("upsilon",) if isinstance(comparator, Difference) else ("upsilon_exact",)


def choose(
    log_term: str | None, proved: tuple[str, ...], comparator: Comparator, n: Any
) -> tuple[str, Any]:
    """Returns the log term's name, and the part of its value that is computed on the host."""
    name = proved[0] if log_term is None else log_term
    if name not in proved:
        raise ValueError(
            f"log_term must be one of {proved}, which are proved for this bound and "
            f"{type(comparator).__name__}, but is {log_term!r}."
        )
    return name, log_upsilon(comparator, n) if name == "upsilon_exact" else 0.0


def budget(
    name: str, comparator: Comparator, risk: Array, kl: Array, n: Array, nats: Array
) -> Array:
    """The bound on the comparator: (KL + nats + log term) / n."""
    return per_example(kl + nats + _log_term(name, comparator, risk, kl, n), n)


def per_example(total: Array, n: Array) -> Array:
    """max(total, 0) / n, with a finite derivative in n where the total is infinite."""
    infinite = total == jnp.inf
    return jnp.where(infinite, jnp.inf, jnp.where(infinite | (total < 0), 0, total) / n)


def _log_term(name: str, comparator: Comparator, risk: Array, kl: Array, n: Array) -> Any:
    """The traced part of a log term."""
    counts = math.pi**2 / 6 * (1 if isinstance(comparator, Bernoulli) else math.exp(0.5))
    match name:
        case "upsilon" if isinstance(comparator, Difference):
            # At the worst p the log moment is 1/a − 1 + ln a, with a = (1 − e^−|t|)/|t|.
            t = jnp.maximum(jnp.abs(comparator.t), jnp.finfo(n.dtype).eps)
            return n * Gamma(1.0)(1.0, -jnp.expm1(-t) / t)
        case "upsilon":
            return jnp.log(math.sqrt(math.pi / 2) * jnp.sqrt(n) * jnp.exp(1 / 12 / n) + 2 / 3)
        case "sqrt":
            return math.log(2) + jnp.log(n) / 2
        case "universal":
            return universal(kl)
        case "kl_squared":
            return squared_term(_KL_SQUARED, kl)
        case "risk_squared":
            return squared_term(counts, n * risk)
        case "min_squared":
            return squared_term(counts + _KL_SQUARED, jnp.minimum(n * risk, kl))
    assert name in ("none", "upsilon_exact"), name
    return 0.0


def universal(kl: Array) -> Array:
    """The log term that follows from Chernoff's inequality alone."""
    return math.log(23) + 9 / 8 * jnp.log1p(kl / 2)


def squared_term(constant: float, x: Array) -> Array:
    """ln(constant (1 + x)²)."""
    return math.log(constant) + 2 * jnp.log1p(x)
