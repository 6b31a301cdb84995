"""Look at every frame through a tiny signature, and keep those that show something new."""

import heapq
import math
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike
from PIL import Image

from models.media.limits import MAX_FRAMES

GRID = 32  # A signature is three colour planes of GRID by GRID cells, one below the other.
SAMPLES = 4 * GRID  # Pixels along each side that it is made from.

VISIBLE = 10  # A cell's change, of 255, that is more than the noise of compression.
FEW_CELLS = 3  # As many as a short word covers.
COVER_S = 2.0  # Between frames kept from gradual change.
HELD_S = 0.15  # A picture shown for this long is no part of a motion,
READ_S = 0.5  # and for this long it is kept however gently it came.

# Ranks: a cut or flash is over SHOT, an overlay over OVERLAY, and gradual change below both.
SHOT, OVERLAY = 2.0, 1.0

_NEARBY = np.ones((5, 5), np.uint8)
_STILL: MatLike = np.zeros((3 * GRID, GRID), np.uint8)


def signature(planes: MatLike) -> MatLike:
    """Shrink three planes of SAMPLES by SAMPLES pixels."""
    return cv2.resize(planes.reshape(-1, SAMPLES), (GRID, 3 * GRID), interpolation=cv2.INTER_AREA)


class Keyframe(NamedTuple):
    at_s: float
    signature: MatLike
    picture: Callable[[], Image.Image]  # Costly, so called only for what is kept.


class KeyframeSelector:
    """Writes the chosen frames of all tracks to a folder. Past its capacity, the lowest ranks go."""

    def __init__(self, folder: Path, capacity: int = MAX_FRAMES) -> None:
        self.lost_shots = False
        self._folder = folder
        self._names = (f"{number}.jpg" for number in count())
        self._kept: list[tuple[float, float, str, int]] = []  # A heap of rank, time, name and row.
        self._signatures = np.empty((capacity, 3 * GRID * GRID), np.uint8)

    def offer(self, frame: Keyframe, rank: float) -> None:
        row = len(self._kept)
        if self._has(frame.signature):
            return
        if row == len(self._signatures):
            self.lost_shots |= min(rank, self._kept[0][0]) >= SHOT
            if rank <= self._kept[0][0]:
                return
            _, _, dropped, row = heapq.heappop(self._kept)
            (self._folder / dropped).unlink()
        name = next(self._names)
        frame.picture().save(self._folder / name, quality=85)
        self._signatures[row] = frame.signature.ravel()
        heapq.heappush(self._kept, (rank, round(frame.at_s, 3), name, row))

    def chosen(self) -> list[tuple[str, float | None]]:
        return [(name, at_s) for _, at_s, name, _ in sorted(self._kept, key=lambda kept: kept[1:3])]

    def _has(self, signature: MatLike) -> bool:
        kept, new = self._signatures[: len(self._kept)], signature.ravel()
        difference = np.maximum(kept, new) - np.minimum(kept, new)
        return bool((difference.max(axis=1) <= VISIBLE).any())


class Track:
    """Follows one run of frames, a frame behind, telling sudden change from the motion around it."""

    def __init__(self, chooser: KeyframeSelector) -> None:
        self._chooser = chooser
        self._frame: Keyframe | None = None
        self._before: MatLike | None = None
        self._earlier = self._step = _STILL  # The changes that led to the frame before, and to this one.
        self._offered_at_s = 0.0

    def see(self, following: Keyframe) -> None:
        if frame := self._frame:
            onward = cv2.absdiff(following.signature, frame.signature)
            if _largest(onward) <= VISIBLE / 2:
                return  # A repeat, as in footage raised to a higher frame rate, says nothing of motion.
            shown_s = abs(following.at_s - frame.at_s)
            around = _STILL
            if shown_s < HELD_S and self._before is not None:
                # What the next frame takes back is no motion: it was a flash.
                around = cv2.min(onward, cv2.absdiff(following.signature, self._before))
            self._judge(frame, around, shown_s)
            self._earlier = self._step if shown_s < HELD_S else _STILL
            self._before, self._step = frame.signature, onward
        self._frame = following

    def end(self) -> None:
        """The last picture stays on the screen."""
        if self._frame:
            self._judge(self._frame, _STILL, READ_S)

    def _judge(self, frame: Keyframe, onward: MatLike, shown_s: float) -> None:
        rank = math.inf if self._before is None else self._suddenness(self._before, frame.signature, onward)
        if not rank and shown_s >= READ_S:
            rank = OVERLAY
        if rank or abs(frame.at_s - self._offered_at_s) >= COVER_S:
            self._offered_at_s = frame.at_s
            self._chooser.offer(frame, rank or _coverage(frame.at_s))

    def _suddenness(self, before: MatLike, now: MatLike, onward: MatLike) -> float:
        if _largest(self._step) <= VISIBLE:
            return 0.0
        motion = cv2.dilate(cv2.max(self._earlier, onward), _NEARBY)
        sudden = cv2.countNonZero(
            cv2.subtract(self._step, cv2.convertScaleAbs(motion, alpha=2, beta=VISIBLE))
        )
        if sudden > GRID * GRID / 4 or self._is_cut(before, now):
            return SHOT + sudden / now.size
        return OVERLAY + sudden / now.size if sudden >= FEW_CELLS else 0.0

    def _is_cut(self, before: MatLike, now: MatLike) -> bool:
        """Among other cuts, or in wild motion, no single cell stands out. The whole picture still does."""
        change = cv2.norm(self._step, cv2.NORM_L1)
        if change < VISIBLE * GRID * GRID:
            return False
        likeness = cv2.matchTemplate(before[:GRID], now[:GRID], cv2.TM_CCOEFF_NORMED)[0, 0]
        return bool(likeness < 0.55 or change > 4 * cv2.norm(self._earlier, cv2.NORM_L1))


def _largest(step: MatLike) -> float:
    return cv2.norm(step, cv2.NORM_INF)


def _coverage(at_s: float) -> float:
    """Rank moments like the marks on a ruler, so that dropping the lowest thins them evenly."""
    slot = int(at_s / COVER_S) + 1
    return OVERLAY * (1 - 0.5 / (slot & -slot))
