"""Multilingual sentence embeddings, for the risk filter, precedents and trends."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models.text.encoder import MINILM, Floats, Window, load_encoder
from streams.events import Post

WIDTH = 384
TEXT_EMBEDDER = str(replace(MINILM, layers=MINILM.layers[-1:]))  # The name that stored vectors record.


def embedder_of(post: Post) -> str:
    """Which encoder made `post.embedding`. The risk filter did, and its name starts with the encoder's."""
    repo = post.models.get("filter", "").rpartition("+")[0]
    return TEXT_EMBEDDER if repo in ("", MINILM.repo) else repo


def embed(texts: Sequence[str]) -> Floats:
    """One unit-length row for each text, however long."""
    encoded = load_encoder(MINILM).encode(texts)
    return np.array([mean_pool(windows) for windows in encoded], np.float32).reshape(-1, WIDTH)


def mean_pool(windows: Sequence[Window]) -> Floats:
    """The mean of all tokens' states in the encoder's last layer, at unit length."""
    total = np.sum([window.states[:, -WIDTH:].sum(axis=0) for window in windows], axis=0)
    return np.asarray(total / np.linalg.norm(total))
