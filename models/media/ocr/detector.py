"""Finds lines of text in a small copy of the picture, and then in a larger one where there is small print."""

import cv2
import numpy as np
from PIL import Image

from models.media.ocr.boxes import (
    ANGLE,
    HEIGHT,
    LENGTH,
    SCORE,
    Boxes,
    Pixels,
    Y,
    bounds,
    contains,
    resized,
    scaled,
    turned,
)
from models.media.ocr.network import OcrNetwork

# The shorter sides of the coarse and the fine copy. The model's cost grows with the pixels that it sees.
STILL_SIDES, VIDEO_SIDES = (320, 960), (224, 540)
MAX_WIDTH = 12_000
STRIDE = 32  # The model takes only multiples of this.
# A taller region is read in bands. That bounds the memory, and on a long page the model overlooks lines.
BAND = 1024

MIN_PIXEL_SCORE, MIN_BOX_SCORE = 0.2, 0.5  # They are low, because recognition drops false detections.
MIN_WORD_SCORE = 0.7  # Below it, a small and short box is taken for a speck.
SURE_BOX_SCORE = 0.88
UNCLIP_RATIO = 1.6  # The model marks only the core of a line, and was trained for this expansion.

# Heights of boxes in the coarse copy. Below the first they are inexact, and above the second not small print.
SMALL, LARGE = 11, 44
MIN_EDGE = 70  # The contrast of a stroke, out of 255.
MARGIN = np.array([-48, -12, 48, 12])  # Around suspected small print, in the fine copy.


