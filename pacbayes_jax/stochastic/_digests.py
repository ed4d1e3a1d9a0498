"""Fingerprints of a sequence of examples, and a count of its repeats, in flat memory."""

import hashlib

import jax
import numpy as np

from pacbayes_jax.stochastic._trees import PyTree

_SKETCH = 4096  # The least so many hashes are a uniform sample of the distinct examples.


class Digests:
    """Two digests of a sequence of examples, of which one ignores their order."""

    def __init__(self) -> None:
        self._sum, self._sequence = 0, hashlib.sha256()
        self._least: np.ndarray = np.empty(0, np.uint64)
        self._counts: np.ndarray = np.empty(0)

    def update(self, x: PyTree, y: np.ndarray) -> None:
        columns = [*jax.tree.leaves(x), y.astype(np.float64)]  # A label's dtype is immaterial.
        columns = [np.ascontiguousarray(c).reshape(len(y), -1).view(np.uint8) for c in columns]
        hashes = [hashlib.sha256(row).digest() for row in np.concatenate(columns, axis=1)]
        self._sequence.update(joined := b"".join(hashes))
        self._sum += sum(map(int.from_bytes, hashes))
        short = np.append(self._least, np.frombuffer(joined, "<u8")[::4])
        least, places = np.unique(short, return_inverse=True)
        counts = np.bincount(places, np.append(self._counts, np.ones(len(y))))
        self._least, self._counts = least[:_SKETCH], counts[:_SKETCH]

    @property
    def unordered(self) -> str:
        return f"{self._sum % 2**256:064x}"

    @property
    def ordered(self) -> str:
        return self._sequence.hexdigest()

    @property
    def distinct(self) -> int:
        """The number of different examples: exact if small, and otherwise within a few percent."""
        if len(self._least) < _SKETCH:
            return len(self._least)
        return (_SKETCH - 1) * 2**64 // int(self._least[-1])

    @property
    def copies(self) -> int | None:
        """A number k > 1 such that more examples occur exactly k times than chance allows.

        In independent draws from any source, the counts are nearly a mixture of Poisson variables.
        By Cauchy-Schwarz, the expected number f(k) of examples that occur k times then has
        f(k)² ≤ f(k − 1) f(k + 1) (k + 1)/k. Each √f is given four standard deviations of room.
        """
        times, numbers = np.unique(self._counts.astype(int), return_counts=True)
        roots = dict(zip(times.tolist(), np.sqrt(numbers), strict=True))
        for k, root in roots.items():
            fewer, more = roots.get(k - 1, 0) + 2, roots.get(k + 1, 0) + 2
            if k > 1 and root - 2 > np.sqrt(fewer * more * np.sqrt(1 + 1 / k)):
                return k
        return None
