"""A model, a loss and data, checked against each other."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from pacbayes_jax.stochastic._data import Data, Examples, Source, length, take
from pacbayes_jax.stochastic._losses import (
    Loss,
    LossFunction,
    as_loss,
    check_labels,
)
from pacbayes_jax.stochastic._models import is_adapted
from pacbayes_jax.stochastic._processes import agree
from pacbayes_jax.stochastic._program import Apply, Program
from pacbayes_jax.stochastic._sweep import MEMORY, map_inputs, rows_within
from pacbayes_jax.stochastic._tracing import check_unbatched, trace_model, trace_off_mesh
from pacbayes_jax.stochastic._trees import PyTree, shaken


def _map_rows(program: Program, params: PyTree, x: PyTree, *_: jax.Array) -> PyTree:
    """The program on each row alone, so that no example can influence another."""
    return jax.vmap(lambda row: program(params, row))(x)


@jax.jit
def _map_pairs(score: Program, outputs: PyTree, labels: jax.Array) -> jax.Array:
    return jax.vmap(score)(outputs, labels)


def run_on_rows(program: Program, params: PyTree, x: PyTree) -> PyTree:
    """The program on any number of rows, with results on the host."""
    size = rows_within(MEMORY, program.plan().own_bytes, length(x))
    return map_inputs(jax.tree_util.Partial(_map_rows, program, params), x, size)


@dataclasses.dataclass(frozen=True)
class Task:
    """What training and certifying both start from.

    Attributes:
        model: the traced ``apply``.
        loss: the loss.
        score: the traced loss, as a program of (outputs, label).
        examples: the data.
        classes: the number of classes, if the loss has them.
    """

    model: Program
    loss: Loss
    score: Program
    examples: Examples
    classes: int | None

    @staticmethod
    def of(apply: Apply, params: PyTree, data: Data, loss: Loss | LossFunction) -> "Task":
        loss, source = as_loss(loss), Source.of(data)
        x, y = next(source.read())
        model = trace_model(apply, params, take(x, 0))
        if not is_adapted(apply):
            check_unbatched(apply, model, params, x)
        score = trace_off_mesh(loss, model.output_shapes, y[0])
        agree(model=model.graph.fingerprint, loss=score.graph.fingerprint)
        classes = loss.classes(model.output_shapes)
        examples = Examples.survey(
            source, lambda batch, start: check_labels(batch[1], classes, start)
        )
        task = Task(model, loss, score, examples, classes)
        task._check_integers(params)
        task._check_logits(params)
        return task

    def _check_integers(self, params: PyTree) -> None:
        wraps = self.model.wraparound()
        if wraps is not None and run_on_rows(wraps, params, self.examples.sample[0]).any():
            raise ValueError(
                "apply's arithmetic on narrow integers wraps around on these data, as x - 128 does "
                "on uint8 pixels. Widen them first, with x.astype(jnp.float32) or jnp.int32."
            )

    def _check_logits(self, params: PyTree) -> None:
        """Refuses outputs that are read as logits, but are probabilities whatever the weights."""
        size = self.classes and self.model.output_shapes.size
        if not size or (size > 1 and self.loss.binary):
            return  # Only the order of the scores matters.
        seen: set[float] = set()
        for weights in itertools.chain([params], (shaken(params, i, 1.5**i) for i in range(24))):
            outputs = np.asarray(self.sample_outputs(weights), float).reshape(-1, size)
            totals = outputs.sum(1) if size > 1 else np.ones(1)
            if (abs(outputs - 0.5) > 0.501).any() or (abs(totals - 1) > 0.02).any():
                return
            seen.update(outputs[np.isfinite(outputs)][:1000].tolist())
        if len(seen) > 1:
            raise ValueError(
                "apply's outputs are read as logits, but they never leave [0, 1], as if it ends in "
                "a sigmoid, a softmax or a threshold. Drop that."
            )

    def checked_losses(self, values: Any) -> np.ndarray:
        """Losses in float64, once they are known to lie in the loss's range."""
        values = np.asarray(values, np.float64)
        if not (good := self.loss.admits(values)).all():
            low, high = self.loss.range
            raise ValueError(
                f"loss must be finite and in its range [{low:g}, {high:g}], but gave "
                f"{values[~good][0]:g}. Clip it, or state its range with pb.losses.Loss."
            )
        if self.loss.binary and not np.isin(values, (0, 1)).all():
            raise ValueError("loss is declared binary, but gave a value other than 0 or 1.")
        return values.clip(*self.loss.range)

    def sample_outputs(self, params: PyTree) -> PyTree:
        """The outputs of one set of weights on the sample of the examples."""
        return run_on_rows(self.model, params, self.examples.sample[0])

    def sample_losses(self, outputs: PyTree) -> np.ndarray:
        return np.asarray(_map_pairs(self.score, outputs, self.examples.sample[1]), np.float64)

    def check_slope(self, params: PyTree) -> None:
        """Refuses to train on a loss that has errors but no gradient."""
        if self.loss.surrogate is not None:
            return
        outputs, labels = self.sample_outputs(params), self.examples.sample[1]
        slope = jax.vmap(jax.value_and_grad(self.score, allow_int=True))
        losses, slopes = jax.jit(slope)(outputs, labels)
        moves = (s.dtype != jax.dtypes.float0 and s.any() for s in jax.tree.leaves(slopes))
        if (losses > self.loss.range[0]).any() and np.isfinite(losses).all() and not any(moves):
            raise ValueError(
                "loss has no gradient at the starting weights, so training cannot lower it. Give "
                "it a smooth stand-in: pb.losses.Loss(function, surrogate=...)."
            )
