"""Decided cases, and the search for those nearest to a post."""

import math
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from heapq import nlargest
from threading import Lock
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from models.text.normalise import normalise
from streams.events import Post, digest

HARMLESS = ""  # The shelf of precedents that have no label.
AUTHORS = "authors"  # The source of self-labels.


class Precedent(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # Names its content, so that adding a post again corrects its labels.
    uri: str
    text: str
    labels: tuple[str, ...]
    embedding: bytes  # float16, unit length
    source: str = ""  # Whose label it is, if not ours. It then says nothing of other labels.
    posted_at: float = 0
    expires_at: float = math.inf

    @classmethod
    def of(cls, post: Post, labels: Iterable[str]) -> "Precedent":
        text = post.words()
        return cls(
            id=_id(text), uri=post.uri, text=text, labels=tuple(sorted(set(labels))), embedding=post.embedding
        )


class Neighbour(NamedTuple):
    similarity: float
    precedent: Precedent


class _LabelIndex:
    """The precedents of one label. Each has an index, as faiss on a GPU can neither filter nor remove."""

    def __init__(self, precedents: Iterable[Precedent]) -> None:
        self.precedents = list(precedents)

    @cached_property
    def index(self) -> Any:
        import faiss

        # By default faiss scans once for each query until a batch is huge, at six times the cost.
        faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 1024)
        vectors = _vectors([precedent.embedding for precedent in self.precedents])
        index = faiss.IndexFlatIP(vectors.shape[1])
        index.add(vectors)
        if not faiss.get_num_gpus():
            return index
        # By default each label's index would set aside up to 1.5 GiB that the engine counts on.
        resources = faiss.StandardGpuResources()
        resources.noTempMemory()
        return faiss.index_cpu_to_gpu_multiple_py([resources], index)

    @cached_property
    def shuffled(self) -> list[Precedent]:
        """Ids are hashes, so this order is random, and the same in every replica."""
        return sorted(self.precedents, key=lambda precedent: precedent.id)

    @cached_property
    def central(self) -> list[Precedent]:
        vectors = _vectors([precedent.embedding for precedent in self.shuffled])
        return [self.shuffled[at] for at in np.argsort(-(vectors @ vectors.mean(0)), kind="stable")]

    def search(self, queries: NDArray[np.float32], count: int) -> list[list[Neighbour]]:
        similarities, places = self.index.search(queries, min(count, len(self.precedents)))
        return [
            [
                Neighbour(similarity, self.precedents[at])
                for similarity, at in zip(*row, strict=True)
                if at >= 0
            ]
            for row in zip(similarities.tolist(), places.tolist(), strict=True)
        ]


class Precedents:
    """A post is never its own precedent. With `strict`, neither is another post of the same words."""

    def __init__(self, strict: bool = False) -> None:
        self._strict = strict
        self._by_id: dict[str, Precedent] = {}
        # By label and embedding size: those of another embedder cannot be compared.
        self._members: dict[tuple[str, int], dict[str, Precedent]] = {}
        self._shelves: dict[tuple[str, int], _LabelIndex] = {}
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self._by_id)

    def put(self, precedent: Precedent) -> None:
        self.remove(precedent.id)
        with self._lock:
            self._by_id[precedent.id] = precedent
            for key in _keys(precedent):
                self._members.setdefault(key, {})[precedent.id] = precedent
                self._shelves.pop(key, None)

    def remove(self, id: str) -> None:
        with self._lock:
            if precedent := self._by_id.pop(id, None):
                for key in _keys(precedent):
                    del self._members[key][id]
                    self._shelves.pop(key, None)

    def nearest(self, posts: Sequence[Post], count: int, labels: Sequence[str]) -> list[list[Neighbour]]:
        """For each post, the nearest precedents that have one of these labels, nearest first."""
        found: list[dict[str, Neighbour]] = [{} for _ in posts]
        for size in {len(post.embedding) for post in posts} - {0}:
            rows = [row for row, post in enumerate(posts) if len(post.embedding) == size]
            queries = _vectors([posts[row].embedding for row in rows])
            for shelf in filter(None, (self._shelf(label, size) for label in labels)):
                # Two to spare, for the post itself and its twin.
                for row, matches in zip(rows, shelf.search(queries, count + 2), strict=True):
                    found[row].update((match.precedent.id, match) for match in matches)
        nearest = []
        for post, by_id in zip(posts, found, strict=True):
            twin = self._twin(post)
            others = (match for match in by_id.values() if _counts(match.precedent, post, twin))
            nearest.append(nlargest(count, others, key=lambda match: match.similarity))
        return nearest

    def fixed(self, post: Post, count: int, label: str, central: bool) -> list[Precedent]:
        """A label's most typical precedents, or random ones. They are the same for nearly every post."""
        shelf = self._shelf(label, len(post.embedding))
        ranked = [] if not shelf else shelf.central if central else shelf.shuffled
        twin = self._twin(post)
        return [precedent for precedent in ranked[: count + 2] if _counts(precedent, post, twin)][:count]

    def _twin(self, post: Post) -> str | None:
        return _id(post.words()) if self._strict else None

    def _shelf(self, label: str, size: int) -> _LabelIndex | None:
        key = (label, size)
        with self._lock:
            if key not in self._shelves and self._members.get(key):
                self._shelves[key] = _LabelIndex(self._members[key].values())
            return self._shelves.get(key)


def _counts(precedent: Precedent, post: Post, twin: str | None) -> bool:
    same = precedent.uri == post.uri or (twin and _id(precedent.text) == twin)
    return not same and precedent.expires_at > time.time()


def _keys(precedent: Precedent) -> list[tuple[str, int]]:
    return [(label, len(precedent.embedding)) for label in precedent.labels or (HARMLESS,)]


def _id(text: str) -> str:
    return digest(normalise(text))[:16]


def _vectors(embeddings: Sequence[bytes]) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(embeddings), np.float16).reshape(len(embeddings), -1).astype(np.float32)
