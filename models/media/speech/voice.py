"""Voice activity detection by Silero's model. Whisper is slow, and invents words for silence and music."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from models.media.decode.result import SAMPLE_RATE

Sound = NDArray[np.int16]

STEP, CONTEXT = 512, 64  # The model scores 32 ms at a time, each with a few samples from before.
BLOCK = 1024  # Steps in one call of the model.
SPEECH = 0.3  # Silero suggests 0.5, but missed speech is worse than a needless transcription.
MIN_STEPS = 4  # Anything shorter is no word.
MARGIN = 30  # Steps kept on each side of speech, whose first and last words loud music can mask.
WINDOW = 26 * SAMPLE_RATE // STEP  # Whisper takes 30 s at once, but drops a sentence that runs up to the end.


def speech_probabilities(track: Sound) -> NDArray[np.float32]:
    """Return one for each whole step of the track."""
    samples = np.pad(track, (CONTEXT, STEP))
    steps = sliding_window_view(samples, CONTEXT + STEP)[::STEP][: len(track) // STEP]
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    found = [np.zeros(0, np.float32)]
    for start in range(0, len(steps), BLOCK):
        block = steps[start : start + BLOCK].astype(np.float32)
        block /= max(np.abs(block).max(), 1)
        inputs = {"input": block, "h": hidden, "c": cell}
        probabilities, hidden, cell = _session().run(["speech_probs", "hn", "cn"], inputs)
        found.append(probabilities.ravel())
    return np.concatenate(found)


def windows(probabilities: NDArray[np.float32]) -> Iterator[slice]:
    """Yield the stretches of a track that hold speech. Long ones are split where speech is least likely."""
    if len(probabilities) < MIN_STEPS:
        return
    sustained = np.flatnonzero(sliding_window_view(probabilities, MIN_STEPS).min(axis=1) > SPEECH)
    speech = np.unique(sustained[:, None] + np.arange(MIN_STEPS))
    start = 0
    while len(speech := speech[speech >= start]):
        start = max(start, int(speech[0]) - MARGIN)
        limit = start + WINDOW
        end = min(int(speech[speech < limit][-1]) + 1 + MARGIN, limit)
        if end == limit <= speech[-1]:
            end -= int(probabilities[end - WINDOW // 4 : end][::-1].argmin())
        yield slice(start * STEP, end * STEP)
        start = end


@cache
def _session() -> Any:
    # The package is not imported, because that would limit torch to one thread in the whole process.
    file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])
