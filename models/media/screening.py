"""Gives each frame its embedding and the scores of the policy's labels, and picks those that matter most."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from PIL.Image import Image

from models.media.captioner import Captioner
from models.media.embedder import FrameEmbedder
from models.media.stored import Load, open_frame
from models.media.vectors import frame_vectors
from models.media.zero_shot import ZeroShotClassifier
from models.parallel import parallel_map
from models.policy import Policy
from streams.events import Frame, Media

# A frame is decoded at twice the side that SigLIP takes, or more, so that resizing gives the same pixels.
DECODED_SIDE = 448


class Screened(NamedTuple):
    frames: list[Frame]
    picked: list[int]  # Indexes of the frames that represent the media, for the captioner and the judge.

    def notable(self) -> set[int]:
        """The picked frames, those that resemble a label, and each classifier's highest."""
        indexes = range(len(self.frames))
        found = {*self.picked, *(at for at in indexes if self.frames[at].resembles)}
        for name in self.frames[0].classified if self.frames else ():
            found.add(int(np.argmax([frame.classified[name] for frame in self.frames])))
        return found


class FrameScreener:
    def __init__(self, name: str, policy: Policy, cache: Path, captioner: Captioner) -> None:
        self._captioner = captioner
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
        new = [frame for frame in frames.values() if not frame.same_scene]
        vectors = self._embedder.embed(_open(new, load))
        for frame, vector, labels in zip(new, vectors, self._zero_shot.suspects(vectors), strict=True):
            embedding = vector.astype(np.float16).tobytes()
            frames[frame.key] = replace(frame, embedding=embedding, resembles=labels)
        for frame in (frame for frame in frames.values() if frame.same_scene):
            open_frame(frame, load, side=1)  # OCR relies on screening to find a damaged frame.
        own = ([frames[frame.key] for frame in media.frames] for media in batch)
        return [Screened(each, self.pick(each)) for each in own]

    def pick(self, frames: Sequence[Frame]) -> list[int]:
        """Return the indexes of the riskiest and most varied frames, among those with an embedding."""
        if not (embedded := [at for at, frame in enumerate(frames) if frame.embedding]):
            return []
        vectors, suspects = frame_vectors(frames)[embedded], sum(bool(frame.resembles) for frame in frames)
        risks = self._zero_shot.scores(vectors).max(axis=1, initial=0)
        return [embedded[at] for at in self._captioner.pick(vectors, risks, suspects)]


def _open(frames: Sequence[Frame], load: Load) -> Iterator[Image]:
    return parallel_map(lambda frame: open_frame(frame, load, DECODED_SIDE), frames)
