"""Telling copied examples from chance repeats. These checks catch accidents, and prove nothing."""

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax.stochastic._data import Examples, row_bytes
from pacbayes_jax.stochastic._digests import Sketch, row_hashes, shortened

MOSTLY = 0.9
"""Repeats draw attention once less than this share of the examples differ."""

_SKETCHED = 2**16  # Enough to hold some of an oversampled class that was one in a thousand.
_FEWEST_REPEATED = 16
_REST_BITS = 20
_BATCH_BYTES = 2**24


def check_originals(examples: Examples, *, chance_repeats: bool) -> None:
    """Refuses copies, which inflate n, and which a split would put on both of its sides."""
    if examples.distinct >= MOSTLY * examples.n:
        return
    few = f"only about {examples.distinct:,} of its {examples.n:,} examples differ"
    remedy = "Pass the originals, from before any repeating, resampling or oversampling."
    sketches = _sketch_by_halves(examples)
    if times := _too_regular(sketches[0].counts):
        raise ValueError(
            f"data holds copies: {few}, and too many occur exactly {times} times for independent "
            f"draws. {remedy}"
        )
    if not chance_repeats and not _is_index(examples) and any(map(_lacks_near_misses, sketches)):
        raise ValueError(
            f"data seems to hold copies: {few}, and those that agree in half of their inputs agree "
            f"in everything. {remedy} If each was drawn independently from the very source that "
            "the certificate is to be about, say so with chance_repeats=True."
        )


def _sketch_by_halves(examples: Examples) -> list[Sketch]:
    """For each half of the inputs, a sketch whose high bits hash it, and low bits all the rest."""
    sketches = [Sketch(_SKETCHED), Sketch(_SKETCHED)]
    for x, y in examples.batches(max(1, _BATCH_BYTES // row_bytes(examples.sample))):
        columns = [leaf.reshape(len(y), -1) for leaf in jax.tree.leaves(x)]
        starts = np.cumsum([0, *(leaf.shape[1] for leaf in columns)])
        cuts = np.maximum(starts[-1] // 2 - starts[:-1], 0)
        halves = zip(*map(np.hsplit, columns, cuts[:, None]), strict=True)
        left, right, label = (shortened(row_hashes(part)) for part in (*halves, [y]))
        for sketch, half, other in zip(sketches, (left, right), (right, left), strict=True):
            sketch.update(half << _REST_BITS | (other + label) % 2**_REST_BITS)
    return sketches


def _too_regular(counts: np.ndarray) -> int | None:
    """A number k > 1 such that more examples occur exactly k times than chance allows.

    In independent draws from any source, the counts are nearly a mixture of Poisson variables.
    By Cauchy-Schwarz, the expected number f(k) of examples that occur k times then has
    f(k)² ≤ f(k − 1) f(k + 1) (k + 1)/k. Each √f is given four standard deviations of room.
    """
    times, numbers = np.unique(counts, return_counts=True)
    roots = dict(zip(times.tolist(), np.sqrt(numbers), strict=True))
    for k, root in roots.items():
        fewer, more = roots.get(k - 1, 0) + 2, roots.get(k + 1, 0) + 2
        if k > 1 and root - 2 > np.sqrt(fewer * more * np.sqrt(1 + 1 / k)):
            return k
    return None


def _lacks_near_misses(sketch: Sketch) -> bool:
    """Whether many examples repeat, yet hardly any two share a half and differ in the rest.

    Chance makes such near misses about as often as repeats, or more, unless the rest seldom varies.
    """
    halves, rests = np.divmod(sketch.hashes, 2**_REST_BITS)
    repeated, near_misses = np.sum(sketch.counts > 1), len(halves) - len(np.unique(halves))
    varies = np.unique(rests, return_counts=True)[1].max() <= 0.75 * len(rests)
    return bool(varies and repeated >= max(_FEWEST_REPEATED, 10 * near_misses))


def _is_index(examples: Examples) -> bool:
    """Whether the input is one integer, such as a token, which repeats and may fix its label."""
    first, *others = jax.tree.leaves(examples.sample[0])
    return not others and first[0].size == 1 and jnp.issubdtype(first.dtype, jnp.integer)
