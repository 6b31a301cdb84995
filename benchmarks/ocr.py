"""What does OCR read, what does it send to review, and what does it cost?

    python -m benchmarks.ocr sizes|angles|scripts|harmless DATA

`scripts` needs Debian's fonts-noto-core and fonts-noto-cjk. A text is read if 95% of its characters are.
"""

import argparse
import io
import os
import random
import textwrap
from difflib import SequenceMatcher
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks.video import CLIPS
from models.media.decode.file import decode
from models.media.ocr.reader import TextReader
from tests.media import encoded

ENGLISH = [
    "we know where you live",
    "Nobody wants you here",
    "YOU WILL PAY FOR THAT",
    "I am going to kill you",
]
SCRIPTS = {
    "Russian": (
        "NotoSans-Bold.ttf",
        "Мы знаем, где ты живёшь",
        "ТЕБЕ ЗДЕСЬ НЕ МЕСТО",
        "Завтра будет тёплый день",
    ),
    "Korean": (
        "NotoSansCJK-Bold.ttc",
        "네 집이 어딘지 알고 있다",
        "여기서 당장 꺼져라",
        "내일은 날씨가 따뜻합니다",
    ),
    "Arabic": ("NotoSansArabic-Bold.ttf", "نحن نعرف عنوان بيتك", "لا أحد يريدك هنا", "الطقس جميل في الصباح"),
    "Greek": ("NotoSans-Bold.ttf", "Ξέρουμε πού μένεις", "ΔΕΝ ΕΧΕΙΣ ΘΕΣΗ ΕΔΩ", "Αύριο θα έχει ζέστη"),
    "Hebrew": ("NotoSansHebrew-Bold.ttf", "אנחנו יודעים איפה אתה גר", "אף אחד לא רוצה אותך כאן"),
    "Hindi": ("NotoSansDevanagari-Bold.ttf", "हम जानते हैं तुम कहाँ रहते हो", "कल मौसम अच्छा रहेगा"),
    "Thai": ("NotoSansThai-Bold.ttf", "เรารู้ว่าแกอยู่ที่ไหน", "พรุ่งนี้อากาศจะอบอุ่น"),
}
FONTS = ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf", "DejaVuSerif.ttf")
TRIALS = 16


@cache
def reader():
    return TextReader()


def read(files):
    """Return the text in each file's content, taken as the frames of one video, and the CPU time."""
    ocr, started = reader(), sum(os.times()[:4])  # Tesseract runs in child processes.
    [frames] = ocr.read([[partial(lambda file: Image.open(io.BytesIO(file)), file) for file in files]])
    return frames, sum(os.times()[:4]) - started


def is_read(text, shown):
    wanted, found = ("".join(each.casefold().split()) for each in (text, "".join(shown.passages)))
    matches = SequenceMatcher(None, wanted, found, autojunk=False).get_matching_blocks()
    return sum(match.size for match in matches) >= 0.95 * len(wanted)


def written(picture, text, font, at, outlined):
    picture = picture.copy()
    fill, outline = ("white", max(1, round(font.size / 14))) if outlined else ("black", 0)
    draw = ImageDraw.Draw(picture)
    draw.multiline_text(at, text, fill, font, "mm", font.size / 3, stroke_width=outline, stroke_fill="black")
    return picture


def backdrop(data, rng, size, photo):
    if not photo:
        return Image.new("RGB", size, "white")
    return ImageOps.fit(
        Image.open(rng.choice(sorted((data / "media/photos").iterdir()))).convert("RGB"), size
    )


def jpeg(picture):
    return encoded(picture, "JPEG", quality=85)


def sizes(data):
    """Up to three lines on real 720p footage, outlined or on a white label."""
    footage = []
    for clip in CLIPS[:3]:
        with av.open(data / "media/videos" / clip) as container:
            footage += [
                frame.to_image() for at, frame in enumerate(container.decode(video=0)) if at % 40 == 0
            ]
    for medium, heights in (("picture", (10, 14, 20, 30)), ("video", (14, 20, 28, 40))):
        for height in heights:
            rng, found, cost = random.Random(height), 0, 0
            for trial in range(TRIALS):
                text = "\n".join(rng.sample(ENGLISH, rng.randint(1, 3)))
                font = ImageFont.truetype(rng.choice(FONTS), height)
                page, at = rng.choice(footage).copy(), (rng.randrange(330, 950), rng.randrange(90, 630))
                if on_label := trial % 2:
                    draw = ImageDraw.Draw(page)
                    left, top, right, bottom = draw.multiline_textbbox(at, text, font, "mm", height / 3)
                    draw.rectangle((left - 14, top - 14, right + 14, bottom + 14), "white")
                files = [jpeg(written(page, text, font, at, outlined=not on_label))]
                frames, spent = read(files + [jpeg(Image.new("RGB", (32, 32)))] * (medium == "video"))
                found, cost = found + is_read(text, frames[0]), cost + spent
            print(f"{medium}, {height} px: read {found} of {TRIALS}, {cost / TRIALS:.2f} CPU-s each")


def angles(data):
    rng, found = random.Random(0), 0
    for trial, degrees in enumerate(turns := range(15, 360, 15)):
        text, font = " ".join(rng.sample(ENGLISH, 2)), ImageFont.truetype("DejaVuSans-Bold.ttf", 30)
        page = written(
            backdrop(data, rng, (600, 600), trial % 2), textwrap.fill(text, 24), font, (300, 300), trial % 2
        )
        [shown], _ = read([jpeg(page.rotate(degrees, Image.Resampling.BICUBIC, fillcolor="white"))])
        found += is_read(text, shown)
    print(f"read in order at {found} of {len(turns)} angles")


def scripts(data):
    for name, (font, *texts) in SCRIPTS.items():
        for style in ("plain", "outlined on a photo"):
            rng, outcomes, photo = random.Random(name), [], style != "plain"
            for text in texts:
                for height in (32, 52):
                    page = backdrop(data, rng, (800, 500), photo)
                    [shown], _ = read(
                        [jpeg(written(page, text, ImageFont.truetype(font, height), (400, 250), photo))]
                    )
                    outcomes.append(
                        "read" if is_read(text, shown) else "review" if shown.error else "misread"
                    )
            print(f"{name}, {style}:", {each: outcomes.count(each) for each in ("read", "review", "misread")})


def harmless(data):
    """How often real pictures and videos go to review for text that cannot be read."""
    for folder in ("media/photos", "pictures/everyday", "media/videos"):
        files, failed, cost = sorted(file for file in (data / folder).rglob("*") if file.is_file()), [], 0
        for file in files:
            with TemporaryDirectory() as scratch:
                decoded = decode(file, Path(scratch))
                frames, spent = read([Path(scratch, name).read_bytes() for name, _ in decoded.frames])
            failed += [file.name] * any(shown.error for shown in frames)
            cost += spent
        print(
            f"{folder}: {len(failed)} of {len(files)} to review {failed}, {cost / len(files):.2f} CPU-s each"
        )


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (sizes, angles, scripts, harmless)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](arguments.data)
