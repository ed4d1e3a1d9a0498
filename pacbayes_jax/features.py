"""Fixed image features. They have no weights and see no data, so they cost no KL.

Each maps images of shape (..., height, width, channels). Call them inside ``apply``: `fit` and
`certify` then compute them once for each example.
"""

import jax
import jax.numpy as jnp


def _separable(rows: jax.Array, columns: jax.Array, images: jax.Array) -> jax.Array:
    return jnp.einsum("ih,jw,...hwc->...ijc", rows, columns, images)


def low_frequencies(images: jax.Array, count: int, cutoff: float) -> jax.Array:
    """The first ``count`` × ``count`` cosine coefficients, damped beyond ``cutoff`` half-waves.

    The map is linear, so a dense layer on it is a dense layer on the pixels, under a prior that
    favours smooth weights.

    >>> low_frequencies(jnp.ones((28, 28, 1)), 12, 8.0).shape
    (12, 12, 1)
    """

    def basis(size: int) -> jax.Array:
        waves = jnp.arange(count)[:, None]
        cosines = jnp.cos(jnp.pi * waves * (jnp.arange(size) + 0.5) / size)
        return cosines * jnp.sqrt(jnp.where(waves == 0, 1, 2) / size)

    radius = jnp.hypot(*jnp.indices((count, count)))[..., None]
    coefficients = _separable(basis(images.shape[-3]), basis(images.shape[-2]), images)
    return coefficients * jnp.exp(-((radius / cutoff) ** 2) / 2)


def _windows(size: int, cells: int, width: float) -> tuple[jax.Array, jax.Array]:
    """Evenly spaced Gaussian windows of unit area, and their slopes."""
    centres = (jnp.arange(cells)[:, None] + 0.5) * size / cells - 0.5
    distance = (jnp.arange(size) - centres) / width
    windows = jnp.exp(-(distance**2) / 2) / (width * jnp.sqrt(2 * jnp.pi))
    return windows, distance * windows


def pool(images: jax.Array, cells: int) -> jax.Array:
    """Gaussian-weighted means on a ``cells`` × ``cells`` grid.

    >>> pool(jnp.ones((28, 28, 3)), 7).shape
    (7, 7, 3)
    """
    rows, columns = (_windows(size, cells, 0.45 * size / cells)[0] for size in images.shape[-3:-1])
    return _separable(rows, columns, images)


def oriented_gradients(images: jax.Array, directions: int, blur: float) -> jax.Array:
    """How steeply each channel rises in each of some directions, after a Gaussian ``blur``.

    A gradient is shared between its two nearest directions. Follow it with `pool`.

    >>> oriented_gradients(jnp.ones((28, 28, 1)), 8, 0.7).shape
    (28, 28, 8)
    """
    (rows, down), (columns, across) = (_windows(size, size, blur) for size in images.shape[-3:-1])
    dy, dx = (
        _separable(down, columns, images)[..., None],
        _separable(rows, across, images)[..., None],
    )
    step = 2 * jnp.pi / directions
    angles = step * jnp.arange(directions)
    along = dx * jnp.cos(angles) + dy * jnp.sin(angles)
    aside = dy * jnp.cos(angles) - dx * jnp.sin(angles)
    shares = jax.nn.relu(along - jnp.abs(aside) * jnp.cos(step) / jnp.sin(step))
    return shares.reshape(*images.shape[:-1], -1)
