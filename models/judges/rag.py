"""RAG: a second look at a doubtful post, with its nearest precedents and room to reason."""

from collections.abc import Sequence
from dataclasses import replace

from models.judges.chunks import Chunk, excerpt, quoted
from models.judges.lite import Lite
from models.judges.precedents import Neighbour, Precedent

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


def augment(lite: Lite, cases: Sequence[tuple[Chunk, Sequence[Neighbour]]]) -> list[Chunk]:
    """Add to each chunk its precedents, and one sentence of the model's reasoning about them."""
    chunks = [
        replace(chunk, before=cite([neighbour.precedent for neighbour in neighbours], lite.labels))
        for chunk, neighbours in cases
    ]
    question = "In one sentence: what does this post do, and is it like those earlier posts?"
    answers = lite.model.generate([lite.prompt(chunk, question) for chunk in chunks], REASONING_TOKENS)
    # The model may repeat the post, so its reasoning is quoted as the post is.
    return [
        replace(chunk, after=f"Your notes: {quoted(reasoning)}\n") if reasoning else chunk
        for chunk, reasoning in zip(chunks, answers, strict=True)
    ]
