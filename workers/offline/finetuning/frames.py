"""The frames of a data set's media."""

import io
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from models.media.decode.sandbox import Decoder
from streams.events import digest
from workers.offline.finetuning.runs import Say

MOST_FRAMES = 8


class Frames:
    """Decodes each file once, with the pipeline's decoder, and keeps its frames in `folder`."""

    def __init__(self, folder: Path, say: Say) -> None:
        self._folder, self._say = folder.resolve(), say
        self._decoder = Decoder()

    def of(self, path: Path) -> tuple[str, ...]:
        """JPEG files, spread over the clip's distinct shots. There are none of a file with any fault."""
        stat = path.stat()
        kept = self._folder / digest(bytes(path.resolve()), stat.st_size, stat.st_mtime_ns)
        if not kept.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self._folder) as scratch:
                decoded = self._decoder.decode(path.resolve(), Path(scratch))
                if decoded.error:
                    self._say(f"Left out {path}: {decoded.error}")
                    return ()
                (picked := Path(scratch, "picked")).mkdir()
                for at, name in enumerate(spread([name for name, _ in decoded.frames])):
                    Path(scratch, name).rename(picked / f"{at}.jpg")
                picked.rename(kept)
        return tuple(sorted(map(str, kept.iterdir())))

    def close(self) -> None:
        self._decoder.close()


def spread(frames: Sequence[str], most: int = MOST_FRAMES) -> tuple[str, ...]:
    count = min(most, len(frames))
    return tuple(frames[(2 * at + 1) * len(frames) // (2 * count)] for at in range(count))


def pictures(frames: Sequence[str | bytes]) -> list[Image.Image]:
    """From JPEG files, or their contents."""
    contents = (frame if isinstance(frame, bytes) else Path(frame).read_bytes() for frame in frames)
    return [Image.open(io.BytesIO(content), formats=["JPEG"]) for content in contents]
