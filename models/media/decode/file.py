"""One file in, its chosen frames and its sound out. Untrusted files go through `sandbox` instead."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from models.media.decode.images import FORMATS, animation_frames, is_animated, read_still
from models.media.decode.keyframes import Keyframe, KeyframeSelector, Track
from models.media.decode.result import Decoded, Unreadable
from models.media.decode.video import TOO_LONG, Video, has_footage, open_video
from models.media.limits import MAX_DECODE_S, MAX_DURATION_S, MAX_FRAMES, MAX_IMAGE_PIXELS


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
        decoded.repeatable = False  # It might as well be a full disk.
    if not decoded.frames:
        decoded.error = decoded.error or "it holds no picture"
    if decoded.duration_s:
        decoded.duration_s = round(decoded.duration_s, 3)
    return decoded


def _decode(path: Path, folder: Path, decoded: Decoded, deadline: float) -> None:
    if not path.stat().st_size:
        raise Unreadable("the file is empty")
    # Opened by descriptor, the file has no name from which FFmpeg would guess a format.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        image = None
        with suppress(UnidentifiedImageError):
            image = Image.open(file, formats=FORMATS)
        if image and is_animated(image):
            _choose(((0, frame) for frame in animation_frames(image, decoded)), folder, decoded, deadline)
        elif image and not (image.format in ("HEIF", "AVIF") and has_footage(file)):
            read_still(path, folder, decoded)
        else:
            with open_video(file) as container:
                video = Video(container, decoded)
                try:
                    _choose(video.frames(), folder, decoded, deadline)
                finally:
                    video.save_sound(folder)


def _choose(frames: Iterable[tuple[int, Keyframe]], folder: Path, decoded: Decoded, deadline: float) -> None:
    decoded.moving = True
    chooser = KeyframeSelector(folder)
    tracks: dict[int, Track] = defaultdict(lambda: Track(chooser))
    try:
        for track, frame in frames:
            if frame.at_s > MAX_DURATION_S:
                raise Unreadable(TOO_LONG)
            tracks[track].see(frame)
            if time.monotonic() > deadline:
                decoded.repeatable = False
                raise Unreadable(f"decoding ran out of time at {frame.at_s:.1f} s")
    finally:
        for followed in tracks.values():
            followed.end()
        decoded.frames = chooser.chosen()
    if chooser.lost_shots:
        raise Unreadable(f"more than the limit of {MAX_FRAMES} distinct shots")
