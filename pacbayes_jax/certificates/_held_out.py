"""The certificate of one fixed model on examples that it never saw."""

import jax

from pacbayes_jax.certificates import _measure
from pacbayes_jax.certificates._certificate import MOST_CANDIDATES, Certificate, issue
from pacbayes_jax.certificates._evidence import HeldOut, Tail
from pacbayes_jax.comparators import Family
from pacbayes_jax.stochastic._arguments import count, failure_probability
from pacbayes_jax.stochastic._data import Data
from pacbayes_jax.stochastic._devices import data_parallel
from pacbayes_jax.stochastic._leaks import constant_risk
from pacbayes_jax.stochastic._losses import Loss, LossFunction, zero_one
from pacbayes_jax.stochastic._program import Apply
from pacbayes_jax.stochastic._repeats import check_originals
from pacbayes_jax.stochastic._sweep import MEMORY
from pacbayes_jax.stochastic._task import Task
from pacbayes_jax.stochastic._trees import PyTree, as_parameters, check_finite


@data_parallel
@jax.default_matmul_precision("highest")
def certify_test_set(
    apply: Apply,
    params: PyTree,
    data: Data,
    *,
    delta: float = 0.05,
    loss: Loss | LossFunction = zero_one,
    family: Family | None = None,
    candidates: int = 1,
    chance_repeats: bool = False,
    memory: float = MEMORY,
    progress: bool | None = None,
) -> Certificate:
    """Certifies an ordinary, deterministic model on held-out data.

    For the 0-1 loss this is the exact binomial (Clopper-Pearson) bound, and otherwise Chernoff's.

    Args:
        apply: ``apply(params, x)`` on one example.
        params: the weights, which are used as they are.
        data: examples that played no part in training or tuning the model.
        delta: the probability that the claim is wrong.
        loss: the loss.
        family: for an unbounded loss, the family that bounds its lower tail.
        candidates: how many models, fixed in advance, are compared on these examples.
        chance_repeats: as in `certify`.
        memory: about how many bytes a batch may use.
        progress: whether to show a bar; by default, only in a terminal or notebook.

    >>> import numpy as np
    >>> x = np.linspace(-1, 1, 1000)
    >>> print(f"{certify_test_set(lambda w, x: w * x, 1.0, (x, x > 0.1)).risk_bound:.4f}")
    0.0629
    """
    delta, candidates = failure_probability(delta), count("candidates", candidates, MOST_CANDIDATES)
    params = as_parameters("params", params)
    check_finite("params", params)
    task = Task.of(apply, params, data, loss)
    check_originals(task.examples, chance_repeats=chance_repeats)
    return certify_fixed(
        task, params, Tail.of(family, task.loss.range), delta, candidates, memory, progress
    )


def certify_fixed(
    task: Task,
    params: PyTree,
    tail: Tail | None,
    delta: float,
    candidates: int,
    memory: float,
    progress: bool | None,
) -> Certificate:
    stacked = jax.tree.map(lambda leaf: leaf[None], params)
    (risk,) = _measure.risks(task, stacked, memory=memory, progress=progress)
    evidence = HeldOut(risk=risk, binomial=task.loss.binary, tail=tail)
    record = _measure.record(task, params, constant_risk(task, task.sample_outputs(params)))
    return issue(evidence, record, n=task.examples.n, delta=delta, candidates=candidates)
