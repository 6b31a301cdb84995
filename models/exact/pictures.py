"""Finds the listed PDQ hashes that are near a frame's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Meta advises a limit of 31 differing bits. Copies of a picture seldom differ in more than 18, while
# screenshots of one app with other words can differ in only 20. So a match between the two goes to review.
SAME = 18
SIMILAR = 31


class HashIndex:
    def __init__(self, hashes: Sequence[str]) -> None:
        self._index = _build_index(hashes) if hashes else None

    def near(self, hashes: Sequence[str]) -> list[tuple[int, int]]:
        """The distance and position of each listed hash that is similar to one of these, nearest first."""
        if self._index is None:
            return []
        _, distances, positions = self._index.range_search(_codes(hashes), SIMILAR + 1)
        return sorted(zip(map(int, distances), map(int, positions), strict=True))


def _build_index(hashes: Sequence[str]) -> Any:
    import faiss  # Slow to import.

    # Two hashes within 31 bits differ in at most 1 bit of one of their 16 parts, so the search is exact.
    index = faiss.IndexBinaryMultiHash(256, 16, 16)
    index.nflip = 1
    index.add(_codes(hashes))
    return index


def _codes(hashes: Sequence[str]) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8).reshape(-1, 32)
