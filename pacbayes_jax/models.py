"""``apply(params, x)`` on one example, from Flax Linen, Flax NNX, Equinox or a batched function."""

from pacbayes_jax.stochastic._models import (
    Model,
    drawn_in_full,
    freeze,
    from_equinox,
    from_function,
    from_linen,
    from_nnx,
)

__all__ = [
    "Model",
    "drawn_in_full",
    "freeze",
    "from_equinox",
    "from_function",
    "from_linen",
    "from_nnx",
]
