"""Certifies a regression model on the diabetes data, with a clipped and an unbounded loss.

The data are from Efron, Hastie, Johnstone and Tibshirani (2004), and ship with scikit-learn. The
target measures how far the disease has progressed after a year.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_diabetes

import pacbayes_jax as pb

# Round clinical reference values. The data set's own scaling would leak into the prior.
# Age, sex, BMI, blood pressure, cholesterol, LDL, HDL, cholesterol/HDL, log triglycerides, glucose:
TYPICAL = np.array([50, 1.5, 25, 90, 200, 110, 50, 4, 4.6, 90])
SPREAD = np.array([15, 0.5, 5, 15, 40, 30, 15, 1.5, 0.5, 10])

CENTRE, REACH = 150.0, 100.0
TARGET_SPREAD = 100.0
"""The one assumption about the population: E (y − CENTRE)² ≤ TARGET_SPREAD²."""


def apply(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    """A prediction that lies within REACH of CENTRE, whatever the weights."""
    return CENTRE + REACH * jnp.tanh((x - TYPICAL) / SPREAD @ params["w"] + params["b"])


def main() -> None:
    data = load_diabetes(return_X_y=True, scaled=False)
    key = jax.random.key(0)
    prior = pb.Gaussian.around({"w": jnp.zeros(10), "b": jnp.zeros(())}, std=0.2)

    # A clipped loss needs no assumption.
    loss = pb.losses.absolute_error(clip=100)
    result = pb.fit(key, apply, prior, data, loss=loss)
    print(pb.certify(key, apply, result.posterior, result.prior, data, loss=loss), end="\n\n\n")

    # For every weight vector, Minkowski's inequality gives E error² ≤ (REACH + TARGET_SPREAD)².
    # A non-negative loss with that second moment has a sub-Gaussian lower tail with that variance,
    # since e^−u ≤ 1 − u + u²/2 for u ≥ 0. Without the tanh no fixed variance would hold, because
    # Gaussian weights can be as large as they like.
    loss, family = pb.losses.absolute_error(), pb.comparators.gaussian((REACH + TARGET_SPREAD) ** 2)
    bound = functools.partial(pb.bounds.pac_bayes, family)
    result = pb.fit(key, apply, prior, data, loss=loss, bound=bound)
    drawn = pb.certify_draws(
        key, apply, result.posterior, result.prior, data, draws=20, loss=loss, family=family
    )
    print(drawn.certificate)


if __name__ == "__main__":
    main()
