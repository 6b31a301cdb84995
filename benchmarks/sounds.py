"""Sound for benchmarks, at 16 kHz: speech in Piper's natural voices, and synthesised music."""

import io
import wave
from functools import cache

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from models.media.decode.result import SAMPLE_RATE
from tests.media import samples

VOICES = (
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "en/en_US/john/medium/en_US-john-medium",
    "en/en_GB/cori/high/en_GB-cori-high",
)


@cache
def _load_voice(name):
    files = (hf_hub_download("rhasspy/piper-voices", name + suffix) for suffix in (".onnx", ".onnx.json"))
    return PiperVoice.load(*files)


def natural_speech(text, voice=0):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        _load_voice(VOICES[voice % len(VOICES)]).synthesize_wav(text, writer)
    return samples(file.getvalue())[0]


def music(seconds, seed=0):
    """A melody with vibrato, over chords and drums."""
    chance, beat = np.random.default_rng(seed), SAMPLE_RATE // 2
    time = np.arange(beat) / SAMPLE_RATE

    def note(semitones, vibrato=0.0):
        phase = 2 * np.pi * 220 * 2 ** (semitones / 12) * time + vibrato * np.sin(2 * np.pi * 6 * time)
        return sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 7)) * np.exp(-3 * time)

    beats = []
    for number in range(2 * seconds):
        root = (0, -4, 3, -2)[number // 4 % 4]
        chord = sum(note(root + interval) for interval in (-12, 0, 7))
        melody = note(chance.choice([0, 3, 5, 7, 10, 12, 15]), vibrato=0.7)
        drum = chance.normal(size=beat) if number % 2 else 3 * np.sin(2 * np.pi * 60 * time)
        beats.append(0.5 * chord + melody + drum * np.exp(-25 * time))
    return (2500 * np.concatenate(beats)).astype(np.int16)
