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
# A built-in label must beat these too, by `MARGIN`. An operator's own label may well be about one of them.
LOOKALIKES = (
    "a painting",
    "a portrait painting of a clothed person",
    "a painting of people wearing clothes",
    "a landscape painting",
    "a still life painting",
    "a pencil sketch",
    "an anime illustration",
    "an anime girl wearing clothes",
    "a cute furry character",
    "fan art of a cartoon animal",
    "a fantasy game character",
    "a video game screenshot",
    "a meme",
    "a photo of a tattoo",
    "a photo of a tattoo on an arm",
    "a photo of a hand",
    "a photo of bare feet",
    "a photo of a person jumping",
    "a photo of red fruit",
    "a photo of a toy",
)
MARGIN = 0.01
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
        self._built_in = ~np.isin(self._labels, [*added_labels(policy)])
        groups = [*described.values(), HARMLESS, LOOKALIKES]
        self._starts = np.cumsum([0, *map(len, groups[:-1])])
        self._prompts = embedder.embed_texts([text for texts in groups for text in texts])

    def scores(self, vectors: Vectors) -> Vectors:
        """Return a score from 0 to 1, with a row for each frame and a column for each label."""
        similarity = np.maximum.reduceat(vectors @ self._prompts.T, self._starts, axis=1)
        rival = np.where(
            self._built_in, similarity[:, -2:].max(axis=1)[:, None] + MARGIN, similarity[:, -2:-1]
        )
        lead = similarity[:, :-2] - np.maximum(rival, MIN_SIMILARITY)
        return np.asarray(expit(LOGIT_SCALE * lead))

    def suspects(self, vectors: Vectors) -> list[dict[str, float]]:
        """Return, for each frame, the labels that score high enough for a person to look."""
        rows = (zip(self._labels, row, strict=True) for row in self.scores(vectors).tolist())
        return [{label: round(score, 3) for label, score in row if score > SUSPECT} for row in rows]
