"""A taught label: a small MLP over cached embeddings, and the examples that it learned from."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import safetensors.numpy

from models.policy import Policy
from models.trends.embeddings import Embedding, Floats, Space, embeddings, matrix, vectors_in
from streams.events import Evidence, Justification, Post, Ruling, ScoredLabel

MATCH = 0.85  # The logit of 0.7. Training weighs both sides alike, but a wrong label costs more.
NEAREST = 3
MAX_QUOTE = 500


class Network(NamedTuple):
    """One hidden layer.

    A network says anything of what is unlike all that it saw, so it is heeded only within its
    `reach`, a cosine to the examples' `centre`.
    """

    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats
    centre: Floats
    reach: Floats

    def logits(self, vectors: Floats) -> Floats:
        logits = np.maximum(vectors @ self.hidden + self.hidden_bias, 0) @ self.output + self.output_bias
        return np.where(vectors @ self.centre >= self.reach, logits, -np.inf)

    def save(self) -> bytes:
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in self._asdict().items()})


class TrendExample(msgspec.Struct, frozen=True):
    """It has no words: evidence is copied to other posts' decisions, where no delete could reach them."""

    uri: str
    vectors: tuple[bytes, ...]


class HeadQuality(msgspec.Struct, frozen=True, kw_only=True):
    """Precision and recall are cross-validated, among these examples and negatives."""

    examples: int
    negatives: int
    precision: float
    recall: float


class Match(NamedTuple):
    post: Post
    score: float
    embedding: Embedding  # Of the post's, the one that scored highest.


class TrendHead(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    name: str
    label: str
    status: Literal["trial", "promoted", "retired"]
    revision: int  # Rises with each change, and is the `attempt` of its claims.
    space: Space
    quality: HeadQuality
    weights: bytes

    @cached_property
    def network(self) -> Network:
        return Network(**safetensors.numpy.load(self.weights))

    def match(self, posts: Sequence[Post]) -> tuple[list[Match], list[Post]]:
        """The matches, and the posts that are refused because another embedder read them."""
        owners, vectors = vectors_in(self.space, posts)
        hits = np.flatnonzero(self.network.logits(vectors) >= MATCH)
        matches = [self._best(post) for post in {id(owners[at]): owners[at] for at in hits}.values()]
        read, medium = set(map(id, owners)), self.space.medium
        unread = (post for post in posts if id(post) not in read and (post.media or medium == "text"))
        return matches, [post for post in unread if embeddings(post, medium)]

    def _best(self, post: Post) -> Match:
        own = [each for each in embeddings(post, self.space.medium) if each.space == self.space]
        logits = self.network.logits(matrix([each.vector for each in own], self.space.width))
        return Match(post, round(float(1 / (1 + np.exp(-logits.max()))), 3), own[logits.argmax()])

    def ruling(self, match: Match, examples: Sequence[TrendExample], policy: Policy) -> Ruling:
        promoted = self.status == "promoted"
        subject = "Its words resemble" if self.space.medium == "text" else "A picture in it resembles"
        trial = "" if promoted else " That is still on trial, so a person should look."
        why = Justification(
            summary=f"{subject} the {self.quality.examples} examples taught as {self.label}.{trial}",
            rules=tuple(rule.id for rule in policy.rules_of(self.label)[:1]),
            evidence=(*_matched_part(match), *self._nearest(match, examples)),
        )
        return Ruling(
            verdict="violation" if promoted else "review",
            cause=None if promoted else "unsure",
            stage="trend",
            score=match.score,
            labels=(ScoredLabel(val=self.label, score=match.score),),
            justification=why,
        )

    def _nearest(self, match: Match, examples: Sequence[TrendExample]) -> list[Evidence]:
        (vector,) = matrix([match.embedding.vector], self.space.width)
        likeness = {e.uri: float((matrix(e.vectors, self.space.width) @ vector).max()) for e in examples}
        return [
            Evidence(kind="trend", text=f"Similarity {likeness[uri]:.2f} to the example {uri}")
            for uri in sorted(likeness, key=lambda uri: (-likeness[uri], uri))[:NEAREST]
        ]


def _matched_part(match: Match) -> list[Evidence]:
    post, _, (_, _, index, at_s) = match
    if index is None:
        return [msgspec.structs.replace(each, text=each.text[:MAX_QUOTE]) for each in post.passages()[:1]]
    caption = post.media[index].caption or "The picture that matched."
    return [Evidence(kind="frame", text=caption[:MAX_QUOTE], media=index, at_s=at_s)]
