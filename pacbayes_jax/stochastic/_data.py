"""Reading examples from arrays, memory maps or a re-iterable of batches, in flat memory."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax.stochastic._devices import as_numpy, under_callers_mesh
from pacbayes_jax.stochastic._digests import Digests
from pacbayes_jax.stochastic._processes import agree
from pacbayes_jax.stochastic._trees import PyTree

Batch: TypeAlias = tuple[PyTree, np.ndarray]
Data: TypeAlias = tuple[PyTree, Any] | Iterable[Any]
"""``(x, y)``, or something that yields such pairs and can be read more than once."""

READ_BYTES = 2**24
_SAMPLE_ROWS, _SAMPLE_BYTES = 4096, 2**26


def length(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree)[0])


def take(tree: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def concatenate(trees: list[PyTree]) -> PyTree:
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *xs: np.concatenate(xs), *trees)


def row_bytes(tree: PyTree) -> int:
    return max(1, sum(leaf[:1].nbytes for leaf in jax.tree.leaves(tree)))


def _is_table(value: Any) -> bool:
    """Whether a value is a list of numbers, or of such lists."""
    if not isinstance(value, list):
        return False
    return not value or np.isscalar(value[0]) or _is_table(value[0])


def as_arrays(name: str, tree: PyTree) -> PyTree:
    """The leaves as NumPy arrays with one row for each example. Memory maps stay on disk."""
    tree = jax.tree.map(as_numpy, tree, is_leaf=_is_table)
    leaves = jax.tree.leaves(tree)
    if not leaves or any(leaf.ndim == 0 for leaf in leaves):
        raise ValueError(f"{name} must hold arrays with one row for each example.")
    if len({len(leaf) for leaf in leaves}) > 1:
        raise ValueError(f"the arrays in {name} differ in length: {[len(a) for a in leaves]}.")
    return tree


def as_seen(name: str, tree: PyTree, start: int = 0) -> PyTree:
    """Checks rows, and gives them the dtypes that JAX will. ``start`` numbers them for errors."""

    def convert(leaf: np.ndarray) -> np.ndarray:
        if np.ma.is_masked(leaf):
            raise ValueError(f"{name} has masked values. Fill them in first.")
        if leaf.dtype == object:  # As from a data frame whose columns differ in type.
            leaf = np.array(leaf.tolist())
        if not (jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == bool):
            raise ValueError(
                f"{name} must hold numbers, not {leaf.dtype}. Encode any text, and fill in any "
                "missing values."
            )
        with np.errstate(over="ignore"):
            seen = np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype.newbyteorder("=")))
        if jnp.issubdtype(seen.dtype, jnp.inexact):
            good = np.isfinite(seen)
        elif seen.dtype != leaf.dtype:
            good = seen == leaf
        else:
            return seen
        if not good.all():
            at = np.unravel_index(np.argmin(good), good.shape)
            raise ValueError(
                f"{name} must be finite in {seen.dtype}, but example {start + at[0]} holds "
                f"{leaf[at]}."
            )
        return seen

    return jax.tree.map(convert, tree)


def _as_pair(pair: Any) -> Batch:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ValueError(
            f"data must be (x, y) or yield such pairs, but gave a {type(pair).__name__}."
        )
    x, y = as_arrays("x", pair[0]), as_arrays("y", as_numpy(pair[1]))
    if length(x) != len(y):
        hint = " A list of arrays counts as several inputs: stack its rows." * isinstance(x, list)
        raise ValueError(
            f"x and y differ in length: x has {length(x)} examples, y has {len(y)}." + hint
        )
    return x, y


def as_batch(pair: Any, start: int = 0) -> Batch:
    """``(x, y)`` in any form that users hold it, checked and as JAX will see it."""
    x, y = _as_pair(pair)
    return as_seen("x", x, start), as_seen("y", y, start)


def _is_pair(data: Any) -> bool:
    """Tells (x, y) from a sequence of two batches."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    y = data[1]
    return not isinstance(y, tuple | list) or len(y) != 2 or _is_table(list(y))


