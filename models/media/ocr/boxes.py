"""The rotated rectangles that hold lines of text."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]

# A row for each line: its centre, its size, its reading direction in radians clockwise from the x axis,
# and the detector's confidence.
Boxes = NDArray[np.float32]
X, Y, LENGTH, HEIGHT, ANGLE, SCORE = range(6)

MAX_ASPECT = 250  # A longer line is squeezed, which bounds the recogniser's memory.


def scaled(boxes: Boxes, scale: float) -> Boxes:
    return boxes * np.array([scale, scale, scale, scale, 1, 1], np.float32)


def turned(boxes: Boxes, angle: float | NDArray[np.float32]) -> Boxes:
    """Return the same rectangles, each read along the side that points closest to `angle`."""
    quarters = np.round((angle - boxes[:, ANGLE]) / (np.pi / 2))
    result = boxes.copy()
    result[:, ANGLE] += quarters * np.pi / 2
    result[:, LENGTH:ANGLE] = np.where(
        quarters[:, None] % 2, boxes[:, [HEIGHT, LENGTH]], boxes[:, LENGTH:ANGLE]
    )
    return result


def along_and_across(
    x: NDArray[np.float32], y: NDArray[np.float32], angle: float | NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Convert to coordinates that grow in the reading direction, and from one line to the next."""
    cos, sin = np.cos(angle), np.sin(angle)
    return x * cos + y * sin, y * cos - x * sin


def bounds(boxes: Boxes) -> NDArray[np.int32]:
    """Return the left, top, right and bottom of each."""
    cos, sin = np.abs(np.cos(boxes[:, ANGLE, None])), np.abs(np.sin(boxes[:, ANGLE, None]))
    half = (boxes[:, [LENGTH, HEIGHT]] * cos + boxes[:, [HEIGHT, LENGTH]] * sin) / 2
    return np.hstack([boxes[:, :LENGTH] - half, boxes[:, :LENGTH] + half]).round().astype(np.int32)


def contains(outer: Boxes, inner: Boxes) -> NDArray[np.bool_]:
    """Return a row for each outer box, which tells whether the centre of each inner box is in it."""
    each = outer[:, None]
    along, across = along_and_across(inner[:, X] - each[..., X], inner[:, Y] - each[..., Y], each[..., ANGLE])
    return (2 * np.abs(along) < each[..., LENGTH]) & (2 * np.abs(across) < each[..., HEIGHT])


def cut_out(picture: Image.Image, box: Boxes, height: int) -> Pixels:
    """Return one line, upright and of the given height."""
    left, top, right, bottom = np.clip(bounds(box[None])[0] + [-2, -2, 2, 2], 0, picture.size * 2).tolist()
    x, y, length, thickness, angle, _ = box.tolist()
    size = max(1, round(length)), max(1, round(thickness))
    matrix = cv2.getRotationMatrix2D((x - left, y - top), np.degrees(angle), 1)
    matrix[:, 2] += (size[0] / 2 - x + left, size[1] / 2 - y + top)
    around = np.asarray(picture.crop((left, top, max(right, left + 1), max(bottom, top + 1))))
    line = cv2.warpAffine(around, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return resized(line, round(height * min(MAX_ASPECT, max(0.5, length / thickness))), height)


def resized(pixels: cv2.typing.MatLike, width: int, height: int) -> Pixels:
    """Halving and then interpolating is several times faster than averaging by a fractional factor."""
    while pixels.shape[0] >= 2 * height and pixels.shape[1] >= 2 * width:
        pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(pixels, (width, height)))


def light_letters(brightness: cv2.typing.MatLike) -> NDArray[np.bool_]:
    """Mark the light shapes that lie wholly within a line, if there are enough of them to be its letters."""
    _, shapes = cv2.connectedComponents((brightness > 190).astype(np.uint8))
    letters = (shapes > 0) & ~np.isin(shapes, shapes[[0, -1]])
    return np.asarray(letters & (letters.mean() > 0.05))
