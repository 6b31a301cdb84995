"""A disk cache of encoder states. Computing them takes nearly all of a training's time."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.text.encoder import EncoderSpec, load_encoder

_BATCH = 500  # Texts. Each batch is committed, so a stopped run loses little.


def cached_states(spec: EncoderSpec, texts: Sequence[str], cache: Path) -> list[NDArray[np.float16]]:
    """The states of each text's first window."""
    cache.mkdir(parents=True, exist_ok=True)
    return _read_through(spec, texts, cache / f"{spec.revision}-{'-'.join(map(str, spec.layers))}.sqlite")


def _read_through(spec: EncoderSpec, texts: Sequence[str], path: Path) -> list[NDArray[np.float16]]:
    encoder = load_encoder(spec)
    windows = [next(encoder.tokenize(text))[0] for text in texts]
    keys = {ids: np.array(ids, np.int32).tobytes() for ids in windows}
    with closing(sqlite3.connect(path)) as store:
        store.execute("CREATE TABLE IF NOT EXISTS states (ids BLOB PRIMARY KEY, states BLOB)")
        stored = {key for (key,) in store.execute("SELECT ids FROM states")}
        missing = [ids for ids, key in keys.items() if key not in stored]
        for at in range(0, len(missing), _BATCH):
            states = encoder.states(missing[at : at + _BATCH])
            rows = ((keys[ids], each.astype(np.float16).tobytes()) for ids, each in states.items())
            with store:
                store.executemany("REPLACE INTO states VALUES (?, ?)", rows)
        query = "SELECT states FROM states WHERE ids = ?"
        blobs = ((ids, store.execute(query, [keys[ids]]).fetchone()[0]) for ids in windows)
        return [np.frombuffer(bytearray(blob), np.float16).reshape(len(ids), -1) for ids, blob in blobs]
