"""Encoder states for training, kept on disk: they take nearly all the time, and never change."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.text.encoder import EncoderSpec, encoder
from models.text.normalise import normalise

_CHECKPOINT = 500


def first_windows(base: EncoderSpec, texts: Sequence[str], cache: Path) -> list[NDArray[np.float16]]:
    model = encoder(base)
    windows = [model.windows(normalise(text))[0] for text in texts]
    keys = [np.array(window.ids, np.int32).tobytes() for window in windows]
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{base.revision}-{'-'.join(map(str, base.layers))}.sqlite"
    with closing(sqlite3.connect(path)) as store:
        store.execute("CREATE TABLE IF NOT EXISTS states (ids BLOB PRIMARY KEY, states BLOB)")
        held = {key for (key,) in store.execute("SELECT ids FROM states")}
        missing = [row for row, key in enumerate(keys) if key not in held]
        for at in range(0, len(missing), _CHECKPOINT):
            rows = missing[at : at + _CHECKPOINT]
            with store:
                for row, states in zip(rows, model.states([windows[row] for row in rows]), strict=True):
                    store.execute(
                        "REPLACE INTO states VALUES (?, ?)", (keys[row], states.astype(np.float16).tobytes())
                    )
        blobs = (
            store.execute("SELECT states FROM states WHERE ids = ?", (key,)).fetchone()[0] for key in keys
        )
        return [
            np.frombuffer(bytearray(blob), np.float16).reshape(len(window.ids), -1)
            for blob, window in zip(blobs, windows, strict=True)
        ]
