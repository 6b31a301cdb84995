"""Reads the lines of a picture, whichever way up they are, with the recogniser that knows their script."""

import re
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from models.media.ocr import tesseract
from models.media.ocr.boxes import ANGLE, HEIGHT, LENGTH, SCORE, Boxes, Pixels, cut_out, turned
from models.media.ocr.layout import Paragraph
from models.media.ocr.network import OcrNetwork

LINE_HEIGHT = 48  # The model's input.
MIN_CONFIDENCE = 0.7  # Below it, a line's text is dropped.
LEGIBLE = 0.8  # Below it, a line may be in another script, and counts as unread.
SURE = 0.9  # Below it, a line may be upside down.
MIN_COVERAGE = 0.6
MIN_SPACE_PROBABILITY = 0.03  # Between words it is seldom lower, and inside a word seldom a third of this.
_GREEK_WORD = re.compile("[Α-ω].?[Α-ω]")  # The model knows these letters from formulas, and misreads words.


class _Line(NamedTuple):
    text: str
    confidence: float
    # The share of the ink that is near a confident character. The model skips letters that it does not know.
    coverage: float

    @property
    def quality(self) -> float:
        return min(self.confidence, self.coverage)

    @property
    def unread(self) -> bool:
        needed = LEGIBLE if any(map(str.isalpha, self.text)) else SURE  # Round scripts are read as digits.
        return self.confidence < needed or self.coverage < MIN_COVERAGE

    @property
    def accepted(self) -> str:
        """A lone character is nearly always a shape in a picture, so it needs more confidence."""
        characters = sum(map(str.isalnum, self.text))
        needed = MIN_CONFIDENCE if characters > 1 else 0.98
        enough = self.coverage >= MIN_COVERAGE or characters > 3
        return self.text if self.confidence >= needed and enough else ""


class Recognizer:
    def __init__(self) -> None:
        self._network = OcrNetwork("PP-OCRv6_rec_small")
        self._alphabet = ["", *self._network.metadata["character"].splitlines(), " "]

    def read(self, picture: Image.Image, groups: list[Boxes]) -> list[Paragraph]:
        """Read each group of lines that `group_lines` made."""
        oriented = [self._read_group(picture, boxes) for boxes in groups]
        doubtful = [
            (lines, at, box)
            for boxes, lines in oriented
            for at, box in enumerate(boxes)
            if lines[at].quality < LEGIBLE and _is_clearly_text(boxes).any()
        ]
        second_opinions = tesseract.read_lines([cut_out(picture, box, LINE_HEIGHT) for *_, box in doubtful])
        for (lines, at, _), (text, confidence) in zip(doubtful, second_opinions, strict=True):
            if confidence >= max(MIN_CONFIDENCE, lines[at].quality):
                lines[at] = _Line(text, confidence, 1)
        return [
            Paragraph(
                boxes,
                [line.accepted for line in lines],
                unread=boxes[_is_clearly_text(boxes) & [line.unread for line in lines]],
            )
            for boxes, lines in oriented
        ]

    def _read_group(self, picture: Image.Image, boxes: Boxes) -> tuple[Boxes, list[_Line]]:
        """The longest line tells whether the group is upside down."""
        longest = cut_out(picture, boxes[0], LINE_HEIGHT)
        first = self._read_line(longest)
        if first.quality < SURE and boxes[0, LENGTH] > 1.5 * boxes[0, HEIGHT]:
            flipped = self._read_line(longest[::-1, ::-1].copy())
            if flipped.quality >= SURE:  # Upside down, Hebrew and Greek can look almost legible.
                first, boxes = flipped, turned(boxes, boxes[0, ANGLE] + np.pi)
        return boxes, [first, *(self._read_line(cut_out(picture, box, LINE_HEIGHT)) for box in boxes[1:])]

    def _read_line(self, line: Pixels) -> _Line:
        steps = self._network(line)  # Class 0 is the CTC blank, and the last one is a space.
        best, space = steps.argmax(axis=1), len(self._alphabet) - 1
        certainty = steps[np.arange(len(steps)), best]
        best[(best == 0) & (steps[:, space] > MIN_SPACE_PROBABILITY)] = space  # Bold text loses its spaces.
        starts = np.diff(best, prepend=0) != 0
        characters = (best != 0) & (best != space)
        if not characters.any():
            return _Line("", 0, 0)
        text = " ".join("".join(self._alphabet[index] for index in best[starts]).split())
        confidence = float(certainty[characters & starts].mean())
        coverage = 0 if _GREEK_WORD.search(text) else _coverage(line, characters & (certainty > 0.8))
        return _Line(text, confidence, coverage)


def _coverage(line: Pixels, read: NDArray[np.bool_]) -> float:
    """`read` tells for each of the model's steps along the line whether it holds a character."""
    middle = cv2.cvtColor(line[LINE_HEIGHT // 5 : -LINE_HEIGHT // 5], cv2.COLOR_RGB2GRAY)
    ink = cv2.resize(cv2.Sobel(middle, cv2.CV_32F, 1, 0) ** 2, (len(read), 1), interpolation=cv2.INTER_AREA)
    near = cv2.dilate(read[None].astype(np.uint8), np.ones((1, 7), np.uint8))  # A step is 8 pixels.
    return float((ink * near).sum() / (ink.sum() + 1))


def _is_clearly_text(boxes: Boxes) -> NDArray[np.bool_]:
    """What the detector finds in textures and drawings is mostly short or faint."""
    return (boxes[:, LENGTH] > 1.5 * boxes[:, HEIGHT]) & (boxes[:, SCORE] > 0.85)
