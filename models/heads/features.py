"""The inputs of a head's adapters. Serving and training both get them from here."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from models.heads.adapter import Score
from models.text.embedder import mean_pool
from models.text.encoder import Floats, Window
from streams.events import Frame, Media, Post

CHAR_NGRAMS = 4096  # The number of hash buckets. They are the last features of a text segment.


class Segment(NamedTuple):
    """One window of text or one frame. A post scores as high as its highest segment."""

    features: Floats
    scores: Mapping[str, Score]  # From the head's network, before any adapter. A frame has none.
    media: Media | None = None  # The picture or video that a frame is from.


class ScoredWindow(NamedTuple):
    window: Window
    scores: Mapping[str, Score]


class PostFeatures(NamedTuple):
    windows: list[Segment]
    frames: list[list[Segment]]  # A list for each of the post's media.
    embedding: Floats  # Of all the post's text, at unit length.


def featurize(
    posts: Sequence[Post], score: Callable[[list[str]], list[list[ScoredWindow]]], *, fuse: bool
) -> list[PostFeatures]:
    """`score` gives the windows of each text. With `fuse`, frames also get the post's text embedding."""
    texts = [[passage.text for passage in post.passages()] or [""] for post in posts]
    scored = iter(score([text for own in texts for text in own]))
    features = []
    for post, own in zip(posts, texts, strict=True):
        windows = [each for of_text in islice(scored, len(own)) for each in of_text]
        embedding = mean_pool([each.window.states for each in windows])
        fused = embedding.astype(np.float16).tobytes() if fuse else b""
        frames = [[segment for _, segment in frame_segments(media, fused)] for media in post.media]
        features.append(PostFeatures([text_segment(*each) for each in windows], frames, embedding))
    return features


def text_segment(window: Window, scores: Mapping[str, Score]) -> Segment:
    """The features are the mean and maximum of the encoder's states, and the character n-grams."""
    states = window.states
    features = np.concatenate([states.mean(axis=0), states.max(axis=0), char_ngrams(window.text)])
    return Segment(features, scores)


def frame_segments(media: Media, text_embedding: bytes = b"") -> list[tuple[Frame, Segment]]:
    """A segment for each frame that has an embedding. Both embeddings are float16."""
    return [
        (frame, Segment(np.frombuffer(frame.embedding + text_embedding, "f2").astype(np.float32), {}, media))
        for frame in media.frames
        if frame.embedding
    ]


def char_ngrams(text: str) -> Floats:
    """Hashed character n-grams, which let an adapter learn words that the encoder does not know."""
    raw = f" {text} ".encode()
    starts = (at for at, byte in enumerate(raw) if byte >> 6 != 0b10)  # Not UTF-8's continuation bytes.
    # An n-gram is four Latin letters or else six bytes, which is three Cyrillic or two Chinese characters.
    ngrams = (raw[at : at + (4 if raw[at] < 0x80 else 6)] for at in starts)
    present = np.zeros(CHAR_NGRAMS, np.float32)
    present[[zlib.crc32(ngram) % CHAR_NGRAMS for ngram in ngrams]] = 1
    return np.asarray(present * (2 / present.sum() ** 0.5))
