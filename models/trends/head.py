"""A trend head: a small MLP over cached embeddings that detects a label taught from a few examples."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import safetensors.numpy

from models.heads.head import probability
from models.policy import Policy
from models.text.encoder import Floats
from models.trends.embeddings import Embedding, Space, embeddings, matrix, vectors_in
from streams.events import Evidence, Justification, Post, Ruling, ScoredLabel

MATCH = 0.85  # The logit of 0.7. Training balances the classes, but a wrong label costs more than a miss.
NEAREST = 3
MAX_QUOTE = 500


class Network(NamedTuple):
    """An MLP with one hidden layer. The field names are those of its stored tensors.

    Its output is arbitrary far from its training data, so a vector matches only if its cosine similarity
    to the examples' `centre` is at least `reach`.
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
    """It holds no text, because evidence is copied into other posts' decisions, which a delete would miss."""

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
    embedding: Embedding  # The post's embedding that scored highest.


class TrendHead(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    name: str
    label: str
    status: Literal["trial", "promoted", "retired"]
    revision: int  # Rises with each change, and orders its claims.
    space: Space
    quality: HeadQuality
    weights: bytes

    @cached_property
    def network(self) -> Network:
        return Network(**safetensors.numpy.load(self.weights))

    def match(self, posts: Sequence[Post]) -> tuple[list[Match], list[Post]]:
        """The matches, and the posts that are refused because their vectors are from another embedder."""
        owners, vectors = vectors_in(self.space, posts)
        hits = np.flatnonzero(self.network.logits(vectors) >= MATCH)
        matches = [self._best(post) for post in {id(owners[at]): owners[at] for at in hits}.values()]
        scored, medium = set(map(id, owners)), self.space.medium
        unscored = (post for post in posts if id(post) not in scored and (post.media or medium == "text"))
        return matches, [post for post in unscored if embeddings(post, medium)]

    def _best(self, post: Post) -> Match:
        own = [each for each in embeddings(post, self.space.medium) if each.space == self.space]
        logits = self.network.logits(matrix([each.vector for each in own], self.space.width))
        return Match(post, round(probability(float(logits.max())), 3), own[logits.argmax()])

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
        similarity = {e.uri: float((matrix(e.vectors, self.space.width) @ vector).max()) for e in examples}
        return [
            Evidence(kind="trend", text=f"Similarity {similarity[uri]:.2f} to the example {uri}")
            for uri in sorted(similarity, key=lambda uri: (-similarity[uri], uri))[:NEAREST]
        ]


def _matched_part(match: Match) -> list[Evidence]:
    post, _, (_, _, index, at_s) = match
    if index is None:
        return [msgspec.structs.replace(each, text=each.text[:MAX_QUOTE]) for each in post.passages()[:1]]
    caption = post.media[index].caption or "The picture that matched."
    return [Evidence(kind="frame", text=caption[:MAX_QUOTE], media=index, at_s=at_s)]
