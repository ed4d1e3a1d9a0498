"""The grid of prior scales, and what it costs to choose a point of it after seeing the data.

A point gives each leaf an integer number of steps, which multiplies the user's scale by
2^(steps/8). Three levels share the grid's weight: the scales as given; one offset for all leaves;
and an offset from which some leaves deviate. docs/mathematics.md shows that the weights sum to at
most 1.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

STEP = math.log(2) / 8
"""The distance between neighbouring points, in log scale."""

MAX_STEPS = 128
STEPS = np.arange(-MAX_STEPS, MAX_STEPS + 1)

_AS_GIVEN, _SHARED, _PER_LEAF = -np.log([0.6, 0.3, 0.1])
_WIDTH = 8  # Moves of up to this many steps take half of the weight of all moves.


def factors(steps: jax.Array) -> jax.Array | np.ndarray:
    """2^(steps/8), from a table, so that a point of the grid is the same prior on every device."""
    table = np.roll(np.exp(STEP * STEPS), -MAX_STEPS).astype(np.float32)
    return (jnp.asarray(table) if isinstance(steps, jax.core.Tracer) else table)[steps]


def _move_cost(steps: ArrayLike) -> np.ndarray:
    """Nats to name a non-zero integer. The weights telescope, and sum to 1."""
    far = np.maximum(np.abs(steps), 1) + _WIDTH
    return np.log(2 * far * (far - 1) / _WIDTH)


def _level_cost(offset: ArrayLike, deviants: ArrayLike, leaves: int) -> np.ndarray:
    """Nats to name the level, the shared offset and the set of leaves that deviate from it."""
    moved, count = np.not_equal(offset, 0), np.maximum(deviants, 1)
    subsets = gammaln(leaves + 1) - gammaln(count + 1) - gammaln(leaves - count + 1)
    per_leaf = _PER_LEAF + math.log(2) + moved * _move_cost(offset)
    per_leaf = per_leaf + np.log(count * (count + 1.0)) + subsets
    uniform = np.where(moved, _SHARED + _move_cost(offset), _AS_GIVEN)
    return np.where(np.equal(deviants, 0), uniform, per_leaf)


def cheapest_offset(steps: ArrayLike) -> tuple[int, float]:
    """The shared offset that describes a point most cheaply, and that description's cost."""
    deviations = np.asarray(steps) - STEPS[:, None]
    deviant = deviations != 0
    costs = _level_cost(STEPS, deviant.sum(1), deviations.shape[1])
    costs = costs + (deviant * _move_cost(deviations)).sum(1)
    return int(STEPS[costs.argmin()]), float(costs.min())


def charge(steps: ArrayLike) -> float:
    """ln(1/π), where π is the weight of the point ``steps``."""
    return cheapest_offset(steps)[1]


def best_point(divergences: np.ndarray) -> np.ndarray:
    """The point with the least KL plus charge, found exactly.

    Args:
        divergences: each leaf's KL (rows) at each of ``STEPS`` (columns).
    """
    leaves = len(divergences)
    least, best = np.inf, np.zeros(leaves, int)
    for column, offset in enumerate(STEPS):
        moved = divergences + _move_cost(STEPS - offset)
        moved[:, column] = np.inf
        staying, moving = divergences[:, column], moved.min(1)
        keenest = np.argsort(moving - staying)
        totals = _level_cost(offset, np.arange(leaves + 1), leaves)
        totals[1:] += moving[keenest].cumsum()
        totals[:-1] += staying[keenest][::-1].cumsum()[::-1]
        if totals.min() < least:
            deviants = keenest[: totals.argmin()]
            least, best = totals.min(), np.full(leaves, offset)
            best[deviants] = STEPS[moved[deviants].argmin(1)]
    return best


def relaxed_charges(offset: jax.Array, deviations: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Continuous stand-ins, for training, for the charges of an offset and of deviations from it.

    Both are in log scale. The cusp at 0 holds a leaf at the shared offset until deviating gains
    more than it costs.
    """
    price = float(_move_cost(_WIDTH)) + math.log(max(deviations.size, 1))
    return float(_AS_GIVEN) + 2 * _cusp(offset), price * _cusp(deviations).sum()


def _cusp(x: jax.Array) -> jax.Array:
    return jnp.log1p(x * jnp.sign(x))  # Unlike that of `abs`, its slope at 0 is 0.
