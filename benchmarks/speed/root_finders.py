"""The peers of `pb.invert`, and exact roots. The peers get a tight bracket for free."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optimistix
from jax import Array
from scipy.optimize import elementwise

from pacbayes_jax import comparators

Formula = Callable[[Any, Any, Any], Any]


def laplace(xp: Any, q: Any, p: Any) -> Any:
    excess = (p - q) ** 2 / (1 + xp.sqrt(1 + (p - q) ** 2))
    return excess - xp.log1p(excess / 2)


# Each Δ(q, p) is written with log1p, for NumPy, JAX or mpmath, so that the peers can be accurate.
FAMILIES: dict[str, tuple[comparators.Comparator, Formula]] = {
    "bernoulli": (
        comparators.bernoulli(),
        lambda xp, q, p: (1 - q) * xp.log1p((p - q) / (1 - p)) - q * xp.log1p((p - q) / q),
    ),
    "gaussian": (comparators.gaussian(0.25), lambda xp, q, p: 2 * (p - q) ** 2),
    "poisson": (comparators.poisson(), lambda xp, q, p: p - q - q * xp.log1p((p - q) / q)),
    "gamma": (comparators.gamma(5), lambda xp, q, p: 5 * (xp.log1p((p - q) / q) - (p - q) / p)),
    "laplace": (comparators.laplace(1), laplace),
    "inverse_gaussian": (comparators.inverse_gaussian(2), lambda xp, q, p: ((p - q) / p) ** 2 / q),
    "negative_binomial": (
        comparators.negative_binomial(3),
        lambda xp, q, p: (q + 3) * xp.log1p((p - q) / (q + 3)) - q * xp.log1p((p - q) / q),
    ),
}


def bracket_top(name: str, xp: Any, q: Any, c: Any) -> Any:
    top = q + 4 * xp.sqrt(c)
    return xp.minimum(top, 1 - xp.finfo(q.dtype).eps) if name == "bernoulli" else top


def bisection(name: str, q: Array, c: Array) -> Array:
    """One halving for each bit of the result, with only the lower end as the loop's state."""
    q, c = jnp.broadcast_arrays(q, c)
    width = bracket_top(name, jnp, q, c) - q

    def halve(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        low, fraction = state
        middle = low + fraction * width
        return jnp.where(FAMILIES[name][1](jnp, q, middle) <= c, middle, low), fraction / 2

    steps = jnp.finfo(q.dtype).nmant + 2
    return jax.lax.fori_loop(0, steps, halve, (q, jnp.asarray(0.5, q.dtype)))[0]


def with_scipy(name: str, q: np.ndarray, c: np.ndarray) -> np.ndarray:
    def residual(p: Any, q: Any, c: Any) -> Any:
        return FAMILIES[name][1](np, q, p) - c

    return elementwise.find_root(residual, (q, bracket_top(name, np, q, c)), args=(q, c)).x


def with_optimistix(name: str, q: Array, c: Array) -> Array:
    def residual(p: Array, args: tuple[Array, Array]) -> Array:
        return FAMILIES[name][1](jnp, args[0], p) - args[1]

    def solve(q: Array, c: Array) -> Array:
        info, top = jnp.finfo(q.dtype), bracket_top(name, jnp, q, c)
        solver = optimistix.Bisection(rtol=float(info.eps), atol=0.0, flip=False)
        options = jax.lax.stop_gradient({"lower": q, "upper": top})
        start, steps = (q + top) / 2, info.nmant + 2
        return optimistix.root_find(
            residual, solver, start, (q, c), options=options, max_steps=steps, throw=False
        ).value

    return jax.vmap(solve)(q, c)


@mpmath.workdps(40)
def with_mpmath(name: str, q: float, c: float, guess: float) -> Any:
    def residual(p: Any) -> Any:
        return FAMILIES[name][1](mpmath, mpmath.mpf(q), p) - c

    return mpmath.findroot(residual, (guess, guess * (1 - 1e-12)))
