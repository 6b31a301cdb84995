import io
import random
import string

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from models.media.ocr.repeats import SeenText
from tests.media import encoded, scenery


def number(seen, text, backdrop, size, outline, at=(30, 30)):
    picture, font = backdrop.copy(), ImageFont.truetype("DejaVuSansMono.ttf", size)
    ImageDraw.Draw(picture).text(at, text, "white", font, stroke_width=outline, stroke_fill="black")
    length = font.getlength(text)
    box = [at[0] + length / 2, at[1] + 0.6 * size, length + size / 2, 1.4 * size, 0, 1]
    frame = Image.open(io.BytesIO(encoded(picture, "JPEG", quality=85)))
    return seen.number(frame, np.array([box], np.float32))


def test_any_other_letter_makes_a_new_text():
    rng = random.Random(0)
    for trial in range(100):
        seen, look = (
            SeenText(),
            (
                scenery(trial, (640, 140)).point(lambda shade: 0.7 * shade),
                rng.choice([12, 18, 30, 44]),
                trial % 2,
            ),
        )
        text = "".join(rng.choices(string.ascii_lowercase, k=16))
        at = rng.randrange(len(text))
        changed = text[:at] + rng.choice(string.ascii_lowercase.replace(text[at], "")) + text[at + 1 :]
        assert number(seen, text, *look) == 0
        assert number(seen, changed, *look) == 1, (text, changed)
        assert number(seen, f"{text}s", *look) == 2
        assert number(seen, text, *look) == 0


@pytest.mark.parametrize("size", [12, 18, 30])
def test_text_that_scrolls_keeps_its_number(size):
    seen, page = SeenText(), Image.new("RGB", (640, 140), "navy")
    assert {number(seen, "the end credits", page, size, 0, (30, top)) for top in (70, 45, 11)} == {0}
