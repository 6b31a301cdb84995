"""Finds labels that no head scores, by the similarity of a sentence's embedding to their definitions'."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from models.policy import LabelPolicy
from models.text.embedder import embed
from models.text.sentences import sentences
from streams.events import Evidence

MIN_SIMILARITY = 0.45  # A cosine is not a calibrated probability, so a match only asks for review.


class DefinitionMatcher:
    def __init__(self, labels: Mapping[str, LabelPolicy]) -> None:
        self._targets = {
            name: embed([name.replace("-", " "), label.definition, *label.rules.values()])
            for name, label in labels.items()
        }

    def search(self, passages: Sequence[Evidence]) -> Iterator[tuple[str, float, Evidence]]:
        """Each matching label, with its highest similarity and the sentence that has it."""
        if not self._targets:
            return
        parts = [replace(passage, text=part) for passage in passages for part in sentences(passage.text)]
        vectors = embed([part.text for part in parts])
        for name, targets in self._targets.items():
            similarity = (vectors @ targets.T).max(axis=1)
            if similarity.max(initial=0) >= MIN_SIMILARITY:
                yield name, min(1.0, float(similarity.max())), parts[similarity.argmax()]
