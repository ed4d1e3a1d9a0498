"""A model, a loss and data, checked against each other."""

import dataclasses
from typing import Any

import jax
import numpy as np

from pacbayes_jax.stochastic._data import Batch, Data, Examples, Source, length, take
from pacbayes_jax.stochastic._devices import agree, on_mesh, to_host
from pacbayes_jax.stochastic._losses import Loss, LossFunction, as_loss, class_scores, one_hot
from pacbayes_jax.stochastic._program import Apply, Program, trace
from pacbayes_jax.stochastic._sweep import MEMORY, map_inputs, rows_within
from pacbayes_jax.stochastic._trees import PyTree


def _trace_off_mesh(function: Apply, *inputs: PyTree) -> Program:
    """A program that can run on any devices, wherever the arrays that it closed over lie."""
    shapes = jax.tree.map(_shape_alone, inputs)
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        program = trace(function, *shapes)
        if any(map(on_mesh, program.constants)):
            program = trace(jax.tree.map(to_host, program), *shapes)
    return program


def _shape_alone(leaf: Any) -> jax.ShapeDtypeStruct:
    found = jax.typeof(leaf)
    return jax.ShapeDtypeStruct(found.shape, found.dtype, weak_type=found.weak_type)


def trace_model(apply: Apply, params: PyTree, example: PyTree) -> Program:
    """Traces ``apply``, and explains the usual reason why that fails."""
    if not callable(apply):
        raise ValueError(f"apply must be a function of (params, x), not {type(apply).__name__}.")
    try:
        return _trace_off_mesh(apply, params, example)
    except Exception as error:
        raise ValueError(
            f"apply(params, x) failed on ONE example, of shape {jax.tree.map(np.shape, example)}. "
            f"It must take no batch axis; pb.models adapts modules that do. The cause: {error}"
        ) from error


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
        x, y = take(next(source.read()), 0)
        model = trace_model(apply, params, x)
        score = _trace_off_mesh(loss, model.output_shapes, y)
        agree(model=model.graph.fingerprint, loss=score.graph.fingerprint)
        classes = (
            jax.eval_shape(class_scores, model.output_shapes).size if loss.categorical else None
        )

        if classes == 2 and model.output_shapes.size == 1 and model.ends_in_sigmoid:
            raise ValueError("apply ends in a sigmoid, but one output is read as a logit. Drop it.")

        def check_labels(batch: Batch, start: int) -> None:
            if classes is not None and not (valid := one_hot(batch[1], classes)[1]).all():
                raise ValueError(
                    f"labels in y must be in the range 0 to {classes - 1}, or one-hot, since apply "
                    f"scores {classes} classes; but example {start + valid.argmin()} has the label "
                    f"{batch[1][valid.argmin()]}."
                )

        return Task(model, loss, score, Examples.survey(source, check_labels), classes)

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
