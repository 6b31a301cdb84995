"""The decoder's result. It imports no codec, so the parent process can use it cheaply."""

import msgspec

SAMPLE_RATE = 16_000


class Unreadable(Exception):
    """The media, or the rest of it, cannot be read. The message names the cause."""


class MissingBlob(Exception):
    """A stored frame or sound file is gone or damaged, so its media must be decoded again."""

    def __init__(self, key: str) -> None:
        self.key = key


class Decoded(msgspec.Struct, kw_only=True):
    """It is filled in during decoding, so an error keeps what was read before it."""

    moving: bool = False
    width: int | None = None
    height: int | None = None
    duration_s: float | None = None
    frames: list[tuple[str, float | None]] = []  # Names of JPEG files and their times, in time order.
    hashes: dict[str, tuple[str, ...]] = {}  # The PDQ hashes of each of those files.
    same_scene: set[str] = set()  # See `Frame.same_scene`.
    sound: str | None = None  # The name of a NumPy archive of 16-bit mono tracks.
    subtitles: dict[int, list[tuple[float, str]]] = {}  # The times and texts of the cues, by track.
    error: str | None = None
    disk_full: bool = False  # The error is the machine's, and says nothing about the file.
    repeatable: bool = True  # False if another try may do better, so the result must not be cached.
