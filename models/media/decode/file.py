"""Decodes one file into keyframes and sound in this process. Use `sandbox` for untrusted files."""

import errno
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from models.images import ANIMATED, FORMATS
from models.media.decode.images import animation_frames, read_still
from models.media.decode.keyframes import Candidate, ChangeDetector, KeyframeSelector
from models.media.decode.result import Decoded, Unreadable
from models.media.decode.video import TOO_LONG, Video, has_footage, open_video
from models.media.limits import MAX_DECODE_S, MAX_DURATION_S, MAX_FRAMES, MAX_IMAGE_PIXELS

FRAMES_OF_REFUSED = 16  # A video with too many shots goes to review anyway, so only its start is read.


def decode(path: Path, folder: Path, limit_s: float = MAX_DECODE_S) -> Decoded:
    """Write the frames and sound to `folder`. Bad media gives an `error` beside what was readable."""
    decoded = Decoded()
    try:
        _decode(path, folder, decoded, time.monotonic() + limit_s)
    except Unreadable as error:
        decoded.error = str(error)
    except Image.DecompressionBombError:
        decoded.error = f"over the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"
    except MemoryError:
        decoded.error, decoded.repeatable = "decoding it takes too much memory", False
    except Exception as error:  # Parsers of broken files raise nearly anything.
        decoded.error = f"damaged or cut off: {getattr(error, 'strerror', None) or error}"
        decoded.disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        decoded.repeatable = False
    if not decoded.frames:
        decoded.error = decoded.error or "it holds no picture"
    decoded.duration_s = decoded.duration_s and round(decoded.duration_s, 3)
    return decoded


def _decode(path: Path, folder: Path, decoded: Decoded, deadline: float) -> None:
    if not path.stat().st_size:
        raise Unreadable("the file is empty")
    # The file is reopened by descriptor, so that FFmpeg cannot guess a format from its name.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        image = None
        with suppress(UnidentifiedImageError):
            image = Image.open(file, formats=FORMATS)
        if image and image.format in ANIMATED and getattr(image, "is_animated", False):
            _select(((0, frame) for frame in animation_frames(image, decoded)), folder, decoded, deadline)
        elif image and not (image.format in ("HEIF", "AVIF") and has_footage(file)):
            read_still(path, folder, decoded)
        else:
            with open_video(file) as container:
                video = Video(container, decoded)
                try:
                    _select(video.frames(), folder, decoded, deadline)
                finally:
                    video.save_sound(folder)


def _select(frames: Iterable[tuple[int, Candidate]], folder: Path, decoded: Decoded, deadline: float) -> None:
    decoded.moving = True
    selector = KeyframeSelector(folder)
    tracks: dict[int, ChangeDetector] = defaultdict(lambda: ChangeDetector(selector))
    try:
        for track, frame in frames:
            if frame.at_s > MAX_DURATION_S:
                raise Unreadable(TOO_LONG)
            tracks[track].add(frame)
            if selector.lost_shots:
                break
            if time.monotonic() > deadline:
                decoded.repeatable = False
                raise Unreadable(f"decoding ran out of time at {frame.at_s:.1f} s")
    finally:
        for detector in tracks.values():
            detector.finish()
        decoded.frames, decoded.hashes = selector.selected(), selector.hashes
        decoded.same_scene = selector.same_scene
    if selector.lost_shots:
        del decoded.frames[FRAMES_OF_REFUSED:]
        raise Unreadable(f"more than the limit of {MAX_FRAMES} distinct shots")
