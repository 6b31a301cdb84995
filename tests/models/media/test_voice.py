import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.media.decode.result import SAMPLE_RATE
from models.media.speech.voice import MIN_STEPS, STEP, WINDOW, speech_probabilities, windows
from tests.media import vowels


def seconds_of_speech(track):
    found = windows(speech_probabilities(np.asarray(track, np.int16)))
    return [(window.start / SAMPLE_RATE, window.stop / SAMPLE_RATE) for window in found]


@pytest.mark.parametrize("quieter", [1, 50])
def test_a_voice_is_found_late_in_a_track_however_quiet(quieter):
    [(start, end)] = seconds_of_speech(np.pad(vowels() // quieter, 40 * SAMPLE_RATE))
    assert 38.5 < start <= 40 and 40 + len(vowels()) / SAMPLE_RATE <= end < 44


@pytest.mark.parametrize("samples", [0, 100, STEP, 5 * SAMPLE_RATE])
def test_silence_noise_and_a_tone_hold_no_speech(samples):
    noise = np.random.default_rng(0).normal(0, 2000, samples)
    for track in (np.zeros(samples), noise, 8000 * np.sin(np.arange(samples) / 5)):
        assert not seconds_of_speech(track)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.booleans(), st.integers(MIN_STEPS, 1200)), max_size=8))
def test_windows_hold_all_the_speech_once(stretches):
    speech = np.array([spoken for spoken, steps in stretches for _ in range(steps)], np.float32)
    taken = np.zeros(len(speech), int)
    for window in windows(speech):
        steps = slice(window.start // STEP, window.stop // STEP)
        assert speech[steps].any() and steps.stop - steps.start <= WINDOW
        taken[steps] += 1
    assert (taken <= 1).all() and (taken >= speech).all()
