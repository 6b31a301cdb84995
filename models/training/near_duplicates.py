"""Finds near-duplicate posts by hashes, so that no head is tested on what it was trained on."""

import zlib
from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from models.heads.features import frame_segments
from models.heads.head import WEIGHTS
from models.text.normalise import MASK, normalise
from streams.events import Post

SHIPPED_ROWS = WEIGHTS / "rows.safetensors"  # One key for each of the shipped heads' training rows.

# Locality-sensitive hashing. Two texts with 70% of their shingles in common share a key 9 times in 10.
_SHINGLE, _BANDS, _HASHES, _BITS = 4, 12, 5, 48
_MIN_DISTINCT_TEXT = 40  # Characters. Shorter text beside media is often a greeting that many posts share.
_NOISE = regex.compile(rf"{MASK.pattern}|[\s\p{{Punctuation}}]")
_SALTS = np.random.RandomState(0).randint(2**63, size=(_BANDS * _HASHES, 1), dtype=np.uint64) * 2 + 1

Keys = NDArray[np.uint32]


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
    return _bands((np.array([*map(hash32, shingles)], np.uint64) * _SALTS).min(axis=1).astype("<u8"))


def _bands(signature: NDArray[np.generic]) -> list[int]:
    return [zlib.crc32(band.tobytes(), number) for number, band in enumerate(signature.reshape(_BANDS, -1))]


def hash32(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


@cache
def _hyperplanes(width: int) -> NDArray[np.float64]:
    """NumPy never changes what `RandomState` draws, so stored hashes stay valid."""
    return np.random.RandomState(0).standard_normal((_BANDS * _BITS, width))


def find_clusters(keys: Keys, owners: NDArray[np.int64]) -> Keys:
    """Each row's cluster of near-duplicates. Its id is a hash, so clusters sort in random order."""
    _, first, same = np.unique(keys, return_index=True, return_inverse=True)
    count = owners[-1] + 1
    links = coo_array((np.ones(len(keys), bool), (owners, owners[first][same])), shape=(count, count))
    numbers = connected_components(links, directed=False)[1]
    _, first_keys = np.unique(numbers[owners], return_index=True)
    return np.asarray(keys[first_keys][numbers])
