"""A post as a generative model reads it: in pages of bounded size, with its text as inert data."""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import msgspec

from models.judges.base import Item
from models.text.normalise import normalise
from streams.events import Evidence

if TYPE_CHECKING:
    from PIL.Image import Image

# In bytes of UTF-8, which follow token counts across scripts better than characters do.
PAGE_BYTES = 3000
OVERLAP_BYTES = 300
CONTEXT_BYTES = 600
MAX_PAGES = 200
PAGE_PICTURES = 8

_KINDS = {"text": "Text", "caption": "Description", "ocr": "Text shown", "speech": "Speech"}
_INERT = str.maketrans("<>＜＞", "‹›‹›")

# The log-probabilities of the labels in question. Empty if the model names none.
Labels = Mapping[str, float]


@dataclass(frozen=True)
class Piece:
    """The normalised `text` of a passage, from `start` on."""

    passage: Evidence
    text: str
    start: int = 0

    def line(self) -> str:
        media = "" if self.passage.media is None else f" (attachment {self.passage.media + 1})"
        return f"{_KINDS.get(self.passage.kind, 'Text')}{media}: {quoted(self.text)}\n"

    def evidence(self, start: int = 0, length: int | None = None) -> Evidence:
        """All or part of it, as its author wrote it."""
        original = self.passage.text
        start += self.start
        end = start + (len(self.text) if length is None else length)

        def normalised(cut: int) -> int:
            return len(normalise(original[:cut]))

        cuts = range(len(original) + 1)
        first = bisect_right(cuts, start, key=normalised) - 1
        last = len(original) if end >= normalised(len(original)) else bisect_left(cuts, end, key=normalised)
        return msgspec.structs.replace(self.passage, text=original[first:last].strip() or original)


@dataclass(frozen=True)
class Picture:
    image: Image
    place: Evidence

    def evidence(self) -> Evidence:
        return self.place


@dataclass(frozen=True)
class Chunk:
    item: Item
    pieces: Sequence[Piece] = ()
    pictures: Sequence[Picture] = ()
    standing: str = ""  # Joins the instructions, so it should be the same for many posts.
    before: str = ""
    after: str = ""

    def parts(self) -> list[str | Image]:
        neighbours = (("It replies to", self.item.parent), ("It quotes", self.item.quoted))
        context = "".join(
            f"{relation} someone else's post, which is not being judged: {excerpt(text, CONTEXT_BYTES)}\n"
            for relation, text in neighbours
            if text
        )
        lines = "".join(piece.line() for piece in self.pieces)
        images = (picture.image for picture in self.pictures)
        return [f"{self.before}<Post>\n{context}", *images, f"{lines}</Post>\n{self.after}"]

    def singles(self) -> list[tuple[Chunk, Piece | Picture]]:
        """Each piece and picture on a page of its own."""
        return [
            *((Chunk(self.item, pieces=[piece]), piece) for piece in self.pieces),
            *((Chunk(self.item, pictures=[picture]), picture) for picture in self.pictures),
        ]


class Reader(Protocol):
    """One way of asking a model about pages. None stands for a refusal, or an answer of no use."""

    @property
    def labels(self) -> Sequence[str]:
        """Those that it can find."""
        ...

    def weigh(self, pages: Sequence[Chunk]) -> list[float | None]:
        """The log-odds that each page breaks a rule."""
        ...

    def name(self, pages: Sequence[Chunk]) -> list[Labels | None]:
        """The labels of pages that seem to break one."""
        ...


def quoted(text: str) -> str:
    """One line that can end neither its quotation nor the post."""
    return json.dumps(" ".join(text.split()), ensure_ascii=False).translate(_INERT)


def excerpt(text: str, size: int) -> str:
    return quoted(_head(normalise(text), size))


def paginate(item: Item, pictures_a_page: int = PAGE_PICTURES, page_bytes: int = PAGE_BYTES) -> list[Chunk]:
    """Every passage and picture is on some page. There are none for a post of over `MAX_PAGES`."""
    texts: list[list[Piece]] = [[]]
    room = page_bytes
    for passage in item.post.passages():
        for piece in _pieces(passage, page_bytes):
            size = len(piece.line().encode())
            if texts[-1] and size > room:
                texts.append([])
                room = page_bytes
            if len(texts) > MAX_PAGES:
                return []
            texts[-1].append(piece)
            room -= size
    pictures = _pictures(item) if pictures_a_page else []
    sheets = [pictures[at : at + pictures_a_page] for at in range(0, len(pictures), pictures_a_page or 1)]
    # Every picture is seen beside the opening words, as the two may offend only together.
    opening = [Chunk(item, texts[0], sheet) for sheet in sheets or [[]]]
    return [*opening, *(Chunk(item, pieces) for pieces in texts[1:])]


def _head(text: str, size: int) -> str:
    return text[:size].encode()[:size].decode(errors="ignore")


def _pieces(passage: Evidence, size: int) -> Iterator[Piece]:
    text, start = normalise(passage.text), 0
    while start < len(text):
        piece = _head(text[start : start + size], size)
        yield Piece(passage, piece, start)
        if start + len(piece) == len(text):
            return
        start += len(_head(piece, size - min(OVERLAP_BYTES, size // 5)))


def _pictures(item: Item) -> list[Picture]:
    places = [
        Evidence(
            kind="frame", text=media.caption or f"The {media.kind} itself.", media=index, at_s=frame.at_s
        )
        for index, media in enumerate(item.post.media)
        for frame in media.frames
    ]
    if len(places) != len(item.pictures):
        places = [Evidence(kind="frame", text="One of the post's pictures.")] * len(item.pictures)
    return [Picture(image, place) for image, place in zip(item.pictures, places, strict=True)]
