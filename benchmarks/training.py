"""Times a step of `pb.fit` beside a PyTorch step that draws one set of weights for the batch.

Run it as ``python -m benchmarks.training``. Both sides train a Gaussian posterior with Adam on
batches of 250. PyTorch minimises McAllester's bound on cross-entropy, which is the cheaper loss.
"""

import itertools
import math
from collections.abc import Callable

import jax
import numpy as np
import optax
import torch
from torch.nn import functional

import pacbayes_jax as pb
from benchmarks import networks
from benchmarks.timing import median_seconds

BATCH, STEPS, STD = 250, 20, 0.03

Forward = Callable[[list[torch.Tensor], torch.Tensor], torch.Tensor]


def torch_mlp(weights: list[torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    x = x.flatten(1)
    for index in range(0, len(weights), 2):
        x = functional.linear(x.relu() if index else x, *weights[index : index + 2])
    return x


def torch_cnn(weights: list[torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    x = x.permute(0, 3, 1, 2)
    for index in (0, 2):
        x = functional.max_pool2d(functional.conv2d(x, *weights[index : index + 2]), 2).relu()
    return functional.linear(x.flatten(1), *weights[4:])


def torch_step(forward: Forward, kernels: list[tuple[int, ...]], data: tuple) -> float:
    shapes = [shape for kernel in kernels for shape in (kernel, kernel[:1])]
    centres = [torch.randn(shape) / math.sqrt(math.prod(shape[1:])) for shape in shapes]
    means = [centre.clone().requires_grad_() for centre in centres]
    log_scales = [torch.zeros(shape, requires_grad=True) for shape in shapes]
    optimizer = torch.optim.Adam(means + log_scales, 1e-4, fused=True)
    x, y = map(torch.from_numpy, data)

    def epoch() -> None:
        for rows in torch.randperm(len(y)).split(BATCH):
            weights, kl = [], 0
            for mean, log_scale, centre in zip(means, log_scales, centres, strict=True):
                ratio = log_scale.exp()
                weights.append(torch.addcmul(mean, ratio, torch.randn_like(mean), value=STD))
                kl += functional.mse_loss(mean, centre, reduction="sum") / (2 * STD**2)
                kl += (ratio.square().sum() - ratio.numel()) / 2 - log_scale.sum()
            risk = functional.cross_entropy(forward(weights, x[rows]), y[rows])
            optimizer.zero_grad()
            (risk + ((kl + 10) / (2 * len(y))).sqrt()).backward()
            optimizer.step()

    return median_seconds(epoch, repeats=3) / STEPS


def fit_step(module: networks.nn.Module, data: tuple) -> float:
    """The time that more epochs add, so that compiling and the first reading of the data cancel."""
    key, optimizer = jax.random.key(0), optax.adam(0.01)
    apply, params = pb.models.from_linen(module, module.init(key, data[0][:1]))
    prior = pb.Gaussian.around(params, STD)

    def seconds(epochs: int) -> float:
        def run() -> pb.FitResult:
            return pb.fit(key, apply, prior, data, epochs=epochs, optimizer=optimizer)

        return median_seconds(run, repeats=3)

    return (seconds(6) - seconds(1)) / (5 * STEPS)


def main() -> None:
    random = np.random.default_rng(0)
    data = (
        random.random((BATCH * STEPS, 28, 28, 1), np.float32),
        random.integers(10, size=BATCH * STEPS),
    )
    cases = {}
    for widths in ((100, 10), (600, 600, 600, 10), (2000, 2000, 10)):
        kernels = [(b, a) for a, b in itertools.pairwise((784, *widths))]
        cases["-".join(map(str, (784, *widths)))] = networks.Dense(widths), torch_mlp, kernels
    kernels = [(16, 1, 5, 5), (32, 16, 5, 5), (10, 512)]
    cases["5x5x16, pool, 5x5x32, pool, 10"] = (
        networks.Pixels(first=16, second=32),
        torch_cnn,
        kernels,
    )

    print("| Network | `fit`, ms | PyTorch, ms | Ratio |\n|---|---|---|---|")
    for name, (module, forward, kernels) in cases.items():
        ours, theirs = fit_step(module, data), torch_step(forward, kernels, data)
        print(
            f"| {name} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.1f} |", flush=True
        )


if __name__ == "__main__":
    main()
