"""The losses of fixed weights, and the record of what was measured."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from pacbayes_jax._version import versions
from pacbayes_jax.certificates._certificate import PriorRecord, Record
from pacbayes_jax.stochastic._arguments import progress_bar
from pacbayes_jax.stochastic._data import Batch, length
from pacbayes_jax.stochastic._leaks import closed_over
from pacbayes_jax.stochastic._losses import class_scores, zero_one
from pacbayes_jax.stochastic._processes import agree
from pacbayes_jax.stochastic._program import Program
from pacbayes_jax.stochastic._sweep import rows_within, sweep
from pacbayes_jax.stochastic._task import Task
from pacbayes_jax.stochastic._trees import PyTree, digest


def record(
    task: Task,
    weights: PyTree,
    baseline: float,
    prior: PriorRecord | None = None,
    key: tuple[int, ...] = (),
) -> Record:
    examples, constants = task.examples, closed_over(task)
    made = Record(
        loss=task.loss.name,
        loss_range=task.loss.range,
        baseline=baseline,
        prior=prior,
        key=key,
        weights=digest(weights),
        data=examples.digest,
        data_order=examples.order,
        distinct=examples.distinct,
        constants=sum(array.size for array in constants),
        constants_digest=digest(sorted(map(digest, constants))),
        versions=versions(),
    )
    agree(key=key, weights=made.weights, prior=prior, model=made.constants_digest)
    return made


def tally_votes(outputs: jax.Array) -> jax.Array:
    """Each class's votes from several networks' outputs. A tie or a NaN abstains."""
    scores = jax.vmap(class_scores)(outputs)
    best = scores == scores.max(1, keepdims=True)
    return (best & (best.sum(1, keepdims=True) == 1)).sum(0, dtype=scores.dtype)


def outputs_of_each(features: Program, head: Program, stacked: PyTree, x: PyTree) -> PyTree:
    """The outputs, by network and then by row, of networks whose weights are stacked."""
    shared = jax.vmap(lambda row: features((), row))(x)

    def network(_: None, weights: PyTree) -> tuple[None, PyTree]:
        return None, jax.vmap(head, (None, 0), axis_size=length(x))(weights, shared)

    return jax.lax.scan(network, None, stacked, length=_networks(stacked))[1]


def _networks(stacked: PyTree) -> int:
    return length(stacked) if jax.tree.leaves(stacked) else 1  # A model may have no weights.


def _losses(
    programs: tuple[Program, ...],
    vote: Partial | None,
    stacked: PyTree,
    batch: Batch,
    *_: jax.Array,
) -> jax.Array:
    (features, head, score), (x, y) = programs, batch
    outputs = outputs_of_each(features, head, stacked, x)
    losses = jax.vmap(jax.vmap(score), (0, None), 1)(outputs, y)
    return (
        losses if vote is None else jnp.column_stack([losses, jax.vmap(vote, (1, 0))(outputs, y)])
    )


def _vote_lost(outputs: jax.Array, label: jax.Array) -> jax.Array:
    return zero_one(tally_votes(outputs), label)


def risks(
    task: Task, stacked: PyTree, *, vote: bool = False, memory: float, progress: bool | None
) -> list[float]:
    """The mean loss of each of some stacked networks and then, with ``vote``, of their vote."""
    size = rows_for_each(task.model, stacked, task.examples.n, memory)
    agree(settings=(size, vote, _networks(stacked)))
    programs = *task.model.split(), task.score
    losses = Partial(_losses, programs, Partial(_vote_lost) if vote else None, stacked)
    totals = np.zeros(_networks(stacked) + vote)
    with progress_bar("certify", task.examples.n, "example", progress) as bar:
        for piece in sweep(losses, task.examples.batches, size):
            totals += task.checked_losses(piece.results).sum(0)
            bar.update(len(piece.results))
    return (totals / task.examples.n).clip(*task.loss.range).tolist()


def rows_for_each(model: Program, stacked: PyTree, n: int, memory: float) -> int:
    """The batch size for `outputs_of_each`."""
    outputs = sum(s.size * s.dtype.itemsize for s in jax.tree.leaves(model.output_shapes))
    return rows_within(memory, model.plan().own_bytes + _networks(stacked) * outputs, n)
