"""Whisper, run only on the stretches of sound that hold speech."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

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
        device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
        with loading(name):
            self._processor = WhisperProcessor.from_pretrained(name)
            self._model = WhisperForConditionalGeneration.from_pretrained(name, dtype=dtype).to(device)

    def transcribe(self, tracks: Sequence[Sound]) -> list[list[Evidence]]:
        stretches = [(index, *window) for index, track in enumerate(tracks) for window in windows(track)]
        heard: list[list[tuple[float, str]]] = [[] for _ in tracks]
        for first in range(0, len(stretches), BATCH):
            batch = stretches[first : first + BATCH]
            results = self._hear([sound for _, _, sound in batch])
            for (index, start_s, _), pieces in zip(batch, results, strict=True):
                heard[index] += [(start_s + at_s, text) for at_s, text in pieces]
        return [sentences(pieces) for pieces in heard]

    @torch.inference_mode()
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
