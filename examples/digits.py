"""Trains a small network on its PAC-Bayes bound, on scikit-learn's digits, and certifies it."""

import jax
import numpy as np
from flax import linen as nn
from sklearn.datasets import load_digits

import pacbayes_jax as pb


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(labels))
    # Pixels run from 0 to 16 by construction, so this scaling takes nothing from the data.
    x, y = images[rows] / 8 - 1, labels[rows]
    train, (test_x, test_y) = (x[:1500], y[:1500]), (x[1500:], y[1500:])

    init_key, key, test_key = jax.random.split(jax.random.key(0), 3)
    module = nn.Sequential([nn.Dense(100), nn.relu, nn.Dense(10)])
    apply, params = pb.models.from_linen(module, module.init(init_key, x[:1]))

    # With so few examples, it pays to spend half of them on the prior.
    prior = pb.learn_prior(key, apply, pb.Gaussian.around(params, std=0.03), train)
    result = pb.fit(key, apply, prior, train)
    print(pb.certify(key, apply, result.posterior, result.prior, train, delta=0.05))

    predictions = pb.predict(test_key, apply, result.posterior, test_x).argmax(1)
    print(f"\nError on {len(test_y)} other digits: {np.mean(predictions != test_y):.4f}")


if __name__ == "__main__":
    main()
