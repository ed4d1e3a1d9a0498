"""Checks for leaks into the prior. They catch accidents, and prove nothing."""

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax.stochastic._data import length, take
from pacbayes_jax.stochastic._gaussian import Prior
from pacbayes_jax.stochastic._losses import one_hot
from pacbayes_jax.stochastic._program import Program
from pacbayes_jax.stochastic._task import Task
from pacbayes_jax.stochastic._trees import PyTree

MOST_CONSTANTS = 1024

_ROUTES = """\
A prior that has seen the certified examples gives a false certificate. The valid routes:
  - centre the prior on the weights from before training (pb.certify_trained does it for you);
  - let pb.learn_prior train it on a part of the data that the certificate will not count;
  - certify the trained model on held-out data, with pb.certify_test_set;
  - if it truly never saw these examples, say where it came from, such as
    pb.Gaussian.around(params, origin="ImageNet checkpoint")."""


@jax.jit
def _least_risk(score: Program, constants: PyTree, labels: jax.Array) -> jax.Array:
    risks = jax.lax.map(lambda c: jax.vmap(score, (None, 0))(c, labels).mean(), constants)
    return jnp.nanmin(risks)


def constant_risk(task: Task, outputs: PyTree) -> float:
    """The mean loss, on the sample, of about the best prediction that ignores the input."""
    labels = task.examples.sample[1]
    constants = take(outputs, np.linspace(0, length(outputs) - 1, 64).astype(int))
    if task.classes is not None:
        counts = one_hot(labels, task.classes)[0].sum(0)
        scores = np.log(counts + 1e-3 + 1e-3 * np.arange(task.classes) / task.classes)
        scores = scores[1:] - scores[0] if outputs[0].size == 1 else scores
        constants[0] = scores.reshape(outputs.shape[1:])
    elif isinstance(outputs, np.ndarray) and outputs.size == labels.size:
        for row, centre in enumerate((np.mean(labels, 0), np.median(labels, 0))):
            constants[row] = np.reshape(centre, outputs.shape[1:])
    risk = float(_least_risk(task.score, constants, labels))
    return float(np.clip(risk, *task.loss.range))


def audit(task: Task, prior: Prior) -> float:
    """Refuses a prior that looks trained and does not say where it came from.

    Returns:
        The loss of the best constant prediction, with which the prior was compared.
    """
    outputs = task.sample_outputs(prior.mean)
    losses = task.sample_losses(outputs)
    # A model may be undefined at the prior's mean, which has probability 0.
    task.checked_losses(losses[losses != task.loss.range[1]])
    risk = losses.mean()
    baseline = constant_risk(task, outputs)
    if prior.origin is not None:
        return baseline
    if task.model.has_moved_statistics():
        raise ValueError(
            "apply normalises by batch statistics that have left their initial values. They are "
            f"part of the prior, which has no origin.\n{_ROUTES}"
        )
    if (constants := sum(array.size for array in closed_over(task))) > MOST_CONSTANTS:
        raise ValueError(
            f"apply or the loss closes over {constants:,} numbers. They are part of "
            f"the prior, which has no origin.\n{_ROUTES}"
        )
    least = task.loss.range[0] if np.isfinite(task.loss.range[0]) else 0.0
    if prior.split is None and risk - least < (baseline - least) / 2:
        raise ValueError(
            f"prior looks trained on these data, and has no origin: its mean's {task.loss.name} is "
            f"{risk:.3g}, where the best constant prediction's is {baseline:.3g}.\n{_ROUTES}"
        )
    return baseline


def closed_over(task: Task) -> list[np.ndarray]:
    """The constants of the model and the loss."""
    return task.model.closed_over() + task.score.closed_over()
