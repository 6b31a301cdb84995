"""A disk cache of encoder states. Computing them takes nearly all of a training's time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models import disk_cache
from models.text.encoder import EncoderSpec, load_encoder
from streams.events import digest

_BATCH = 500  # Texts. Each batch is saved, so a stopped run loses little.


def cached_states(spec: EncoderSpec, texts: Sequence[str], cache: Path) -> list[NDArray[np.float16]]:
    """The states of each text's first window. An entry that is missing or damaged is computed again."""
    encoder = load_encoder(spec)
    windows = [next(encoder.tokenize(text))[0] for text in texts]
    files = {ids: cache / digest(spec, ids) for ids in windows}
    states = {ids: bytearray(found) for ids, file in files.items() if (found := disk_cache.read(file))}
    missing = [ids for ids in files if ids not in states]
    for at in range(0, len(missing), _BATCH):
        for ids, computed in encoder.states(missing[at : at + _BATCH]).items():
            content = computed.astype(np.float16).tobytes()
            states[ids] = bytearray(content)
            disk_cache.write(files[ids], content)
    return [np.frombuffer(states[ids], np.float16).reshape(len(ids), -1) for ids in windows]
