"""Times `pb.certify` on 60,000 examples, in plain forward passes over them.

Run it as ``python -m benchmarks.certifying``. The cost does not depend on the values, so the
images and the posterior are random.
"""

import resource
import sys
import time

import jax
import numpy as np

import pacbayes_jax as pb
from benchmarks import networks
from benchmarks.timing import median_seconds

N = 60_000
MODULES = {
    "784-600-600-600-10": networks.Dense((600, 600, 600, 10)),
    "5x5x16, pool, 5x5x32, pool, 10": networks.Pixels(first=16, second=32),
}


def measure(module: networks.nn.Module, x: np.ndarray, y: np.ndarray) -> str:
    key, random = jax.random.key(0), np.random.default_rng(0)
    variables = module.init(key, x[:1])
    apply, params = pb.models.from_linen(module, variables)
    prior = pb.Gaussian.around(params)
    # A scale for every weight, which is the slowest case.
    posterior = pb.Gaussian(
        params, jax.tree.map(lambda w: random.uniform(0.02, 0.03, w.shape), params)
    )

    started = time.perf_counter()
    certificate = pb.certify(key, apply, posterior, prior, (x, y))
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e6
    )

    forward = jax.jit(module.apply)

    def one_pass(batches: list[jax.Array]) -> list[jax.Array]:
        return [forward(variables, batch) for batch in batches]

    splits = (jax.device_put(np.split(x, N // size)) for size in (250, 1000))
    plain = min(median_seconds(one_pass, batches, repeats=3) for batches in splits)
    terms = certificate.evidence.passes * N
    return f"{terms:,} | {seconds:.1f} | {plain:.2f} | {seconds / plain:.0f} | {peak:.2f}"


def main() -> None:
    random = np.random.default_rng(0)
    x, y = random.random((N, 28, 28, 1), np.float32), random.integers(10, size=N)
    print("| Network | Terms | `certify`, s | Forward pass, s | Ratio | Process's peak, GB |")
    print("|---|---|---|---|---|---|")
    for name, module in MODULES.items():
        print(f"| {name} | {measure(module, x, y)} |", flush=True)


if __name__ == "__main__":
    main()
