"""The frames of a data set's media."""

import io
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from models.media.decode.sandbox import Decoder
from streams.events import digest

MAX_FRAMES = 8

Say = Callable[[str], None]  # Tells the operator something.


def extract_frames(files: Iterable[Path], folder: Path, say: Say) -> dict[Path, tuple[str, ...]]:
    """JPEG files of each file's keyframes, cached in `folder`. A file with any fault is left out."""
    folder, frames = folder.resolve(), {}
    folder.mkdir(parents=True, exist_ok=True)
    with closing(Decoder()) as decoder:
        for file in files:
            stat = file.stat()
            cached = folder / digest(bytes(file.resolve()), stat.st_size, stat.st_mtime_ns)
            if not cached.exists():
                with TemporaryDirectory(dir=folder) as scratch:
                    decoded = decoder.decode(file.resolve(), Path(scratch))
                    if decoded.error or not decoded.frames:
                        say(f"Left out {file}: {decoded.error or 'it shows nothing'}")
                        continue
                    (picked := Path(scratch, "picked")).mkdir()
                    for at, name in enumerate(sample_evenly([name for name, _ in decoded.frames])):
                        Path(scratch, name).rename(picked / f"{at}.jpg")
                    picked.rename(cached)
            frames[file] = tuple(sorted(map(str, cached.iterdir())))
    return frames


def sample_evenly(frames: Sequence[str], most: int = MAX_FRAMES) -> tuple[str, ...]:
    count = min(most, len(frames))
    return tuple(frames[(2 * at + 1) * len(frames) // (2 * count)] for at in range(count))


def open_pictures(frames: Sequence[str | bytes]) -> list[Image.Image]:
    """From JPEG files, or their contents."""
    contents = (frame if isinstance(frame, bytes) else Path(frame).read_bytes() for frame in frames)
    return [Image.open(io.BytesIO(content), formats=["JPEG"]) for content in contents]
