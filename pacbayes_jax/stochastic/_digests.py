"""Fingerprints of a sequence of examples, in flat memory."""

import hashlib
from collections.abc import Sequence

import jax
import numpy as np

from pacbayes_jax.stochastic._trees import PyTree


def row_hashes(columns: Sequence[np.ndarray]) -> list[bytes]:
    """The SHA-256 of each row of some arrays that stand side by side."""
    raw = [np.ascontiguousarray(c).reshape(len(c), -1).view(np.uint8) for c in columns]
    return [hashlib.sha256(row).digest() for row in np.concatenate(raw, axis=1)]


def shortened(hashes: list[bytes]) -> np.ndarray:
    """The first 64 bits of each."""
    return np.frombuffer(b"".join(hashes), "<u8")[::4]


class Sketch:
    """The least ``size`` of some 64-bit hashes, a uniform sample of them, and each one's count."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.hashes: np.ndarray = np.empty(0, np.uint64)
        self.counts: np.ndarray = np.empty(0, int)

    def update(self, hashes: np.ndarray) -> None:
        least, places = np.unique(np.append(self.hashes, hashes), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, np.ones(len(hashes))))
        self.hashes, self.counts = least[: self.size], counts[: self.size].astype(int)

    @property
    def distinct(self) -> int:
        """The number of different hashes: exact if small, and otherwise within a few percent."""
        if len(self.hashes) < self.size:
            return len(self.hashes)
        return (self.size - 1) * 2**64 // int(self.hashes[-1])


class Digests:
    """Two digests of a sequence of examples, of which one ignores their order, and a sketch."""

    def __init__(self) -> None:
        self._sum, self._sequence, self.sketch = 0, hashlib.sha256(), Sketch(4096)

    def update(self, x: PyTree, y: np.ndarray) -> None:
        # A label's dtype is immaterial.
        hashes = row_hashes([*jax.tree.leaves(x), y.astype(np.float64)])
        self._sequence.update(b"".join(hashes))
        self._sum += sum(map(int.from_bytes, hashes))
        self.sketch.update(shortened(hashes))

    @property
    def unordered(self) -> str:
        return f"{self._sum % 2**256:064x}"

    @property
    def ordered(self) -> str:
        return self._sequence.hexdigest()
