"""ModerationBench's few-shot judging: ten precedents for each label and ten safe ones, over several calls."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal, TypeVar

from models.judges.chunks import Chunk, Labels
from models.judges.lite import Lite
from models.judges.precedents import HARMLESS, Precedent, Precedents
from models.judges.rag import cite
from streams.events import Post

T = TypeVar("T")
Strategy = Literal["random", "prototypical", "contextual"]

PER_LABEL = 10
PER_CALL = 22


class FewShotReader:
    """Asks Lite several times, each time with some of the examples, and averages the answers."""

    def __init__(self, lite: Lite, precedents: Precedents, strategy: Strategy) -> None:
        self.labels = lite.labels
        self._lite, self._precedents, self._strategy = lite, precedents, strategy

    def score(self, chunks: Sequence[Chunk]) -> list[float | None]:
        return [fmean(answers) if answers else None for answers in self._ask(self._lite.score, chunks)]

    def classify(self, chunks: Sequence[Chunk]) -> list[Labels | None]:
        return [_average(answers) if answers else None for answers in self._ask(self._lite.classify, chunks)]

    def _ask(
        self, ask: Callable[[Sequence[Chunk]], list[T | None]], chunks: Sequence[Chunk]
    ) -> list[list[T]]:
        """The answers to each chunk's calls, or none of them unless most were answered."""
        calls = list(map(self._calls, chunks, self._examples([chunk.item.post for chunk in chunks])))
        answers = iter(ask([call for own in calls for call in own]))
        given = [[answer for _ in own if (answer := next(answers)) is not None] for own in calls]
        return [some if 2 * len(some) > len(own) else [] for some, own in zip(given, calls, strict=True)]

    def _calls(self, chunk: Chunk, examples: Sequence[Precedent]) -> list[Chunk]:
        """The examples go to the calls in turn, so that every call gets some of each label."""
        count = math.ceil(len(examples) / PER_CALL)
        texts = [cite(examples[at::count], self.labels) for at in range(count)]
        if self._strategy == "contextual":
            return [replace(chunk, before=text) for text in texts] or [chunk]
        return [replace(chunk, instructions=f"\n\n{text}") for text in texts] or [chunk]

    def _examples(self, posts: Sequence[Post]) -> list[list[Precedent]]:
        chosen: list[dict[str, Precedent]] = [{} for _ in posts]
        for label in (*self.labels, HARMLESS):
            if self._strategy == "contextual":
                nearest = self._precedents.nearest(posts, PER_LABEL, [label])
                picks = [[neighbour.precedent for neighbour in neighbours] for neighbours in nearest]
            else:
                central = self._strategy == "prototypical"
                picks = [self._precedents.fixed(post, PER_LABEL, label, central) for post in posts]
            for examples, pick in zip(chosen, picks, strict=True):
                examples.update((precedent.id, precedent) for precedent in pick)
        return [list(examples.values()) for examples in chosen]


def _average(answers: Sequence[Labels]) -> Labels:
    """The log of each label's mean probability."""
    named = sorted({label for answer in answers for label in answer})
    return {label: math.log(fmean(math.exp(a.get(label, -math.inf)) for a in answers)) for label in named}
