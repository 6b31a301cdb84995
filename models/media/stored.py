"""Opens the frames and sound that the decoder stored. One that is gone or damaged raises `MissingBlob`."""

import io
from collections.abc import Callable
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from models.media.decode.result import MissingBlob
from streams.events import Frame

Load = Callable[[str], bytes | None]  # Returns the content of a key of the blob store, if it is there.


def open_frame(frame: Frame, load: Load, side: int = 1 << 16) -> Image.Image:
    """Decode the frame at the smallest fraction of its size at which both sides still reach `side`."""
    try:
        picture = Image.open(io.BytesIO(load(frame.key) or b""), formats=["JPEG"])
        picture.draft("RGB", (side, side))
        picture.load()
    except OSError as error:
        raise MissingBlob(frame.key) from error
    return picture


def open_unchecked(frame: Frame, load: Load) -> Image.Image:
    """Decode nothing yet. OCR opens a frame at several sizes, and leaves it to screening to find damage."""
    if (content := load(frame.key)) is None:
        raise MissingBlob(frame.key)
    return Image.open(io.BytesIO(content), formats=["JPEG"])


def open_tracks(key: str, load: Load) -> list[NDArray[np.int16]]:
    content = load(key) or b""
    try:
        return list(np.load(io.BytesIO(content)).values())
    except (EOFError, ValueError, BadZipFile) as error:
        raise MissingBlob(key) from error
