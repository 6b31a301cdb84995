"""Reads the scripts that PP-OCR lacks, with the Tesseract program if it is installed."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import structlog
from PIL import Image

from models.media.ocr.boxes import Pixels, light_letters

log = structlog.get_logger()

# The scripts are tried in turn, because in one run Tesseract would mix them within a line.
SCRIPTS = (("rus", "ukr"), ("kor",), ("ara",), ("ell",))
SURE = 0.88  # From this confidence, no further script is tried.
TIMEOUT_S = 600
_OPTIONS = ("--psm", "13", "-c", "tessedit_do_invert=0")


@cache
def installed_languages() -> frozenset[str]:
    listed = _run("--list-langs").split() if shutil.which("tesseract") else []
    return frozenset(language for script in SCRIPTS for language in script if language in listed)


def read_lines(lines: list[Pixels]) -> list[tuple[str, float]]:
    """Return the text and confidence of each line. Starting the program costs more than reading one."""
    pages, best = list(map(_black_on_white, lines)), [("", 0.0)] * len(lines)
    for script in SCRIPTS:
        pending = [at for at, (_, confidence) in enumerate(best) if confidence < SURE]
        if pending and (languages := [each for each in script if each in installed_languages()]):
            try:
                for at, read in zip(pending, _read([pages[at] for at in pending], languages), strict=True):
                    if read[1] > best[at][1] and _is_in_another_script(read[0]):
                        best[at] = read
            except subprocess.SubprocessError as error:  # The lines stay unread, and the others are kept.
                log.warning("Tesseract failed", languages=languages, cause=str(error))
    return best


def _read(pages: list[Image.Image], languages: list[str]) -> Iterator[tuple[str, float]]:
    with TemporaryDirectory() as folder:
        file = Path(folder, "lines.tiff")
        pages[0].save(file, save_all=True, append_images=pages[1:])
        outputs = ("-c", "tessedit_create_txt=1", "-c", "tessedit_create_tsv=1")
        spacing = ("-c", f"preserve_interword_spaces={int('kor' in languages)}")  # It joins Arabic words.
        _run(str(file), str(file.with_suffix("")), "-l", "+".join(languages), *_OPTIONS, *spacing, *outputs)
        # Only the table has confidences, and only the text has the right spaces in Korean.
        texts, table = (file.with_suffix(suffix).read_text("utf-8") for suffix in (".txt", ".tsv"))
    by_character: list[list[float]] = [[] for _ in pages]
    for row in table.split("\n")[1:-1]:
        _, page, *_, confidence, word = row.split("\t")
        by_character[int(page) - 1] += [float(confidence) / 100] * len(word.strip())
    for text, confidences in zip(texts.split("\f"), by_character, strict=False):
        yield " ".join(text.split()), float(np.mean(confidences or 0))


def _is_in_another_script(text: str) -> bool:
    """Tesseract reads a script that it does not know as digits and signs, and can be sure of them."""
    return 2 * sum(each.isalpha() and not each.isascii() for each in text) > len(text)


def _black_on_white(line: Pixels) -> Image.Image:
    """Tesseract was trained on printed lines that were cut out closely."""
    grey = cv2.cvtColor(line, cv2.COLOR_RGB2GRAY)
    ink = np.abs(grey - np.median(grey[[0, -1]]))
    # Over a photo, letters are mostly white with a dark outline.
    if np.percentile(ink[[0, -1]], 70) > 6 and (letters := light_letters(grey)).any():
        ink = np.maximum(0, grey - 128.0) * cv2.dilate(letters.astype(np.uint8), np.ones((3, 3), np.uint8))
    page = Image.fromarray((255 - 255 * ink / max(1, ink.max())).astype(np.uint8))
    left, top, right, bottom = page.point(lambda shade: shade < 128).getbbox() or (0, 0, *page.size)
    return page.crop(
        (max(0, left - 2), max(0, top - 2), min(page.width, right + 2), min(page.height, bottom + 2))
    )


def _run(*arguments: str) -> str:
    # It reads untrusted pictures, so it gets no variable that could hold a secret. Its own threads waste CPU.
    environment = {name: os.environ[name] for name in ("PATH", "TESSDATA_PREFIX") if name in os.environ}
    return subprocess.run(
        ["tesseract", *arguments],
        env=environment | {"OMP_THREAD_LIMIT": "1"},
        capture_output=True,
        check=True,
        timeout=TIMEOUT_S,
        encoding="utf-8",
        errors="replace",
    ).stdout
