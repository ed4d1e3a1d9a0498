"""Trains a network on its PAC-Bayes bound, on MNIST or Fashion-MNIST, and certifies it."""

import argparse
import time

import jax
import numpy as np
from flax import linen as nn

import pacbayes_jax as pb
from pacbayes_jax import datasets


class MLP(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(nn.Dense(100)(x.reshape(len(x), -1)))
        return nn.Dense(10)(x)


class CNN(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in (16, 32):
            x = nn.Conv(channels, (5, 5), padding="VALID")(x)
            x = nn.relu(nn.max_pool(x, (2, 2), strides=(2, 2)))
        return nn.Dense(10)(x.reshape(len(x), -1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=["mnist", "fashion-mnist"], default="mnist")
    parser.add_argument("--data", help="a folder of the four IDX files; by default, download them")
    parser.add_argument("--model", choices=["mlp", "cnn"], default="mlp")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    train, (test_x, test_y) = datasets.load(arguments.dataset, arguments.data)
    started = time.perf_counter()
    init_key, key, test_key = jax.random.split(jax.random.key(arguments.seed), 3)
    module = MLP() if arguments.model == "mlp" else CNN()
    apply, params = pb.models.from_linen(module, module.init(init_key, test_x[:1]))

    prior = pb.Gaussian.around(params, std=0.03)
    result = pb.fit(key, apply, prior, train, epochs=arguments.epochs)
    certificate = pb.certify(key, apply, result.posterior, result.prior, train, delta=0.035)
    print(certificate)
    print(f"\nTrained and certified in {time.perf_counter() - started:.0f} s.")

    predictions = pb.predict(test_key, apply, result.posterior, test_x).argmax(1)
    print(f"Test error of the randomised predictor: {np.mean(predictions != test_y):.4f}")


if __name__ == "__main__":
    main()
