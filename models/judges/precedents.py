"""Decided cases, and the search for those nearest to a post."""

import math
import time
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from heapq import nlargest
from threading import RLock
from typing import Any, NamedTuple

import msgspec
import numpy as np
import structlog
from numpy.typing import NDArray

from models.text.embedder import TEXT_EMBEDDER, embedder_of
from models.text.links import addresses_in, hosts_behind
from models.text.normalise import normalise
from streams.events import Evidence, Post, digest

log = structlog.get_logger()

HARMLESS = ""  # Stands for the label of precedents that have none.
OWN = "*"  # Stands for any label or none, among the precedents that our own moderators made.
AUTHORS = "authors"  # The `source` of precedents made from self-labels.
NEAREST = 3
SIMILAR = 0.85  # From this cosine similarity, a precedent counts as much the same post.


class Precedent(msgspec.Struct, frozen=True, kw_only=True):
    id: str  # A hash of its text and links, so that adding a post again corrects its labels.
    uri: str
    text: str
    labels: tuple[str, ...]
    embedding: bytes  # float16, unit length
    # The default is for precedents from the first release, which recorded no encoder. Never change it.
    encoder: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2@e8f8c211:12"
    source: str = ""  # Set if another labeler gave the label. It then says nothing of other labels.
    policy: str = ""  # The `Policy.version_for` our own moderator's ruling, if it is known.
    only_words: bool = False  # Whether the ruling is known to rest on `text` alone.
    had_media: bool = False
    posted_at: float = 0
    expires_at: float = math.inf

    @classmethod
    def of(cls, post: Post, labels: Iterable[str], policy: str = "") -> "Precedent":
        text, names = post.words(), tuple(sorted(set(labels)))
        return cls(
            id=_id(text, post.urls()),
            uri=post.uri,
            text=text,
            labels=names,
            embedding=post.embedding,
            encoder=embedder_of(post),
            policy=policy,
            only_words=is_only_words(post),
            had_media=bool(post.media),
        )


def is_only_words(post: Post) -> bool:
    """Whether nothing but its own text can bear on a post's ruling. A profile's may rest on whose it is."""
    context = post.parent or post.parent_text or post.quote or post.is_profile
    return not (context or post.media or post.links or post.errors())


class Neighbour(NamedTuple):
    similarity: float
    precedent: Precedent


def evidence_of(neighbours: Sequence[Neighbour]) -> tuple[Evidence, ...]:
    """A precedent is someone else's post, so a decision names it and does not quote it."""
    return tuple(
        Evidence(kind="precedent", text=f"{precedent.id}: {', '.join(precedent.labels) or 'safe'}")
        for _, precedent in neighbours
    )


class _LabelIndex:
    """The precedents of one label. faiss on a GPU can neither filter nor remove, so a change rebuilds it."""

    def __init__(self, precedents: Iterable[Precedent]) -> None:
        self.precedents = list(precedents)

    @cached_property
    def index(self) -> Any:
        import faiss

        # By default faiss uses a matrix product only for huge batches, and is six times slower without.
        faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 1024)
        vectors = _vectors([precedent.embedding for precedent in self.precedents])
        index = faiss.IndexFlatIP(vectors.shape[1])
        index.add(vectors)
        if not faiss.get_num_gpus():
            return index
        # By default each label's index would set aside up to 1.5 GiB of GPU memory, which the engine needs.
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
        rows = zip(similarities.tolist(), places.tolist(), strict=True)
        return [
            [Neighbour(s, self.precedents[at]) for s, at in zip(*row, strict=True) if at >= 0] for row in rows
        ]


