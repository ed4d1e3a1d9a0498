"""The root of a convex, increasing function, approached from above."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_MAX_STEPS = 100


def descend_to_root(function: Callable[[Array], Array], start: Array) -> Array:
    """Solves `function(z) = 0` elementwise, with implicit derivatives.

    `function` must be convex and increasing, and `start` at or above the root. No Newton step then
    crosses the root, so a result that stopped early errs upward.
    """

    def solve(f: Callable[[Array], Array], z: Array) -> Array:
        # Convergence is quadratic, so a step this small leaves an error below rounding.
        tolerance = jnp.finfo(z.dtype).eps ** 0.5 / 16

        def step(state: tuple[int, Array, Array]) -> tuple[int, Array, Array]:
            count, z, active = state
            value, slope = jax.jvp(f, (z,), (jnp.ones_like(z),))
            moved = jnp.where(active, z - value / slope, z)
            return count + 1, moved, active & (value > tolerance) & (moved < z)

        def unfinished(state: tuple[int, Array, Array]) -> Array:
            count, _, active = state
            return (count < _MAX_STEPS) & active.any()

        return lax.while_loop(unfinished, step, (0, z, jnp.ones(z.shape, bool)))[1]

    return lax.custom_root(
        function, lax.stop_gradient(start), solve, lambda line, y: y / line(jnp.ones_like(y))
    )
