"""The classifier's scores: the multilingual head's, averaged with the English head's on suspect English."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from models.heads.adapter import Score, max_scores
from models.heads.features import ScoredWindow, frame_segments, text_segment
from models.heads.head import Head, checked, logsumexp
from models.text.encoder import Floats, Window, load_encoder
from models.text.normalise import normalise
from models.text.sentences import sentences
from streams.events import Frame, Media

ENGLISH = "english"  # The multilingual head's last output, which says whether the text is English.
_ENGLISH_WEIGHT = 0.5
_MIN_ENSEMBLE_LOGIT = -1.2  # Below this the English head seldom changes a verdict, and it doubles the cost.


class Scores(NamedTuple):
    """Each label's score for one text, and the inputs that `Scorer.quote` needs."""

    by_label: dict[str, Score]
    windows: list[ScoredWindow]
    languages: set[str]


class Scorer:
    def __init__(self, heads: Mapping[str, Head]) -> None:
        self.head = checked("multilingual", heads["multilingual"])
        self._english = checked("english", heads["english"])
        self.name = f"{self.head.name}, {self._english.name}"
        self._encoder = load_encoder(self.head.meta.encoder)
        self._english.meta.encoder.download()  # It is loaded by the first text that needs it.

    def score(self, texts: Sequence[str], languages: Sequence[set[str]]) -> list[Scores]:
        """`languages` holds, for each text, those that its post declares."""
        return [
            Scores(max_scores(self.head.adapt(text_segment(*each), own) for each in windows), windows, own)
            for windows, own in zip(self.score_windows(texts), languages, strict=True)
        ]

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

    def quote(self, text: str, scores: Scores, label: str) -> str:
        """The sentence of `text`, as it was written, whose tokens score highest for the label."""

        def logit(window: Window) -> float:
            segment = text_segment(window, self.head.by_output(self.head.logits(window.states)))
            return self.head.adapt(segment, scores.languages)[label].logit

        window = max((each.window for each in scores.windows), key=logit)
        parts = sentences(text) or [text]
        if len(parts) == 1 or not window.starts:
            return parts[0]
        # Token offsets are in the normalised text, whose spacing differs, so count the other characters.
        offsets = np.cumsum([0, *(character != " " for character in normalise(text))])[window.starts]
        ends = np.cumsum([len(normalise(sentence).replace(" ", "")) for sentence in parts])
        sentence_of = np.searchsorted(ends[:-1], offsets, side="right")
        candidates = {
            at: Window(normalise(parts[at]), [], window.states[1:-1][sentence_of == at])
            for at in np.unique(sentence_of).tolist()
        }
        return parts[int(max(candidates, key=lambda at: logit(candidates[at])))]


def _logits(head: Head, windows: list[Window]) -> Floats:
    return np.array([head.logits(window.states) for window in windows])
