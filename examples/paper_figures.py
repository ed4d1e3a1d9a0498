"""Redraws Figures 1 to 3 of Hellström and Guedj, "Comparing Comparators in Generalization Bounds".

Every panel is a `jax.vmap` of a scalar bound in expectation. The paper's text gives no axis ranges.
Panels marked "formula only" show results that are false as bounds; see docs/corrections.md.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from pacbayes_jax import bounds, comparators, plots

Surface = Callable[[Array, Array], Array]

GRID = np.linspace(0.001, 1, 100)
# The slopes over which Corollary 11 is minimised.
SLOPES = np.geomspace(0.02, 20, 400)


def cramer(family: comparators.Family) -> Surface:
    return lambda risk, kl: bounds.printed_average_for_comparison(family, risk, kl, 1)


binary_kl = cramer(comparators.bernoulli())
sub_gaussian = cramer(comparators.gaussian(0.25))
sub_poisson = cramer(comparators.poisson())


def corollary_11(risk: Array, kl: Array) -> Array:
    return bounds.poisson_average(risk, kl, 1, t=SLOPES).min()


def draw(ax: plt.Axes, title: str, surface: Surface, **style: object) -> None:
    on_grid = jax.jit(jax.vmap(jax.vmap(surface, (0, None)), (None, 0)))
    plots.bound_surface(
        lambda row, column: on_grid(row[0], column[:, 0]), GRID, GRID, label="", ax=ax, **style
    )
    ax.set_title(title, fontsize="medium")


def figure_1() -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    levels = np.linspace(0, 0.12, 13)
    draw(
        left,
        "(a) sub-Gaussian, clipped at 1, minus binary kl",
        lambda risk, kl: jnp.minimum(sub_gaussian(risk, kl), 1) - binary_kl(risk, kl),
        levels=levels,
        extend="min",
    )
    draw(
        right,
        "(b) Corollary 11 minus (45): no gap",
        lambda risk, kl: corollary_11(risk, kl) - sub_poisson(risk, kl),
        levels=levels,
        extend="min",
    )
    return figure


def figure_2() -> Figure:
    figure, axes = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
    a, b, c, d, e, f = axes.flat
    draw(a, "(a) sub-Gaussian minus binary kl", lambda q, k: sub_gaussian(q, k) - binary_kl(q, k))
    draw(b, "(b) gamma, k = 5 (formula only)", cramer(comparators.gamma(5)))
    draw(c, "(c) Laplace, b = 1", cramer(comparators.laplace(1)))
    draw(d, "(d) Poisson", sub_poisson)
    draw(
        e,
        "(e) inverse Gaussian, λ = 1 (formula only)",
        cramer(comparators.inverse_gaussian(1)),
        levels=np.linspace(0, 10, 11),
        extend="max",
    )
    e.text(0.87, 0.87, "infinite", ha="center", va="center")
    draw(f, "(f) negative binomial, r = 3 (formula only)", cramer(comparators.negative_binomial(3)))
    return figure


def figure_3() -> Figure:
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.3), layout="constrained")
    sizes = np.geomspace(1e2, 1e5, 100)
    panels = [
        ("(a) gamma, k = 5 (formula only)", comparators.gamma(5), 1),
        ("(b) Laplace, b = 1", comparators.laplace(1), 1),
        ("(c) Laplace, b = 1", comparators.laplace(1), 3),
    ]
    for ax, (title, family, risk) in zip(axes, panels, strict=True):
        bound = functools.partial(bounds.printed_average_for_comparison, family, risk, 1000)
        ax.loglog(sizes, jax.vmap(bound)(sizes))
        ax.axhline(risk, color="grey", linestyle=":")
        ax.set(xlabel="n", ylabel="bound")
        ax.set_title(f"{title}, risk {risk}, KL 1000", fontsize="medium")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the PNGs")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    for make in (figure_1, figure_2, figure_3):
        path = out / f"{make.__name__}.png"
        make().savefig(path, dpi=80)
        print(f"Wrote {path}")


if __name__ == "__main__":
    main()
