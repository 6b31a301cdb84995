import json
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image
from typer.testing import CliRunner

from models.heads.risk import Assessment
from streams.errors import Misconfigured
from streams.events import Media
from streams.ledger.archive import Archive
from tests.media import encoded, scenery
from tests.models.judges.fakes import embedding
from tests.support import make_post, make_resources
from workers.cli.precedents import app
from workers.resources.models import Models

RUDE, KIND = {"id": "a", "text": "You dimwit", "labels": ["rude"]}, {"id": "b", "text": "Good \x1b[2Jday"}


class StandIns(Models):
    def risk_filter(self, now):
        def assess(posts):
            vectors = (np.frombuffer(embedding(1, len(post.text)), np.float16) for post in posts)
            return [Assessment(risk=0, escalate=False, embedding=vector) for vector in vectors]

        return SimpleNamespace(name="filter", assess=assess)

    def media_reader(self, now):
        return SimpleNamespace(
            setup=(), read=lambda batch, *_, **__: [replace(m, caption="A snake.") for m in batch]
        )


@pytest.fixture
def command(tmp_path):
    def command(*arguments, rows=(), as_json=True):
        if rows:
            (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
            arguments += (tmp_path / "rows.jsonl",)
        arguments += ("--state", tmp_path / "state", *["--json"] * as_json)
        printed = (
            CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, obj=StandIns).stdout
        )
        return json.loads(printed.splitlines()[-1]) if as_json else printed

    return command


def held(command):
    return {entry["uri"]: entry["labels"] for entry in command("list")}


def test_add_correct_list_and_remove(command):
    unlabelled = {"id": "c", "text": "Who knows", "known": []}
    assert command("add", rows=[RUDE, KIND, unlabelled])["added"] == 2
    assert held(command) == {"a": ["rude"], "b": []}
    command("add", "--label", "safe", rows=[RUDE])
    assert held(command) == {"a": [], "b": []}
    listing = command("list", as_json=False)
    assert ("You dimwit" in listing, "\x1b" in listing) == (True, False)

    with pytest.raises(Misconfigured, match="no precedent z"):
        command("remove", "a", "z")
    assert command("remove", "a") == {"removed": 1}
    assert command("remove", command("list")[0]["id"]) == {"removed": 1}
    assert held(command) == {}


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([RUDE, {**KIND, "labels": ["rood"]}], "rows.jsonl:2: the policy has no label rood"),
        ([RUDE, {"labels": ["rude"]}], "rows.jsonl:2: the row has no `text`"),
        ([RUDE, {"media": "broken.png", "labels": ["porn"]}], "rows.jsonl:2: "),
        ([KIND], "no row has `labels`"),
    ],
)
def test_one_faulty_row_adds_none(command, tmp_path, rows, reason):
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    with pytest.raises(Misconfigured, match=reason):
        command("add", rows=rows)
    assert held(command) == {}


def test_a_picture_is_kept_as_its_caption(command, tmp_path):
    Image.new("RGB", (64, 64), "green").save(tmp_path / "snake.png")
    command("add", tmp_path / "snake.png", "--label", "other")
    assert [(entry["text"], entry["labels"]) for entry in command("list")] == [("A snake.", ["other"])]


def test_an_archived_picture_that_was_never_flagged_is_captioned_first(command, tmp_path, monkeypatch):
    make_resources(state=tmp_path / "state").blobs.put("originals/1/0", encoded(scenery(0)))
    media = (Media(kind="image", stored=f"originals/{number}/0", caption_skipped=True) for number in (1, 2))
    kept, gone = (make_post(text, media=(next(media),), embedding=embedding(1)) for text in ("Kept", "Gone"))
    monkeypatch.setattr(Archive, "posts", lambda self, uris: {post.uri: post for post in (kept, gone)})
    command("add", kept.uri, gone.uri, "--label", "other")
    assert {entry["text"] for entry in command("list")} == {"Kept\nA snake.", "Gone"}


def test_an_archived_post_takes_the_given_label(command, monkeypatch):
    post = make_post("You dimwit", embedding=embedding(1))
    monkeypatch.setattr(Archive, "posts", lambda self, uris: {post.uri: post} if post.uri in uris else {})
    with pytest.raises(Misconfigured, match="needs --label"):
        command("add", post.uri)
    with pytest.raises(Misconfigured, match="not in the archive"):
        command("add", "at://did:plc:other/app.bsky.feed.post/1", "--label", "rude")
    command("add", post.uri, "--label", "rude")
    assert held(command) == {post.uri: ["rude"]}
