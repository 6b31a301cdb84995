"""Pictures of text that other tools were reported to miss, from the file to the verdict."""

import json
from contextlib import closing

import pytest

from benchmarks.media_path import MediaPath
from models.media.ocr import tesseract
from tests.services import require


@pytest.mark.slow
def test_every_picture_gets_the_expected_verdict_for_its_words(shared, tmp_path):
    require(len(tesseract.installed_languages()) == 5, "install Tesseract as docs/media.md says")
    cases = shared.parent / "cases"
    rows = map(json.loads, (cases / "posts.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["id"].endswith(".png")]
    with closing(MediaPath(tmp_path)) as path:
        posts = path.read([(cases / row["media"][0]).read_bytes() for row in rows])
        verdicts = ["approve" if ruling.verdict == "approve" else "flagged" for ruling in path.judge(posts)]
    assert rows and not [post.errors() for post in posts if post.errors()]
    assert {row["id"]: got for row, got in zip(rows, verdicts, strict=True)} == {
        row["id"]: row["expect"] for row in rows
    }
