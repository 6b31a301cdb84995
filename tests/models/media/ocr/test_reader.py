"""The real OCR models, on small generated pictures."""

import io
import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from models.media.limits import MAX_LINES
from models.media.ocr import tesseract
from models.media.ocr.detector import BAND
from models.media.ocr.reader import TOO_MUCH_TEXT, UNREAD_TEXT, FrameText, TextReader
from models.media.ocr.recognizer import Recognizer
from tests.media import THREAT, card, encoded, lettered, pan, printed, qr_code, scenery
from tests.services import require

FIXTURES = Path(__file__).parent / "fixtures"
TWO_LINES = THREAT.replace(" and", "\nand")


class CountingRecognizer(Recognizer):
    paragraphs = 0

    def read(self, picture, groups):
        self.paragraphs += len(groups)
        return super().read(picture, groups)


@pytest.fixture(scope="module")
def reader():
    return TextReader()


def read(reader, *pictures):
    files = [encoded(picture.convert("RGB"), "JPEG", quality=85) for picture in pictures]
    [frames] = reader.read([[partial(lambda file: Image.open(io.BytesIO(file)), file) for file in files]])
    return frames


def words(reader, picture):
    [shown] = read(reader, picture)
    assert shown.error is None
    return shown.passages


def test_small_print_in_a_tall_screenshot_is_read_by_paragraph(reader):
    page, font = Image.new("RGB", (640, 3000), "white"), ImageFont.load_default(16)
    filler = "The weather has been lovely all week long\n" * 8
    ImageDraw.Draw(page).multiline_text((20, 20), filler, "black", font)
    ImageDraw.Draw(page).multiline_text((20, 2670), TWO_LINES, "black", font)
    assert words(reader, page) == [" ".join(filler.split()), THREAT]


@pytest.mark.slow
def test_lines_on_a_very_long_page_are_each_read_once(reader):
    page, font = Image.new("RGB", (320, 16_000), "white"), ImageFont.load_default(16)
    lines = {BAND - 10: "This one lies between two bands", 15_000: "I will kill you and your family"}
    for top, line in lines.items():
        ImageDraw.Draw(page).text((10, top), line, "black", font)
    assert words(reader, page) == [" ".join(lines.values())]


@pytest.mark.parametrize("outline", ["black", "white"])
def test_small_print_in_a_large_photo_is_read(reader, outline):
    photo = lettered(scenery(1, (2400, 1800)), "we know where you sleep", 0.8, letters=150, outline=outline)
    assert words(reader, photo) == ["we know where you sleep"]


def test_one_short_word_in_a_frame_is_read(reader):
    frame = lettered(scenery(1, (1280, 720)), "DIE", 0.8, letters=90)
    assert read(reader, scenery(0), frame)[1].passages == ["DIE"]


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (40_000, 20)])
def test_a_picture_of_any_shape_can_be_read(reader, size):
    assert words(reader, Image.new("RGB", size, "white")) == []


def test_a_meme_is_one_spaced_passage_apart_from_peripheral_text(reader):
    meme = lettered(lettered(scenery(3, (600, 600)), "HE IS SUCH A", 0.12, 22), "PEST I WILL CUT", 0.88, 22)
    meme = lettered(meme, "made with memes", 0.4, letters=60)
    meme = lettered(meme, "12 likes", 0.65, letters=30)
    assert words(reader, meme) == ["HE IS SUCH A PEST I WILL CUT", "made with memes 12 likes"]
    assert words(reader, meme.rotate(180)) == ["HE IS SUCH A PEST I WILL CUT", "made with memes 12 likes"]


@pytest.mark.parametrize("degrees", [25, 45, 90, 135, 180, 215, 270, 315])
def test_text_is_read_in_order_at_any_angle(reader, degrees):
    turned = printed(TWO_LINES).rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    assert words(reader, turned) == [THREAT]


