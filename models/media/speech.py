"""Whisper, run only on the stretches of sound that hold speech."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

from models.device import in_batches, media_dtype, place_media_model
from models.hub import loading
from models.media.decode.result import SAMPLE_RATE
from models.media.words import sentences
from streams.events import Evidence

Sound = NDArray[np.int16]

WINDOW = 26 * SAMPLE_RATE  # Whisper takes 30 s at once, but drops a sentence that runs up to the end.
STEP = SAMPLE_RATE // 10
QUIET = 30  # A step whose mean level is no higher than this, out of 32,768, is silence.
BATCH = 8


class Transcriber:
    def __init__(self, name: str) -> None:
        with loading(name):
            self._processor = WhisperProcessor.from_pretrained(name)
            model = WhisperForConditionalGeneration.from_pretrained(name, dtype=media_dtype())
        self._model: Any = place_media_model(name, model)  # Its generation config is untyped.

    def transcribe(self, tracks: Iterable[Sound]) -> list[list[Evidence]]:
        """Return the sentences of each track. Tracks are taken one by one, as the model gets to them."""
        heard: list[list[tuple[float, str]]] = []
        places = []  # The track and start time of each window so far.

        def sounds() -> Iterator[Sound]:
            for track in tracks:
                heard.append([])
                for start_s, sound in windows(track):
                    places.append((heard[-1], start_s))
                    yield sound

        for index, pieces in enumerate(in_batches(self._hear, sounds(), BATCH)):
            track_pieces, start_s = places[index]
            track_pieces += [(start_s + at_s, text) for at_s, text in pieces]
        return [sentences(pieces) for pieces in heard]

    def _hear(self, sounds: Sequence[Sound]) -> list[list[tuple[float, str]]]:
        model, config = self._model, self._model.generation_config
        waves = [sound.astype(np.float32) / np.abs(sound).max() for sound in sounds]
        features = self._processor(waves, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        encoded = model.get_encoder()(features.to(model.device, model.dtype)).last_hidden_state

        # Whisper's first token names the language, or says that nobody speaks.
        start = torch.full((len(sounds), 1), config.decoder_start_token_id, device=model.device)
        first = model(encoder_outputs=(encoded,), decoder_input_ids=start).logits[:, 0].float().softmax(-1)
        confidence, language = first[:, list(config.lang_to_id.values())].max(-1)
        silent = first[:, config.no_timestamps_token_id - 1] > 3 * confidence
        pending = [index for index in range(len(sounds)) if not silent[index]]

        heard: list[list[tuple[float, str]]] = [[] for _ in sounds]
        for penalty in (1.0, 1.2):  # Greedy decoding can stick on a phrase and miss all that follows.
            if not pending:
                break
            tokens = model.generate(
                encoder_outputs=BaseModelOutput(encoded[pending]),
                language=[list(config.lang_to_id)[best] for best in language[pending]],
                task="transcribe",
                return_timestamps=True,
                force_unique_generate_call=True,
                repetition_penalty=penalty,
                max_new_tokens=32 + 12 * max(len(sounds[index]) for index in pending) // SAMPLE_RATE,
            )
            for index, row in zip(pending, tokens.tolist(), strict=True):
                heard[index] = list(self._pieces(row))
            pending = [index for index in pending if _is_repetitive(heard[index])]
        return heard

    def _pieces(self, tokens: list[int]) -> Iterator[tuple[float, str]]:
        zero = self._model.generation_config.no_timestamps_token_id + 1  # Timestamp tokens step by 20 ms.
        marks = [place for place, token in enumerate(tokens) if token >= zero]
        for mark, end in zip(marks, [*marks[1:], len(tokens)], strict=True):
            text = self._processor.tokenizer.decode(tokens[mark + 1 : end], skip_special_tokens=True)
            yield (tokens[mark] - zero) * 0.02, text


def _is_repetitive(pieces: list[tuple[float, str]]) -> bool:
    text = "".join(piece for _, piece in pieces).encode()
    return len(text) > 2.4 * len(zlib.compress(text))  # Whisper's own compression-ratio test.


def windows(track: Sound) -> Iterator[tuple[float, Sound]]:
    """Split a track at its quietest moments, and leave out silence, in which Whisper invents words."""
    levels = np.abs(track[: len(track) // STEP * STEP].reshape(-1, STEP)).mean(axis=1)
    steps, start = WINDOW // STEP, 0
    while len(loud := start + np.flatnonzero(levels[start:] > QUIET)):
        start = max(start, int(loud[0]) - 2)
        end = min(int(loud[loud < start + steps][-1]) + 3, start + steps)
        if loud[-1] >= start + steps and end == start + steps:
            end -= int(levels[end - steps // 4 : end][::-1].argmin())
        yield start * STEP / SAMPLE_RATE, track[start * STEP : end * STEP]
        start = end
