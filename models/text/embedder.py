"""Multilingual sentence embeddings, for the risk filter, precedents and trends."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models.text.encoder import MINILM, MPNET, EncoderSpec, Floats, load_encoder
from streams.events import Post

WIDTH = 384
_WIDTHS = {MINILM: WIDTH, MPNET: 768}
TEXT_EMBEDDER = str(replace(MINILM, layers=MINILM.layers[-1:]))  # The name that stored vectors record.


def embedder_of(post: Post) -> str:
    """Which encoder made `post.embedding`. The risk filter did, and its name starts with the encoder's."""
    repo = post.models.get("filter", "").rpartition("+")[0]
    return TEXT_EMBEDDER if repo in ("", MINILM.repo) else repo


def embed(texts: Sequence[str], spec: EncoderSpec = MINILM) -> Floats:
    """One unit-length row for each text, however long."""
    rows = [mean_pool([window.states for window in own], spec) for own in load_encoder(spec).encode(texts)]
    return np.array(rows, np.float32).reshape(-1, _WIDTHS[spec])


def mean_pool(states: Sequence[Floats], spec: EncoderSpec = MINILM) -> Floats:
    """The mean of these windows' tokens in the encoder's last layer, at unit length."""
    total = np.sum([each[:, -_WIDTHS[spec] :].sum(axis=0) for each in states], axis=0)
    return np.asarray(total / np.linalg.norm(total))
