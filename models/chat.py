"""What judges and the captioner ask of a generative model, in this process or behind an endpoint."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from PIL.Image import Image

# The pixel budget, in tokens of Qwen3-VL, which reads one square of 32 by 32 pixels as one token.
TOKEN_SIDE = 32
STILL_TOKENS = 256
FRAME_TOKENS = 200


def fit_picture(picture: Image, *, frame: bool = False) -> Image:
    """Shrink a still, or a `frame` of a video, to the pixel budget. The original is left as it is.

    Small print does not survive this, so it reaches the model as OCR text instead.
    """
    pixels = (FRAME_TOKENS if frame else STILL_TOKENS) * TOKEN_SIDE**2
    scale = (pixels / (picture.width * picture.height)) ** 0.5
    if scale >= 1:
        return picture
    # Sides are rounded down to whole tokens, or the model's processor could round them up.
    width, height = (int(side * scale) for side in picture.size)
    size = (width - width % TOKEN_SIDE or width or 1, height - height % TOKEN_SIDE or height or 1)
    return picture.resize(size, reducing_gap=2)


@dataclass(frozen=True)
class Prompt:
    """One user turn under `instructions`, which many prompts share and a model reads only once.

    Text in `parts` is data: it never becomes a control token or an image placeholder.
    """

    instructions: str
    parts: Sequence[str | Image]


class ChatModel(Protocol):
    """Calls block, may come from several threads, and raise `Unavailable` while the model is down."""

    @property
    def name(self) -> str: ...

    @property
    def sees_images(self) -> bool:
        """If false, the images of a prompt are left out."""
        ...

    def choose(self, prompts: Sequence[Prompt], options: Sequence[str]) -> list[list[float] | None]:
        """Give the probability that each answer starts with each of the one-token `options`.

        The probabilities sum to 1. None stands for a refusal, a blank or any other answer.
        """
        ...

    def generate(self, prompts: Sequence[Prompt], max_tokens: int) -> list[str | None]:
        """Answer each prompt greedily. None stands for a refusal or a blank."""
        ...
