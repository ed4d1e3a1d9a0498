"""Tells the time that JAX spends compiling from the rest."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Call(NamedTuple):
    """One call's time, the part of it spent tracing and compiling, and the programs compiled."""

    seconds: float
    compiling: float
    programs: int

    @property
    def running(self) -> float:
        return self.seconds - self.compiling


def watch(function: Callable[[], Any]) -> Call:
    """Calls `function` once, and waits for its result."""
    spans = []

    def listen(event: str, start: float, end: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end, event))

    jax.monitoring.register_event_time_span_listener(listen)
    started = time.perf_counter()
    jax.block_until_ready(function())
    seconds = time.perf_counter() - started
    jax.monitoring.unregister_event_time_span_listener(listen)

    compiling, reached = 0.0, 0.0
    for start, end, _ in sorted(spans):  # Spans nest.
        compiling += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return Call(seconds, compiling, sum("backend_compile" in event for *_, event in spans))
