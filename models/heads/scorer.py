"""Scores texts for each label with two encoders that fail in different places."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.heads.adapter import Score, highest
from models.heads.head import Head, checked, either
from models.text.encoder import Floats, Window, encoder
from models.text.normalise import normalise
from models.text.sentences import sentences

ENGLISH = "english"  # The multilingual head's last output: whether the English head can read the text.
_ENGLISH_SHARE = 0.5
_SECOND_OPINION = -1.2  # Under these log-odds it would seldom change the verdict, and it doubles the cost.


class Reading(NamedTuple):
    """One window as the multilingual encoder read it, with its scores before any lesson."""

    window: Window
    states: Floats
    scores: dict[str, Score]


@dataclass(frozen=True)
class Scores:
    """Each label's score for one text, and the windows that it came from."""

    by_label: dict[str, Score]
    readings: list[Reading]
    languages: set[str]


class Scorer:
    def __init__(self, heads: Mapping[str, Head]) -> None:
        self.head = checked("multilingual", heads["multilingual"])
        self._english = checked("english", heads["english"])
        self.name = f"{self.head.name}, {self._english.name}"
        self._read = encoder(self.head.card.base).read
        self._english.card.base.download()  # It loads with the first text that needs it.

    def score(self, texts: Sequence[str], languages: Sequence[set[str]]) -> list[Scores]:
        """Beside each text are the languages that its post declares."""
        return [
            Scores(
                highest(self.head.read(each.states, each.window.text, each.scores, declared) for each in own),
                own,
                declared,
            )
            for own, declared in zip(self.read(texts), languages, strict=True)
        ]

    def read(self, texts: Sequence[str], *, second_opinion: bool = True) -> list[list[Reading]]:
        plain = [normalise(text) for text in texts]
        read = self._read(plain)
        outputs = [_each(self.head, windows) for windows in read]
        logits = [own[:, :-1] for own in outputs]
        english = [
            i
            for i, own in enumerate(outputs)
            if second_opinion and own[:, -1].min() > 0 and either(logits[i].max(axis=0)) > _SECOND_OPINION
        ]
        opinions = encoder(self._english.card.base).read([plain[i] for i in english]) if english else []
        for i, windows in zip(english, opinions, strict=True):
            logits[i] += _ENGLISH_SHARE * (_each(self._english, windows).max(axis=0) - logits[i].max(axis=0))
        return [
            [Reading(*pair, self._english.scores(row)) for pair, row in zip(windows, own, strict=True)]
            for windows, own in zip(read, logits, strict=True)
        ]

    def quote(self, text: str, scores: Scores, label: str) -> str:
        """The sentence of `text`, as it was written, whose tokens score highest for the label."""

        def strength(states: Floats, words: str) -> float:
            own = self.head.scores(self.head.logits(states))
            return self.head.read(states, words, own, scores.languages)[label].logit

        window, states, _ = max(
            scores.readings, key=lambda reading: strength(reading.states, reading.window.text)
        )
        parts = sentences(text) or [text]
        if len(parts) == 1 or not window.starts:
            return parts[0]
        # Tokens are placed in the normalised text, where spaces may have come or gone.
        plain = normalise(text)
        letters = np.cumsum([0, *(character != " " for character in plain)])[window.starts]
        ends = np.cumsum([len(normalise(sentence).replace(" ", "")) for sentence in parts])
        owners = np.searchsorted(ends[:-1], letters, side="right")
        best = max(
            np.unique(owners), key=lambda own: strength(states[1:-1][owners == own], normalise(parts[own]))
        )
        return parts[int(best)]


def _each(head: Head, windows: list[tuple[Window, Floats]]) -> Floats:
    return np.array([head.logits(states) for _, states in windows])
