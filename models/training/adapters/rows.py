"""Labelled posts, and their split into those to learn from and those to be tried on."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from models.heads.adapter import frame_features
from models.text.normalise import normalise
from streams.events import Post

HELD_OUT = 0.2

# Near-duplicates share a key. Texts with 70% of their runs of letters in common do so 9 times in 10.
_RUN, _BANDS, _HASHES, _BITS = 4, 12, 5, 48
_OWN_WORDS = 40  # Characters. Fewer, beside media, are a greeting that many posts share.
_NOISE = regex.compile(r"@user|\[(?:url|did|email|phone)\]|[\s\p{Punctuation}]")
_SALTS = np.random.RandomState(0).randint(2**63, size=(_BANDS * _HASHES, 1), dtype=np.uint64) * 2 + 1

Keys = NDArray[np.uint32]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Labelled:
    post: Post  # Its `did` is empty or its `uri` where the author is unknown.
    truth: Mapping[str, float]  # 1 or 0 for each label that is known; between them for an actor's belief.
    weight: float = 1  # How many posts it stands for.


class Split:
    """No held-out row shares an author or a near-duplicate with a training row. A few are in neither."""

    def __init__(self, rows: Sequence[Labelled]) -> None:
        keys = [content_keys(row.post) for row in rows]
        self._keys, self._owners = np.concatenate(keys), np.repeat(np.arange(len(rows)), [*map(len, keys)])
        self._named = np.array([row.post.did not in ("", row.post.uri) for row in rows])
        self._authors = np.array([_hash(f"author {row.post.did}") for row in rows], np.uint32)
        self.clusters = clusters = _clusters(self._keys, self._owners)
        answers = [{(label, truth > 0) for label, truth in row.truth.items()} for row in rows]
        kinds = [np.array([kind in own for own in answers]) for kind in sorted(set().union(*answers))]
        by_words = _pick(clusters, kinds)
        held = np.where(self._named, _pick(self._authors, [kind & self._named for kind in kinds]), by_words)
        # Where authors on both sides wrote much the same, it stays on one side only.
        torn = np.isin(clusters, clusters[held]) & np.isin(clusters, clusters[~held])
        kept = ~torn | (held == by_words)
        self.training: Mask = kept & ~held
        self._held: Mask = kept & held

    def learned(self) -> Keys:
        """What a head remembers of the training rows, so as never to be tried on them."""
        authors = self._authors[self.training & self._named]
        return np.unique(np.append(self._keys[self.training[self._owners]], authors))

    def fresh(self, learned: Keys) -> Mask:
        """Rows unlike all that were learned before, so that the current scores of them are honest."""
        return ~np.isin(self.clusters, self.clusters[self._owners[np.isin(self._keys, learned)]])

    def held_out(self, learned: Keys) -> Mask:
        familiar: Mask = self._named & np.isin(self._authors, learned)
        return self._held & self.fresh(learned) & ~familiar


def content_keys(post: Post) -> Keys:
    """Hashes, from which no words or pictures can be rebuilt."""
    words = " ".join(passage.text for passage in post.passages() if passage.kind == "text")
    keys = []
    for media in post.media:
        if frames := [frame_features(frame.embedding) for frame in media.frames if frame.embedding]:
            keys += _bands(_planes(len(frames[0])) @ np.mean(frames, axis=0) > 0)
    if not keys or len(words) >= _OWN_WORDS:
        keys += text_keys(words or " ".join(passage.text for passage in post.passages()))
    return np.array(keys, np.uint32)


def text_keys(text: str) -> list[int]:
    """MinHash over runs of letters."""
    letters = _NOISE.sub("", normalise(text))
    runs = {letters[at : at + _RUN] for at in range(max(1, len(letters) - _RUN + 1))}
    return _bands((np.array([*map(_hash, runs)], np.uint64) * _SALTS).min(axis=1).astype("<u8"))


def _bands(signature: NDArray[np.generic]) -> list[int]:
    return [zlib.crc32(band.tobytes(), number) for number, band in enumerate(signature.reshape(_BANDS, -1))]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


@cache
def _planes(width: int) -> NDArray[np.float64]:
    return np.random.RandomState(0).standard_normal((_BANDS * _BITS, width))  # This stream never changes.


def _clusters(keys: Keys, owners: NDArray[np.int64]) -> Keys:
    """Each is named by a key of its first row, so that their order is as good as random."""
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    count = owners[-1] + 1
    links = coo_array((np.ones(len(keys), bool), (owners, owners[first][same])), shape=(count, count))
    numbers = connected_components(links, directed=False)[1]
    _, leaders = np.unique(numbers[owners], return_index=True)
    return np.asarray(keys[leaders][numbers])


def _pick(groups: Keys, kinds: Sequence[Mask]) -> Mask:
    """Whole groups until each kind of row has its share. By hash, each training picks much the same."""
    _, numbers = np.unique(groups, return_inverse=True)
    picked = np.zeros(numbers.max() + 1, bool)
    for members in sorted(kinds, key=np.count_nonzero):
        sizes = np.bincount(numbers[members], minlength=len(picked))
        total, taken = sizes.sum(), sizes[picked].sum()
        for group in np.flatnonzero(~picked & (sizes > 0)):
            if taken < HELD_OUT * total and taken + sizes[group] <= total / 2:
                picked[group], taken = True, taken + sizes[group]
    return np.asarray(picked[numbers])
