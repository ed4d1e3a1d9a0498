"""Trains a posterior for each of several priors at once with vmap, and certifies the best."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from sklearn.datasets import load_digits

import pacbayes_jax as pb

STDS = jnp.array([0.01, 0.03, 0.1, 0.3])  # Fixed before looking at the data.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for fewer steps")
    steps = 100 if parser.parse_args().quick else 1000

    images, labels = load_digits(return_X_y=True)
    x, y = jnp.asarray(images / 8 - 1), jnp.asarray(labels)
    init_key, train_key, certify_key = jax.random.split(jax.random.key(0), 3)
    module = nn.Dense(10)
    apply, params = pb.models.from_linen(module, module.init(init_key, x[:1]))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, steps), eps=1e-15)

    def start(std: jax.Array) -> tuple:
        prior = pb.Gaussian.around(params, std)
        objective = pb.Objective(apply, prior, n=len(y), learn_scales=False)
        theta = objective.init()
        return objective, theta, optimizer.init(theta)

    def step(
        objective: pb.Objective, theta: tuple, state: tuple, key: jax.Array, data: tuple
    ) -> tuple:
        (bound, _), grads = jax.value_and_grad(objective, has_aux=True)(theta, key, data)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(theta, updates), state, bound

    # An objective is a pytree, so a stack of them is one too. Each run has its own keys.
    objectives, thetas, states = jax.jit(jax.vmap(start))(STDS)
    step_all = jax.jit(jax.vmap(step, in_axes=(0, 0, 0, 0, None)))
    for keys in jax.random.split(train_key, (steps, len(STDS))):
        thetas, states, bounds = step_all(objectives, thetas, states, keys, (x, y))
    for std, bound in zip(STDS, bounds, strict=True):
        print(f"Prior's standard deviation {std:.2f}: estimated bound {bound:.3f}")

    best = np.argmin(bounds)
    objective, theta = jax.tree.map(lambda leaf: leaf[best], (objectives, thetas))
    posterior, prior = objective.finish(theta)
    # The data chose among the priors, so the certificate pays for all of them.
    print(f"\n{pb.certify(certify_key, apply, posterior, prior, (x, y), candidates=len(STDS))}")


if __name__ == "__main__":
    main()
