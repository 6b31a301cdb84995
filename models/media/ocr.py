"""The text in pictures, read by PP-OCR. A small VLM would invent some."""

import re

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rapidocr import RapidOCR
from scipy.sparse.csgraph import connected_components

from models.hub import loading

Boxes = NDArray[np.float32]  # Four corners for each line of text.

# Lines are detected in a copy scaled down to one of these shorter sides, and then recognised at full size.
COARSE, FINE = 384, 960
MAX_SIDE = 12_000
# On a large, nearly empty page the detector overlooks small print, so it is run on horizontal bands.
BAND, MARGIN = 448, 32
MIN_CONFIDENCE = 0.7
MIN_SPACE_PROBABILITY = 0.03  # Between words it is seldom lower, and inside a word seldom a third of this.
MAX_JOINED_CHARS = 300  # Text up to a post's length is judged as one passage, like the halves of a meme.
_NOT_A_WORD = re.compile(r"[\d@]|\w[./]\w")  # Counts, times, handles and addresses.


class TextReader:
    """A call uses one core. Several threads may call at once."""

    def __init__(self) -> None:
        self._engine = RapidOCR(
            params={
                "Global.log_level": "critical",
                "Global.use_det": True,
                "Global.use_cls": False,
                "Global.use_rec": False,
                "Global.use_preprocess_img": False,
                "Global.use_vertical_padding": False,
                "Det.limit_side_len": 32,
                "Det.thresh": 0.2,
                "Det.box_thresh": 0.35,  # Recognition drops the false detections.
                "Rec.rec_batch_num": 1,  # A batch is padded to its longest line.
                "EngineConfig.onnxruntime.intra_op_num_threads": 1,
            }
        )
        with loading(str(self._engine.cfg.Global.model_root_dir)):  # Each model loads on its first use.
            blank = np.zeros((48, 48, 3), np.uint8)
            self._engine(blank)
            self._engine.recognize_txt([blank])
        recognizer = self._engine.text_rec
        to_text = recognizer.postprocess_op
        recognizer.postprocess_op = lambda steps, *args, **kwargs: to_text(
            _with_spaces(steps), *args, **kwargs
        )

    def find(self, picture: Image.Image, small_print: bool) -> Boxes:
        coarse = self._detect(picture, COARSE)
        if not small_print or min(picture.size) <= COARSE:
            return coarse
        # Bands cut through large letters, so large lines are taken from the coarse pass.
        large = coarse[np.ptp(coarse, axis=1).min(axis=1) > 24 * min(picture.size) / COARSE]
        fine = self._detect(picture, FINE, BAND)
        middles = fine.mean(axis=1)[:, None]
        covered = ((large.min(axis=1) < middles) & (middles < large.max(axis=1))).all(axis=2).any(axis=1)
        return np.concatenate([large, fine[~covered]])

    def _detect(self, picture: Image.Image, side: int, band: int = MAX_SIDE) -> Boxes:
        scale = min(1, side / min(picture.size), MAX_SIDE / max(picture.size))
        width, height = (max(32, round(length * scale / 32) * 32) for length in picture.size)
        pixels = cv2.cvtColor(np.asarray(picture.resize((width, height))), cv2.COLOR_RGB2BGR)
        found = [np.empty((0, 4, 2))]
        for top in range(0, height, band):
            start = max(0, top - MARGIN)
            boxes = getattr(self._engine(pixels[start : top + band + MARGIN]), "boxes", None)
            if boxes is not None:
                boxes = boxes + np.array([0, start])
                found.append(boxes[boxes[:, :, 1].mean(axis=1) // band == top // band])
        return (np.concatenate(found) * np.divide(picture.size, (width, height))).astype(np.float32)

    def read(self, picture: Image.Image, boxes: Boxes) -> list[str]:
        """Recognise the lines that `find` located, and group them into passages."""
        if not len(boxes):
            return []
        crops = self._engine.crop_text_regions(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR), boxes)
        lines = [self._line(crop) for crop in crops]
        found = [index for index, line in enumerate(lines) if line]
        return passages([lines[index] for index in found], boxes[found]) if found else []

    def _line(self, crop: NDArray[np.uint8]) -> str:
        for rotated in (crop, crop[::-1, ::-1]):
            read = self._engine.recognize_txt([np.ascontiguousarray(rotated)])
            if read.scores[0] >= MIN_CONFIDENCE:
                return str(read.txts[0]).strip()
        return ""


def _with_spaces(steps: NDArray[np.float32]) -> NDArray[np.float32]:
    """Restore the spaces that the model drops in bold text. Class 0 is the CTC blank, and -1 a space."""
    steps[(steps.argmax(axis=-1) == 0) & (steps[..., -1] > MIN_SPACE_PROBABILITY), -1] = 1
    return steps


def passages(lines: list[str], boxes: Boxes) -> list[str]:
    """Return the main text and then, separately, watermarks, handles and counts, which would dilute it."""
    blocks = _paragraphs(lines, boxes)
    largest = max(height for _, height in blocks)
    main: list[str] = []
    peripheral: list[str] = []
    for text, height in blocks:
        wordy = np.mean([not _NOT_A_WORD.search(word) for word in text.split()]) > 0.5
        (main if wordy and height > 0.6 * largest else peripheral).append(text)
    found: list[str] = []
    for texts in (main, peripheral):
        whole = " ".join(texts)
        if len(whole) > (2 if whole.isascii() else 1):  # Shorter text is usually a misread shape.
            found += [whole] if len(whole) <= MAX_JOINED_CHARS else texts
    return found


def _paragraphs(lines: list[str], boxes: Boxes) -> list[tuple[str, float]]:
    """Join nearby lines of similar size in reading order. Return each paragraph with its line height."""
    low, high = boxes.min(axis=1), boxes.max(axis=1)
    height, middle = (high - low)[:, 1], (high + low)[:, 1] / 2
    gap = np.maximum(low[:, None] - high, low - high[:, None]).max(axis=2)
    lower, higher = np.minimum.outer(height, height), np.maximum.outer(height, height)
    _, block = connected_components((gap < 0.8 * lower) & (higher < 2 * lower))
    level = (np.abs(middle[:, None] - middle) < lower / 2) & (block[:, None] == block)
    row = np.where(level, middle, np.inf).min(axis=1)
    blocks: dict[int, list[int]] = {}
    for index in np.lexsort((low[:, 0], row)):
        blocks.setdefault(block[index], []).append(index)
    return [(" ".join(lines[i] for i in own), float(np.median(height[own]))) for own in blocks.values()]
