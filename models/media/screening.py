"""Gives each frame its embedding and the scores of the policy's labels, and picks those that matter most."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL.Image import Image

from models.media.captioner import Captioner
from models.media.embedder import FrameEmbedder, Vectors
from models.media.stored import Load, open_frame
from models.media.vectors import frame_vectors
from models.media.zero_shot import ZeroShotClassifier
from models.parallel import parallel_map
from models.policy import Policy
from streams.events import Frame, Media

# A frame is decoded at twice the side that SigLIP takes, or more, so that resizing gives the same pixels.
DECODED_SIDE = 448
PREVIEW_FROM = 5  # Frames. Fewer cost less without a preview.
PREVIEW_SUSPECT = 0.05  # A preview that scores this much gets a look at full size.


class Screened(NamedTuple):
    frames: list[Frame]  # Those that were only previewed have no embedding.
    picked: list[int]  # Indexes of the frames that represent the media, for the captioner and the judge.

    def notable(self) -> set[int]:
        """The picked frames, those that resemble a label, and each classifier's highest."""
        indexes = range(len(self.frames))
        found = {*self.picked, *(at for at in indexes if self.frames[at].resembles)}
        for name in self.frames[0].classified if self.frames else ():
            found.add(int(np.argmax([frame.classified[name] for frame in self.frames])))
        return found


class FrameScreener:
    def __init__(self, name: str, policy: Policy, cache: Path, captioner: Captioner, preview: bool) -> None:
        """With `preview`, a video's frames are first screened at half size, for a quarter of the work."""
        self._captioner, self._preview = captioner, preview
        self._embedder = FrameEmbedder(name, cache)
        self._zero_shot = ZeroShotClassifier(self._embedder, policy)
        self._classifiers = []
        if policy.classifiers:
            from models.media.classifiers import load_classifiers  # It imports torch.

            self._classifiers = load_classifiers(policy)

    def screen(self, batch: Sequence[Media], load: Load) -> list[Screened]:
        frames = {frame.key: frame for media in batch for frame in media.frames}
        for classifier in self._classifiers:
            for key, scores in zip(frames, classifier.score(_open([*frames.values()], load)), strict=True):
                frames[key] = replace(frames[key], classified=frames[key].classified | scores)
        shortlist = list(self._shortlist(batch, load))
        vectors = self._embedder.embed(_open(shortlist, load))
        for frame, vector, labels in zip(shortlist, vectors, self._zero_shot.suspects(vectors), strict=True):
            embedding = vector.astype(np.float16).tobytes()
            frames[frame.key] = replace(frames[frame.key], embedding=embedding, resembles=labels)
        own = ([frames[frame.key] for frame in media.frames] for media in batch)
        return [Screened(each, self.pick(each)) for each in own]

    def pick(self, frames: Sequence[Frame]) -> list[int]:
        """Return the indexes of the riskiest and most varied frames, among those with an embedding."""
        if not (embedded := [at for at, frame in enumerate(frames) if frame.embedding]):
            return []
        vectors, suspects = frame_vectors(frames)[embedded], sum(bool(frame.resembles) for frame in frames)
        return [embedded[at] for at in self._captioner.pick(vectors, self._risks(vectors), suspects)]

    def _shortlist(self, batch: Sequence[Media], load: Load) -> Iterator[Frame]:
        """Yield the frames that need an embedding at full size."""
        long = []
        for media in batch:
            if self._preview and len(media.frames) >= PREVIEW_FROM:
                long.append(media.frames)
            else:
                yield from media.frames
        pictures = _open([frame for frames in long for frame in frames], load, DECODED_SIDE // 2)
        previews = iter(self._embedder.embed(pictures, preview=True))
        for frames in long:
            vectors = np.array([*islice(previews, len(frames))])
            risks = self._risks(vectors)
            wanted = {*np.flatnonzero(risks >= PREVIEW_SUSPECT), *self._captioner.pick(vectors, risks, 0)}
            yield from (frames[at] for at in sorted(wanted))

    def _risks(self, vectors: Vectors) -> Vectors:
        return np.asarray(self._zero_shot.scores(vectors).max(axis=1, initial=0))


def _open(frames: Sequence[Frame], load: Load, side: int = DECODED_SIDE) -> Iterator[Image]:
    return parallel_map(lambda frame: open_frame(frame, load, side), frames)
