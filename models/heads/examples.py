"""Finds labels that no head scores, from the examples and counterexamples that the policy gives for them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from models.policy import Examples
from models.text.embedder import embed
from models.text.encoder import MPNET, Floats
from models.text.sentences import MAX_CHARACTERS, sentences
from streams.events import Evidence

MIN_EXAMPLES = 5  # And as many counterexamples. With three, the definition alone did as well.
# These two were chosen with `python -m benchmarks.examples`. A match only asks for review.
MIN_SCORE = 0.45
_PENALTY = 0.5


def are_enough(given: Examples) -> bool:
    return min(len({*given.examples}), len({*given.counterexamples})) >= MIN_EXAMPLES


class ExampleMatcher:
    """Ridge regression on sentence embeddings, towards 1 for examples and 0 for counterexamples.

    It has no intercept, so text that is like neither scores about 0. The embeddings are from the
    actor's encoder, which tells a breach from talk about it better than the filter's smaller one does.
    """

    def __init__(self, labels: Mapping[str, Examples]) -> None:
        self._weights = {name: _fit(given) for name, given in labels.items()}

    def search(self, passages: Sequence[Evidence]) -> Iterator[tuple[str, float, Evidence]]:
        """Each matching label, with its highest score and the passage or sentence that has it."""
        if not (self._weights and passages):
            return
        # Sentences are scored as well as whole passages, so that filler cannot dilute a breach.
        parts = [replace(each, text=text) for each in passages for text in (*sentences(each.text), each.text)]
        vectors = embed([part.text for part in parts], MPNET)
        for name, weights in self._weights.items():
            scores = vectors @ weights
            if scores.max() >= MIN_SCORE:
                best = parts[scores.argmax()]
                yield name, min(1.0, float(scores.max())), replace(best, text=best.text[:MAX_CHARACTERS])


def _fit(given: Examples) -> Floats:
    vectors = embed([*given.examples, *given.counterexamples], MPNET)
    return fit_ridge(vectors, np.arange(len(vectors)) < len(given.examples))


def fit_ridge(vectors: Floats, targets: ArrayLike) -> Floats:
    gram = vectors @ vectors.T + _PENALTY * np.eye(len(vectors))
    return np.asarray(vectors.T @ np.linalg.solve(gram, np.asarray(targets, float)))
