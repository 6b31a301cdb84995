"""Turns a batch of decoded media into captions, words and embeddings.

OCR, speech, and screening with captioning run side by side, so that the CPU and a GPU work at the same time.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from models.chat import ChatModel, Prompt
from models.media.captioner import Captioner
from models.media.ocr.reader import FrameText, TextReader
from models.media.screening import FrameScreener, Screened
from models.media.stored import Load, open_frame, open_tracks, open_unchecked
from models.media.words import distinct
from models.parallel import parallel_map
from models.policy import Policy
from streams.events import Evidence, Media

if TYPE_CHECKING:
    from models.media.speech.transcriber import Transcriber
    from models.media.speech.voice import Sound

NO_CAPTION = "the captioner would not describe it"


class MediaReader:
    def __init__(
        self, names: dict[str, str], vlm: Callable[[], ChatModel], policy: Policy, cache: Path, small: bool
    ) -> None:
        """`vlm` is called only when there is something to caption. A `small` one gets less to do."""
        self.setup = (names, small)  # With the policy and the bytes, this determines what is read.
        classifiers = {f"classifier:{label}": each.model_name for label, each in policy.classifiers.items()}
        self._names, self._vlm, self._cache = names | classifiers, vlm, cache
        self._captioner = Captioner.of(policy, small)
        self._screener = FrameScreener(names["frames"], policy, cache, self._captioner)
        self._ocr = TextReader()

    def read(self, batch: Sequence[Media], load: Load, if_suspected: Container[int] = ()) -> list[Media]:
        """Return each one's `caption`, `words`, `links`, `models` and `error`, and the `frames` that matter.

        Those whose index is in `if_suspected` get a caption only if a frame resembles a label.
        """
        if not batch:
            return []
        transcriber = self._transcriber if any(media.audio for media in batch) else None
        openers = [[partial(open_unchecked, frame, load) for frame in media.frames] for media in batch]
        with ThreadPoolExecutor(2) as background:
            on_screen = background.submit(self._ocr.read, openers)
            spoken = background.submit(_transcribe, transcriber, batch, load)
            screened = self._screener.screen(batch, load)
            wanted = {
                index: each
                for index, each in enumerate(screened)
                if each.frames and (index not in if_suspected or any(f.resembles for f in each.frames))
            }
            captions = dict(zip(wanted, self._caption([*wanted.values()], load), strict=True))
        readings = map(self._combine, batch, screened, on_screen.result(), spoken.result())
        return [
            self._with_caption(reading, captions[index]) if index in captions else reading
            for index, reading in enumerate(readings)
        ]

    def add_captions(self, readings: Sequence[Media], load: Load) -> list[Media]:
        """Caption what `read` left without a caption. Nothing else is read again."""
        screened = [Screened([*each.frames], self._screener.pick(each.frames)) for each in readings]
        return list(map(self._with_caption, readings, self._caption(screened, load)))

    def _caption(self, batch: Sequence[Screened], load: Load) -> list[str | None]:
        def prompt(screened: Screened) -> Prompt:
            shown = self._captioner.shown([screened.frames[at] for at in screened.picked])
            return self._captioner.prompt([open_frame(frame, load) for frame in shown])

        prompts = list(parallel_map(prompt, batch))
        return self._captioner.caption(self._vlm(), prompts) if prompts else []

    def _with_caption(self, reading: Media, caption: str | None) -> Media:
        return replace(
            reading,
            caption=caption,
            caption_skipped=False,
            models={"captioner": self._names["captioner"], **reading.models},
            error=reading.error if caption else NO_CAPTION,
        )

    def _combine(
        self, media: Media, screened: Screened, on_screen: list[FrameText], spoken: list[Evidence]
    ) -> Media:
        written = distinct(
            Evidence(kind="ocr", text=text, at_s=frame.at_s)
            for frame, shown in zip(media.frames, on_screen, strict=True)
            for text in shown.passages
        )
        # A reviewer sees the frames that first show a text or a link, and the first that was not read.
        new_text_at = {passage.at_s for passage in written}
        worded = [at for at, shown in enumerate(on_screen) if shown.passages]
        failed = [at for at, shown in enumerate(on_screen) if shown.error]
        links: dict[str, int] = {}
        for at, shown in enumerate(on_screen):
            for link in shown.links:
                links.setdefault(link, at)
        kept = {*screened.notable(), *failed[:1], *links.values()}
        kept |= {at for at in worded if media.frames[at].at_s in new_text_at}
        ran = {"captioner": False, "speech": bool(media.audio)}
        return Media(
            kind=media.kind,
            frames=tuple(frame for at, frame in enumerate(screened.frames) if at in kept),
            caption_skipped=bool(media.frames),
            words=distinct([*written, *spoken]),
            links=tuple(links),
            models={job: name for job, name in self._names.items() if ran.get(job, media.frames)},
            error=on_screen[failed[0]].error if failed else None,
        )

    @cached_property
    def _transcriber(self) -> Transcriber:
        from models.media.speech.transcriber import Transcriber  # It imports torch.

        return Transcriber(self._names["speech"], self._cache)


def _transcribe(transcriber: Transcriber | None, batch: Sequence[Media], load: Load) -> list[list[Evidence]]:
    spoken: list[list[Evidence]] = [[] for _ in batch]
    owners = []

    def tracks() -> Iterator[Sound]:
        for words, media in zip(spoken, batch, strict=True):
            for track in open_tracks(media.audio, load) if media.audio else ():
                owners.append(words)
                yield track

    for index, sentences in enumerate(transcriber.transcribe(tracks()) if transcriber else ()):
        owners[index] += sentences
    return spoken
