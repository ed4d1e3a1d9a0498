"""Checking that several processes have the same inputs, before they divide the work."""

import hashlib
from typing import Any

import numpy as np

from pacbayes_jax.stochastic._devices import current_mesh, device_count, scatter, to_host


def many_processes() -> bool:
    return (mesh := current_mesh()) is not None and mesh.is_multi_process


def agree(**values: Any) -> None:
    """Raises in every process unless all hold the same values, as told by their ``repr``."""
    if not many_processes():
        return
    ours = [np.frombuffer(hashlib.sha256(repr(v).encode()).digest(), "u1") for v in values.values()]
    everyones = to_host(scatter(np.tile(ours, (device_count(), 1, 1))))
    for name, differs in zip(values, (everyones != ours).any((0, 2)), strict=True):
        if differs:
            raise ValueError(
                f"the processes differ in their {name}. Each must make the same call, with the "
                "whole of the data in the same order: the library divides the examples among them."
            )
