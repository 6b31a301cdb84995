"""Burst detection: finds clusters of similar posts that have far more authors now than they had before.

Clusters are computed again around each new post, so the only state is the posts themselves, and any
replica with the same posts finds the same bursts.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.text.encoder import Floats
from models.trends.embeddings import SAME_TOPIC, Space, matrix, unit

WINDOW_S = 300
CAPACITY = {"text": 65_536, "media": 16_384}  # Vectors: on Bluesky, some 25 minutes of each.
MIN_AUTHORS = 12
MIN_GROWTH = 4
MIN_LOG_LIKELIHOOD_RATIO = 8  # Of a rise in the cluster's rate, against a constant rate.

_WINDOW_SHARE = 3 / 8  # Of the capacity, at most. The rest is the baseline.
_ONSETS = 16  # How many evenly spaced starting points of a burst are tested.
_SEEDS_AT_ONCE = 128
_MAX_NEIGHBOURS = 200  # Of a seed, when its cluster's centre is computed.
_AUTHOR_COOLDOWN = 50  # An author adds to the traffic count at most once in this many posts.
_MARGIN = 0.25  # In radii. A cluster's radius is the cosine distance 1 - SAME_TOPIC.
_CORE = 0.7  # In radii.
_MIN_CORE_SHARE = 1 / 4  # Of a cluster and its margin. In a common topic, most posts are far from the centre.

Rows = NDArray[np.intp]


class Observation(NamedTuple):
    uri: str
    author: int
    at: float
    risk: float
    vector: bytes


class Burst(NamedTuple):
    uris: list[str]  # One post of each author, the most typical first.
    posts: int
    growth: float
    risk: float
    since: float
    until: float


class SlidingWindow:
    """The newest vectors of one space, in order of arrival."""

    def __init__(self, space: Space, capacity: int | None = None) -> None:
        self._width, self._same_topic = space.width, SAME_TOPIC[space.medium]
        self._capacity = capacity or CAPACITY[space.medium]
        allocated = self._capacity + self._capacity // 8  # The slack makes evictions rare.
        self._vectors = np.empty((allocated, space.width), np.float32)
        columns = [
            ("uri", object),
            ("author", np.int64),
            ("at", float),
            ("risk", float),
            ("traffic", np.int64),
        ]
        self._rows = np.empty(allocated, columns)
        self._recent_authors: deque[int | None] = deque(maxlen=_AUTHOR_COOLDOWN)
        self._traffic = 0
        self._size = 0

    def add(self, seen: Sequence[Observation]) -> None:
        seen = seen[-self._capacity :]
        if self._size + len(seen) > len(self._rows):
            kept = self._capacity - len(seen)
            for table in (self._vectors.reshape(-1), self._rows):  # NumPy moves flat arrays in place.
                step = len(table) // len(self._rows)
                table[: kept * step] = table[(self._size - kept) * step : self._size * step]
            self._size = kept
        start, self._size = self._size, self._size + len(seen)
        self._vectors[start : self._size] = matrix([each.vector for each in seen], self._width)
        self._rows[start : self._size] = [(*each[:-1], self._count_traffic(each.author)) for each in seen]
        times = self._rows["at"][max(start - 1, 0) : self._size]
        np.maximum.accumulate(times, out=times)  # A post that arrives late takes the latest time so far.

    def bursts(self, seeds: Sequence[bytes], *, timed: bool = True) -> Iterator[Burst]:
        """The bursts that these vectors are part of.

        The rows of a file are not `timed`: their order says nothing of what is new. For them, a tight
        cluster counts too, with a growth of 1.
        """
        times = self._rows["at"][: self._size]
        if len(times) < MIN_AUTHORS:
            return
        start = int(np.searchsorted(times, times[-1] - WINDOW_S)) if timed else 0
        start = max(start, self._size - int(self._capacity * _WINDOW_SHARE))
        centres = self._centres(matrix(seeds, self._width), start)
        for at in range(0, len(centres), _SEEDS_AT_ONCE):
            for similarity in centres[at : at + _SEEDS_AT_ONCE] @ self._vectors[: self._size].T:
                # The core is tested too, because a common topic's baseline can hide a campaign on it.
                if found := [each for radii in (1, _CORE) if (each := self._burst(similarity, start, radii))]:
                    yield max(found, key=lambda burst: burst.growth)
                elif not timed and (cluster := self._tight_cluster(similarity, start)):
                    yield cluster

    def _count_traffic(self, author: int) -> int:
        """A running count of posts, in which an author who floods is mostly ignored."""
        counts = author not in self._recent_authors
        self._recent_authors.append(author if counts else None)
        self._traffic += counts
        return self._traffic

    def _centres(self, seeds: Floats, start: int) -> Floats:
        """The centre of each cluster that is near a seed and has enough authors."""
        recent, authors = self._vectors[start : self._size], self._rows["author"][start : self._size]
        centres = np.empty((0, self._width), np.float32)
        tried = centres
        for at in range(0, len(seeds), _SEEDS_AT_ONCE):
            some = seeds[at : at + _SEEDS_AT_ONCE]
            similarity = some @ recent.T
            crowded = np.count_nonzero(similarity >= self._cosine_at(1 + _MARGIN), axis=1) >= MIN_AUTHORS // 2
            for seed, row in zip(some[crowded], similarity[crowded], strict=True):
                if (tried @ seed >= self._same_topic).any():
                    continue
                neighbours = np.flatnonzero(row >= self._cosine_at(2))
                # Keep only each author's nearest post, so that one who floods cannot move the centre.
                neighbours = neighbours[
                    _first_of_each(authors[neighbours], -row[neighbours])[:_MAX_NEIGHBOURS]
                ]
                centre, size = self._mean_shift(seed, recent[neighbours])
                tried = np.vstack([tried, centre])
                if size >= MIN_AUTHORS and not (centres @ centre >= self._cosine_at(_MARGIN)).any():
                    centres = np.vstack([centres, centre])
        return centres

    def _mean_shift(self, seed: Floats, neighbours: Floats) -> tuple[Floats, int]:
        """A centre and its cluster's size. The margin allows for a seed at the edge of the cluster."""
        inside = neighbours @ seed >= self._cosine_at(1 + _MARGIN)
        for _ in range(3):
            centre = unit(inside @ neighbours)
            inside = neighbours @ centre >= self._same_topic
        return centre, int(inside.sum())

    def _burst(self, similarity: Floats, start: int, radii: float) -> Burst | None:
        hits = np.flatnonzero(similarity >= self._cosine_at(radii))
        if len(hits) < MIN_AUTHORS:
            return None
        onsets = max(start, 1) + np.arange(_ONSETS) * (self._size - max(start, 1)) // _ONSETS
        now, before = self._count_authors(hits, onsets)
        traffic = self._rows["traffic"][: self._size]
        share = (traffic[-1] - traffic[onsets - 1] + 1) / (traffic[-1] - traffic[0] + 2)
        growth = now / share / (np.maximum(before, 0.5) / (1 - share))
        # A short baseline cannot give strong evidence, so the bar is lowered by up to half.
        strength = _log_likelihood_ratio(now, before, share) / (1 - share / 2)
        best = np.argmax(strength := strength * ((now >= MIN_AUTHORS) & (growth >= MIN_GROWTH)))
        if strength[best] < MIN_LOG_LIKELIHOOD_RATIO:
            return None
        return self._describe(hits[hits >= onsets[best]], similarity, float(growth[best]))

    def _tight_cluster(self, similarity: Floats, start: int) -> Burst | None:
        core, around = (
            start + np.flatnonzero(similarity[start:] >= self._cosine_at(radii))
            for radii in (_CORE, 1 + _MARGIN)
        )
        inside, near = (len(np.unique(self._rows["author"][rows])) for rows in (core, around))
        return (
            self._describe(core, similarity, 1)
            if inside >= max(MIN_AUTHORS, _MIN_CORE_SHARE * near)
            else None
        )

    def _describe(self, members: Rows, similarity: Floats, growth: float) -> Burst:
        rows = self._rows[members]
        posts = rows[_first_of_each(rows["uri"], -similarity[members])]
        return Burst(
            uris=list(rows["uri"][_first_of_each(rows["author"], -similarity[members])]),
            posts=len(posts),
            growth=growth,
            risk=float(posts["risk"].mean()),
            since=float(rows["at"][0]),
            until=float(rows["at"][-1]),
        )

    def _count_authors(self, rows: Rows, onsets: Rows) -> tuple[Rows, Rows]:
        """Distinct authors since each onset, and their sum over the equal spans before it.

        Counting over the whole baseline at once would make authors who post all day look like a burst.
        """
        spans = (rows - onsets[:, None]) // (self._size - onsets[:, None])
        # Authors are hashes, so author + span is a unique key. Keys in the baseline are made negative.
        keys = np.sort((self._rows["author"][rows] + spans) * np.where(spans < 0, -1, 1))
        first = np.diff(keys, prepend=keys[:, :1] - 1) != 0
        return (first & (keys >= 0)).sum(axis=1), (first & (keys < 0)).sum(axis=1)

    def _cosine_at(self, radii: float) -> float:
        return 1 - radii * (1 - self._same_topic)


def _first_of_each(keys: NDArray[np.generic], ranks: Floats) -> Rows:
    """For each distinct key, the index of its lowest rank. They are in order of rank."""
    order = np.argsort(ranks)
    return order[np.sort(np.unique(keys[order], return_index=True)[1])]


def _log_likelihood_ratio(now: Rows, before: Rows, share: NDArray[np.float64]) -> NDArray[np.float64]:
    """Binomial. At a constant rate, `share` of a cluster's authors would come after the onset."""
    counts, chances = np.stack([now, before]), np.stack([share, 1 - share])
    return np.asarray((counts * np.log(np.maximum(counts, 1) / ((now + before) * chances))).sum(axis=0))
