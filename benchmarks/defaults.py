"""How the default certificate depends on the prior's given scale, on large and small data.

Run it as ``python -m benchmarks.defaults --data DIR``, where DIR holds MNIST.
"""

import argparse

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits

import pacbayes_jax as pb
from benchmarks.networks import Dense
from pacbayes_jax import datasets


def certificate(module: Dense, data: tuple, std: float, *, learn_scales: bool = True) -> str:
    key = jax.random.key(0)
    apply, params = pb.models.from_linen(module, module.init(key, data[0][:1]))
    prior = pb.Gaussian.around(params, std, origin="random initialisation")
    posterior, prior, _ = pb.fit(key, apply, prior, data, learn_scales=learn_scales)
    return f"{pb.certify(key, apply, posterior, prior, data, delta=0.035).risk_bound:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a folder of the four IDX files; by default, download them")
    images, digits = load_digits(return_X_y=True)
    table, diagnoses = load_breast_cancer(return_X_y=True)
    # The first 69 rows set the table's units, and are not certified.
    table = np.log(table + 1e-3)
    table = (table[69:] - table[:69].mean(0)) / table[:69].std(0)
    cases = {
        "MNIST, 784-100-10": (
            Dense((100, 10)),
            datasets.load("mnist", parser.parse_args().data)[0],
        ),
        "1,797 digits, 64-100-10": (Dense((100, 10)), (images / 16, digits)),
        "400 digits, 64-100-10": (Dense((100, 10)), (images[:400] / 16, digits[:400])),
        "500 tumours, 30-32-32-2": (Dense((32, 32, 2)), (table, diagnoses[69:])),
    }
    print("| Data and network | `std=0.003` | 0.03 | 0.3 | 0.03, scales not learned |")
    print("|---|---|---|---|---|")
    for name, case in cases.items():
        learned = [certificate(*case, std) for std in (0.003, 0.03, 0.3)]
        fixed = certificate(*case, 0.03, learn_scales=False)
        print(f"| {name} | {' | '.join(learned)} | {fixed} |", flush=True)


if __name__ == "__main__":
    main()
