"""The human-labelled rows that the shipped heads are trained on, and those held out to calibrate them."""

import gzip
import random
import zlib
from pathlib import Path

import msgspec

# Rows taken from each source, so that the large ones do not crowd out the small.
QUOTAS = {
    "ailuminate": 448,
    "civil_comments_spans": 2600,
    "convabuse": 2219,
    "cssrs_weak": 900,
    "davidson": 2400,
    "edos": 3600,
    "gahd": 4600,
    "germeval2018": 2800,
    "goemotions_presumed_safe": 5000,
    "hatemoji_build": 4559,
    "jigsaw_wikipedia": 900,
    "stormfront": 1800,
    "told_br": 4600,
    "wikipedia_identity": 500,
}
_MAX_LENGTH = 450  # Characters. A longer row's label may depend on words outside its first window.
_RARE = {"threat", "self-harm", "sexual"}


class CorpusRow(msgspec.Struct, frozen=True):
    id: str
    text: str
    labels: tuple[str, ...]
    known: tuple[str, ...]
    lang: str
    source: str


def read(path: Path) -> list[CorpusRow]:
    return msgspec.json.Decoder(CorpusRow).decode_lines(gzip.decompress(path.read_bytes()))


def split(folder: Path) -> tuple[list[CorpusRow], list[CorpusRow]]:
    """Shuffled training rows that favour the rare labels, and an unbiased sample that is never trained on."""
    training: list[CorpusRow] = []
    held_out: list[CorpusRow] = []
    for source, quota in QUOTAS.items():
        rows = [row for row in read(folder / f"{source}.jsonl.gz") if len(row.text) <= _MAX_LENGTH]
        rows.sort(key=lambda row: zlib.crc32(row.id.encode()))
        count = quota // (12 if rows[0].lang == "en" else 6)
        held_out += rows[:count]
        training += sorted(rows[count:], key=lambda row: _RARE.isdisjoint(row.labels))[:quota]
    random.Random(0).shuffle(training)
    return training, held_out
