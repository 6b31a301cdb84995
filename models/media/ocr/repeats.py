"""Recognises text that an earlier frame already showed, by its pixels, so that it is read only once."""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike

from models.media.ocr.boxes import HEIGHT, Boxes, Pixels, bounds

REMEMBERED = 200  # Groups of lines.
CANDIDATES = 3  # A group is compared with this many, those closest to it in size.
MAX_DIFFERENCE = 0.3  # In any spot of a letter's size, relative to the contrast of the text.


class _Shown(NamedTuple):
    number: int
    size: MatLike  # The width and height of the text.
    height: float  # Of a line.
    around: Pixels  # The text, with a margin of one line's height.


class SeenText:
    """Numbers the groups of lines in one video. A group keeps its number while it stays or scrolls."""

    def __init__(self) -> None:
        self._recent: deque[_Shown] = deque(maxlen=REMEMBERED)
        self._count = 0

    def number(self, grey: Pixels, boxes: Boxes) -> int:
        corners, height = bounds(boxes), float(boxes[:, HEIGHT].min())
        low, high = corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)
        size, centre = high - low, ((low + high) / 2).tolist()
        text = cv2.getRectSubPix(grey, size.tolist(), np.floor(centre) + (size - 1) % 2 / 2)
        by_size = sorted(self._recent, key=lambda shown: np.abs(shown.size - size).sum())
        for shown in by_size[:CANDIDATES]:
            if np.abs(shown.size - size).max() < shown.height / 2 and _is_within(text, shown):
                return shown.number
        padded = size + 2 * round(height / 2)
        around = cv2.getRectSubPix(grey, padded.tolist(), np.floor(centre) + (padded - 1) % 2 / 2)
        self._recent.appendleft(_Shown(self._count, size, height, np.asarray(around)))
        self._count += 1
        return self._count - 1


def _is_within(text: MatLike, shown: _Shown) -> bool:
    """Compare letter by letter, since one letter can make a threat. Only edges count, as footage may move."""
    new, old = _edges(text, shown.height), _edges(shown.around, shown.height)
    _, _, (left, top), _ = cv2.minMaxLoc(cv2.matchTemplate(old, new, cv2.TM_SQDIFF))
    old = old[top : top + new.shape[0], left : left + new.shape[1]]
    spot = (max(2, round(shown.height / 3)),) * 2
    contrast = (new**2 + old**2) / 2
    differences = cv2.blur((new - old) ** 2, spot) / (cv2.blur(contrast, spot) + contrast.mean() + 1)
    return bool(differences.max() < MAX_DIFFERENCE)


def _edges(grey: MatLike, line_height: float) -> MatLike:
    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), max(0.6, line_height / 50))
    return cv2.subtract(smooth, cv2.blur(smooth, (round(line_height / 10) * 2 + 3,) * 2))
