"""Whisper on a CPU, in int8: the encoder by ONNX Runtime, and the decoder by CTranslate2."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import ctranslate2
import numpy as np
from filelock import FileLock

from models.hub import loading, loading_weights
from models.media.speech.whisper import NO_SPEECH_RATIO, Window
from models.media.speech.whisper_encoder import build_encoder
from models.parallel import cores, parallel_map
from streams.errors import Misconfigured
from streams.events import digest

FRAMES_PER_S = 100
# Whisper pads every window to 30 s, and most of its work is for that. With much less than this, it errs.
PADDING_S = 8
SURE_OF_LANGUAGE = 0.8


class Int8Whisper:
    def __init__(self, name: str, cache: Path) -> None:
        folder = _converted(name, cache)
        threads = min(4, max(1, cores() // 2))  # For one window. The other cores take other windows.
        with loading(name):
            self._encoder = build_encoder(name, threads)
        with loading(str(folder)):
            self._model = ctranslate2.models.Whisper(
                str(folder), compute_type="int8", intra_threads=threads, inter_threads=cores() // threads
            )

    def generate(self, windows: list[Window], penalty: float) -> list[list[int]]:
        return list(parallel_map(partial(self._generate, penalty=penalty), windows))

    def _generate(self, window: Window, penalty: float) -> list[int]:
        """The padding is cut short, except on a second try or where the language is then in doubt."""
        whole = window.features.shape[1]
        short = min(whole, FRAMES_PER_S * (int(window.seconds) + PADDING_S)) if penalty == 1 else whole
        for frames in sorted({short, whole}):
            features = np.ascontiguousarray(window.features[None, :, :frames])
            [states] = self._encoder.run(None, {"features": features})
            encoded = ctranslate2.StorageView.from_array(states)
            language, share = self._model.detect_language(encoded)[0][0]
            if share >= SURE_OF_LANGUAGE:
                break
        [result] = self._model.generate(
            encoded,
            [["<|startoftranscript|>", language, "<|transcribe|>"]],
            beam_size=1,
            repetition_penalty=penalty,
            max_length=2 * window.max_tokens,  # It generates at most half of this.
            return_no_speech_prob=True,
        )
        silent = result.no_speech_prob > NO_SPEECH_RATIO * share * (1 - result.no_speech_prob)
        return [] if silent else list(result.sequences_ids[0])


def _converted(name: str, cache: Path) -> Path:
    """Return the folder of the model in CTranslate2's format. The first call makes it, in a few seconds."""
    folder = cache / f"whisper-{digest(name, ctranslate2.__version__)}"
    if folder.exists():
        return folder
    try:
        with FileLock(folder.with_suffix(".lock")), TemporaryDirectory(dir=cache) as scratch:
            if not folder.exists():  # Another process may have made it meanwhile.
                with loading_weights(name):
                    converter = ctranslate2.converters.TransformersConverter(name)
                    Path(converter.convert(f"{scratch}/model", quantization="int8")).rename(folder)
    except OSError as error:
        raise Misconfigured(
            f"the speech model cannot be stored in {cache}: {error.strerror}."
            " Set XDG_CACHE_HOME to a folder that can be written."
        ) from error
    return folder
