"""Zero-shot screening: how much a frame looks like what each label describes."""

import numpy as np
from scipy.special import expit

from models.media.embedder import FrameEmbedder, Vectors
from models.policy import Policy, added_labels

SUSPECT = 0.5

# A label must match a frame better than these do. They are harmless, but resemble harmful pictures.
HARMLESS = (
    "a photo",
    "a photo of a person",
    "a photo of people at the beach",
    "a photo of athletes playing a sport",
    "a photo of a baby",
    "a photo of raw meat",
    "a photo of food",
    "a photo of a doctor with a patient",
    "a photo of an animal",
    "a photo of a statue",
    "a blurry photo",
    "an abstract blur of colours",
    "a blank image",
    "a cartoon",
    "a screenshot of text",
)
MIN_SIMILARITY = 0.11  # A cosine that harmless photos seldom reach, and true matches seldom miss.
LOGIT_SCALE = 100  # About the model's own.


def descriptions(policy: Policy) -> dict[str, tuple[str, ...]]:
    """Return prompts for each label, except built-in ones without `looks_like`, which concern only text."""
    added = added_labels(policy)
    return {
        name: label.looks_like or (f"a photo of {name.replace('-', ' ')}", label.definition)
        for name, label in policy.labels.items()
        if label.looks_like or name in added
    }


class ZeroShotClassifier:
    def __init__(self, embedder: FrameEmbedder, policy: Policy) -> None:
        described = descriptions(policy)
        self._labels = list(described)
        self._starts = np.cumsum([0, *map(len, described.values())])
        self._prompts = embedder.embed_texts(
            [*(text for texts in described.values() for text in texts), *HARMLESS]
        )

    def scores(self, vectors: Vectors) -> Vectors:
        """Return a score from 0 to 1, with a row for each frame and a column for each label."""
        similarity = np.maximum.reduceat(vectors @ self._prompts.T, self._starts, axis=1)
        lead = similarity[:, :-1] - np.maximum(similarity[:, -1:], MIN_SIMILARITY)
        return np.asarray(expit(LOGIT_SCALE * lead))

    def suspects(self, vectors: Vectors) -> list[dict[str, float]]:
        """Return, for each frame, the labels that score high enough for a person to look."""
        rows = (zip(self._labels, row, strict=True) for row in self.scores(vectors).tolist())
        return [{label: round(score, 3) for label, score in row if score > SUSPECT} for row in rows]
