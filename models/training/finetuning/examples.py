"""The inputs of supervised fine-tuning. This module needs no torch."""

from typing import NamedTuple

from models.chat import Prompt


class SftExample(NamedTuple):
    prompt: Prompt
    answer: str
    choice: bool = False  # A multiple-choice answer is read from its first token, so it gets no end token.


class TrainingOptions(NamedTuple):
    epochs: int
    batch: int  # Posts or pictures in each step, on each device.
    rate: float
    seed: int
    full: bool = False  # Train the decoder's own weights, and not LoRA adapters.
