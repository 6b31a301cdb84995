"""The embeddings that frames carry, as a matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streams.events import Frame


def frame_vectors(frames: Sequence[Frame]) -> NDArray[np.float32]:
    """A frame that is kept only for its text or its hash may have none. Its row is zero, and like nothing."""
    size = max(len(frame.embedding) for frame in frames)
    rows = [np.frombuffer(frame.embedding or bytes(size), np.float16) for frame in frames]
    return np.array(rows, np.float32)
