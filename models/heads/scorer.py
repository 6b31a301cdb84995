"""The classifier's scores: the multilingual head's, averaged with the English head's on suspect English."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from models.heads.adapter import Score, max_scores
from models.heads.excerpts import Excerpt, excerpts
from models.heads.features import ScoredWindow, frame_segments, text_segment
from models.heads.head import Head, checked, logsumexp
from models.text.encoder import Floats, Window, load_encoder
from models.text.normalise import normalise
from models.text.sentences import MAX_CHARACTERS
from streams.events import Frame, Media

ENGLISH = "english"  # The multilingual head's last output, which says whether the text is English.
_ENGLISH_WEIGHT = 0.5
_MIN_ENSEMBLE_LOGIT = -2.0  # Below this the English head seldom changes a verdict, and it doubles the cost.
# An excerpt is read again by itself only within these limits.
_MIN_EXCERPT_LOGIT = -2.0  # In its context.
_MIN_TOKENS = 3
_MAX_SHARE = 0.85  # Of the text's tokens.
_EXCERPT_MARGIN = 0.7  # In log-odds. Some harmless sentences seem abusive when they are read alone.


class Scores(NamedTuple):
    """Each label's score for one text."""

    by_label: dict[str, Score]
    deciding: dict[str, Excerpt]  # For each label whose score is that of an excerpt, read by itself.
    # `Scorer.quote` needs these three.
    excerpts: list[Excerpt]
    windows: list[ScoredWindow]
    languages: set[str]

    def in_context(self, label: str) -> Score:
        """The label's score if no excerpt is read by itself."""
        if label not in self.deciding:
            return self.by_label[label]
        whole = max(each.scores[label].logit for each in self.windows)
        return Score(max(whole, self.deciding[label].scores[label].logit - _EXCERPT_MARGIN))


class Scorer:
    def __init__(self, heads: Mapping[str, Head]) -> None:
        self.head = checked("multilingual", heads["multilingual"])
        self._english = checked("english", heads["english"])
        self.name = f"{self.head.name}, {self._english.name}"
        self._encoder = load_encoder(self.head.meta.encoder)
        self._english.meta.encoder.download()  # It is loaded by the first text that needs it.

    def score(self, texts: Sequence[str], languages: Sequence[set[str]]) -> list[Scores]:
        """`languages` holds, for each text, those that its post declares.

        Filler would dilute a text's score, so its most suspect sentences are also read by themselves.
        """
        found = [
            Scores(
                self._adapted(windows, own),
                {},
                excerpts(self.head, text, [each.window for each in windows]),
                windows,
                own,
            )
            for text, windows, own in zip(texts, self.score_windows(texts), languages, strict=True)
        ]
        suspects = [(scores, excerpt) for scores in found for excerpt in _suspect_excerpts(scores)]
        alone = self.score_windows([excerpt.text for _, excerpt in suspects])
        for (scores, excerpt), windows in zip(suspects, alone, strict=True):
            adapted = self._adapted(windows, scores.languages)
            for label in _dilutable_labels(scores):
                score = adapted[label]._replace(logit=adapted[label].logit - _EXCERPT_MARGIN)
                if score.logit > scores.by_label[label].logit:
                    scores.by_label[label], scores.deciding[label] = score, excerpt
        return found

    def _adapted(self, windows: Sequence[ScoredWindow], languages: set[str]) -> dict[str, Score]:
        return max_scores(self.head.adapt(text_segment(*each), languages) for each in windows)

    def score_frames(self, media: Media) -> list[tuple[Frame, dict[str, Score]]]:
        """Only adapters score frames, so this is empty without one for this kind of media."""
        segments = frame_segments(media)
        return [(frame, scores) for frame, each in segments if (scores := self.head.adapt(each, set()))]

    def score_windows(self, texts: Sequence[str], *, ensemble: bool = True) -> list[list[ScoredWindow]]:
        """The windows of each text, with their scores before any adapter."""
        encoded = self._encoder.encode(texts)
        outputs = [_logits(self.head, windows) for windows in encoded]
        logits = [own[:, :-1] for own in outputs]
        shared = len(self._english.meta.outputs)  # It scores only the first labels, and not spam or scams.
        peaks = [own[:, :shared].max(axis=0) for own in logits]
        suspect = [
            i
            for i, own in enumerate(outputs)
            if ensemble and own[:, -1].min() > 0 and logsumexp(peaks[i]) > _MIN_ENSEMBLE_LOGIT
        ]
        again = (
            load_encoder(self._english.meta.encoder).encode([texts[i] for i in suspect]) if suspect else []
        )
        for i, windows in zip(suspect, again, strict=True):
            logits[i][:, :shared] += _ENGLISH_WEIGHT * (
                _logits(self._english, windows).max(axis=0) - peaks[i]
            )
        labels = self.head.meta.outputs[:-1]
        return [
            [
                ScoredWindow(window, dict(zip(labels, map(Score, row), strict=True)))
                for window, row in zip(windows, own.tolist(), strict=True)
            ]
            for windows, own in zip(encoded, logits, strict=True)
        ]

    def quote(self, text: str, scores: Scores, label: str) -> tuple[str, Floats]:
        """The words of `text` that decided the label's score, as they were written, and their states."""

        def logit(excerpt: Excerpt) -> float:
            segment = text_segment(Window(normalise(excerpt.text), [], excerpt.states), excerpt.scores)
            return self.head.adapt(segment, scores.languages).get(label, Score(-math.inf)).logit

        single = (each for each in scores.excerpts if each.sentences == 1)
        best = scores.deciding.get(label) or max(single, key=logit, default=None)
        if best:
            return best.text, best.states
        return text.strip()[:MAX_CHARACTERS], scores.windows[0].window.states


def _dilutable_labels(scores: Scores) -> list[str]:
    """Spam is a trait of the whole post. And where an adapter was taught about such posts, it decides."""
    return [label for label, score in scores.by_label.items() if label != "spam" and not score.adapter]


def _suspect_excerpts(scores: Scores) -> list[Excerpt]:
    """Each label's highest excerpt, if that is suspect and much of the text is left out of it."""
    tokens = sum(len(each.window.starts) for each in scores.windows)
    short = [each for each in scores.excerpts if _MIN_TOKENS <= len(each.states) <= _MAX_SHARE * tokens]
    found = {}
    for label in _dilutable_labels(scores) if short else ():
        best = max(short, key=lambda each: each.scores[label].logit)
        if best.scores[label].logit > max(_MIN_EXCERPT_LOGIT, scores.by_label[label].logit):
            found[best.text] = best
    return list(found.values())


def _logits(head: Head, windows: list[Window]) -> Floats:
    return np.array([head.logits(window.states) for window in windows])
