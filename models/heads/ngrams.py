"""TF-IDF over hashed character n-grams. They show a head the insults and slang that its encoder misses."""

import zlib
from functools import lru_cache
from itertools import chain

import numpy as np
import regex
from numpy.typing import NDArray

from models.text.encoder import Floats

BUCKETS = 1 << 17
_WORD = regex.compile(r"\w+|\S")
_FIRST_CJK = "\N{CJK RADICAL REPEAT}"


def buckets(text: str) -> NDArray[np.intp]:
    """The distinct hash buckets of a normalised text's n-grams."""
    return np.fromiter({*chain.from_iterable(map(_word_buckets, _WORD.findall(text)))}, np.intp)


def tf_idf(present: NDArray[np.intp], idf: Floats) -> Floats:
    """The values of these buckets, at unit length."""
    values = idf[present].astype(np.float32)
    return np.asarray(values / np.linalg.norm(values))


@lru_cache(1 << 14)
def _word_buckets(word: str) -> list[int]:
    """Chinese, Japanese and Korean say more in each character, so their n-grams are shorter."""
    sizes, word = (3, 4, 5) if word < _FIRST_CJK else (1, 2, 3), f" {word} "
    ngrams = (word[at : at + size] for size in sizes for at in range(len(word) - size + 1))
    return [zlib.crc32(ngram.encode()) % BUCKETS for ngram in ngrams]
