"""Pictures of text and QR codes, from the file to the verdict."""

import json
from contextlib import closing

import pytest

from benchmarks.media_path import MediaPath
from models.media.ocr import tesseract
from tests.media import encoded, qr_code, scenery, video
from tests.services import require


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    with closing(MediaPath(tmp_path_factory.mktemp("state"))) as path:
        yield path


@pytest.mark.slow
def test_a_qr_code_is_a_link_of_its_post_even_in_one_frame(path):
    frames = [scenery(0)] * 5
    frames[2] = qr_code("https://coins.example/free").convert("RGB").resize((320, 180))
    files = [encoded(qr_code("https://coins.example/free")), video(frames)]
    for _ in ("read", "cached"):
        assert [post.urls() for post in path.read(files)] == [["https://coins.example/free"]] * 2


@pytest.mark.slow
def test_every_picture_gets_the_expected_verdict_for_its_words(shared, path):
    require(len(tesseract.installed_languages()) == 5, "install Tesseract as docs/media.md says")
    cases = shared.parent / "cases"
    rows = map(json.loads, (cases / "posts.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["id"].endswith(".png")]
    posts = path.read([(cases / row["media"][0]).read_bytes() for row in rows])
    verdicts = ["approve" if ruling.verdict == "approve" else "flagged" for ruling in path.judge(posts)]
    assert rows and not [post.errors() for post in posts if post.errors()]
    assert {row["id"]: got for row, got in zip(rows, verdicts, strict=True)} == {
        row["id"]: row["expect"] for row in rows
    }
