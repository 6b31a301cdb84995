"""Keyframe selection: compares a tiny signature of every frame, and keeps the frames with new content."""

import heapq
import math
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray
from PIL import Image

from models.media.limits import MAX_FRAMES
from models.pdq import picture_hashes

GRID = 32  # A signature is three colour planes of GRID by GRID cells, one below the other.
SAMPLES = 4 * GRID  # A signature is averaged from this many pixels along each side.

NOISE = 10  # Compression noise changes a cell by up to this much, out of 255.
MIN_OVERLAY_CELLS = 3  # A short word covers about this many.
INTERVAL_S = 2.0  # During gradual change, one frame is kept per interval.
STATIC_S = 0.15  # A picture shown for this long is not treated as part of a motion.
READABLE_S = 0.5  # A picture shown for this long is kept, however gradually it appeared.
MIN_SCREENED_CELLS = 16  # A smaller overlay is read for text, but is too small to be screened as a picture.
SAME_SCENE_S = 8.0  # A minor change that keeps the scene's colours is screened only this often.
SAME_COLOURS = 0.9  # The share that two colour histograms have in common.

# A cut or flash ranks above SHOT, an overlay above OVERLAY, and gradual change below both.
SHOT, OVERLAY = 2.0, 1.0

_NEARBY = np.ones((5, 5), np.uint8)
_NO_CHANGE: MatLike = np.zeros((3 * GRID, GRID), np.uint8)


def signature(planes: MatLike) -> MatLike:
    """Average three colour planes of SAMPLES by SAMPLES pixels down to the grid."""
    return cv2.resize(planes.reshape(-1, SAMPLES), (GRID, 3 * GRID), interpolation=cv2.INTER_AREA)


class Candidate(NamedTuple):
    at_s: float
    signature: MatLike
    picture: Callable[[], Image.Image]  # It is expensive, so it is called only for frames that are kept.


class KeyframeSelector:
    """Writes the keyframes of all tracks to a folder. When it is full, it evicts the lowest rank."""

    def __init__(self, folder: Path, capacity: int = MAX_FRAMES) -> None:
        self.lost_shots = False
        self.hashes: dict[str, tuple[str, ...]] = {}  # By name.
        self.same_scene: set[str] = set()  # The names of the frames that need no screening.
        self._scene = -math.inf, np.zeros(1)  # The time and colours of the last frame that does.
        self._folder = folder
        self._names = (f"{number}.jpg" for number in count())
        self._kept: list[tuple[float, float, str, int]] = []  # A heap of rank, time, name and row.
        self._signatures = np.empty((capacity, 3 * GRID * GRID), np.uint8)

    def offer(self, frame: Candidate, rank: float) -> None:
        row = len(self._kept)
        kept, new = self._signatures[:row], frame.signature.ravel()
        if ((np.maximum(kept, new) - np.minimum(kept, new)).max(axis=1) <= NOISE).any():
            return  # It looks like a frame that is already kept.
        if row == len(self._signatures):
            self.lost_shots |= min(rank, self._kept[0][0]) >= SHOT
            if rank <= self._kept[0][0]:
                return
            _, _, dropped, row = heapq.heappop(self._kept)
            (self._folder / dropped).unlink()
            del self.hashes[dropped]
        name, picture = next(self._names), frame.picture()
        picture.save(self._folder / name, quality=85)
        self.hashes[name] = picture_hashes(picture)
        colours, (since_s, scene) = _histogram(frame.signature), self._scene
        wait_s = SAME_SCENE_S if np.minimum(colours, scene).sum() >= SAME_COLOURS else INTERVAL_S
        if _is_minor(rank) and abs(frame.at_s - since_s) < wait_s:
            self.same_scene.add(name)
        else:
            self._scene = frame.at_s, colours
        self._signatures[row] = new
        heapq.heappush(self._kept, (rank, round(frame.at_s, 3), name, row))

    def selected(self) -> list[tuple[str, float | None]]:
        return [(name, at_s) for _, at_s, name, _ in sorted(self._kept, key=lambda kept: kept[1:3])]


