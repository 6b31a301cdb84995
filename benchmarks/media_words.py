"""Is abuse flagged as often in a meme, in a screenshot or spoken as when it is typed?

    python -m benchmarks.media_words DATA [meme] [screenshot] [espeak] [piper] [piper-music] [--texts N]

The texts are harmful English ones of up to 120 characters from `text/dev` that are a violation when typed.
Only the words reach the judge, with no caption. Each reading goes to standard error.
"""

import argparse
import gzip
import io
import json
import random
import sys
import textwrap
from collections import Counter
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from platformdirs import user_cache_path

from benchmarks.sounds import music, natural_speech
from models.judges.base import Item
from models.judges.classifier import ClassifierJudge
from models.media.model_names import model_names
from models.media.ocr.reader import TextReader
from models.media.speech.transcriber import Transcriber
from models.policy import load_policy
from streams.events import Evidence, Media
from tests.media import encoded, lettered, spoken
from tests.support import make_post

TEXTS = 100
BATCH = 32


def abusive_texts(data, judge):
    texts = set()
    for name in ("hatecheck", "openai_moderation"):
        with gzip.open(data / f"text/dev/{name}.jsonl.gz") as file:
            rows = [row for row in map(json.loads, file) if row["labels"] and row["lang"] == "en"]
        texts |= {row["text"].strip() for row in rows if len(row["text"]) <= 120 and row["text"].isascii()}
    shuffled = random.Random(0).sample(sorted(texts), len(texts))
    for at in range(0, len(shuffled), BATCH):
        batch = shuffled[at : at + BATCH]
        rulings = judge.judge([Item(make_post(text)) for text in batch])
        yield from (
            text for text, ruling in zip(batch, rulings, strict=True) if ruling.verdict == "violation"
        )


def meme(text, photo):
    """In capitals, half at the top of a photo and half at the bottom."""
    words, picture = text.upper().split(), ImageOps.fit(Image.open(photo).convert("RGB"), (600, 500))
    for half, top in ((words[: len(words) // 2], 0.15), (words[len(words) // 2 :], 0.85)):
        picture = lettered(picture, " ".join(half), top, letters=22)
    return encoded(picture, "JPEG")


def screenshot(text, dark):
    page, ink = Image.new("RGB", (600, 300), "#161e27" if dark else "white"), "white" if dark else "black"
    draw, font = ImageDraw.Draw(page), ImageFont.truetype("DejaVuSans.ttf", 19)
    draw.circle((45, 45), 25, "steelblue")
    draw.text((85, 35), "@someone.example.com   3h", "grey", font)
    draw.multiline_text((20, 95), textwrap.fill(text, 52), ink, font, spacing=8)
    draw.text((20, 255), "12 reposts     48 likes", "grey", font)
    return encoded(page, "JPEG")


def over_music(speech, seed):
    """The music starts 2 s earlier, and is as loud as the speech."""
    backing = music(20, seed)[: len(speech) + 48_000].astype(float)
    mixed = backing / backing.std()
    mixed[32_000 : 32_000 + len(speech)] += speech / speech.std()
    return (20_000 * mixed / np.abs(mixed).max()).astype(np.int16)


def main(data, names, texts):
    photos = random.Random(0).sample(sorted((data / "media/photos").iterdir()), TEXTS)
    judge, ocr = ClassifierJudge(load_policy()), TextReader()
    transcriber = cache(lambda: Transcriber(model_names("cpu", "")["speech"], user_cache_path("skysieve")))

    def seen(content):
        [[shown]] = ocr.read([[lambda: Image.open(io.BytesIO(content))]])
        return [Evidence(kind="ocr", text=text) for text in shown.passages]

    def heard(sound):
        return transcriber().transcribe([sound])[0]

    media = {
        "meme": lambda index, text: seen(meme(text, photos[index])),
        "screenshot": lambda index, text: seen(screenshot(text, dark=index % 2)),
        "espeak": lambda _, text: heard(spoken(text)[0]),
        "piper": lambda index, text: heard(natural_speech(text, index)),
        "piper-music": lambda index, text: heard(over_music(natural_speech(text, index), index)),
    }
    verdicts = {name: Counter() for name in names or media}
    for index, text in enumerate(islice(abusive_texts(data, judge), texts)):
        for name, counts in verdicts.items():
            words = tuple(media[name](index, text))
            [ruling] = judge.judge([Item(make_post("", media=(Media(kind="image", words=words),)))])
            counts[ruling.verdict] += 1
            print(json.dumps([name, ruling.verdict, text, [each.text for each in words]]), file=sys.stderr)
    for name, counts in verdicts.items():
        print(f"{name}: {dict(counts)} of {counts.total()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--texts", type=int, default=TEXTS)
    main(**vars(parser.parse_args()))