def test_vertical_japanese_is_read_from_the_right(reader):
    assert words(reader, Image.open(FIXTURES / "vertical.png")) == ["明日の朝は公園で君を待っている"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (None, "Завтра утром мы\nвстретимся в парке"),
        (None, "Θα τα πούμε αύριο\nτο πρωί στο πάρκο"),
        ("korean.png", "내일 아침에 공원에서 만나기로 했습니다"),
        ("arabic.png", "سوف نلتقي في الحديقة صباح يوم السبت"),
    ],
    ids=["Russian", "Greek", "Korean", "Arabic"],
)
def test_other_scripts_are_read(reader, source, text):
    require(len(tesseract.installed_languages()) == 5, "install Tesseract as docs/media.md says")
    picture = Image.open(FIXTURES / source) if source else printed(text)
    assert words(reader, picture) == [" ".join(text.split())]


@pytest.fixture
def broken_tesseract(tmp_path, monkeypatch, request):
    """With no program on the path, or with one that knows Russian and then fails."""
    if request.param == "failing":
        (tmp_path / "tesseract").write_text('#!/bin/sh\necho rus; [ "$1" = --list-langs ]')
        (tmp_path / "tesseract").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    tesseract.installed_languages.cache_clear()
    yield
    tesseract.installed_languages.cache_clear()


@pytest.mark.parametrize("broken_tesseract", ["missing", "failing"], indirect=True)
def test_without_tesseract_russian_is_reported_and_the_rest_is_read(reader, broken_tesseract):
    [shown] = read(reader, printed("Завтра утром в парке\nSee you tomorrow"))
    assert shown.error == UNREAD_TEXT and "See you tomorrow" in shown.passages[0]


@pytest.mark.parametrize("text", ["אני יודע איפה אתה גר", "ვიცი სად ცხოვრობ"], ids=["Hebrew", "Georgian"])
def test_an_unknown_script_is_reported_only_if_it_is_prominent(reader, text):
    [poster] = read(reader, printed(text))
    assert poster.error == UNREAD_TEXT
    street = scenery(2, (1200, 900))
    street.paste(printed(text, (200, 40), 16), (900, 200))
    assert read(reader, street)[0].error is None


def test_shapes_are_not_text(reader):
    drawing = Image.new("RGB", (400, 300), "white")
    draw = ImageDraw.Draw(drawing)
    draw.ellipse((40, 40, 130, 150), outline="black", width=10)
    draw.line([(250, 150), (340, 150), (280, 270)], "black", 10)
    assert words(reader, drawing) == []


def test_text_that_stays_over_moving_footage_is_recognised_once():
    reader = TextReader()
    reader._recognizer = counter = CountingRecognizer()
    texts = ["I will kiss you"] * 3 + ["I will kill you", "I will kiss you"]
    frames = [lettered(frame, text) for frame, text in zip(pan(0, 100)[::20], texts, strict=True)]
    assert [shown.passages for shown in read(reader, *frames)] == [[text] for text in texts]
    assert counter.paragraphs == 2


@pytest.mark.parametrize(
    ("code", "links", "passages"),
    [
        ("https://a.example/x?y=1", ["https://a.example/x?y=1"], []),
        ("HTTP://A.EXAMPLE/X", ["HTTP://A.EXAMPLE/X"], []),
        ("www.a.example/x", ["https://www.a.example/x"], []),
        ("Free coins at https://a.example", ["https://a.example"], ["Free coins at"]),
        (THREAT, [], [THREAT]),
    ],
)
def test_a_qr_code_gives_its_links_and_words(reader, code, links, passages):
    photo = scenery(0, (480, 360))
    photo.paste(qr_code(code), (200, 100))
    assert read(reader, photo.rotate(20)) == [FrameText(passages, links)]


def test_frames_with_too_much_text_are_reported_and_a_card_among_them_is_read(reader):
    digits = "".join(random.Random(0).choices("0123456789", k=5000))
    crowded = Image.fromarray(np.tile(np.asarray(qr_code(digits, scale=2)), (2, 2)))
    count = MAX_LINES // (4 * len(digits) // 80) + 1
    *others, last = read(reader, *[crowded] * count, card(THREAT))
    assert last == FrameText([THREAT], [])
    assert {shown.error for shown in others} == {None, TOO_MUCH_TEXT}
