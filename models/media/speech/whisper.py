"""What Whisper's two back ends have in common."""

from typing import NamedTuple, Protocol

from models.text.encoder import Floats

# Whisper's first token names the language, or says that nobody speaks. The latter must be so much likelier.
NO_SPEECH_RATIO = 3


class Window(NamedTuple):
    features: Floats  # A log-mel spectrogram, padded to 30 s.
    seconds: float

    @property
    def max_tokens(self) -> int:
        return 32 + int(12 * self.seconds)


class Whisper(Protocol):
    def generate(self, windows: list[Window], penalty: float) -> list[list[int]]:
        """Return each window's tokens with timestamps, decoded greedily under a repetition `penalty`."""
