"""Times the inverses beside jitted bisection, SciPy and Optimistix, and shows their errors.

    python -m benchmarks.inversion
    python -m benchmarks.inversion --tables peers --families gamma --dtypes float32 --points 100000

q is uniform on [0.01, 0.9] and c is log-uniform on [1e-6, 0.5]. An error is the largest relative
error, in eps, against mpmath on 200 of the points. The peers get a tight bracket for free, and
SciPy is not charged for a gradient.
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optimistix
from jax import Array
from scipy.optimize import elementwise

from benchmarks.timing import median_seconds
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


def inputs(shape: Any, dtype: str) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    q, c = rng.uniform(0.01, 0.9, shape), np.exp(rng.uniform(np.log(1e-6), np.log(0.5), shape))
    return jnp.asarray(q, dtype), jnp.asarray(c, dtype)


def bracket_top(name: str, xp: Any, q: Any, c: Any) -> Any:
    top = q + 4 * xp.sqrt(c)
    return xp.minimum(top, 1 - xp.finfo(q.dtype).eps) if name == "bernoulli" else top


def bisection(name: str, q: Array, c: Array) -> Array:
    """One halving for each bit of the result, with only the lower end as the loop's state."""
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


def with_gradient(inverse: Callable[..., Array]) -> Callable[..., Any]:
    def both(q: Array, c: Array) -> Any:
        p, pull_back = jax.vjp(inverse, q, c)
        return p, pull_back(jnp.ones_like(p))

    return both


def error_in_eps(name: str, q: Any, c: Any, p: Any) -> float:
    q, c, p = (np.asarray(x).ravel() for x in (q, c, p))
    if not np.isfinite(p).all():
        return float("nan")

    def relative(q: Any, c: Any, p: Any) -> Any:
        exact = mpmath.findroot(lambda x: FAMILIES[name][1](mpmath, q, x) - c, (p, p * (1 - 1e-12)))
        return abs(p / exact - 1)

    with mpmath.workdps(40):
        sample = np.linspace(0, p.size - 1, 200, dtype=int)
        worst = max(relative(*(mpmath.mpf(float(x[i])) for x in (q, c, p))) for i in sample)
    return float(worst) / float(np.finfo(p.dtype).eps)


def measure(
    name: str, inverse: Callable[..., Any], q: Any, c: Any, repeats: int
) -> tuple[float, str]:
    """The seconds that `inverse` takes, and a table cell with that time and its error."""
    latest = []

    def run() -> Any:
        latest.clear()
        latest.append(inverse(q, c))
        return latest[0]

    seconds = median_seconds(run, repeats=repeats)
    error = error_in_eps(name, q, c, jax.tree.leaves(latest)[0])
    return seconds, f"{seconds * 1e3:.4g} ms ({error:.1f} eps)"


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def own(name: str) -> Callable[..., Array]:
    return functools.partial(comparators.invert, FAMILIES[name][0])


def bisection_table(options: argparse.Namespace) -> None:
    header("Against jitted bisection", "family", "dtype", "shape", "invert", "bisection", "ratio")
    n = options.points
    awkward = [(n + 1,), (n // 1001, 1001), (10_007,)]
    for name in options.families:
        for dtype in options.dtypes:
            for shape in [(n,), *(awkward if name == "bernoulli" else [])]:
                with jax.enable_x64(dtype == "float64"):
                    q, c = inputs(shape, dtype)
                    fast, ours = measure(name, jax.jit(own(name)), q, c, 15)
                    slow, peer = measure(name, jax.jit(functools.partial(bisection, name)), q, c, 3)
                row(name, dtype, shape, ours, peer, f"{slow / fast:.1f}")


def peers_table(options: argparse.Namespace) -> None:
    columns = ("family", "dtype", "output", "invert", "SciPy", "ratio", "Optimistix", "ratio")
    header(f"Against root finders, {options.points:,} points", *columns)
    for name in options.families:
        for dtype in options.dtypes:
            with jax.enable_x64(dtype == "float64"):
                q, c = inputs(options.points, dtype)
                on_host = np.asarray(q), np.asarray(c)
                scipy, scipy_cell = measure(name, functools.partial(with_scipy, name), *on_host, 1)
                for output, wrap in (("value", lambda f: f), ("with gradient", with_gradient)):
                    fast, ours = measure(name, jax.jit(wrap(own(name))), q, c, 9)
                    solve = jax.jit(wrap(functools.partial(with_optimistix, name)))
                    slow, peer = measure(name, solve, q, c, 1)
                    ratios = f"{scipy / fast:.0f}", f"{slow / fast:.1f}"
                    row(name, dtype, output, ours, scipy_cell, ratios[0], peer, ratios[1])


def latency_table(options: argparse.Namespace) -> None:
    columns = ("family", "first call with gradient", "warm call", "trivial jitted calls")
    header("One float32 scalar, from Python", *columns)
    trivial = median_seconds(jax.jit(lambda q, c: q + c), 0.1, 0.05, repeats=2000)
    for name in options.families:
        jax.clear_caches()
        start = time.perf_counter()
        jax.block_until_ready(jax.jit(jax.value_and_grad(own(name), (0, 1)))(0.1, 0.05))
        first = time.perf_counter() - start
        warm = median_seconds(own(name), 0.1, 0.05, repeats=2000)
        row(name, f"{first:.2f} s", f"{warm * 1e6:.1f} µs", f"{warm / trivial:.1f}")


TABLES = {"bisection": bisection_table, "peers": peers_table, "latency": latency_table}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    dtypes = ["float32", "float64"]
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--families", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--dtypes", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--points", type=int, default=1_000_000)
    options = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for table in options.tables:
        TABLES[table](options)


if __name__ == "__main__":
    main()
