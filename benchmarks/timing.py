"""Timing shared by the benchmarks."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax


def median_seconds(function: Callable[..., Any], *args: Any, repeats: int = 7) -> float:
    """The median time of `function(*args)` until its result is ready, after one warm-up call."""
    jax.block_until_ready(function(*args))
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        times.append(time.perf_counter() - start)
    return statistics.median(times)
