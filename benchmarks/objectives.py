"""What training on the kl inverse gains over its relaxations, on 784-100-10 and MNIST.

Run it as ``python -m benchmarks.objectives --data DIR``. Every objective gets the same network,
prior, surrogate, epochs and learning rates, and every posterior the same kl-inverse certificate.
The best of its rates is certified once, chosen by the training history.
"""

import argparse
import time
from typing import Any

import jax
import jax.numpy as jnp
import optax

import pacbayes_jax as pb
from benchmarks import networks
from pacbayes_jax import datasets

EPOCHS, RATES, DELTA = 10, (0.01, 0.03, 0.1), 0.035


def best_lambda(risk: Any, kl: Any, n: Any, delta: Any) -> jax.Array:
    """The λ bound at its best λ (Thiemann, Igel, Wintenberger and Seldin, 2017)."""
    nats = kl + jnp.log(2 * n**0.5 / delta)
    lam = 2 / (jnp.sqrt(2 * n * risk / nats + 1) + 1)
    return pb.bounds.pac_bayes_lambda(jax.lax.stop_gradient(lam), risk, kl, n, delta)


OBJECTIVES = {
    "kl inverse": None,
    "McAllester": pb.bounds.mcallester,
    "Quadratic": pb.bounds.quadratic,
    "λ": best_lambda,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a folder of the four IDX files; by default, download them")
    train, _ = datasets.load("mnist", parser.parse_args().data)
    key, module, n = jax.random.key(0), networks.Dense((100, 10)), len(train[1])
    apply, params = pb.models.from_linen(module, module.init(key, train[0][:1]))
    prior, steps = pb.Gaussian.around(params), EPOCHS * n // 250

    def estimate(result: pb.FitResult) -> float:
        _, risk, kl, charge = (column[-1] for column in result.history)
        return float(pb.bounds.pac_bayes(pb.comparators.bernoulli(), risk, kl + charge, n, DELTA))

    print("| Objective | Rate | Certificate | Empirical risk | KL | Seconds for each rate |")
    print("|---|---|---|---|---|---|")
    for name, bound in OBJECTIVES.items():
        results, started = {}, time.perf_counter()
        for rate in RATES:
            schedule = optax.warmup_cosine_decay_schedule(0, rate, steps // 20, steps)
            optimizer = optax.adam(schedule, b2=0.99, eps=1e-15)
            results[rate] = pb.fit(
                key, apply, prior, train, epochs=EPOCHS, optimizer=optimizer, bound=bound
            )
        seconds = (time.perf_counter() - started) / len(RATES)
        rate = min(RATES, key=lambda rate, results=results: estimate(results[rate]))
        cert = pb.certify(key, apply, *results[rate][:2], train, delta=DELTA, passes=10)
        figures = f"{cert.risk_bound:.4f} | {cert.empirical_risk:.4f} | {cert.kl:,.0f}"
        print(f"| {name} | {rate} | {figures} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
