"""Labelled posts, and their split into training rows and held-out rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.training.near_duplicates import Keys, content_keys, find_clusters, hash32
from streams.events import Post

HELD_OUT = 0.2

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class LabelledPost:
    post: Post  # Its `did` is empty or its `uri` where the author is unknown.
    truth: Mapping[str, float]  # 1 or 0 for each label that is known, or the actor's score as a soft target.
    weight: float = 1  # How many posts it represents.


class Split:
    """No held-out row shares an author or a near-duplicate with a training row. A few are in neither."""

    def __init__(self, rows: Sequence[LabelledPost]) -> None:
        self.rows = rows
        keys = [content_keys(row.post) for row in rows]
        self._keys, self._owners = np.concatenate(keys), np.repeat(np.arange(len(rows)), [*map(len, keys)])
        self._has_author = np.array([row.post.did not in ("", row.post.uri) for row in rows])
        self._authors = np.array([hash32(f"author {row.post.did}") for row in rows], np.uint32)
        self.clusters = clusters = find_clusters(self._keys, self._owners)
        classes = [{(label, truth > 0) for label, truth in row.truth.items()} for row in rows]
        strata = [np.array([stratum in own for own in classes]) for stratum in sorted(set().union(*classes))]
        by_content = _pick(clusters, strata)
        held = np.where(
            self._has_author,
            _pick(self._authors, [stratum & self._has_author for stratum in strata]),
            by_content,
        )
        # Near-duplicates by authors on both sides are kept on one side and dropped from the other.
        straddling = np.isin(clusters, clusters[held]) & np.isin(clusters, clusters[~held])
        kept = ~straddling | (held == by_content)
        self.training: Mask = kept & ~held
        self._held: Mask = kept & held

    def training_keys(self) -> Keys:
        """Hashes of the training rows and their authors. A head keeps them, to avoid tests on them."""
        authors = self._authors[self.training & self._has_author]
        return np.unique(np.append(self._keys[self.training[self._owners]], authors))

    def unseen(self, trained: Keys) -> Mask:
        """The rows with no near-duplicate among those that a head was trained on before."""
        return ~np.isin(self.clusters, self.clusters[self._owners[np.isin(self._keys, trained)]])

    def held_out(self, trained: Keys) -> Mask:
        known_author: Mask = self._has_author & np.isin(self._authors, trained)
        return self._held & self.unseen(trained) & ~known_author


def _pick(groups: Keys, strata: Sequence[Mask]) -> Mask:
    """Hold out whole groups until each stratum has its share. The order is by hash, so it is stable."""
    _, numbers = np.unique(groups, return_inverse=True)
    picked = np.zeros(numbers.max() + 1, bool)
    for members in sorted(strata, key=np.count_nonzero):
        sizes = np.bincount(numbers[members], minlength=len(picked))
        total, taken = sizes.sum(), sizes[picked].sum()
        for group in np.flatnonzero(~picked & (sizes > 0)):
            if taken < HELD_OUT * total and taken + sizes[group] <= total / 2:
                picked[group], taken = True, taken + sizes[group]
    return np.asarray(picked[numbers])
