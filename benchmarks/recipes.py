"""Each certified row's model and settings."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import linen as nn

import pacbayes_jax as pb
from benchmarks import spaces
from benchmarks.networks import Dense, Described, Gradients, Pixels, jitter


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    module: nn.Module
    std: float
    epochs: int
    passes: int
    batch_size: int = 250
    labels: Callable[[np.ndarray], np.ndarray] = np.asarray
    space: spaces.Space = dataclasses.field(default_factory=dict)

    def candidates(self) -> int:
        """The size of the set from which the prior was chosen by looking at all of the data."""
        settings = {**vars(self), **vars(self.module)}
        return spaces.candidates(self.space, {k: x for k, x in settings.items() if k in self.space})


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataFree(Recipe):
    """A prior at ``gain`` times the initial weights."""

    gain: float = 1.0

    def prior(self, apply: Any, params: Any, data: Any) -> pb.Prior:
        return pb.Gaussian.around(jax.tree.map(lambda w: self.gain * w, params), self.std)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned(Recipe):
    """A prior that is trained, and was tuned, on its own part of the data."""

    learning: dict[str, Any]

    def prior(self, apply: Any, params: Any, data: Any) -> pb.Prior:
        # One split for every seed: the settings were tuned on its first part.
        key = jax.random.split(jax.random.key(0), 3)[1]
        return pb.learn_prior(
            key, apply, pb.Gaussian.around(params, self.std), data, **self.learning
        )


DEEP = (600, 600, 600, 10)
SMOOTH = {"frequencies": 14, "cutoff": 6, "damping": 3}
DIGITS = {"cells": 6, "power": 0.35, "less_space": 1.0, "less_channels": 1.0}
CLOTHES = {
    "directions": 12,
    "blur": 0.5,
    "power": 0.35,
    "intensity": 0.25,
    "less_space": 1.0,
    "less_channels": 0.8,
}

RECIPES: dict[str, DataFree | Learned] = {
    "mnist-mlp": DataFree(
        module=Dense(DEEP, **SMOOTH), space=spaces.DENSE, std=0.03, epochs=30, passes=15
    ),
    "mnist-cnn": DataFree(
        module=Pixels(first=8, first_pool=4, centre="both"),
        space=spaces.PIXELS,
        std=0.1,
        gain=0.0,
        epochs=45,
        batch_size=100,
        passes=20,
    ),
    "mnist-best": DataFree(
        module=Gradients(**DIGITS, first=8, first_size=2, first_pool=1, centre="space"),
        space=spaces.GRADIENTS,
        std=0.1,
        gain=0.0,
        epochs=200,
        passes=200,
    ),
    "mnist-binary": DataFree(
        module=Dense((600, 1), **SMOOTH),
        labels=lambda digits: digits >= 5,
        space=spaces.DENSE,
        std=0.03,
        epochs=40,
        passes=40,
    ),
    "fashion-cnn": DataFree(
        module=Pixels(first=16, first_size=4, first_pool=3, centre="both", root=True, shift=0.5),
        space=spaces.PIXELS,
        std=0.1,
        gain=0.0,
        epochs=20,
        batch_size=100,
        passes=15,
    ),
    "fashion-best": DataFree(
        module=Gradients(
            **CLOTHES, cells=14, unit=False, first=8, first_size=1, first_pool=1, centre="space"
        ),
        space=spaces.GRADIENTS,
        std=0.1,
        gain=0.0,
        epochs=60,
        passes=60,
    ),
    "mnist-mlp-learned": Learned(
        module=Dense(DEEP),
        std=0.01,
        learning={"epochs": 50, "augment": jitter},
        epochs=2,
        passes=30,
    ),
    "mnist-cnn-learned": Learned(
        module=Pixels(first=16, second=32),
        std=0.01,
        learning={"epochs": 25, "augment": jitter},
        epochs=1,
        passes=10,
    ),
    "fashion-learned": Learned(
        module=Described(**CLOTHES, cells=12),
        space=spaces.FEATURES,  # They were chosen for the data-free row, on all of the data.
        std=0.01,
        learning={"fraction": 0.7, "epochs": 15},
        epochs=2,
        passes=100,
    ),
}
