"""Priors that have seen the data, here 200 coin flips, are refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from jax import lax

import pacbayes_jax as pb
from tests.problems import KEY, coin_flips, dot

DATA, MEMORISED = coin_flips()
BACKBONE = jnp.outer(MEMORISED, jnp.arange(1.0, 5))


def certify(apply, prior, **options):
    return pb.certify(KEY, apply, prior, prior, DATA, passes=1, **options)


def fit(apply, prior):
    return pb.fit(KEY, apply, prior, DATA)


def certify_draws(apply, prior):
    return pb.certify_draws(KEY, apply, prior, prior, DATA)


def learn_prior(apply, prior):
    return pb.learn_prior(KEY, apply, prior, DATA)


@pytest.mark.parametrize("call", [certify, fit, certify_draws, learn_prior])
def test_a_prior_centred_on_trained_weights(call):
    with pytest.raises(ValueError, match=r"(?s)looks trained.*learn_prior.*certify_test_set"):
        call(dot, pb.Gaussian.around(MEMORISED, std=1e-3))


@pytest.mark.parametrize("loss", [pb.losses.brier, pb.losses.squared_error(clip=1)])
def test_the_same_with_other_losses(loss):
    scale, shift = (5, 0) if loss.categorical else (0.5, 0.5)
    with pytest.raises(ValueError, match="looks trained"):
        certify(lambda w, x: scale * x @ w + shift, pb.Gaussian.around(MEMORISED), loss=loss)


def test_an_origin_is_the_users_word_and_is_printed():
    certificate = certify(dot, pb.Gaussian.around(MEMORISED, origin="an earlier survey"))
    assert "an earlier survey" in str(certificate)


def headed(w, x):
    return x @ BACKBONE @ w


def in_a_loop(w, x):
    return lax.scan(lambda *_: (None, jax.jit(lambda x: x @ BACKBONE)(x)), None, length=1)[1][0] @ w


def quantised(w, x):
    return x @ np.int8(np.asarray(BACKBONE) * 100) @ w


@pytest.mark.parametrize(
    "apply", [headed, jax.jit(headed), jax.checkpoint(headed), in_a_loop, quantised]
)
def test_a_trained_backbone_that_apply_closes_over(apply):
    with pytest.raises(ValueError, match="closes over 1,600 numbers"):
        certify(apply, pb.Gaussian.around(jnp.zeros(4)))


def test_a_few_constants_are_reported():
    certificate = certify(lambda w, x: x @ (w * MEMORISED), pb.Gaussian.around(jnp.zeros(400)))
    assert "400 constants" in str(certificate)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.BatchNorm(use_running_average=True)(x[:, :8]))


@pytest.mark.parametrize("statistic", ["mean", "var"])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.checkpoint])
def test_batch_statistics_that_have_moved(statistic, wrap):
    variables = Normalised().init(KEY, DATA[0])
    prior = pb.Gaussian.around(variables["params"])
    assert certify(wrap(pb.models.from_linen(Normalised(), variables)[0]), prior).n == 200
    variables["batch_stats"]["BatchNorm_0"][statistic] += np.full(8, 0.05, np.float32)
    with pytest.raises(ValueError, match="batch statistics"):
        certify(wrap(pb.models.from_linen(Normalised(), variables)[0]), prior)


def test_a_trained_table_is_charged():
    data = np.arange(200), DATA[1]
    prior = pb.Gaussian.around(jnp.zeros((200, 2)), std=1.0)
    posterior = pb.Gaussian(2 * jnp.eye(2)[data[1]], 1.0)
    certificate = pb.certify(KEY, lambda table, row: table[row], posterior, prior, data)
    assert certificate.empirical_risk < 0.1
    assert certificate.kl == pytest.approx(400)
    assert certificate.risk_bound > 0.5