class LineDetector:
    def __init__(self) -> None:
        self._network = OcrNetwork("PP-OCRv6_det_small")

    def find(self, picture: Image.Image, sides: tuple[int, int]) -> Boxes:
        pixels = np.asarray(picture)
        fine = _shrunk(pixels, sides[1])
        coarse = _shrunk(fine, sides[0])
        zoom = len(fine) / len(coarse)
        boxes = scaled(self._detect_in_bands(coarse, overlap=sides[0] // 2), zoom)
        if zoom > 1.2:
            boxes = self._refine(fine, boxes, zoom)
        return scaled(boxes, len(pixels) / len(fine))

    def _refine(self, fine: Pixels, boxes: Boxes, zoom: float) -> Boxes:
        """Replace the boxes that may be inexact, and add the small print that the coarse copy lost."""
        rows, height = _rows_of_strokes(fine, (SMALL + 1) * zoom), boxes[:, HEIGHT]
        long, weak = boxes[:, LENGTH] > 2 * height, boxes[:, SCORE] < SURE_BOX_SCORE
        merged = (contains(boxes, rows) & (rows[:, HEIGHT] < height[:, None] / 4)).any(axis=1)
        small = height < SMALL * zoom
        speck = small & ~long & (boxes[:, SCORE] < MIN_WORD_SCORE)
        doubtful = (small | merged | (long & weak)) & (height < LARGE * zoom)
        boxes[doubtful & weak, LENGTH] *= 3  # A weak box may be only a piece of its line.
        kept, suspects = boxes[~doubtful], boxes[doubtful & ~speck]
        suspects = np.concatenate([suspects, _outside(kept, rows)])
        found = [kept]
        for left, top, right, bottom in _regions(suspects, fine.shape):
            new = self._detect_in_bands(fine[top:bottom, left:right], overlap=STRIDE)
            new[:, :LENGTH] += (left, top)
            found.append(_outside(kept, new))
        return np.concatenate(found)

    def _detect_in_bands(self, pixels: Pixels, overlap: int) -> Boxes:
        """Each band is extended by `overlap` on both sides, and keeps the lines whose centre is in it."""
        found: list[Boxes] = []
        for start in range(0, len(pixels), BAND):
            upper = max(0, start - overlap)
            boxes = self._detect(pixels[upper : start + BAND + overlap])
            boxes[:, Y] += upper
            # Two bands may place a line at their border differently, so both keep it, and the first counts.
            boxes = boxes[np.abs(boxes[:, Y] - start - BAND / 2) < BAND / 2 + overlap / 4]
            found.append(_outside(found[-1], boxes) if found else boxes)
        return np.concatenate(found)

    def _detect(self, pixels: Pixels) -> Boxes:
        height, width = pixels.shape[:2]
        size = [max(STRIDE, round(side / STRIDE) * STRIDE) for side in (width, height)]
        scores = self._network(resized(pixels, *size))[0]
        mask = cv2.dilate((scores > MIN_PIXEL_SCORE).astype(np.uint8), np.ones((2, 2), np.uint8))
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        stretch = np.array([width / size[0], height / size[1]], np.float32)
        found = []
        for contour in contours:
            (x, y), (first, second), degrees = cv2.minAreaRect(contour.astype(np.float32) * stretch)
            if min(first, second) >= 2 and (score := _mean_inside(scores, contour)) >= MIN_BOX_SCORE:
                growth = UNCLIP_RATIO * first * second / (first + second)
                found.append((x, y, first + growth, second + growth, np.radians(degrees), score))
        boxes = turned(np.array(found, np.float32).reshape(-1, 6), 0)
        # A tall box is read downwards, as vertical Japanese is. A short one is taken to be level.
        tall = boxes[:, HEIGHT] > 1.5 * boxes[:, LENGTH]
        return turned(boxes, (boxes[:, ANGLE] + tall * np.pi / 2).astype(np.float32))


def _outside(known: Boxes, boxes: Boxes) -> Boxes:
    """Drop those that are part of a known line. A far larger box may be a texture, so it hides nothing."""
    return boxes[~(contains(known, boxes) & (known[:, HEIGHT, None] < 8 * boxes[:, HEIGHT])).any(axis=0)]


def _shrunk(pixels: Pixels, side: int) -> Pixels:
    height, width = pixels.shape[:2]
    scale = min(side / min(height, width), MAX_WIDTH / width)
    if scale >= 1:
        return pixels
    return resized(pixels, max(1, round(width * scale)), max(1, round(height * scale)))


def _mean_inside(scores: cv2.typing.MatLike, contour: cv2.typing.MatLike) -> float:
    left, top, width, height = cv2.boundingRect(contour)
    inside = cv2.fillPoly(np.zeros((height, width), np.uint8), [contour], (1,), offset=(-left, -top))
    own = scores[top : top + height, left : left + width]
    return cv2.mean(own, inside * (own > MIN_PIXEL_SCORE))[0]


def _rows_of_strokes(pixels: Pixels, max_height: float) -> Boxes:
    """Find thin rows of sharp upright edges. This cheaply sees outlined letters, which shrinking blurs."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    edges = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((1, 3), np.uint8))
    sharp = (edges > MIN_EDGE).astype(np.uint8)
    joined = cv2.morphologyEx(sharp, cv2.MORPH_CLOSE, np.ones((1, 11), np.uint8))
    rows = cv2.morphologyEx(joined, cv2.MORPH_OPEN, np.ones((3, 31), np.uint8))
    contours, _ = cv2.findContours(rows, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    found = [
        (left + width / 2, top + height / 2, width, height, 0, 0)
        for left, top, width, height in map(cv2.boundingRect, contours)
        if 4 <= height <= max_height and width >= max(40, 5 * height)
    ]
    return np.array(found, np.float32).reshape(-1, 6)


def _regions(suspects: Boxes, shape: tuple[int, ...]) -> list[list[int]]:
    """Return rectangles that cover the boxes with a margin, and do not overlap."""
    regions: list[list[int]] = np.maximum(0, bounds(suspects) + MARGIN).tolist()
    mask, count = np.zeros(shape[:2], np.uint8), 0
    while len(regions) != count:
        count = len(regions)
        for left, top, right, bottom in regions:
            mask[top:bottom, left:right] = 1
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        regions = [[x, y, x + width, y + height] for x, y, width, height in map(cv2.boundingRect, contours)]
    return regions
