"""Reads the text and QR codes in every frame of a batch of media, on all cores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain

import numpy as np
from PIL import Image

from models.media.limits import MAX_LINES
from models.media.ocr import qr
from models.media.ocr.boxes import HEIGHT, LENGTH, SCORE, Boxes, scaled
from models.media.ocr.detector import STILL_SIDES, VIDEO_SIDES, LineDetector
from models.media.ocr.layout import Paragraph, group_lines, passages
from models.media.ocr.recognizer import LINE_HEIGHT, Recognizer
from models.media.ocr.repeats import SeenText
from models.parallel import parallel_map

TOO_MUCH_TEXT = f"more than the limit of {MAX_LINES} lines of text on screen"
UNREAD_TEXT = "prominent text on screen is in a script or style that OCR does not know"

# Unread text is prominent if it covers this share of the picture, and is this many times as long as high.
PROMINENT_AREA, PROMINENT_LENGTH = 0.015, 3.5
PROMINENT_SCORE = 0.9  # The detector is less sure of blurred print and of patterns.
CODE_CHARS_PER_LINE = 80  # This is how QR codes count towards the limit.

# Opens a frame without decoding it, so that a JPEG can be decoded at no more than the size that is needed.
Opener = Callable[[], Image.Image]


@dataclass(frozen=True)
class FrameText:
    passages: Sequence[str] = ()
    links: Sequence[str] = ()
    error: str | None = None


@dataclass
class _Frame:
    """What is known of a frame so far. Its boxes are in pixels of the full size."""

    open: Opener
    still: bool
    area: int = 0
    codes: list[str] = field(default_factory=list)
    boxes: Boxes = field(default_factory=lambda: np.empty(0, np.float32))
    over_limit: bool = False
    numbers: list[int] = field(default_factory=list)  # Of its paragraphs, within the media.
    new: dict[int, Boxes] = field(default_factory=dict)  # The paragraphs that no earlier frame showed.
    read: dict[int, Paragraph] = field(default_factory=dict)


class TextReader:
    def __init__(self) -> None:
        self._detector, self._recognizer = LineDetector(), Recognizer()

    def read(self, batch: Sequence[Sequence[Opener]]) -> list[list[FrameText]]:
        """Take the frames of each image or video, in time order."""
        media = [[_Frame(opener, still=len(openers) == 1) for opener in openers] for openers in batch]
        list(parallel_map(self._find, chain(*media)))
        list(parallel_map(_plan, media))
        list(parallel_map(self._recognise, (frame for frame in chain(*media) if frame.new)))
        return list(map(_assemble, media))

    def _find(self, frame: _Frame) -> None:
        sides, picture = STILL_SIDES if frame.still else VIDEO_SIDES, frame.open()
        frame.area = picture.width * picture.height
        picture, scale = _decoded(picture, sides[1] / min(picture.size))
        frame.boxes = scaled(self._detector.find(picture, sides), 1 / scale)
        frame.codes = qr.read_codes(picture)

    def _recognise(self, frame: _Frame) -> None:
        smallest = min(boxes[:, HEIGHT].min() for boxes in frame.new.values())
        picture, scale = _decoded(frame.open(), LINE_HEIGHT / smallest)
        read = self._recognizer.read(picture, [scaled(boxes, scale) for boxes in frame.new.values()])
        frame.read = {number: each.scaled(1 / scale) for number, each in zip(frame.new, read, strict=True)}


def _decoded(picture: Image.Image, scale: float) -> tuple[Image.Image, float]:
    """Decode at the given scale or a larger one, and return that too."""
    width, height = picture.size
    picture.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
    return picture.convert("RGB"), picture.width / width


def _plan(frames: list[_Frame]) -> None:
    """Choose what to recognise: of the frames that fit the limit, the paragraphs that are new."""

    def lines(frame: _Frame) -> int:
        return len(frame.boxes) + sum(1 + len(code) // CODE_CHARS_PER_LINE for code in frame.codes)

    fewest_first = sorted(frames, key=lines)
    for frame, total in zip(fewest_first, accumulate(map(lines, fewest_first)), strict=True):
        frame.over_limit = total > MAX_LINES
    seen, planned = SeenText(), set[int]()
    for frame in frames:
        if frame.over_limit or not len(frame.boxes):
            continue
        groups = group_lines(frame.boxes)
        if frame.still:
            frame.numbers = list(range(len(groups)))
        else:
            picture = frame.open().convert("RGB")
            frame.numbers = [seen.number(picture, boxes) for boxes in groups]
        frame.new = {at: boxes for at, boxes in zip(frame.numbers, groups, strict=True) if at not in planned}
        planned.update(frame.new)


def _assemble(frames: list[_Frame]) -> list[FrameText]:
    read = {number: paragraph for frame in frames for number, paragraph in frame.read.items()}
    return [
        FrameText(error=TOO_MUCH_TEXT)
        if frame.over_limit
        else _text_of(frame, [read[at] for at in frame.numbers])
        for frame in frames
    ]


def _text_of(frame: _Frame, paragraphs: list[Paragraph]) -> FrameText:
    unread = [box for paragraph in paragraphs for box in paragraph.unread]
    return FrameText(
        passages=[*passages(paragraphs), *filter(None, map(qr.words_in, frame.codes))],
        links=[link for code in frame.codes for link in qr.links_in(code)],
        error=UNREAD_TEXT if unread and _is_prominent(np.array(unread), frame.area) else None,
    )


def _is_prominent(lines: Boxes, picture_area: int) -> bool:
    lengths = lines[:, LENGTH] / lines[:, HEIGHT]
    return bool(
        lines[:, LENGTH] @ lines[:, HEIGHT] > PROMINENT_AREA * picture_area
        and lengths.sum() > PROMINENT_LENGTH
        and np.average(lines[:, SCORE], weights=lengths) > PROMINENT_SCORE
    )
