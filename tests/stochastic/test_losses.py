import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from pacbayes_jax import losses

SCORES = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
LABELS = np.random.default_rng(1).integers(4, size=200)


@pytest.mark.parametrize(
    "labels", [LABELS, LABELS[:, None], np.eye(4)[LABELS], LABELS.astype(float)]
)
def test_classification_losses_match_scikit_learn(labels):
    probabilities = special.softmax(SCORES.astype(float), axis=1)
    expected = [
        (losses.zero_one, metrics.zero_one_loss(LABELS, SCORES.argmax(1))),
        (losses.top_k(2), 1 - metrics.top_k_accuracy_score(LABELS, SCORES, k=2)),
        (losses.brier, metrics.brier_score_loss(LABELS, probabilities) / 2),
        (losses.clipped_cross_entropy(1e-9), metrics.log_loss(LABELS, probabilities) / np.log(1e9)),
    ]
    for loss, value in expected:
        assert jax.vmap(loss)(SCORES, labels).mean() == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize(
    ("scores", "label", "expected"),
    [
        ([np.nan, np.nan], 0, 1),
        ([5.0, np.nan], 0, 1),
        ([1.0, 1.0], 0, 1),
        ([1.0, -np.inf], 0, 0),
        ([-np.inf, -np.inf], 0, 1),
        ([2.0], 1, 0),
        (2.0, False, 1),
        (-2.0, 0, 0),
    ],
)
def test_zero_one_at_the_edges(scores, label, expected):
    assert losses.zero_one(jnp.array(scores), label) == expected


@pytest.mark.parametrize("label", [-1, 2, 0.5, [0.5, 0.5], [1, 1]])
def test_a_label_of_no_class_gives_nan(label):
    assert np.isnan(losses.zero_one(jnp.array([1.0, 0.0]), jnp.array(label)))


def test_nan_outputs_cost_a_users_loss_its_worst():
    loss = losses.Loss(lambda scores, y: 3.0 * (scores.argmax() != y), range=(0, 3))
    assert loss(jnp.full(2, np.nan), 0) == 3


def test_regression_losses():
    assert losses.absolute_error()(jnp.array([3.0]), 1.0) == 2
    assert losses.squared_error()(jnp.array([3.0, 1.0]), jnp.ones(2)) == 2
    assert losses.squared_error(clip=1.5)(jnp.array(3.0), 1.0) == 1.5
    with pytest.raises(ValueError, match="shape"):
        losses.squared_error()(jnp.ones(3), 1.0)


def test_the_surrogate_ignores_scale_and_survives_masked_classes():
    assert losses.smooth_error(100 * SCORES, LABELS) == pytest.approx(
        float(losses.smooth_error(SCORES, LABELS)), rel=1e-5
    )
    mask = jnp.array([0, 0, 0, -np.inf])
    slope = jax.grad(lambda s: losses.smooth_error(s + mask, LABELS % 3))(SCORES)
    assert np.isfinite(slope).all()
    assert (slope[np.arange(200), LABELS % 3] < 0).mean() > 0.6
