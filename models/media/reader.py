"""Turns a batch of decoded media into captions, words and embeddings.

OCR, speech, and embedding with captioning run side by side, so that the CPU and a GPU work at the same time.
"""

import io
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from msgspec.structs import replace
from PIL import Image

from models.chat import ChatModel
from models.media.captioner import Captioner
from models.media.decode.result import MissingBlob
from models.media.embedder import FrameEmbedder
from models.media.ocr.reader import FrameText, TextReader
from models.media.speech import Sound, Transcriber
from models.media.words import distinct
from models.media.zero_shot import ZeroShotClassifier
from models.parallel import parallel_map
from models.policy import Policy
from streams.events import Evidence, Frame, Media

NO_CAPTION = "the captioner would not describe it"

Load = Callable[[str], bytes | None]  # Returns the content of a key of the blob store, if it is there.


@dataclass
class _Described:
    frames: list[Frame]  # With their embeddings and suspected labels.
    picked: list[int]  # Indexes of those that represent the media, for the captioner and the judge.
    wants_caption: bool
    caption: str | None = None


class MediaReader:
    def __init__(
        self, names: dict[str, str], vlm: ChatModel, policy: Policy, cache: Path, small: bool
    ) -> None:
        self.setup = (names, small)  # With the policy and the bytes, this determines what is read.
        self._names = names
        self._vlm = vlm
        self._captioner = Captioner.of(policy, small)
        self._embedder = FrameEmbedder(names["frames"], cache)
        self._zero_shot = ZeroShotClassifier(self._embedder, policy)
        self._ocr = TextReader()

    def read(self, batch: Sequence[Media], load: Load, if_suspected: Container[int] = ()) -> list[Media]:
        """Return each one's `caption`, `words`, `models` and `error`, and the `frames` that matter.

        Those whose index is in `if_suspected` get a caption only if a frame resembles a label.
        """
        if not batch:
            return []
        # Transformers cannot load two models at once, so Whisper loads before the threads start.
        transcriber = self._transcriber if any(media.audio for media in batch) else None
        openers = [[partial(_open_unchecked, frame, load) for frame in media.frames] for media in batch]
        with ThreadPoolExecutor(2) as background:
            on_screen = background.submit(self._ocr.read, openers)
            spoken = background.submit(_transcribe, transcriber, batch, load)
            described = self._describe(batch, load, if_suspected)
        return list(map(self._combine, batch, described, on_screen.result(), spoken.result()))

    def _describe(self, batch: Sequence[Media], load: Load, if_suspected: Container[int]) -> list[_Described]:
        """Embed and screen every frame, and caption the riskiest and most varied ones."""
        every_frame = (frame for media in batch for frame in media.frames)
        vectors = self._embedder.embed(parallel_map(lambda frame: _open(frame, load), every_frame))
        described = []
        for index, media in enumerate(batch):
            own, vectors = np.split(vectors, [len(media.frames)])
            suspects = self._zero_shot.suspects(own)
            frames = [
                replace(frame, embedding=vector.astype(np.float16).tobytes(), resembles=labels)
                for frame, vector, labels in zip(media.frames, own, suspects, strict=True)
            ]
            risks = self._zero_shot.scores(own).max(axis=1, initial=0)
            picked = self._captioner.pick(own, risks, sum(map(bool, suspects))) if frames else []
            wanted = bool(frames) and (index not in if_suspected or any(suspects))
            described.append(_Described(frames, picked, wanted))
        shown = [each for each in described if each.wants_caption]
        prompts = parallel_map(
            lambda each: self._captioner.prompt([_open(each.frames[at], load) for at in each.picked]), shown
        )
        for each, caption in zip(shown, self._captioner.caption(self._vlm, list(prompts)), strict=True):
            each.caption = caption
        return described

    def _combine(
        self, media: Media, described: _Described, on_screen: list[FrameText], spoken: list[Evidence]
    ) -> Media:
        written = distinct(
            Evidence(kind="ocr", text=text, at_s=frame.at_s)
            for frame, shown in zip(media.frames, on_screen, strict=True)
            for text in shown.passages
        )
        # The frames that first show a text, or text that could not be read, are kept for a reviewer.
        new_text_at = {passage.at_s for passage in written}
        failed = [at for at, shown in enumerate(on_screen) if shown.error]
        kept = {*described.picked, *failed[:1]}
        kept |= {
            at
            for at, shown in enumerate(on_screen)
            if shown.passages and media.frames[at].at_s in new_text_at
        }
        refused = described.wants_caption and not described.caption
        ran = {"captioner": described.wants_caption, "speech": bool(media.audio)}
        return Media(
            kind=media.kind,
            frames=tuple(frame for at, frame in enumerate(described.frames) if at in kept or frame.resembles),
            caption=described.caption,
            caption_skipped=bool(media.frames) and not described.wants_caption,
            words=distinct([*written, *spoken]),
            models={job: name for job, name in self._names.items() if ran.get(job, media.frames)},
            error=NO_CAPTION if refused else on_screen[failed[0]].error if failed else None,
        )

    @cached_property
    def _transcriber(self) -> Transcriber:
        return Transcriber(self._names["speech"])


def _transcribe(transcriber: Transcriber | None, batch: Sequence[Media], load: Load) -> list[list[Evidence]]:
    spoken: list[list[Evidence]] = [[] for _ in batch]
    owners = []

    def tracks() -> Iterator[Sound]:
        for words, media in zip(spoken, batch, strict=True):
            for track in _tracks(media.audio, load) if media.audio else ():
                owners.append(words)
                yield track

    for index, sentences in enumerate(transcriber.transcribe(tracks()) if transcriber else ()):
        owners[index] += sentences
    return spoken


def _open(frame: Frame, load: Load) -> Image.Image:
    """The full picture is decoded only when its pixels are first used, on the thread that uses them."""
    content = load(frame.key) or b""
    try:
        thumbnail = Image.open(io.BytesIO(content), formats=["JPEG"])
        thumbnail.draft("L", (1, 1))
        thumbnail.load()  # Decoding at an eighth of the size finds damage cheaply.
    except OSError as error:
        raise MissingBlob(frame.key) from error
    return Image.open(io.BytesIO(content), formats=["JPEG"])


def _open_unchecked(frame: Frame, load: Load) -> Image.Image:
    """OCR opens a frame several times, and leaves it to the embedder to find damage."""
    if (content := load(frame.key)) is None:
        raise MissingBlob(frame.key)
    return Image.open(io.BytesIO(content), formats=["JPEG"])


def _tracks(key: str, load: Load) -> list[Sound]:
    content = load(key) or b""
    try:
        return list(np.load(io.BytesIO(content)).values())
    except (EOFError, ValueError, BadZipFile) as error:
        raise MissingBlob(key) from error