class ChangeDetector:
    """Tells sudden changes in one track from ordinary motion. It ranks a frame once it has the next one."""

    def __init__(self, selector: KeyframeSelector) -> None:
        self._selector = selector
        self._frame: Candidate | None = None
        self._before: MatLike | None = None
        self._earlier = self._step = _NO_CHANGE  # The differences that led to `_before` and to `_frame`.
        self._offered_at_s = 0.0

    def add(self, following: Candidate) -> None:
        if frame := self._frame:
            onward = cv2.absdiff(following.signature, frame.signature)
            if cv2.norm(onward, cv2.NORM_INF) <= NOISE / 2:
                return  # A repeated frame, as in upsampled footage, would hide the real motion.
            shown_s = abs(following.at_s - frame.at_s)
            around = _NO_CHANGE
            if shown_s < STATIC_S and self._before is not None:
                # A change that the next frame reverts is a flash, so it does not count as motion.
                around = cv2.min(onward, cv2.absdiff(following.signature, self._before))
            self._rank(frame, around, shown_s)
            self._earlier = self._step if shown_s < STATIC_S else _NO_CHANGE
            self._before, self._step = frame.signature, onward
        self._frame = following

    def finish(self) -> None:
        """Rank the last frame, which stays on screen when the video ends."""
        if self._frame:
            self._rank(self._frame, _NO_CHANGE, READABLE_S)

    def _rank(self, frame: Candidate, onward: MatLike, shown_s: float) -> None:
        rank = math.inf if self._before is None else self._suddenness(self._before, frame.signature, onward)
        if not rank and shown_s >= READABLE_S:
            rank = OVERLAY
        if rank or abs(frame.at_s - self._offered_at_s) >= INTERVAL_S:
            self._offered_at_s = frame.at_s
            self._selector.offer(frame, rank or _interval_rank(frame.at_s))

    def _suddenness(self, before: MatLike, now: MatLike, onward: MatLike) -> float:
        if cv2.norm(self._step, cv2.NORM_INF) <= NOISE:
            return 0.0
        motion = cv2.dilate(cv2.max(self._earlier, onward), _NEARBY)
        sudden = cv2.countNonZero(cv2.subtract(self._step, cv2.convertScaleAbs(motion, alpha=2, beta=NOISE)))
        if sudden > GRID * GRID / 4 or self._is_cut(before, now):
            return SHOT + sudden / now.size
        return OVERLAY + sudden / now.size if sudden >= MIN_OVERLAY_CELLS else 0.0

    def _is_cut(self, before: MatLike, now: MatLike) -> bool:
        """Compare whole pictures, because in rapid cuts or fast motion no single cell stands out."""
        change = cv2.norm(self._step, cv2.NORM_L1)
        if change < NOISE * GRID * GRID:
            return False
        similarity = cv2.matchTemplate(before[:GRID], now[:GRID], cv2.TM_CCOEFF_NORMED)[0, 0]
        return bool(similarity < 0.55 or change > 4 * cv2.norm(self._earlier, cv2.NORM_L1))


def _is_minor(rank: float) -> bool:
    """Whether it is the rank of a gradual change or a small overlay. A picture that stays has OVERLAY."""
    return rank != OVERLAY and rank < OVERLAY + MIN_SCREENED_CELLS / _NO_CHANGE.size


def _histogram(signature: MatLike) -> NDArray[np.float64]:
    """The share of cells in each of 4 shades by 16 by 16 colours."""
    counts, _ = np.histogramdd(signature.reshape(3, -1).T, (4, 16, 16), [(0, 256)] * 3)
    return np.asarray(counts / GRID**2)


def _interval_rank(at_s: float) -> float:
    """Rank an interval by the largest power of two that divides its number, so eviction thins evenly."""
    slot = int(at_s / INTERVAL_S) + 1
    return OVERLAY * (1 - 0.5 / (slot & -slot))
