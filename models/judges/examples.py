"""ModerationBench's example-driven judging: ten precedents a label and ten safe, several calls, a vote."""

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
    """The examples are dealt out like cards, so that no call leans towards one label."""

    def __init__(self, lite: Lite, precedents: Precedents, strategy: Strategy) -> None:
        self.labels = lite.labels
        self._lite = lite
        self._precedents = precedents
        self._strategy = strategy

    def weigh(self, pages: Sequence[Chunk]) -> list[float | None]:
        return [fmean(votes) if votes else None for votes in self._poll(self._lite.weigh, pages)]

    def name(self, pages: Sequence[Chunk]) -> list[Labels | None]:
        return [_tally(votes) if votes else None for votes in self._poll(self._lite.name, pages)]

    def _poll(
        self, ask: Callable[[Sequence[Chunk]], list[T | None]], pages: Sequence[Chunk]
    ) -> list[list[T]]:
        """Each page's votes. It has none unless most of its calls were answered."""
        chosen = self._select([page.item.post for page in pages])
        calls = [self._deal(page, examples) for page, examples in zip(pages, chosen, strict=True)]
        answers = iter(ask([call for own in calls for call in own]))
        cast = [[vote for _ in own if (vote := next(answers)) is not None] for own in calls]
        return [votes if 2 * len(votes) > len(own) else [] for votes, own in zip(cast, calls, strict=True)]

    def _deal(self, page: Chunk, examples: Sequence[Precedent]) -> list[Chunk]:
        count = math.ceil(len(examples) / PER_CALL)
        hands = [cite(examples[at::count], self.labels) for at in range(count)]
        if self._strategy == "contextual":
            return [replace(page, before=hand) for hand in hands] or [page]
        return [replace(page, standing=f"\n\n{hand}") for hand in hands] or [page]

    def _select(self, posts: Sequence[Post]) -> list[list[Precedent]]:
        chosen: list[dict[str, Precedent]] = [{} for _ in posts]
        for label in (*self.labels, HARMLESS):
            if self._strategy == "contextual":
                nearest = self._precedents.nearest(posts, PER_LABEL, [label])
                picks = [[match.precedent for match in matches] for matches in nearest]
            else:
                central = self._strategy == "prototypical"
                picks = [self._precedents.fixed(post, PER_LABEL, label, central) for post in posts]
            for examples, pick in zip(chosen, picks, strict=True):
                examples.update((precedent.id, precedent) for precedent in pick)
        return [list(examples.values()) for examples in chosen]


def _tally(votes: Sequence[Labels]) -> Labels:
    named = sorted({label for vote in votes for label in vote})
    return {label: math.log(fmean(math.exp(vote.get(label, -math.inf)) for vote in votes)) for label in named}
