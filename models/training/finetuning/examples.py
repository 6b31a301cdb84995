"""What a model is taught, and how hard."""

from dataclasses import dataclass
from typing import NamedTuple

from models.chat import Prompt


class SftExample(NamedTuple):
    prompt: Prompt
    answer: str
    choice: bool = False  # Only its first token is ever read, so the model need not learn to stop.


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: int
    batch: int  # Posts or pictures a step, on each device.
    rate: float
    seed: int
