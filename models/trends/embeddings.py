"""The cached vectors of a post: one for all its words, and one for each frame that was kept."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.text.embedder import embedder_of
from models.text.encoder import Floats
from streams.events import Medium, Post

# Posts above this cosine similarity to their centroid say or show the same thing. Any two picture
# embeddings are fairly similar, so their threshold is higher.
SAME_TOPIC: dict[Medium, float] = {"text": 0.62, "media": 0.88}


class Space(NamedTuple):
    """An embedding space. Vectors from different spaces are never compared."""

    medium: Medium
    embedder: str
    width: int


class Embedding(NamedTuple):
    space: Space
    vector: bytes
    media: int | None = None
    at_s: float | None = None


def embeddings(post: Post, medium: Medium) -> list[Embedding]:
    if medium == "text":
        space = Space(medium, embedder_of(post), len(post.embedding) // 2)
        return [Embedding(space, post.embedding)] if post.embedding else []
    return [
        Embedding(Space(medium, media.models.get("frames", ""), len(vector) // 2), vector, index, frame.at_s)
        for index, media in enumerate(post.media)
        for frame in media.frames
        if (vector := frame.embedding)
    ]


def vectors_in(space: Space, posts: Sequence[Post]) -> tuple[list[Post], Floats]:
    """The posts' vectors of one space, and the post of each."""
    if space.medium == "text":  # Making an `Embedding` for each post would halve a sweep's speed.
        size = 2 * space.width
        owners = [
            post for post in posts if len(post.embedding) == size and embedder_of(post) == space.embedder
        ]
        return owners, matrix([post.embedding for post in owners], space.width)
    found = [(p, each) for p in posts if p.media for each in embeddings(p, "media") if each.space == space]
    return [post for post, _ in found], matrix([each.vector for _, each in found], space.width)


def matrix(vectors: Sequence[bytes], width: int) -> Floats:
    """Convert finite float16 vectors to float32. Shifting their bits is four times as fast as `astype`."""
    bits = np.frombuffer(b"".join(vectors), np.int16).reshape(-1, width).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000  # Clear the bits that sign extension set.
    floats = bits.view(np.float32)
    floats *= 2.0 ** (127 - 15)  # The difference between the two formats' exponent biases.
    return floats


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9), np.float32)
