"""Tells by its pixels that an earlier frame already showed a text, so that it is read only once."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from models.media.ocr.boxes import HEIGHT, Boxes, Pixels, bounds, light_letters

REMEMBERED = 200  # Groups of lines.
CANDIDATES = 3  # A group is compared with this many, those closest to it in size.
COMPARED_HEIGHT = 24  # Larger lines are reduced by a whole factor, to no less than this.
NOISE = 24  # Compression changes a smoothed pixel by up to this much, out of 255.


class _Shown(NamedTuple):
    number: int
    size: NDArray[np.int32]  # The width and height of the group.
    line_height: float
    around: Pixels  # With a margin of half a line.


class SeenText:
    """Numbers the groups of lines in one video. A group keeps its number while it stays or scrolls."""

    def __init__(self) -> None:
        self._recent: deque[_Shown] = deque(maxlen=REMEMBERED)
        self._count = 0

    def number(self, picture: Image.Image, boxes: Boxes) -> int:
        corners, line_height = bounds(boxes), float(boxes[:, HEIGHT].min())
        low, high = corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)
        by_size = sorted(self._recent, key=lambda shown: np.abs(shown.size - (high - low)).sum())
        for shown in by_size[:CANDIDATES]:
            fits = np.abs(shown.size - (high - low)).max() < shown.line_height / 2
            if fits and _is_within(_reduced(picture, low, high, shown.line_height), shown):
                return shown.number
        margin = round(line_height / 2)
        around = _reduced(picture, low - margin, high + margin, line_height)
        self._recent.appendleft(_Shown(self._count, high - low, line_height, around))
        self._count += 1
        return self._count - 1


def _is_within(new: Pixels, shown: _Shown) -> bool:
    """No letter may differ, since one can make a threat. In doubt, the text is read again."""
    edges = [
        cv2.Laplacian(cv2.cvtColor(each, cv2.COLOR_RGB2GRAY), cv2.CV_32F, ksize=3)
        for each in (shown.around, new)
    ]
    _, _, (left, top), _ = cv2.minMaxLoc(cv2.matchTemplate(edges[0], edges[1], cv2.TM_SQDIFF))
    old = shown.around[top : top + new.shape[0], left : left + new.shape[1]]
    smooth = [cv2.GaussianBlur(cv2.cvtColor(each, cv2.COLOR_RGB2YCrCb), (3, 3), 0) for each in (new, old)]
    change = cv2.absdiff(smooth[0], smooth[1])
    # The rim of a box holds no letter, and may lie outside the label that the text is on.
    margin = max(1, round(min(shown.line_height, COMPARED_HEIGHT) / 6))
    if change[margin:-margin, margin:-margin].max(initial=0) <= NOISE:
        return True
    # If the footage behind the text has moved, only light letters can be told from it.
    now, before = new.max(axis=2), old.max(axis=2)
    letters = _lightest_strokes(now) | _lightest_strokes(before)
    moved = (change[..., 0] > NOISE / 4).mean() > 0.1
    return bool(moved and letters.any() and np.minimum(now, before)[letters].min() > 128)


def _lightest_strokes(brightness: Pixels) -> NDArray[np.bool_]:
    """Mark all that is as light as the letters, which footage seldom is."""
    letters = light_letters(brightness)
    return brightness >= np.median(brightness[letters]) - 10 if letters.any() else letters


def _reduced(picture: Image.Image, low: NDArray[np.int32], high: NDArray[np.int32], height: float) -> Pixels:
    """Cut at multiples of the factor, so that text which stays in place gives the same pixels."""
    factor = max(1, int(height / COMPARED_HEIGHT))
    left, top, right, bottom = (np.concatenate([low, high + factor - 1]) // factor * factor).tolist()
    return np.asarray(picture.crop((left, top, right, bottom)).reduce(factor))
