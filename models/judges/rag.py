"""RAG: a second look at a boundary case, with its nearest precedents and room to reason."""

from collections.abc import Sequence
from dataclasses import replace

from models.judges.chunks import Chunk, excerpt, quoted
from models.judges.lite import Lite
from models.judges.precedents import HARMLESS, Neighbour, Precedent, Precedents
from streams.events import Evidence, Post

NEAREST = 3
ALIKE = 0.85  # The cosine from which a precedent is taken for much the same post.
EXAMPLE_BYTES = 400
REASONING_TOKENS = 64


def cite(precedents: Sequence[Precedent], labels: Sequence[str]) -> str:
    """Precedents as a model reads them."""
    lines = [
        f"{excerpt(precedent.text, EXAMPLE_BYTES)} was ruled "
        f"{', '.join(label for label in precedent.labels if label in labels) or 'safe'}\n"
        for precedent in precedents
    ]
    return f"Earlier posts, for comparison:\n{''.join(lines)}\n" if lines else ""


def evidence_of(matches: Sequence[Neighbour]) -> tuple[Evidence, ...]:
    """A precedent is someone else's post, so a decision names it and does not quote it."""
    return tuple(
        Evidence(kind="precedent", text=f"{precedent.id}: {', '.join(precedent.labels) or 'safe'}")
        for _, precedent in matches
    )


class Rag:
    def __init__(self, lite: Lite, precedents: Precedents) -> None:
        self._lite = lite
        self._precedents = precedents

    def retrieve(self, posts: Sequence[Post]) -> list[list[Neighbour]]:
        return self._precedents.nearest(posts, NEAREST, [*self._lite.labels, HARMLESS])

    def brief(self, cases: Sequence[tuple[Chunk, Sequence[Neighbour]]]) -> list[Chunk]:
        """Give each page its precedents, and what the model makes of them."""
        pages = [
            replace(page, before=cite([match.precedent for match in matches], self._lite.labels))
            for page, matches in cases
        ]
        question = "In one sentence: what does this post do, and is it like those earlier posts?"
        prompts = [self._lite.prompt(page, question) for page in pages]
        # The model may repeat the post, so its notes are quoted like the post.
        return [
            replace(page, after=f"Your notes: {quoted(notes)}\n") if notes else page
            for page, notes in zip(pages, self._lite.model.generate(prompts, REASONING_TOKENS), strict=True)
        ]
