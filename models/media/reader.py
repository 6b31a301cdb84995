"""Decoded media to captions, words and embeddings, with each model batched across all of it."""

import io
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from PIL import Image

from models.chat import ChatModel
from models.media.captioner import Captioner
from models.media.embedder import FrameEmbedder, Vectors
from models.media.limits import MAX_LINES
from models.media.ocr import TextReader
from models.media.speech import Transcriber
from models.media.words import distinct
from models.media.zero_shot import ZeroShotClassifier
from models.policy import Policy
from streams.events import Evidence, Media

NO_CAPTION = "the captioner would not describe it"

Load = Callable[[str], bytes]  # From a key of the blob store.


class MediaReader:
    def __init__(
        self, names: dict[str, str], vlm: ChatModel, policy: Policy, cache: Path, small: bool
    ) -> None:
        self._names = names
        self._vlm = vlm
        self._captioner = Captioner.of(policy, small)
        self._embedder = FrameEmbedder(names["frames"], cache)
        self._screen = ZeroShotClassifier(self._embedder, policy)
        self._ocr = TextReader()

    def read(self, batch: Sequence[Media], load: Load) -> list[Media]:
        """Give each its `caption`, `words`, `models`, `error`, and the `frames` that matter."""
        vectors = self._embedder.embed(_open(load(frame.key)) for media in batch for frame in media.frames)
        readings, prompts = [], {}
        for index, media in enumerate(batch):
            own, vectors = np.split(vectors, [len(media.frames)])
            reading, picked = self._look(media, own, load) if media.frames else (Media(kind=media.kind), [])
            readings.append(reading)
            if picked:
                prompts[index] = self._captioner.prompt([_open(load(media.frames[i].key)) for i in picked])
        captions = self._captioner.caption(self._vlm, list(prompts.values())) if prompts else []
        for index, caption in zip(prompts, captions, strict=True):
            error = readings[index].error if caption else NO_CAPTION
            readings[index] = replace(readings[index], caption=caption, error=error)
        return [
            replace(reading, words=distinct([*reading.words, *heard]), models=self._used(media))
            for media, reading, heard in zip(batch, readings, self._listen(batch, load), strict=True)
        ]

    def _look(self, media: Media, vectors: Vectors, load: Load) -> tuple[Media, list[int]]:
        suspected = self._screen.suspects(vectors)
        risks = self._screen.scores(vectors).max(axis=1, initial=0)
        picked = self._captioner.pick(vectors, risks, suspects=sum(map(bool, suspected)))
        passages, error = self._read_screen(media, load)
        words = distinct(
            Evidence(kind="ocr", text=text, at_s=frame.at_s)
            for frame, texts in zip(media.frames, passages, strict=True)
            for text in texts
        )
        worded = {passage.at_s for passage in words}
        frames = tuple(
            replace(frame, embedding=vectors[index].astype(np.float16).tobytes(), resembles=suspected[index])
            for index, frame in enumerate(media.frames)
            if index in picked or suspected[index] or (passages[index] and frame.at_s in worded)
        )
        return Media(kind=media.kind, frames=frames, words=words, error=error), picked

    def _read_screen(self, media: Media, load: Load) -> tuple[list[list[str]], str | None]:
        """Search every frame for text. If there is too much, the frames with the least come first."""
        small_print = len(media.frames) == 1
        boxes = [self._ocr.find(_open(load(frame.key)), small_print) for frame in media.frames]
        order = sorted(
            (index for index, found in enumerate(boxes) if len(found)), key=lambda i: len(boxes[i])
        )
        passages: list[list[str]] = [[] for _ in boxes]
        for index, lines in zip(order, accumulate(len(boxes[index]) for index in order), strict=True):
            if lines > MAX_LINES:
                return passages, f"more than the limit of {MAX_LINES} lines of text on screen"
            passages[index] = self._ocr.read(_open(load(media.frames[index].key)), boxes[index])
        return passages, None

    def _listen(self, batch: Sequence[Media], load: Load) -> list[list[Evidence]]:
        tracks = [list(np.load(io.BytesIO(load(m.audio))).values()) if m.audio else [] for m in batch]
        flat = [track for own in tracks for track in own]
        heard = iter(self._transcriber.transcribe(flat) if flat else ())
        return [[words for _ in own for words in next(heard)] for own in tracks]

    def _used(self, media: Media) -> dict[str, str]:
        return {
            job: name
            for job, name in self._names.items()
            if (media.audio if job == "speech" else media.frames)
        }

    @cached_property
    def _transcriber(self) -> Transcriber:
        return Transcriber(self._names["speech"])


def _open(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg), formats=["JPEG"])
