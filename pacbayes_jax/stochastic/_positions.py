"""A split of the examples by position, which never looks at the data."""

import dataclasses

import numpy as np

from pacbayes_jax.stochastic._keys import derive_seed


def held_out_mask(words: tuple[int, ...], seen: int, n: int) -> np.ndarray:
    """Marks the positions that a prior does not see."""
    # RandomState's stream is frozen, so a saved prior means the same split in every NumPy.
    return np.random.RandomState(derive_seed(words, "split")).permutation(n) >= seen


@dataclasses.dataclass(frozen=True)
class Split:
    """Which examples a prior was trained on.

    Attributes:
        key: the words of the key that chose the positions.
        seen: how many examples the prior saw.
        held_out: how many it did not see.
        seen_digest: an order-independent digest of the first part.
        held_out_digest: the same for the second.
        mean_digest: a digest of the mean that came of it.
    """

    key: tuple[int, ...]
    seen: int
    held_out: int
    seen_digest: str
    held_out_digest: str
    mean_digest: str

    @property
    def held_out_rows(self) -> np.ndarray:
        """The positions of the examples that the prior did not see."""
        return np.flatnonzero(held_out_mask(self.key, self.seen, self.seen + self.held_out))