@dataclasses.dataclass(frozen=True)
class Source:
    """The user's data, or those of its examples whose position ``keep`` marks."""

    arrays: Batch | None
    stream: Iterable[Any] = ()
    keep: np.ndarray | None = None

    @staticmethod
    def of(data: Data) -> "Source":
        if _is_pair(data):
            return Source(_as_pair(data))
        if isinstance(data, Iterator):
            raise ValueError(
                "data is a generator or iterator, which is exhausted after one pass. Pass "
                "something that can be read again: (x, y), a list of batches or a data loader."
            )
        if not (isinstance(data, Iterable) or hasattr(data, "__getitem__")) or hasattr(
            data, "ndim"
        ):
            raise ValueError(f"data must be (x, y) or yield such pairs, not {type(data).__name__}.")
        return Source(None, data)

    def _pieces(self, size: int) -> Iterator[Batch]:
        if self.arrays is None:
            # A loader may reuse its buffers while a device still reads them.
            for pair in under_callers_mesh(self.stream):
                yield jax.tree.map(copy.copy, _as_pair(pair))
        else:
            rows = size * max(1, READ_BYTES // (size * row_bytes(self.arrays)))
            for start in range(0, length(self.arrays), rows):
                yield take(self.arrays, slice(start, start + rows))

    def read(self, size: int = 1) -> Iterator[Batch]:
        """Checked batches, none of them empty. Arrays are read in multiples of ``size`` rows."""
        start, layout = 0, None
        for x, y in self._pieces(size):
            if not len(y):
                continue
            batch = as_batch((x, y), start)
            found = jax.tree.map(lambda leaf: f"{leaf.dtype}{list(leaf.shape[1:])}", batch)
            if found != (layout := layout or found):
                raise ValueError(
                    f"data's examples must all be alike, but the first is {layout} and example "
                    f"{start} is {found}."
                )
            rows, start = slice(start, start + len(y)), start + len(y)
            if self.keep is None:
                yield batch
            elif start > len(self.keep):
                raise ValueError(_changed_length(len(self.keep), "more"))
            elif self.keep[rows].any():
                yield take(batch, self.keep[rows])
        if start == 0:
            raise ValueError("data is empty, or was exhausted by an earlier pass.")


def _changed_length(first: int, now: object) -> str:
    return f"data changed length between passes: it gave {first} examples, then {now}."


@dataclasses.dataclass(frozen=True)
class Examples:
    """A source that has been read once, and what that showed.

    Attributes:
        source: where to read it again.
        n: the number of examples.
        distinct: about how many of them differ.
        counts: how often each occurs, for a uniform sample of those that differ.
        digest: a digest that ignores their order.
        order: one that does not.
        sample: up to a few thousand of them, from all over.
    """

    source: Source
    n: int
    distinct: int
    counts: np.ndarray
    digest: str
    order: str
    sample: Batch

    @staticmethod
    def survey(source: Source, check: Callable[[Batch, int], None] | None = None) -> "Examples":
        """Reads ``source``, passing each batch and the number of its first example to ``check``."""
        n, digests, stride, kept = 0, Digests(), 1, []
        for batch in source.read():
            if check is not None:
                check(batch, n)
            digests.update(*batch)
            kept.append(take(batch, np.arange(-n % stride, length(batch), stride)))
            n += length(batch)
            # A stride of 3^k, so that labels in a cycle of 2 or 10 all appear.
            while n > stride * np.clip(_SAMPLE_BYTES // row_bytes(batch), 16, _SAMPLE_ROWS):
                kept, stride = [take(concatenate(kept), slice(None, None, 3))], 3 * stride
        agree(data=digests.ordered)
        repeats = min(n, digests.sketch.distinct), digests.sketch.counts
        return Examples(source, n, *repeats, digests.unordered, digests.ordered, concatenate(kept))

    def select(self, keep: np.ndarray) -> "Examples":
        """The examples at some positions."""
        return Examples.survey(dataclasses.replace(self.source, keep=keep))

    def batches(self, size: int, *, steady: bool = True) -> Iterator[Batch]:
        """One pass in batches of ``size``, of which the last may be short.

        With ``steady``, a stream must give the examples that it gave before, in any order.
        """
        steady = steady and self.source.arrays is None
        n, digests, pending, waiting = 0, Digests(), [], 0
        for batch in self.source.read(size):
            n, waiting = n + length(batch), waiting + length(batch)
            if n > self.n:
                raise ValueError(_changed_length(self.n, "more"))
            if steady:
                digests.update(*batch)
            pending.append(batch)
            if waiting >= size:
                rows, whole = concatenate(pending), waiting - waiting % size
                yield from (take(rows, slice(i, i + size)) for i in range(0, whole, size))
                waiting -= whole
                pending = [take(rows, slice(whole, None))] if waiting else []
        if n != self.n:
            raise ValueError(_changed_length(self.n, n))
        agree(data=digests.ordered)
        if steady and digests.unordered != self.digest:
            raise ValueError(
                "data gave different examples on a second pass. Turn off augmentation and sampling "
                "with replacement, and shuffling too if a prior was learned on part of it."
            )
        if waiting:
            yield concatenate(pending)


def pad(tree: PyTree, size: int) -> PyTree:
    """Fills a short batch by repeating its rows, so that every batch has one compiled shape."""
    return tree if length(tree) == size else take(tree, np.arange(size) % length(tree))


def first_input(x: PyTree) -> tuple[PyTree, int]:
    """The first of some inputs that have no labels, and their number."""
    if not length(x := as_arrays("x", x)):
        raise ValueError("x is empty.")
    return take(as_seen("x", take(x, slice(1))), 0), length(x)
