"""Posts as a head's lessons see them: a row of features for each window and each frame."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from models.heads.adapter import Score, frame_features, revise, word_features
from models.heads.head import Head
from models.heads.scorer import Reading, Scorer
from models.text.embedder import pool
from models.text.encoder import Floats, encoder
from models.text.language import post_languages
from models.text.normalise import normalise
from streams.events import Media, Post

BATCH = 400  # Posts. Windows run together only when of one length, so it takes many to fill a batch.


class Segment(NamedTuple):
    features: Floats
    scores: Mapping[str, Score]  # Before any lesson.
    media: Media | None = None  # Of a frame.

    def scored(self, head: Head, post: Post) -> dict[str, Score]:
        lessons = head.frame_lessons(self.media) if self.media else head.lessons_in(post_languages(post))
        return revise(lessons, self.features, self.scores)


def read_parts(
    role: str, heads: Mapping[str, Head], posts: Sequence[Post], second_opinion: bool
) -> Iterator[list[Segment]]:
    for start in range(0, len(posts), BATCH):
        batch = posts[start : start + BATCH]
        texts = [[passage.text for passage in post.passages()] or [""] for post in batch]
        flat = [text for own in texts for text in own]
        read = iter(
            _filtered(heads[role], flat)
            if role == "filter"
            else Scorer(heads).read(flat, second_opinion=second_opinion)
        )
        for post, own in zip(batch, texts, strict=True):
            readings = [reading for windows in islice(read, len(own)) for reading in windows]
            fused = pool([each.states for each in readings]).astype(np.float16).tobytes() * (role == "filter")
            yield [
                Segment(word_features(each.states, each.window.text), each.scores) for each in readings
            ] + [
                Segment(frame_features(frame.embedding, fused), {}, media)
                for media in post.media
                for frame in media.frames
                if frame.embedding
            ]


def _filtered(head: Head, texts: list[str]) -> list[list[Reading]]:
    return [
        [Reading(window, states, head.scores(head.logits(states))) for window, states in windows]
        for windows in encoder(head.card.base).read([normalise(text) for text in texts])
    ]
