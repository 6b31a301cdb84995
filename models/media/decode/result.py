"""What the decoder hands back. Light to import, for the process that only waits for it."""

import msgspec

SAMPLE_RATE = 16_000


class Unreadable(Exception):
    """Media cannot be read, or not any further. The message names the cause."""


class Decoded(msgspec.Struct, kw_only=True):
    """Filled in as decoding goes, so that a fault loses nothing before it. Names are of files."""

    moving: bool = False
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
    frames: list[tuple[str, float | None]] = []  # JPEG files and their times, in time order.
    sound: str | None = None  # A NumPy archive of 16-bit mono tracks.
    error: str | None = None
    repeatable: bool = True  # False if the same bytes may fare better another time.
