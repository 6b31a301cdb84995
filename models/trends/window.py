"""Finding groups of similar posts that have far more authors now than in their own past.

Groups are found afresh around each new post, so the only state is the posts themselves, and whoever
has the same posts finds the same bursts.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.trends.embeddings import SAME, Floats, Space, matrix, unit

WINDOW_S = 300
CAPACITY = {"text": 65_536, "media": 16_384}  # Vectors: on Bluesky, some 25 minutes of each.
MIN_AUTHORS = 12
MIN_GROWTH = 4
MIN_SURPRISE = 8  # The log of how much likelier a change of rate is than chance.

_WINDOW_SHARE = 3 / 8  # Of the capacity, at most. The rest is the past.
_ONSETS = 16  # Places in the window at which a burst may have begun.
_SEEDS_AT_ONCE = 128
_AROUND = 200  # The most neighbours of a seed that its centre is made from.
_FLOOD = 50  # An author counts as traffic once in so many posts.
_MARGIN = 0.25  # Of the radius. See `_centre`.
_CORE = 0.7  # Of the radius.

Rows = NDArray[np.intp]


class Seen(NamedTuple):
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
        self._width, self._same = space.width, SAME[space.medium]
        self._most = capacity or CAPACITY[space.medium]
        room = self._most + self._most // 8  # So that old rows are moved out seldom.
        self._vectors = np.empty((room, space.width), np.float32)
        columns = [("uri", object), ("author", np.int64), ("at", float), ("risk", float), ("turn", np.int64)]
        self._rows = np.empty(room, columns)
        self._lately: deque[int | None] = deque(maxlen=_FLOOD)
        self._turns = 0
        self._size = 0

    def add(self, seen: Sequence[Seen]) -> None:
        seen = seen[-self._most :]
        if self._size + len(seen) > len(self._rows):
            kept = self._most - len(seen)
            for table in (self._vectors.reshape(-1), self._rows):  # Flat, to be moved without a copy.
                step = len(table) // len(self._rows)
                table[: kept * step] = table[(self._size - kept) * step : self._size * step]
            self._size = kept
        start, self._size = self._size, self._size + len(seen)
        self._vectors[start : self._size] = matrix([each.vector for each in seen], self._width)
        self._rows[start : self._size] = [(*each[:-1], self._turn(each.author)) for each in seen]
        times = self._rows["at"][max(start - 1, 0) : self._size]
        np.maximum.accumulate(times, out=times)  # A post that was overtaken counts as arriving now.

    def bursts(self, seeds: Sequence[bytes]) -> Iterator[Burst]:
        """Those that these vectors are part of."""
        times = self._rows["at"][: self._size]
        if len(times) < MIN_AUTHORS:
            return
        start = int(np.searchsorted(times, times[-1] - WINDOW_S))
        start = max(start, self._size - int(self._most * _WINDOW_SHARE))
        centres = self._centres(matrix(seeds, self._width), start)
        for at in range(0, len(centres), _SEEDS_AT_ONCE):
            for likeness in centres[at : at + _SEEDS_AT_ONCE] @ self._vectors[: self._size].T:
                # The core is tried too: a campaign on a common topic hides in that topic's past.
                if found := [each for radii in (1, _CORE) if (each := self._burst(likeness, start, radii))]:
                    yield max(found, key=lambda burst: burst.growth)

    def _turn(self, author: int) -> int:
        """Counts traffic, of which one author can be only a small part."""
        counts = author not in self._lately
        self._lately.append(author if counts else None)
        self._turns += counts
        return self._turns

    def _centres(self, seeds: Floats, start: int) -> Floats:
        """The middle of each group with enough authors that a seed is in or near."""
        recent, authors = self._vectors[start : self._size], self._rows["author"][start : self._size]
        centres = np.empty((0, self._width), np.float32)
        tried = centres
        for at in range(0, len(seeds), _SEEDS_AT_ONCE):
            some = seeds[at : at + _SEEDS_AT_ONCE]
            likeness = some @ recent.T
            crowded = np.count_nonzero(likeness >= self._within(1 + _MARGIN), axis=1) >= MIN_AUTHORS // 2
            for seed, row in zip(some[crowded], likeness[crowded], strict=True):
                if (tried @ seed >= self._same).any():
                    continue
                around = np.flatnonzero(row >= self._within(2))
                # Each author's nearest only, so that one who floods cannot pull the centre.
                around = around[_first_of_each(authors[around], -row[around])[:_AROUND]]
                centre, size = self._centre(seed, recent[around])
                tried = np.vstack([tried, centre])
                if size >= MIN_AUTHORS and not (centres @ centre >= self._within(_MARGIN)).any():
                    centres = np.vstack([centres, centre])
        return centres

    def _centre(self, seed: Floats, around: Floats) -> tuple[Floats, int]:
        """Mean shift. Two members are further from each other than from their centre, hence the margin."""
        inside = around @ seed >= self._within(1 + _MARGIN)
        for _ in range(3):
            centre = unit(inside @ around)
            inside = around @ centre >= self._same
        return centre, int(inside.sum())

    def _burst(self, likeness: Floats, start: int, radii: float) -> Burst | None:
        hits = np.flatnonzero(likeness >= self._within(radii))
        if len(hits) < MIN_AUTHORS:
            return None
        onsets = max(start, 1) + np.arange(_ONSETS) * (self._size - max(start, 1)) // _ONSETS
        now, before = self._voices(hits, onsets)
        turns = self._rows["turn"][: self._size]
        share = (turns[-1] - turns[onsets - 1] + 1) / (turns[-1] - turns[0] + 2)
        growth = now / share / (np.maximum(before, 0.5) / (1 - share))
        # A short past cannot give strong evidence, so as little as half is asked of it.
        strength = _surprise(now, before, share) / (1 - share / 2)
        best = np.argmax(strength := strength * ((now >= MIN_AUTHORS) & (growth >= MIN_GROWTH)))
        if strength[best] < MIN_SURPRISE:
            return None
        members = hits[hits >= onsets[best]]
        rows = self._rows[members]
        posts = rows[_first_of_each(rows["uri"], -likeness[members])]
        return Burst(
            uris=list(rows["uri"][_first_of_each(rows["author"], -likeness[members])]),
            posts=len(posts),
            growth=float(growth[best]),
            risk=float(posts["risk"].mean()),
            since=float(rows["at"][0]),
            until=float(rows["at"][-1]),
        )

    def _voices(self, rows: Rows, onsets: Rows) -> tuple[Rows, Rows]:
        """Distinct authors since each onset, and their sum over the equal spans before it.

        Were the past one span, those who post the same thing all day would seem to be a burst.
        """
        spans = (rows - onsets[:, None]) // (self._size - onsets[:, None])
        # Authors are hashes, so the sums do not collide. The past is told apart by its sign.
        voices = np.sort((self._rows["author"][rows] + spans) * np.where(spans < 0, -1, 1))
        first = np.diff(voices, prepend=voices[:, :1] - 1) != 0
        return (first & (voices >= 0)).sum(axis=1), (first & (voices < 0)).sum(axis=1)

    def _within(self, radii: float) -> float:
        return 1 - radii * (1 - self._same)


def _first_of_each(keys: NDArray[np.generic], ranks: Floats) -> Rows:
    """The place of the lowest rank of each key, in order of rank."""
    order = np.argsort(ranks)
    return order[np.sort(np.unique(keys[order], return_index=True)[1])]


def _surprise(now: Rows, before: Rows, share: NDArray[np.float64]) -> NDArray[np.float64]:
    """The binomial log likelihood ratio, where chance alone puts `share` of a group in the present."""
    counts, chances = np.stack([now, before]), np.stack([share, 1 - share])
    return np.asarray((counts * np.log(np.maximum(counts, 1) / ((now + before) * chances))).sum(axis=0))
