"""Shows what each comparator loses against the binary kl, for a loss in [0, 1], over (risk, KL/n).

All are valid certificates at n = 10,000 and δ = 0.05. A ratio below 1 comes from a smaller log
term: Catoni's has none, and the Poisson bound's is the smaller one when the KL is small.
"""

import argparse
import functools
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import BoundaryNorm

from pacbayes_jax import bounds, comparators, plots

N, DELTA = 10_000, 0.05
RISKS, KL_PER_EXAMPLE = np.linspace(0, 0.5, 120), np.geomspace(1e-4, 1, 120)
LEVELS = [0.8, 1, 1.01, 1.03, 1.1, 1.3, 2, 3, 10]

BINARY_KL = functools.partial(bounds.pac_bayes, comparators.bernoulli())
RIVALS = {
    "McAllester": bounds.mcallester,
    "quadratic": bounds.quadratic,
    "λ = 0.5": functools.partial(bounds.pac_bayes_lambda, 0.5),
    "Poisson": functools.partial(bounds.pac_bayes, comparators.poisson()),
    "Catoni, γ = −0.5": functools.partial(bounds.catoni, -0.5),
    "0.5 (p − q)": functools.partial(
        bounds.pac_bayes, comparators.difference(0.5), loss_range=(0, 1)
    ),
}


def ratio(name: str, risk: jax.Array, kl_per_example: jax.Array) -> jax.Array:
    arguments = (risk, N * kl_per_example, N, DELTA)
    return RIVALS[name](*arguments) / BINARY_KL(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("figures"), help="folder for the PNG")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)

    figure, axes = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
    figure.suptitle(f"Each bound divided by the binary kl bound (n = {N:,}, δ = {DELTA})")
    style = {"levels": LEVELS, "norm": BoundaryNorm(LEVELS, 256, extend="max"), "extend": "max"}
    print(f"{'ratio to the kl bound':<22}{'least':>8}{'median':>8}{'most':>8}")
    for ax, name in zip(axes.flat, RIVALS, strict=True):
        surface = functools.partial(ratio, name)
        plots.bound_surface(surface, RISKS, KL_PER_EXAMPLE, label="", ax=ax, **style)
        ax.set(title=name, yscale="log")
        summary = np.quantile(surface(RISKS, KL_PER_EXAMPLE[:, None]), [0, 0.5, 1])
        print(f"{name:<22}" + "".join(f"{value:8.3f}" for value in summary))

    path = out / "comparators.png"
    figure.savefig(path, dpi=80)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
