"""Labelled posts, and their split into training rows and held-out rows."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from models.heads.features import frame_segments
from models.text.normalise import normalise
from streams.events import Post

HELD_OUT = 0.2

# Locality-sensitive hashing. Two texts with 70% of their shingles in common share a key 9 times in 10.
_SHINGLE, _BANDS, _HASHES, _BITS = 4, 12, 5, 48
_MIN_DISTINCT_TEXT = 40  # Characters. Shorter text beside media is often a greeting that many posts share.
_NOISE = regex.compile(r"@user|\[(?:url|did|email|phone)\]|[\s\p{Punctuation}]")
_SALTS = np.random.RandomState(0).randint(2**63, size=(_BANDS * _HASHES, 1), dtype=np.uint64) * 2 + 1

Keys = NDArray[np.uint32]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class LabelledPost:
    post: Post  # Its `did` is empty or its `uri` where the author is unknown.
    truth: Mapping[str, float]  # 1 or 0 for each label that is known, or the actor's score as a soft target.
    weight: float = 1  # How many posts it represents.


class Split:
    """No held-out row shares an author or a near-duplicate with a training row. A few are in neither."""

    def __init__(self, rows: Sequence[LabelledPost]) -> None:
        keys = [content_keys(row.post) for row in rows]
        self._keys, self._owners = np.concatenate(keys), np.repeat(np.arange(len(rows)), [*map(len, keys)])
        self._has_author = np.array([row.post.did not in ("", row.post.uri) for row in rows])
        self._authors = np.array([_hash(f"author {row.post.did}") for row in rows], np.uint32)
        self.clusters = clusters = _clusters(self._keys, self._owners)
        classes = [{(label, truth > 0) for label, truth in row.truth.items()} for row in rows]
        strata = [np.array([stratum in own for own in classes]) for stratum in sorted(set().union(*classes))]
        by_content = _pick(clusters, strata)
        held = np.where(
            self._has_author,
            _pick(self._authors, [stratum & self._has_author for stratum in strata]),
            by_content,
        )
        # Near-duplicates by authors on both sides are kept on one side and dropped from the other.
        straddling = np.isin(clusters, clusters[held]) & np.isin(clusters, clusters[~held])
        kept = ~straddling | (held == by_content)
        self.training: Mask = kept & ~held
        self._held: Mask = kept & held

    def training_keys(self) -> Keys:
        """Hashes of the training rows and their authors. A head keeps them, to avoid tests on them."""
        authors = self._authors[self.training & self._has_author]
        return np.unique(np.append(self._keys[self.training[self._owners]], authors))

    def unseen(self, trained: Keys) -> Mask:
        """The rows with no near-duplicate among those that a head was trained on before."""
        return ~np.isin(self.clusters, self.clusters[self._owners[np.isin(self._keys, trained)]])

    def held_out(self, trained: Keys) -> Mask:
        known_author: Mask = self._has_author & np.isin(self._authors, trained)
        return self._held & self.unseen(trained) & ~known_author


def content_keys(post: Post) -> Keys:
    """Hashes that near-duplicate posts share. No text or picture can be rebuilt from them."""
    words = " ".join(passage.text for passage in post.passages() if passage.kind == "text")
    keys = []
    for media in post.media:
        if frames := [segment.features for _, segment in frame_segments(media)]:
            keys += _bands(_hyperplanes(len(frames[0])) @ np.mean(frames, axis=0) > 0)
    if not keys or len(words) >= _MIN_DISTINCT_TEXT:
        keys += text_keys(words or " ".join(passage.text for passage in post.passages()))
    return np.array(keys, np.uint32)


def text_keys(text: str) -> list[int]:
    """MinHash over character shingles."""
    letters = _NOISE.sub("", normalise(text))
    shingles = {letters[at : at + _SHINGLE] for at in range(max(1, len(letters) - _SHINGLE + 1))}
    return _bands((np.array([*map(_hash, shingles)], np.uint64) * _SALTS).min(axis=1).astype("<u8"))


def _bands(signature: NDArray[np.generic]) -> list[int]:
    return [zlib.crc32(band.tobytes(), number) for number, band in enumerate(signature.reshape(_BANDS, -1))]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


@cache
def _hyperplanes(width: int) -> NDArray[np.float64]:
    """NumPy never changes what `RandomState` draws, so stored hashes stay valid."""
    return np.random.RandomState(0).standard_normal((_BANDS * _BITS, width))


def _clusters(keys: Keys, owners: NDArray[np.int64]) -> Keys:
    """Each row's cluster of near-duplicates. Its id is a hash, so clusters sort in random order."""
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    count = owners[-1] + 1
    links = coo_array((np.ones(len(keys), bool), (owners, owners[first][same])), shape=(count, count))
    numbers = connected_components(links, directed=False)[1]
    _, first_keys = np.unique(numbers[owners], return_index=True)
    return np.asarray(keys[first_keys][numbers])


def _pick(groups: Keys, strata: Sequence[Mask]) -> Mask:
    """Hold out whole groups until each stratum has its share. The order is by hash, so it is stable."""
    _, numbers = np.unique(groups, return_inverse=True)
    picked = np.zeros(numbers.max() + 1, bool)
    for members in sorted(strata, key=np.count_nonzero):
        sizes = np.bincount(numbers[members], minlength=len(picked))
        total, taken = sizes.sum(), sizes[picked].sum()
        for group in np.flatnonzero(~picked & (sizes > 0)):
            if taken < HELD_OUT * total and taken + sizes[group] <= total / 2:
                picked[group], taken = True, taken + sizes[group]
    return np.asarray(picked[numbers])
