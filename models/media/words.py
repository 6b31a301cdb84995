"""Timed words: reading WebVTT, joining pieces into sentences, and dropping repeats."""

import re
from collections.abc import Iterable

from models.media.decode.result import Unreadable
from models.text.entities import unescape
from streams.events import Evidence

MAX_CHARACTERS, MAX_S = 200, 8  # A sentence that has grown longer than either takes no more pieces.
_TIMING = re.compile(r"^[ \t]*(?:(\d{1,9}):)?(\d\d):(\d\d[.,]\d{3})\s*-->.*$", re.MULTILINE)
_MARKUP = re.compile(r"<[^<>]*>")


def read_subtitles(content: bytes) -> list[Evidence]:
    text = "\n".join(re.split(r"\r\n?", content.decode("utf-8-sig", "replace")))
    _, *fields = _TIMING.split(text)
    if not fields and not text.startswith("WEBVTT"):
        raise Unreadable("not a WebVTT file")
    cues = []
    for hours, minutes, seconds, body in zip(*[iter(fields)] * 4, strict=True):
        at_s = 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))
        cues.append((at_s, unescape(_MARKUP.sub("", body.partition("\n\n")[0]))))
    return join_cues(cues)


def join_cues(pieces: list[tuple[float, str]]) -> list[Evidence]:
    """Join timed pieces of speech, since half a sentence can mean something else than the whole."""
    joined: list[tuple[float, str]] = []
    for at_s, piece in pieces:
        if not (piece := " ".join(piece.split())):
            continue
        start_s, text = joined[-1] if joined else (0, ".")
        if text.rstrip("\"'”")[-1:] in ".!?。！？" or len(text) > MAX_CHARACTERS or at_s - start_s > MAX_S:
            joined.append((at_s, piece))
        else:
            joined[-1] = (start_s, f"{text} {piece}")
    return [Evidence(kind="speech", text=text, at_s=round(at_s, 2)) for at_s, text in joined]


def distinct(passages: Iterable[Evidence]) -> tuple[Evidence, ...]:
    """Drop exact repeats. Passages that are only similar are kept, since one word can make a threat."""
    firsts: dict[tuple[str, str], Evidence] = {}
    for passage in passages:
        firsts.setdefault((passage.kind, " ".join(passage.text.casefold().split())), passage)
    return tuple(firsts.values())
