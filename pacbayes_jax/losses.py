"""Losses to train on and certify."""

from pacbayes_jax.stochastic._losses import (
    Loss,
    absolute_error,
    brier,
    clipped_cross_entropy,
    smooth_error,
    squared_error,
    top_k,
    zero_one,
)

__all__ = [
    "Loss",
    "absolute_error",
    "brier",
    "clipped_cross_entropy",
    "smooth_error",
    "squared_error",
    "top_k",
    "zero_one",
]
