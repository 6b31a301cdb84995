"""Finds the policy's listed pictures among a post's frames, by their PDQ hashes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.exact.hit import Hit
from models.policy import Policy
from streams.events import Evidence, Frame, Post

# Meta advises a limit of 31 differing bits. Copies of a picture seldom differ in more than 18, while
# screenshots of one app with other words can differ in only 20. So a match between the two goes to review.
SAME = 18
SIMILAR = 31


class PictureRules:
    def __init__(self, policy: Policy) -> None:
        listed = sorted(policy.exact.items())
        self._pictures = [(label, name) for label, rules in listed for name in rules.pictures.values()]
        self._hashes = HashIndex([each for _, rules in listed for each in rules.pictures])

    def is_listed(self, frame: Frame) -> bool:
        return bool(self._hashes.near(frame.pdq))

    def hits(self, post: Post) -> Iterator[Hit]:
        for index, media in enumerate(post.media):
            for frame in (*media.frames, *media.skipped_frames):
                for distance, position in self._hashes.near(frame.pdq):
                    (label, name), same = self._pictures[position], distance <= SAME
                    found = f"Its PDQ hash is {distance} of 256 bits from that of {name}."
                    what = f"{'matches' if same else 'is close to'} the listed picture {name}"
                    shown = Evidence(kind="frame", text=found, media=index, at_s=frame.at_s)
                    yield Hit(label, what, shown, same, 1.0 if same else 0.5)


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
