"""Keywords that distinguish a group of posts from the rest of the traffic."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from models.text.normalise import normalise
from streams.events import Post

MAX_WORDS = 8
MIN_POSTS = 3  # So that no one person's words are shown.
_WORD = re.compile(r"(?<![\[@])\b\w{2,30}\b")  # Not the placeholders for links and handles.
_MAX_CHARACTERS = 1000  # Of each passage.


def word_shares(posts: Sequence[Post]) -> dict[str, float]:
    """The share of the posts that each word is in."""
    counts = Counter(
        word
        for post in posts
        for word in {
            w for passage in post.passages() for w in _WORD.findall(normalise(passage.text[:_MAX_CHARACTERS]))
        }
    )
    return {word: count / len(posts) for word, count in counts.items()}


def distinctive_words(posts: Sequence[Post], usual: dict[str, float]) -> tuple[str, ...]:
    """The words that add most to the Kullback-Leibler divergence from the `usual` shares."""
    weights = {
        word: share * math.log(ratio)
        for word, share in word_shares(posts).items()
        if round(share * len(posts)) >= MIN_POSTS and (ratio := share / (usual.get(word, 0) + 0.002)) > 3
    }
    return tuple(sorted(weights, key=lambda word: (-weights[word], word))[:MAX_WORDS])
