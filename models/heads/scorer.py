"""The classifier's scores: the multilingual head's, averaged with the English head's on suspect English."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from models.heads.adapter import Score
from models.heads.excerpts import Excerpt, dilutable_labels, excerpts, most_suspect
from models.heads.features import ScoredWindow, frame_segments, text_segment
from models.heads.head import Head, checked, logsumexp
from models.text.embedder import embed
from models.text.encoder import Floats, Window, load_encoder
from models.text.normalise import normalise
from models.text.sentences import MAX_CHARACTERS
from streams.events import Frame, Media

ENGLISH = "english"  # The multilingual head's last output, which says whether the text is English.
_ENGLISH_WEIGHT = 0.5
_MIN_ENSEMBLE_LOGIT = -1.6  # Below this the English head seldom changes a verdict, and it doubles the cost.
_MIN_EXCERPT_LOGIT = -1.0  # An excerpt that scores lower in its context is not read alone.
_SURE_LOGIT = 1.5  # A label that the whole text scores this high needs no excerpt.
_MIN_ALONE_LOGIT = -1.5  # One that scores lower alone changes no verdict.
_CONTEXT_MARGIN = 0.7  # In log-odds. Among a text's sentences, some score high by chance.


class Scores(NamedTuple):
    """Each label's score for one text."""

    by_label: dict[str, Score]
    deciding: dict[str, Excerpt]  # For each label whose score is that of an excerpt, read by itself.
    whole: dict[str, Score]  # Of the text in one piece.
    # `Scorer.quote` needs these three.
    excerpts: list[Excerpt]
    windows: list[ScoredWindow]
    languages: set[str]

    def in_context(self, label: str) -> Score:
        """The label's score if no excerpt is read by itself."""
        whole = self.whole[label]
        # An adapter was taught on whole posts, so an excerpt can raise a suspicion but not overrule it.
        if label not in self.deciding or whole.adapter:
            return whole
        return Score(max(whole.logit, self.deciding[label].scores[label].logit - _CONTEXT_MARGIN))


class Scorer:
    def __init__(self, heads: Mapping[str, Head]) -> None:
        self.head = checked("multilingual", heads["multilingual"])
        self._english = checked("english", heads["english"])
        self.name = f"{self.head.name}, {self._english.name}"
        self._encoder = load_encoder(self.head.meta.encoder)
        self._english.meta.encoder.download()  # It is loaded by the first text that needs it.

    def score(self, texts: Sequence[str], languages: Sequence[set[str]]) -> list[Scores]:
        """`languages` holds, for each text, those that its post declares.

        Filler would dilute a text's score, so its most suspect excerpt is also read by itself.
        """
        found = []
        for text, windows, own in zip(texts, self.score_windows(texts), languages, strict=True):
            whole = self.head.adapt_windows(windows, own)
            found.append(Scores(dict(whole), {}, whole, excerpts(self.head, text, windows), windows, own))
        suspects = [
            (text, scores, excerpt)
            for text, scores in zip(texts, found, strict=True)
            if (excerpt := _suspect_excerpt(scores))
        ]
        alone = self.score_windows([excerpt.text for _, _, excerpt in suspects])
        for (text, scores, excerpt), windows in zip(suspects, alone, strict=True):
            adapted = self.head.adapt_windows(windows, scores.languages)
            labels = [each for each in dilutable_labels(windows) if adapted[each].logit > _MIN_ALONE_LOGIT]
            margin = _margin(excerpt.text, text) if labels else 0
            for label in labels:
                score = adapted[label]._replace(logit=adapted[label].logit - margin)
                if score.logit > scores.by_label[label].logit:
                    scores.by_label[label], scores.deciding[label] = score, excerpt
        return found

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
            if ensemble and logsumexp(peaks[i]) > _MIN_ENSEMBLE_LOGIT and _is_english(texts[i], own[:, -1])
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

        single = (each for each in scores.excerpts if each.is_sentence)
        best = scores.deciding.get(label) or max(single, key=logit, default=None)
        if best:
            return best.text, best.states
        return text.strip()[:MAX_CHARACTERS], scores.windows[0].window.states


def _is_english(text: str, logits: Floats) -> bool:
    """The head goes by meaning, so it can take a familiar threat in Korean for English. Letters cannot."""
    letters = [each.isascii() for each in normalise(text) if each.isalpha()]
    return bool(logits.min() > 0) and 2 * sum(letters) >= len(letters)


def _suspect_excerpt(scores: Scores) -> Excerpt | None:
    unsure = [each for each in dilutable_labels(scores.windows) if scores.whole[each].logit < _SURE_LOGIT]
    return most_suspect(scores.excerpts, scores.windows, unsure, _MIN_EXCERPT_LOGIT)


def _margin(excerpt: str, text: str) -> float:
    """The log-odds that an excerpt loses. Text on the same subject may excuse it, but filler is unrelated."""
    own, rest = embed([excerpt, text.replace(excerpt, " ")[: 2 * MAX_CHARACTERS]])
    return float(np.clip(6 * own @ rest - 0.5, 0, 1.5))


def _logits(head: Head, windows: list[Window]) -> Floats:
    return np.array([head.logits(window) for window in windows])
