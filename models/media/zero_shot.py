"""Zero-shot screening: how much a frame looks like what each label describes."""

import numpy as np

from models.media.embedder import FrameEmbedder, Vectors
from models.policy import Policy, load_policy

SUSPECT = 0.5

# A label must fit a frame better than these do. They are the harmless pictures nearest to harmful ones.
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
LEAST_LIKENESS = 0.11  # A cosine. Harmless photos seldom reach it, and true matches seldom fall below.
SHARPNESS = 100  # About the model's own scale of logits.


def descriptions(policy: Policy) -> dict[str, tuple[str, ...]]:
    """Built-in labels without `looks_like` are about words. An operator's own may be about anything."""
    built_in = load_policy().labels
    return {
        name: label.looks_like or (f"a photo of {name.replace('-', ' ')}", label.definition)
        for name, label in policy.labels.items()
        if label.looks_like or name not in built_in
    }


class ZeroShotClassifier:
    def __init__(self, embedder: FrameEmbedder, policy: Policy) -> None:
        described = descriptions(policy)
        self._labels = list(described)
        self._starts = np.cumsum([0, *map(len, described.values())])
        self._prompts = embedder.embed_texts(
            [*(text for texts in described.values() for text in texts), *HARMLESS]
        )

    def scores(self, vectors: Vectors) -> list[dict[str, float]]:
        """From 0 to 1 for each frame and label. Over SUSPECT, a person should look."""
        likeness = np.maximum.reduceat(vectors @ self._prompts.T, self._starts, axis=1)
        lead = likeness[:, :-1] - np.maximum(likeness[:, -1:], LEAST_LIKENESS)
        return [
            dict(zip(self._labels, row, strict=True))
            for row in (1 / (1 + np.exp(-SHARPNESS * lead))).tolist()
        ]

    def suspects(self, vectors: Vectors) -> list[dict[str, float]]:
        return [
            {label: round(s, 3) for label, s in row.items() if s > SUSPECT} for row in self.scores(vectors)
        ]
