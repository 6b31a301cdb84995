"""Still and animated images, as a browser shows them."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, ImageSequence

from models.images import FORMATS, flatten
from models.media.decode.keyframes import SAMPLES, Candidate, signature
from models.media.decode.result import Decoded, Unreadable
from models.media.limits import MAX_ANIMATION_FRAMES, MAX_IMAGE_PIXELS, MAX_VIDEO_PIXELS
from models.pdq import picture_hashes

Image.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS

# Stored pictures are limited by area rather than by side, so that a tall screenshot stays legible.
STILL_PIXELS = 8_000_000
FRAME_PIXELS = 1280 * 720
# A JPEG is decoded at a half, a quarter or an eighth of its size, if both sides then have this many pixels.
MIN_REDUCED_SIDE = 1000
_MAX_JPEG_SIDE = 65_500


def fit(width: int, height: int, pixels: int) -> tuple[int, int]:
    scale = min(1, (pixels / (width * height)) ** 0.5, _MAX_JPEG_SIDE / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def check_size(width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise Unreadable(f"{width}x{height} pixels is over the limit of {limit // 10**6} megapixels")


def read_still(path: Path, folder: Path, decoded: Decoded) -> None:
    try:
        _read_still(path, folder, decoded)
    except OSError:
        # Browsers display the intact part of a truncated image, so save it before reporting the error.
        ImageFile.LOAD_TRUNCATED_IMAGES = True
        _read_still(path, folder, decoded)
        raise
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = False


def _read_still(path: Path, folder: Path, decoded: Decoded) -> None:
    with Image.open(path, formats=FORMATS) as image:
        check_size(*image.size, MAX_IMAGE_PIXELS)
        width, height = image.size
        image.draft(None, (MIN_REDUCED_SIDE, MIN_REDUCED_SIDE))
        stored = image.size
        ImageOps.exif_transpose(image, in_place=True)
        decoded.width, decoded.height = (width, height) if image.size == stored else (height, width)
        picture = _shrink(flatten(image), STILL_PIXELS)
        picture.save(folder / "0.jpg", quality=90)
        decoded.frames, decoded.hashes = [("0.jpg", None)], {"0.jpg": picture_hashes(picture)}


def animation_frames(image: Image.Image, decoded: Decoded) -> Iterator[Candidate]:
    with suppress(IndexError, struct.error):  # A GIF that is cut off cannot be counted.
        if getattr(image, "n_frames", 1) > MAX_ANIMATION_FRAMES:
            raise Unreadable(f"more than the limit of {MAX_ANIMATION_FRAMES} frames in an animated image")
    decoded.duration_s = 0.0
    for frame in ImageSequence.Iterator(image):
        check_size(*frame.size, MAX_VIDEO_PIXELS)
        picture = flatten(ImageOps.exif_transpose(frame))
        decoded.width, decoded.height = picture.size
        samples = picture.resize((SAMPLES, SAMPLES), Image.Resampling.NEAREST).convert("YCbCr")
        planes = np.asarray(samples).transpose(2, 0, 1)
        yield Candidate(decoded.duration_s, signature(planes), partial(_shrink, picture, FRAME_PIXELS))
        delay_ms = frame.info.get("duration", 0)
        decoded.duration_s += (delay_ms if delay_ms > 10 else 100) / 1000  # Browsers slow down tiny delays.


def _shrink(picture: Image.Image, pixels: int) -> Image.Image:
    size = fit(*picture.size, pixels)
    return picture if size == picture.size else picture.resize(size, reducing_gap=2)
