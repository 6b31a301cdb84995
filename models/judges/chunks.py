"""A post as a generative model reads it: in chunks of bounded size, with its text quoted as data."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace
from PIL.Image import Image

from models.chat import fit_picture
from models.heads.signals import find_signals
from models.judges.base import Item
from models.media.vectors import farthest_first, frame_vectors
from models.text.normalise import normalise
from streams.events import EVIDENCE_KINDS, Evidence, Frame

# Sizes are in bytes of UTF-8, which follow token counts across scripts better than characters do.
CHUNK_BYTES = 3000
OVERLAP_BYTES = 300
CONTEXT_BYTES = 600
LINK_BYTES = 200
MAX_CHUNKS = 200
CHUNK_PICTURES = 8
VIDEO_FRAMES = 8  # The most that are shown of one video. All of them were screened, and read by OCR.

_NO_ANGLE_BRACKETS = str.maketrans("<>＜＞", "‹›‹›")

# The log-probability of each label that a model names.
Labels = Mapping[str, float]


class Span(NamedTuple):
    """Part of a passage after normalising. `start` is its offset in the normalised passage."""

    passage: Evidence
    text: str
    start: int

    def line(self) -> str:
        media = "" if self.passage.media is None else f" (attachment {self.passage.media + 1})"
        return f"{EVIDENCE_KINDS[self.passage.kind].in_prompt}{media}: {quoted(self.text)}\n"

    def evidence(self, start: int = 0, length: int | None = None) -> Evidence:
        """All or part of the span, as its author wrote it before normalising."""
        original = self.passage.text
        start += self.start
        end = start + (len(self.text) if length is None else length)

        def normalised(cut: int) -> int:
            return len(normalise(original[:cut]))

        cuts = range(len(original) + 1)
        first = bisect_right(cuts, start, key=normalised) - 1
        last = len(original) if end >= normalised(len(original)) else bisect_left(cuts, end, key=normalised)
        return replace(self.passage, text=original[first:last].strip() or original)


class Picture(NamedTuple):
    image: Image
    evidence: Evidence


@dataclass(frozen=True)
class Chunk:
    item: Item
    spans: Sequence[Span] = ()
    pictures: Sequence[Picture] = ()
    instructions: str = ""  # Added to the system prompt, which is cached, so many posts should share it.
    before: str = ""  # Text to put before the post,
    after: str = ""  # and after it.

    def parts(self) -> list[str | Image]:
        related = (("It replies to", self.item.parent), ("It quotes", self.item.quoted))
        context = "".join(
            f"{relation} someone else's post, which is not being judged: {excerpt(text, CONTEXT_BYTES)}\n"
            for relation, text in related
            if text
        )
        # Links are masked in the text, so the model is told what is wrong with them.
        if links := [
            each.description for each in find_signals(self.item.post) if each.evidence.kind == "link"
        ]:
            context += f"A check of its links found: {quoted(_first_bytes(' '.join(links), LINK_BYTES))}\n"
        lines = "".join(span.line() for span in self.spans)
        images = (picture.image for picture in self.pictures)
        return [f"{self.before}<Post>\n{context}", *images, f"{lines}</Post>\n{self.after}"]


class Reader(Protocol):
    """One way of asking a model about chunks. None stands for a refusal, or an answer of no use."""

    labels: Sequence[str]  # The policy's labels that it can find.

    def score(self, chunks: Sequence[Chunk]) -> list[float | None]:
        """The uncalibrated log-odds that each chunk breaks a rule."""

    def classify(self, chunks: Sequence[Chunk]) -> list[Labels | None]:
        """The labels of chunks that seem to break a rule."""


def quoted(text: str) -> str:
    """The text on one line in quotation marks, escaped so that it can close neither them nor `<Post>`."""
    return json.dumps(" ".join(text.split()), ensure_ascii=False).translate(_NO_ANGLE_BRACKETS)


def excerpt(text: str, size: int) -> str:
    return quoted(_first_bytes(normalise(text), size))


def chunk_item(item: Item, max_pictures: int = CHUNK_PICTURES, max_bytes: int = CHUNK_BYTES) -> list[Chunk]:
    """Put all the text and the chosen pictures in chunks. A post that needs over `MAX_CHUNKS` gets none."""
    texts: list[list[Span]] = [[]]
    room = max_bytes
    for passage in item.post.passages():
        for span in _spans(passage, max_bytes):
            size = len(span.line().encode())
            if texts[-1] and size > room:
                texts.append([])
                room = max_bytes
            if len(texts) > MAX_CHUNKS:
                return []
            texts[-1].append(span)
            room -= size
    pictures = _pictures(item) if max_pictures else []
    groups = [pictures[at : at + max_pictures] for at in range(0, len(pictures), max_pictures or 1)]
    # Every picture is shown beside the post's first words, as the two may offend only together.
    with_pictures = [Chunk(item, texts[0], group) for group in groups or [[]]]
    return [*with_pictures, *(Chunk(item, spans) for spans in texts[1:])]


def _first_bytes(text: str, size: int) -> str:
    return text[:size].encode()[:size].decode(errors="ignore")


def _spans(passage: Evidence, size: int) -> Iterator[Span]:
    """Spans overlap, so that a sentence that one of them cuts is whole in the next."""
    text, start = normalise(passage.text), 0
    while start < len(text):
        part = _first_bytes(text[start : start + size], size)
        yield Span(passage, part, start)
        if start + len(part) == len(text):
            return
        start += len(_first_bytes(part, size - min(OVERLAP_BYTES, size // 5)))


def _pictures(item: Item) -> list[Picture]:
    """Every still and some frames of each video, within the pixel budget."""
    media = item.post.media
    if len(item.pictures) != sum(len(each.frames) for each in media):  # Their places are unknown.
        evidence, several = Evidence(kind="frame", text="One of the post's pictures."), len(item.pictures) > 1
        return [Picture(fit_picture(image, frame=several), evidence) for image in item.pictures]
    pictures, start = [], 0
    for index, each in enumerate(media):
        text = each.caption or f"The {each.kind} itself."
        for at in _select_frames(each.frames):
            image = fit_picture(item.pictures[start + at], frame=len(each.frames) > 1)
            pictures.append(
                Picture(image, Evidence(kind="frame", text=text, media=index, at_s=each.frames[at].at_s))
            )
        start += len(each.frames)
    return pictures


def _select_frames(frames: Sequence[Frame]) -> Sequence[int]:
    """The frames that screening suspects most, then each time the one that is least like those taken."""
    if len(frames) <= VIDEO_FRAMES:
        return range(len(frames))
    suspects = [at for at, frame in enumerate(frames) if frame.resembles]
    taken = nlargest(VIDEO_FRAMES, suspects, key=lambda at: max(frames[at].resembles.values())) or [0]
    # The last coordinate is the position, which spreads out frames that look the same.
    vectors = frame_vectors(frames)
    points = np.column_stack([vectors, np.arange(len(frames)) / 100_000])
    return farthest_first(points, taken, VIDEO_FRAMES)
