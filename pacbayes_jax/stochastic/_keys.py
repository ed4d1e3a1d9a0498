"""Random keys that are private to one purpose."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def key_words(key: Any) -> tuple[int, ...]:
    """The integers inside one concrete key, typed or legacy."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    elif dtype != np.uint32:
        raise ValueError(
            f"key must be a JAX random key, such as jax.random.key(0), not {type(key).__name__}."
        )
    if key.ndim != 1:
        raise ValueError(f"key must be a single key, not an array of shape {key.shape[:-1]}.")
    return tuple(np.asarray(key).tolist())


def derive_seed(words: tuple[int, ...], purpose: str) -> np.ndarray:
    """Two 32-bit words, unrelated to any that ``split`` or ``fold_in`` makes from the key."""
    hashed = hashlib.sha256(f"{list(words)} {purpose}".encode()).digest()
    return np.frombuffer(hashed[:8], "<u4")


def derive_key(words: tuple[int, ...], purpose: str) -> jax.Array:
    """A key for ``purpose``. It is threefry, whose numbers do not change under ``vmap``."""
    return jax.random.wrap_key_data(jnp.asarray(derive_seed(words, purpose)), impl="threefry2x32")
