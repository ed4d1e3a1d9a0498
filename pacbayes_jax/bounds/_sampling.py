"""Upper bounds on a posterior's training loss, from losses of sampled weights.

Each holds for one posterior and one number of draws, both fixed before sampling, and for a loss in
[0, 1]. Its δ adds to that of the bound into which the result goes as `risk`.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

from pacbayes_jax.bounds._evaluate import LossRange, evaluate
from pacbayes_jax.bounds._wealth import winning_mean
from pacbayes_jax.comparators import kl_inverse


def sampled_risk(mean: Any, terms: Any, delta: Any, *, loss_range: LossRange = None) -> Array:
    """Bounds a posterior's training loss by Chernoff's inequality, with probability 1 − δ.

    Args:
        mean: the mean of all losses in m full passes over the n examples.
        terms: n · m / b, where b is the most examples that share any drawn weight.
        delta: the probability, over the draws, that the bound fails.
        loss_range: as in `pac_bayes`.

    >>> print(f"{sampled_risk(0.02, 180_000, 0.01):.4f}")
    0.0210
    """
    return evaluate(_chernoff, loss_range=loss_range, mean=mean, terms=terms, delta=delta)


def _chernoff(mean: Array, terms: Array, nats: Array) -> Array:
    return kl_inverse(mean, nats / terms)


def betting(
    means: Any, weights: Any, delta: Any, *, counts: Any = 1, loss_range: LossRange = None
) -> Array:
    """Bounds a posterior's training loss from block means, adapting to their variance.

    It holds with probability 1 − δ, and is much tighter than `sampled_risk` when blocks are large
    and draws agree. Choose between the two before sampling. The root is raised by a bound on its
    rounding error and then checked, so it is never below the exact one. Mapping it back to a
    `loss_range` rounds to nearest.

    Args:
        means: along the last axis, the mean loss of each block of some full passes over the
            examples. Every block has its own draw of all weights.
        weights: each block's size divided by the largest size.
        delta: the probability, over the draws, that the bound fails.
        counts: how many blocks have each mean and weight.
        loss_range: as in `pac_bayes`.

    >>> print(f"{betting([0.016, 0.024], [1, 1], 0.01, counts=500):.4f}")
    0.0255
    """
    blocks = {"means": means, "weights": weights, "counts": counts}
    return evaluate(_betting, loss_range=loss_range, **blocks, delta=delta)


def _betting(means: Array, weights: Array, counts: Array, nats: Array) -> Array:
    return jnp.vectorize(winning_mean, signature="(m),(m),(m),()->()")(means, weights, counts, nats)
