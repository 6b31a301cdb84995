"""Groups lines into paragraphs and passages, in reading order, at any angle."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from models.media.ocr.boxes import ANGLE, HEIGHT, LENGTH, Boxes, X, Y, along_and_across, scaled, turned

MAX_JOINED_CHARS = 300  # Text up to a post's length is judged as one passage, like the halves of a meme.
_NOT_A_WORD = re.compile(r"[\d@]|\w[./]\w")  # Counts, times, handles and addresses.
# Japanese and Chinese put no space where a line breaks.
_UNSPACED_BREAK = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uff60])\n(?=[\u3000-\u9fff\uff00-\uff60])")


class Paragraph(NamedTuple):
    boxes: Boxes  # They point in the direction in which the lines were read.
    lines: list[str]  # One for each box. It is empty if the line could not be read.
    unread: Boxes  # Lines that are clearly text, but of which little or nothing was read.

    def scaled(self, scale: float) -> "Paragraph":
        return Paragraph(scaled(self.boxes, scale), self.lines, scaled(self.unread, scale))

    @property
    def text(self) -> str:
        """The lines from the first to the last. Columns of vertical text thus run from right to left."""
        along, across = along_and_across(self.boxes[:, X], self.boxes[:, Y], self.boxes[0, ANGLE])
        height = self.boxes[:, HEIGHT]
        level = np.abs(across[:, None] - across) < np.minimum.outer(height, height) / 2
        row = np.where(level, across, np.inf).min(axis=1)
        order = np.lexsort((-along if _is_right_to_left("".join(self.lines)) else along, row))
        joined = "\n".join(self.lines[at] for at in order if self.lines[at])
        return _UNSPACED_BREAK.sub("", joined).replace("\n", " ")


def group_lines(boxes: Boxes) -> list[Boxes]:
    """Group nearby parallel lines of similar size. In each group the longest line comes first."""
    boxes = boxes[np.argsort(-boxes[:, LENGTH])]
    linked = np.zeros((len(boxes), len(boxes)), bool)
    for index, (x, y, length, height, angle, _) in enumerate(boxes):
        others = turned(boxes[index:], angle)
        along, across = along_and_across(others[:, X] - x, others[:, Y] - y, angle)
        gap = np.maximum(
            np.abs(along) - (length + others[:, LENGTH]) / 2,
            np.abs(across) - (height + others[:, HEIGHT]) / 2,
        )
        lower, higher = np.minimum(height, others[:, HEIGHT]), np.maximum(height, others[:, HEIGHT])
        parallel = others[:, LENGTH] * np.abs(np.sin(others[:, ANGLE] - angle)) < lower
        linked[index, index:] = (gap < 0.8 * lower) & (higher < 2 * lower) & parallel
    count, group = connected_components(linked) if len(boxes) else (0, None)
    groups = (boxes[group == number] for number in range(count))
    return [turned(own, own[0, ANGLE]) for own in groups]


def passages(paragraphs: list[Paragraph]) -> list[str]:
    """Return the main text and then, separately, watermarks, handles and counts, which would dilute it."""
    paragraphs = [each for each in paragraphs if any(each.lines)]
    if not paragraphs:
        return []
    angle = max(paragraphs, key=lambda each: each.boxes[:, LENGTH].sum()).boxes[0, ANGLE]

    def start(paragraph: Paragraph) -> tuple[float, float]:
        along, across = along_and_across(paragraph.boxes[:, X], paragraph.boxes[:, Y], angle)
        return across.min(), along.min()

    texts = [(each.text, each.boxes[:, HEIGHT].max()) for each in sorted(paragraphs, key=start)]
    largest = max((height for text, height in texts if _has_words(text)), default=0)
    main: list[str] = []
    peripheral: list[str] = []
    for text, height in texts:
        wordy = np.mean([not _NOT_A_WORD.search(word) for word in text.split()]) > 0.5
        (main if wordy and height > 0.6 * largest else peripheral).append(text)
    found: list[str] = []
    for parts in (main, peripheral):
        if _has_words(whole := " ".join(parts)):
            found += [whole] if len(whole) <= MAX_JOINED_CHARS else parts
    return found


def _has_words(text: str) -> bool:
    """One or two characters are usually misread shapes, but two wide ones, as in Chinese, are a word."""
    widths = [unicodedata.east_asian_width(each) for each in text if each.isalnum()]
    return len(widths) >= 3 or widths == ["W", "W"]


def _is_right_to_left(text: str) -> bool:
    directions = [unicodedata.bidirectional(each) for each in text]
    return directions.count("AL") > directions.count("L")
