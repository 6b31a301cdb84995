"""Looks for labels that no head learned, by how near a text's meaning is to their definition."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from models.policy import LabelPolicy
from models.text.embedder import embed
from models.text.sentences import sentences
from streams.events import Evidence

ALIKE = 0.45  # A cosine, not a probability: enough to ask for review, never to label.


class DefinitionMatcher:
    def __init__(self, labels: Mapping[str, LabelPolicy]) -> None:
        self._targets = {
            name: embed([name.replace("-", " "), label.definition, *label.rules.values()])
            for name, label in labels.items()
        }

    def search(self, passages: Sequence[Evidence]) -> Iterator[tuple[str, float, Evidence]]:
        """Each label that some sentence is like, how much, and that sentence."""
        if not self._targets:
            return
        parts = [replace(passage, text=part) for passage in passages for part in sentences(passage.text)]
        vectors = embed([part.text for part in parts])
        for name, targets in self._targets.items():
            likeness = (vectors @ targets.T).max(axis=1)
            if likeness.max(initial=0) >= ALIKE:
                yield name, min(1.0, float(likeness.max())), parts[likeness.argmax()]