class Precedents:
    """A searchable set of precedents, which is safe to change and search from several threads.

    A post is never its own precedent. With `strict`, neither is another post with the same words.
    """

    def __init__(self, strict: bool = False) -> None:
        self._strict = strict
        self._by_id: dict[str, Precedent] = {}
        self._indexes: dict[tuple[str, int], _LabelIndex] = {}  # By label and size of embedding.
        self._lock = RLock()

    def __len__(self) -> int:
        return len(self._by_id)

    def put(self, precedent: Precedent) -> None:
        """Self-labels are left out, since anyone can label their own post and so would sway others' rulings.

        So is a precedent from another encoder, as its vector cannot be compared with a post's.
        """
        with self._lock:
            self.remove(precedent.id)
            if precedent.encoder != TEXT_EMBEDDER:
                _warn_once(precedent.encoder)
            elif precedent.source != AUTHORS:
                self._by_id[precedent.id] = precedent
                self._invalidate(precedent)

    def remove(self, id: str) -> None:
        with self._lock:
            if precedent := self._by_id.pop(id, None):
                self._invalidate(precedent)

    def nearest(self, posts: Sequence[Post], count: int, labels: Sequence[str]) -> list[list[Neighbour]]:
        """For each post, the nearest precedents that have one of these labels, nearest first."""
        found: list[dict[str, Neighbour]] = [{} for _ in posts]
        with self._lock:
            for size in set(map(_size, posts)) - {0}:
                rows = [row for row, post in enumerate(posts) if _size(post) == size]
                queries = _vectors([posts[row].embedding for row in rows])
                for index in filter(None, (self._index(label, size) for label in labels)):
                    # Two more are fetched, in case the post itself and a copy of it are among them.
                    for row, neighbours in zip(rows, index.search(queries, count + 2), strict=True):
                        found[row].update((each.precedent.id, each) for each in neighbours)
        nearest = []
        for post, by_id in zip(posts, found, strict=True):
            usable = (each for each in by_id.values() if self._usable(each.precedent, post))
            nearest.append(nlargest(count, usable, key=lambda each: each.similarity))
        return nearest

    def with_words(self, post: Post, part: str | None = None) -> Precedent | None:
        """Our own precedent for the words of the post, or of a part of it."""
        precedent = self._by_id.get(_id(part) if part else _id(post.words(), post.urls()))
        return precedent if precedent and not precedent.source and self._usable(precedent, post) else None

    def fixed(self, post: Post, count: int, label: str, central: bool) -> list[Precedent]:
        """A label's most typical precedents, or random ones. They are the same for nearly every post."""
        with self._lock:
            index = self._index(label, _size(post))
            ranked = [] if not index else index.central if central else index.shuffled
        return [precedent for precedent in ranked[: count + 2] if self._usable(precedent, post)][:count]

    def _usable(self, precedent: Precedent, post: Post) -> bool:
        copy = self._strict and _plain(precedent.text) == _plain(post.words())
        # An id from a file, such as 1, may be that of another post in the next file.
        itself = precedent.uri == post.uri and (
            post.uri.startswith("at://") or precedent.text == post.words()
        )
        return not (copy or itself) and precedent.expires_at > time.time()

    def _index(self, label: str, size: int) -> _LabelIndex | None:
        if (key := (label, size)) not in self._indexes:
            self._indexes[key] = _LabelIndex(each for each in self._by_id.values() if key in _keys(each))
        return self._indexes[key] if self._indexes[key].precedents else None

    def _invalidate(self, precedent: Precedent) -> None:
        for key in _keys(precedent):
            self._indexes.pop(key, None)


@cache
def _warn_once(encoder: str) -> None:
    log.warning("precedents from another encoder are not used; add them again", encoder=encoder)


def _size(post: Post) -> int:
    """The size of a post's embedding, or 0 if it has none that can be compared with the precedents'."""
    return len(post.embedding) if embedder_of(post) == TEXT_EMBEDDER else 0


def _keys(precedent: Precedent) -> list[tuple[str, int]]:
    labels = [*(precedent.labels or (HARMLESS,)), *(() if precedent.source else (OWN,))]
    return [(label, len(precedent.embedding)) for label in labels]


def _id(text: str, links: Iterable[str] = ()) -> str:
    """Normalising masks links, but the same words may be a scam with one host and safe with another."""
    hosts = {host for link in (*links, *addresses_in(text)) for host in hosts_behind(link)}
    return digest(_plain(text), *sorted(hosts))[:16]


def _plain(text: str) -> str:
    return normalise(text).rstrip(".!。 ")


def _vectors(embeddings: Sequence[bytes]) -> NDArray[np.float32]:
    return np.frombuffer(b"".join(embeddings), np.float16).reshape(len(embeddings), -1).astype(np.float32)
