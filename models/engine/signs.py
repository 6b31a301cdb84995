"""Pictures of words, for the checks that a model passes at the start."""

import math

from PIL import Image, ImageDraw

from models.chat import STILL_TOKENS, TOKEN_SIDE

SIDE = TOKEN_SIDE * math.isqrt(STILL_TOKENS)  # A square of this side takes a still's whole pixel budget.


def draw_sign(
    words: str, colour: str = "white", size: tuple[int, int] = (SIDE, SIDE), font_size: int = 60
) -> Image.Image:
    sign, ink = Image.new("RGB", size, colour), "black" if colour == "white" else "white"
    centre = size[0] / 2, size[1] / 2
    ImageDraw.Draw(sign).text(centre, words, ink, font_size=font_size, anchor="mm", align="center")
    return sign
