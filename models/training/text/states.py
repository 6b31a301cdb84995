"""A disk cache of encoder states. Computing them takes nearly all of a training's time."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.text.encoder import EncoderSpec, load_encoder
from streams.events import digest

_BATCH = 500  # Texts. Each batch is saved, so a stopped run loses little.


def cached_states(spec: EncoderSpec, texts: Sequence[str], cache: Path) -> list[NDArray[np.float16]]:
    """The states of each text's first window. An entry that is missing or damaged is computed again."""
    cache.mkdir(parents=True, exist_ok=True)
    encoder = load_encoder(spec)
    windows = [next(encoder.tokenize(text))[0] for text in texts]
    files = {ids: cache / digest(spec, ids) for ids in windows}
    states = {}
    for ids, file in files.items():
        with suppress(FileNotFoundError, zlib.error):
            states[ids] = bytearray(zlib.decompress(file.read_bytes()))
    missing = [ids for ids in files if ids not in states]
    for at in range(0, len(missing), _BATCH):
        for ids, computed in encoder.states(missing[at : at + _BATCH]).items():
            states[ids] = bytearray(computed.astype(np.float16).tobytes())
            files[ids].write_bytes(zlib.compress(states[ids], level=0))  # This only adds a checksum.
    return [np.frombuffer(states[ids], np.float16).reshape(len(ids), -1) for ids in windows]
