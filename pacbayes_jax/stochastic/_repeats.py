"""Telling copied examples from chance repeats. These checks catch accidents, and prove nothing."""

import itertools

import jax
import numpy as np

from pacbayes_jax.stochastic._data import READ_BYTES, Examples, row_bytes
from pacbayes_jax.stochastic._digests import Sketch, row_hashes, shortened
from pacbayes_jax.stochastic._trees import PyTree

MOSTLY = 0.9
"""Repeats draw attention once less than this share of the examples differ."""

_SKETCHED = 2**16  # Enough to hold some of an oversampled class that was one in a thousand.
_FEWEST_REPEATED = 16
_RICH = 8  # With so much variety, three frequent examples are enough.
_LEAST_VARIETY = 0.4  # A fair coin has 0.5.
_REST_BITS = 20


def check_originals(examples: Examples, *, chance_repeats: bool) -> None:
    """Refuses copies, which inflate n, and which a split would put on both of its sides."""
    if examples.distinct >= MOSTLY * examples.n:
        return
    few = f"only about {examples.distinct:,} of its {examples.n:,} examples differ"
    remedy = "Pass the originals, from before any repeating, resampling or oversampling."
    if times := _too_regular(examples.counts):
        raise ValueError(
            f"data holds copies: {few}, and too many occur exactly {times} times for independent "
            f"draws. {remedy}"
        )
    if not chance_repeats and _looks_resampled(examples):
        raise ValueError(
            f"data seems to hold copies: {few}, and the repeats lack the near misses that chance "
            f"would bring. {remedy} If each was drawn independently from the very source that the "
            "certificate is to be about, say so with chance_repeats=True."
        )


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


def _looks_resampled(examples: Examples) -> bool:
    """Whether many examples repeat, yet hardly any two share half of their inputs and then differ.

    Chance makes such near misses about as often as repeats, or more, if the other half varies. If
    it does not, chance needs inputs on a coarse grid.
    """
    columns = _columns(examples.sample[0])
    partners = np.random.default_rng(0).permutation(len(columns[0]))
    # A column's variety is the chance that two examples differ in it. Padding has none.
    variety = np.concatenate([np.mean(leaf != leaf[partners], 0) for leaf in columns])
    if not variety.any():
        return False
    cut = 1 + int(abs(variety.cumsum() - variety.sum() / 2).argmin())
    richest = [column for leaf in columns for column in leaf.T][variety.argmax()]
    fine = _is_fine_grained(richest, examples.distinct)
    telling = [fine or other.sum() >= _LEAST_VARIETY for other in (variety[cut:], variety[:cut])]
    if not any(telling):
        return False
    sketches = itertools.compress(_sketch_by_halves(examples, cut), telling)
    return any(_lacks_near_misses(sketch, variety.sum() >= _RICH) for sketch in sketches)


def _columns(x: PyTree) -> list[np.ndarray]:
    return [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(x)]


def _halves(columns: list[np.ndarray], cut: int) -> list[tuple[np.ndarray, ...]]:
    """The first ``cut`` columns of some matrices that stand side by side, and the others."""
    starts = np.cumsum([0, *(leaf.shape[1] for leaf in columns[:-1])])
    return list(zip(*map(np.hsplit, columns, np.maximum(cut - starts, 0)[:, None]), strict=True))


def _is_fine_grained(sample: np.ndarray, distinct: int) -> bool:
    """Whether a column has room for far more values than it takes. Whole numbers may be tokens."""
    values = np.unique(sample.real.astype(float))
    if len(values) < _FEWEST_REPEATED or not (values % 1).any():
        return False
    gaps = np.diff(values)
    return bool(len(values) * np.median(gaps) / gaps.min() > 10 * distinct)


def _sketch_by_halves(examples: Examples, cut: int) -> list[Sketch]:
    """For each half of the inputs, a sketch whose high bits hash it, and low bits all the rest."""
    sketches = [Sketch(_SKETCHED), Sketch(_SKETCHED)]
    for x, y in examples.batches(max(1, READ_BYTES // row_bytes(examples.sample))):
        parts = *_halves(_columns(x), cut), [y]
        left, right, label = (shortened(row_hashes(part)) for part in parts)
        for sketch, half, other in zip(sketches, (left, right), (right, left), strict=True):
            sketch.update(half << _REST_BITS | (other + label) % 2**_REST_BITS)
    return sketches


def _lacks_near_misses(sketch: Sketch, rich: bool) -> bool:
    near_misses = len(sketch.hashes) - len(np.unique(sketch.hashes >> _REST_BITS))
    repeated, frequent = np.sum(sketch.counts > 1), np.sum(sketch.counts >= 5)
    enough = repeated >= _FEWEST_REPEATED or (rich and frequent >= 3)
    return bool(enough and repeated >= 10 * near_misses)
