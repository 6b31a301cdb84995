"""Turns tracks of sound into timed sentences."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from transformers import GenerationConfig, WhisperProcessor

from models.device import in_batches
from models.gpu import has_gpu
from models.hub import loading
from models.media.decode.result import SAMPLE_RATE
from models.media.speech.voice import Sound, speech_probabilities, windows
from models.media.speech.whisper import Whisper, Window
from models.media.words import join_cues
from streams.events import Evidence

BATCH = 8

Pieces = list[tuple[float, str]]


class Transcriber:
    def __init__(self, name: str, cache: Path) -> None:
        with loading(name):
            self._processor = WhisperProcessor.from_pretrained(name)
            config = GenerationConfig.from_pretrained(name).to_dict()
        self._time_zero = config["no_timestamps_token_id"] + 1  # Timestamp tokens follow, in steps of 20 ms.
        self._whisper = _load_whisper(name, cache)

    def transcribe(self, tracks: Iterable[Sound]) -> list[list[Evidence]]:
        """Return the sentences of each track. Tracks are taken one by one, as the model gets to them."""
        heard: list[Pieces] = []
        places = []  # The track and start time of each window so far.

        def sounds() -> Iterator[Sound]:
            for track in tracks:
                heard.append([])
                for window in windows(speech_probabilities(track)):
                    places.append((heard[-1], window.start / SAMPLE_RATE))
                    yield track[window]

        for index, pieces in enumerate(in_batches(self._hear, sounds(), BATCH)):
            track_pieces, start_s = places[index]
            track_pieces += [(start_s + at_s, text) for at_s, text in pieces]
        return [join_cues(pieces) for pieces in heard]

    def _hear(self, sounds: Sequence[Sound]) -> list[Pieces]:
        waves = [sound.astype(np.float32) / max(np.abs(sound).max(), 1) for sound in sounds]
        features = self._processor(waves, sampling_rate=SAMPLE_RATE, return_tensors="np").input_features
        pending = {at: Window(features[at], len(sound) / SAMPLE_RATE) for at, sound in enumerate(sounds)}
        heard: list[Pieces] = [[] for _ in sounds]
        for penalty in (1.0, 1.2):  # Greedy decoding can stick on a phrase and miss all that follows.
            if not pending:
                break
            for at, tokens in zip(pending, self._whisper.generate([*pending.values()], penalty), strict=True):
                heard[at] = list(self._pieces(tokens))
            pending = {at: window for at, window in pending.items() if _is_repetitive(heard[at])}
        return heard

    def _pieces(self, tokens: list[int]) -> Iterator[tuple[float, str]]:
        marks = [place for place, token in enumerate(tokens) if token >= self._time_zero]
        for mark, end in pairwise([*marks, len(tokens)]):
            text = self._processor.tokenizer.decode(tokens[mark + 1 : end], skip_special_tokens=True)
            yield (tokens[mark] - self._time_zero) * 0.02, text


def _load_whisper(name: str, cache: Path) -> Whisper:
    if has_gpu():
        from models.media.speech.whisper_gpu import GpuWhisper

        return GpuWhisper(name)
    from models.media.speech.whisper_int8 import Int8Whisper

    return Int8Whisper(name, cache)


def _is_repetitive(pieces: Pieces) -> bool:
    text = "".join(piece for _, piece in pieces).encode()
    return len(text) > 2.4 * len(zlib.compress(text))  # Whisper's own compression-ratio test.
