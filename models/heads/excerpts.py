"""Scores the sentences of a text from the states that the encoder gave for all of it.

Filler dilutes a text's score. So the filter and the classifier read its most suspect excerpt alone.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from models.heads.adapter import Score
from models.heads.features import ScoredWindow
from models.heads.head import Head, logsumexp
from models.text.encoder import Floats
from models.text.normalise import normalise
from models.text.sentences import MAX_CHARACTERS, phrases, sentences

_MAX_PARTS = 3
_MIN_TOKENS = 3
_MAX_SHARE = 0.85  # Of the text's tokens.


class Excerpt(NamedTuple):
    """A few sentences in a row, or a few phrases of a sentence that has no punctuation."""

    text: str  # As it was written.
    is_sentence: bool
    states: Floats
    scores: dict[str, Score]  # In its context, before any adapter.


def excerpts(head: Head, text: str, windows: Sequence[ScoredWindow]) -> list[Excerpt]:
    """It is empty for a text of one ordinary sentence."""
    whole = sentences(text)
    cut = [phrase for sentence in whole for phrase in phrases(sentence)]
    runs = list(_scored_runs(head, text, whole, windows)) if len(whole) > 1 else []
    if cut != whole:
        runs += _scored_runs(head, text, cut, windows)
    known = set(whole)
    return [Excerpt(words, words in known, states, scores) for words, states, scores in runs]


def most_suspect(
    found: Sequence[Excerpt], windows: Sequence[ScoredWindow], labels: Collection[str], least: float
) -> Excerpt | None:
    """The excerpt to read alone. It scores above `least`, and above the whole text for one of the labels."""
    tokens = sum(len(each.window.starts) for each in windows)
    whole = {label: max(each.scores[label].logit for each in windows) for label in labels}

    def logit(excerpt: Excerpt) -> float:
        return logsumexp(own for label in labels if (own := excerpt.scores[label].logit) > whole[label])

    short = (each for each in found if _MIN_TOKENS <= len(each.states) <= _MAX_SHARE * tokens)
    best = max(short, key=logit, default=None)
    return best if best and logit(best) > least else None


def dilutable_labels(scores: Mapping[str, Score]) -> list[str]:
    """Spam is a trait of the whole post. And where an adapter was taught about such posts, it decides."""
    return [label for label, score in scores.items() if label != "spam" and not score.adapter]


def _scored_runs(
    head: Head, text: str, parts: Sequence[str], windows: Sequence[ScoredWindow]
) -> Iterator[tuple[str, Floats, dict[str, Score]]]:
    """The text, states and scores of each run of a few parts, in each window that holds it."""
    places = [(0, 0)]
    for part in parts:
        start = text.index(part, places[-1][1])
        places.append((start, start + len(part)))
    del places[0]
    # Token offsets are in the normalised text, whose spacing differs, so count the other characters.
    plain = list(map(normalise, parts))
    offsets = np.cumsum([0, *(character != " " for character in normalise(text))])
    ends = np.cumsum([len(part.replace(" ", "")) for part in plain])
    for window, _ in windows:
        part_of = np.searchsorted(ends[:-1], offsets[window.starts], side="right")
        numbers, first_tokens = (each.tolist() for each in np.unique(part_of, return_index=True))
        edges = [1 + token for token in (*first_tokens, len(part_of))]  # After the start token.
        written, spans = {}, {}
        for at, first in enumerate(numbers):
            for after, last in enumerate(numbers[at : at + _MAX_PARTS], at + 1):
                if len(words := text[places[first][0] : places[last][1]]) <= MAX_CHARACTERS:
                    span = edges[at], edges[after]
                    written[span], spans[span] = words, " ".join(plain[first : last + 1])
        for (start, end), logits in zip(spans, head.span_logits(window.states, spans), strict=True):
            yield written[start, end], window.states[start:end], head.by_output(logits)
