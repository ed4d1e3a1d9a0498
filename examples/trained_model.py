"""Four ways to certify a network that was trained in the ordinary way, on scikit-learn's digits.

Each certificate is a claim of its own. Choose the route before you look at any of them.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn
from sklearn.datasets import load_digits

import pacbayes_jax as pb


class Net(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(10, name="head")(nn.relu(nn.Dense(64, name="body")(x)))


def train(variables: Any, x: np.ndarray, y: np.ndarray) -> Any:
    """Plain training on cross-entropy, which knows nothing of bounds."""
    optimizer = optax.sgd(0.05, momentum=0.9)

    def loss(variables: Any) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(Net().apply(variables, x), y).mean()

    def step(_: int, carry: Any) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), state

    return jax.lax.fori_loop(0, 200, step, (variables, optimizer.init(variables)))[0]


def show(title: str, certificate: pb.Certificate) -> None:
    print(f"=== {title} ===\n{certificate}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder for the last posterior and certificate")
    out = parser.parse_args().out

    images, labels = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(labels))
    x, y = images[rows] / 8 - 1, labels[rows]
    public, ours, held_out = (
        (x[part], y[part]) for part in np.split(np.arange(len(y)), [300, 1500])
    )
    init_key, key = jax.random.split(jax.random.key(0))
    initial = Net().init(init_key, x[:1])
    start, trained = (pb.models.from_linen(Net(), v) for v in (initial, train(initial, *ours)))

    show("I have held-out data", pb.certify_test_set(*trained, held_out))

    result = pb.certify_trained(key, start, trained, ours, epochs=100)
    show("I kept my initialisation", result.certificate)

    # A network trained on other digits stands in for a public checkpoint.
    checkpoint = train(initial, *public)
    start, tuned = (pb.models.from_linen(Net(), v) for v in (checkpoint, train(checkpoint, *ours)))
    certificate, apply, posterior, prior = pb.certify_trained(
        key, start, tuned, ours, origin="a checkpoint from 300 other digits", only="head", epochs=50
    )
    show("I fine-tuned a checkpoint", certificate)

    drawn = pb.certify_draws(key, apply, posterior, prior, ours)
    show("I deploy one network", drawn.certificate)
    variables = apply.restore(drawn.weights[0])
    error = np.mean(Net().apply(variables, held_out[0]).argmax(1) != held_out[1])
    print(f"That network, back in its Flax module, errs on {error:.4f} of the held-out digits.")

    vote = pb.certify_draws(key, apply, posterior, prior, ours, draws=11, vote=True)
    error = np.mean(vote.predict(held_out[0]).argmax(1) != held_out[1])
    bound = vote.certificate.risk_bound
    print(f"A vote of 11 draws is certified at {bound:.4f}, and errs on {error:.4f}.")

    if out is not None:
        pb.save(out / "posterior.safetensors", posterior, prior)
        certificate.save(out / "certificate.json")


if __name__ == "__main__":
    main()
