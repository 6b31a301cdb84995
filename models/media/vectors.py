"""The embeddings that frames carry, as a matrix, and a varied choice among them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streams.events import Frame


def frame_vectors(frames: Sequence[Frame]) -> NDArray[np.float32]:
    """A frame that is kept only for its text or its hash may have none. Its row is zero, and like nothing."""
    size = max(len(frame.embedding) for frame in frames)
    rows = [np.frombuffer(frame.embedding or bytes(size), np.float16) for frame in frames]
    return np.array(rows, np.float32)


def farthest_first(
    points: NDArray[np.floating], start: Sequence[int], count: int, min_distance: float = 0
) -> list[int]:
    """Extend `start` to `count` rows, each the farthest from those taken. Return them in ascending order."""
    taken = [*start]
    while len(taken) < count:
        distances = np.linalg.norm(points[:, None] - points[taken], axis=2).min(axis=1)
        if distances.max() < min_distance:
            break
        taken.append(int(distances.argmax()))
    return sorted(taken)
