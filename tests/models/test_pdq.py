import io
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from models.exact.pictures import SAME, SIMILAR
from models.pdq import picture_hashes
from tests.media import encoded, lettered
from tests.support import ROOT

PICTURES = [Image.open(ROOT / "examples" / name).convert("RGB") for name in ("boat.png", "meme.png")]


def distance(listed, seen):
    pairs = ((one, other) for one in picture_hashes(listed)[::2] for other in picture_hashes(seen))
    return min(((int(one, 16) ^ int(other, 16)).bit_count() for one, other in pairs), default=256)


def compressed(picture):
    return Image.open(io.BytesIO(encoded(picture, "JPEG", quality=50)))


def test_the_hash_is_that_of_metas_implementation():
    pixels = np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8)
    assert (
        picture_hashes(Image.fromarray(pixels))[0]
        == "292d93d281fad0b8e897c1136004016efa445abee41c6ddbd7bf8c2ade8ad6e5"
    )


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize(
    "change",
    [
        lambda picture: picture.reduce(2),
        lambda picture: picture.resize((1280, 720)),
        lambda picture: ImageOps.pad(picture, (720, 1280)),
        ImageOps.mirror,
        ImageOps.grayscale,
    ],
)
def test_a_copy_matches(picture, change):
    assert distance(picture, compressed(change(picture))) <= SAME


def test_nearly_blank_frames_do_not_match_each_other():
    size, noise = (640, 360), np.random.default_rng(0).normal(8, 2, (2, 360, 640))
    plain = [Image.new("RGB", size, colour) for colour in ("black", "black", "white", "grey", "navy")]
    fade = Image.linear_gradient("L").resize(size).convert("RGB")
    frames = [
        *plain,
        *(Image.fromarray(each.clip(0).astype(np.uint8)) for each in noise),
        *(ImageOps.pad(Image.new("RGB", (200, 360), colour), size) for colour in ("white", "grey")),
        *(fade, fade.point(lambda shade: shade // 2)),
        *(
            lettered(each, text, letters=60)
            for each in (plain[0], fade)
            for text in ("I hate you", "I love you")
        ),
    ]
    for colour in ("white", "red"):
        frames.append(plain[0].copy())
        ImageDraw.Draw(frames[-1]).rectangle((600, 10, 630, 40), colour)
    close = [
        (a, b)
        for a, b in combinations(range(len(frames)), 2)
        if distance(*map(compressed, (frames[a], frames[b]))) <= SIMILAR
    ]
    assert close == []
