"""The human-labelled rows that the shipped heads are trained on, and those held out to calibrate them."""

import gzip
import random
import zlib
from pathlib import Path

import msgspec

LABELS = ("intolerant", "rude", "threat", "self-harm", "sexual", "graphic-media", "spam", "scam")
# Rows taken from each source, so that the large ones do not crowd out the small.
QUOTAS = {
    "ailuminate": 340,
    "civil_comments_spans": 900,
    "convabuse": 1000,
    "cssrs_weak": 400,
    "davidson": 700,
    "dynahate": 2500,
    "edos": 900,
    "gahd": 900,
    "germeval2018": 800,
    "goemotions_presumed_safe": 1200,
    "hatemoji_build": 2200,
    "janitr": 1000,
    "korean_kmhas": 900,
    "measuring_hate": 1100,
    "model_written": 3800,
    "rtp_lx": 4200,
    "simple_safety": 20,
    "sms_phishing": 300,
    "stormfront": 400,
    "told_br": 1300,
    "wikipedia_identity": 200,
    "xstest_safe": 230,
    "youtube_spam": 300,
}
_MAX_LENGTH = 300  # Characters, as in a post.
_RARE = {"threat", "self-harm", "sexual", "spam"}


class CorpusRow(msgspec.Struct, frozen=True):
    id: str
    text: str
    labels: tuple[str, ...]
    known: tuple[str, ...]
    lang: str
    source: str
    group: str = ""  # Shared by the translations of one text.


def read(path: Path, kind: type[CorpusRow] = CorpusRow) -> list[CorpusRow]:
    return msgspec.json.Decoder(kind).decode_lines(gzip.decompress(path.read_bytes()))


def split(folder: Path) -> tuple[list[CorpusRow], list[CorpusRow]]:
    """Shuffled training rows that favour the rare labels, and an unbiased sample that is never trained on."""
    training: list[CorpusRow] = []
    held_out: list[CorpusRow] = []
    for source, quota in QUOTAS.items():
        rows = [row for row in read(folder / f"{source}.jsonl.gz") if len(row.text) <= _MAX_LENGTH]
        rows.sort(key=lambda row: zlib.crc32((row.group or row.id).encode()))
        count = quota // 20
        held_out += rows[:count]
        rare = [row for row in rows[count:] if _RARE & {*row.labels}][: quota // 2]
        training += list(dict.fromkeys(rare + rows[count:]))[:quota]
    random.Random(0).shuffle(training)
    return training, held_out
