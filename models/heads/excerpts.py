"""Scores the sentences of a text from the states that the encoder gave for all of it.

Filler dilutes a text's score. So the filter and the classifier read its most suspect excerpt alone.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from models.heads.adapter import Score
from models.heads.features import ScoredWindow
from models.heads.head import Head
from models.text.encoder import Floats
from models.text.normalise import normalise
from models.text.sentences import MAX_CHARACTERS, sentences

_MAX_SENTENCES = 3
_MIN_TOKENS = 3
_MAX_SHARE = 0.85  # Of the text's tokens.


class Excerpt(NamedTuple):
    """One sentence, or a few in a row."""

    text: str  # As it was written.
    sentences: int
    states: Floats
    scores: dict[str, Score]  # In its context, before any adapter.


def excerpts(head: Head, text: str, windows: Sequence[ScoredWindow]) -> list[Excerpt]:
    """It is empty for a text of one sentence."""
    parts = sentences(text)
    if len(parts) < 2:
        return []
    places = [(0, 0)]
    for part in parts:
        start = text.index(part, places[-1][1])
        places.append((start, start + len(part)))
    del places[0]
    # Token offsets are in the normalised text, whose spacing differs, so count the other characters.
    offsets = np.cumsum([0, *(character != " " for character in normalise(text))])
    ends = np.cumsum([len(normalise(part).replace(" ", "")) for part in parts])
    found = []
    for window, _ in windows:
        sentence_of = np.searchsorted(ends[:-1], offsets[window.starts], side="right")
        numbers, first_tokens = (each.tolist() for each in np.unique(sentence_of, return_index=True))
        edges = [1 + token for token in (*first_tokens, len(sentence_of))]  # After the start token.
        runs = {
            (edges[first], edges[last + 1]): (text[start:end], last + 1 - first)
            for first in range(len(numbers))
            for last in range(first, min(first + _MAX_SENTENCES, len(numbers)))
            if (end := places[numbers[last]][1]) - (start := places[numbers[first]][0]) <= MAX_CHARACTERS
        }
        for ((start, end), run), logits in zip(
            runs.items(), head.span_logits(window.states, list(runs)), strict=True
        ):
            found.append(Excerpt(*run, window.states[start:end], head.by_output(logits)))
    return found


def worth_reading(found: Sequence[Excerpt], windows: Sequence[ScoredWindow]) -> list[Excerpt]:
    """Those that say something, and that leave out enough of the text to score differently."""
    tokens = sum(len(each.window.starts) for each in windows)
    return [each for each in found if _MIN_TOKENS <= len(each.states) <= _MAX_SHARE * tokens]


def dilutable_labels(scores: Mapping[str, Score]) -> list[str]:
    """Spam is a trait of the whole post. And where an adapter was taught about such posts, it decides."""
    return [label for label, score in scores.items() if label != "spam" and not score.adapter]
