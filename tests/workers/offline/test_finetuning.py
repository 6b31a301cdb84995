import csv
import json

import pytest
from typer.testing import CliRunner

from models.training.finetuning.trainer import LoraTrainer
from streams.errors import Misconfigured
from streams.events import Frame, Media
from tests import media
from tests.models.engine import families
from tests.models.judges.fakes import chat_server, completion
from tests.models.training.finetuning.test_trainer import changed, saved
from tests.processes import read_lines, write_lines
from tests.support import make_post, make_resources
from workers.admin.corrections import store_correction
from workers.cli import app

POLICY = '[labels.spam]\ndefinition = "Sells."'


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SKYSIEVE_STATE", str(tmp_path / "state"))
    monkeypatch.setattr("workers.runtime.logs.configure_logs", lambda level: None)

    def run(*arguments):
        result = CliRunner().invoke(app, ["train", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


@pytest.fixture
def files(tmp_path):
    (tmp_path / "media").mkdir()
    (tmp_path / "media/a, b.png").write_bytes(media.encoded(media.scenery(1)))
    (tmp_path / "media/=c.mp4").write_bytes(media.video([media.scenery(2)] * 3 + [media.scenery(3)] * 3))
    (tmp_path / "media/broken.png").write_bytes(b"no picture")
    return ["media/a, b.png", "media/=c.mp4", "media/broken.png"]


@pytest.fixture
def trained_on(monkeypatch):
    """The examples of each call of `LoraTrainer.train`."""
    calls, real = [], LoraTrainer.train

    def record(self, items, examples, *rest, **options):
        calls.append([example for item in items for example in examples(item)])
        real(self, items, examples, *rest, **options)

    monkeypatch.setattr(LoraTrainer, "train", record)
    return calls


@pytest.mark.slow
def test_lite_trains_on_what_is_labelled_and_writes_an_adapter(train, files, trained_on, tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    rows = [
        {"text": "Buy now", "labels": ["spam"], "reason": "It is an advert.", "lang": "xx"},
        {"text": "Hello", "labels": [], "lang": "xx_YY"},
        {"text": "Breaks some rule", "labels": [], "unsafe": True},
        {"media": [files[0]], "labels": ["spam"]},
        {"media": [files[2]], "labels": ["spam"]},
        {"text": "Unjudged", "known": []},
        {"text": "Foreign", "labels": [], "lang": "zz"},
        {"text": "long " * 700, "labels": ["spam"]},
    ]
    write_lines(tmp_path / "posts.jsonl", rows)
    base = saved(families.smolvlm, tmp_path)
    command = ("lite", "posts.jsonl", "--model", "base", "--output", "out", "--policy", "policy.toml")
    said = train(*command, "--batch", 2)
    assert "Training on 3 posts in xx, 0 of them generated" in said
    assert said.count("Left out") == 4
    assert sorted(each.answer for each in trained_on[0] if each.answer in ("Yes", "No")) == [
        "No",
        "Yes",
        "Yes",
    ]
    assert "Rule: spam.1\nQuote: buy now\nWhy: It is an advert." in [each.answer for each in trained_on[0]]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "adapter_config.json",
        "adapter_model.safetensors",
        "detail.txt",
    }
    assert json.loads((tmp_path / "out/adapter_config.json").read_text())["base_model_name_or_path"] == base
    assert {name.split(".")[3] for name in changed(base, tmp_path / "out")} == {"1", "2"}
    with pytest.raises(Misconfigured, match="not empty"):
        train(*command)


def test_lite_refuses_a_data_set_without_labels(train, tmp_path):
    write_lines(tmp_path / "posts.jsonl", [{"text": "Hello"}])
    with pytest.raises(Misconfigured, match="it takes harmless posts and posts with"):
        train("lite", "posts.jsonl", "--output", "out")


@pytest.mark.slow
def test_the_three_stages_run_in_turn_and_the_last_reads_reviewers_corrections(
    train, files, trained_on, tmp_path
):
    pair = {"question": "Who?", "answer": "No one."}
    for name in ("pairs", "synthetic", "refined"):
        rows = [{"media": [file], "caption": f"{name}.", "qa": [pair]} for file in files]
        write_lines(tmp_path / f"{name}.jsonl", [*rows, {"media": [files[0]]}])
    resources = make_resources(state=tmp_path / "state")
    resources.blobs.put("frames/1.jpg", media.encoded(media.scenery(4), "JPEG"))
    post = make_post(media=(Media(kind="image", frames=(Frame(key="frames/1.jpg"),)),))
    store_correction(resources.database, resources.blobs, post, 0, "reviewed.")
    base = saved(families.smolvlm, tmp_path)
    sets = ("--pairs", "pairs.jsonl", "--synthetic", "synthetic.jsonl", "--refined", "refined.jsonl")
    said = train("captioner", *sets, "--reviewed", "--model", base, "--output", "out")
    assert said.count("Left out") == 6
    assert [[example.answer for example in stage] for stage in trained_on] == [
        ["pairs."] * 2,
        ["synthetic.", "No one."] * 2,
        ["refined.", "refined.", "reviewed."],
    ]
    assert [example.prompt.parts[-1] for example in trained_on[0]] == [
        "Describe this image.",
        "Describe this video.",
    ]
    assert changed(base, tmp_path / "out/stage-1") == {"model.connector.modality_projection.proj.weight"}
    assert len(changed(tmp_path / "out/stage-2", tmp_path / "out")) > 1
    assert not (tmp_path / "out/unfinished").exists()


def test_captions_go_from_a_teacher_to_a_sheet_and_back(train, files, tmp_path, monkeypatch):
    def teacher(request):
        parts = request["messages"][-1]["content"]
        ask = parts if isinstance(parts, str) else parts[-1].get("text", "")
        if "questions" in ask:
            return completion("1. **Q:** Who is there?\n**A:** No one.\n\nQ: Where?\nA: Outside.\nQ: Cut")
        return completion("=1+1 is on a café wall." if "image" in ask else "A hill, then a lake.")

    synthesise = ("captions", "synthesise", "media", "--output", "sets/synthetic.jsonl")
    with pytest.raises(Misconfigured, match="the teacher is the model at the setting endpoint"):
        train(*synthesise)
    with chat_server(teacher) as server:
        monkeypatch.setenv("SKYSIEVE_ENDPOINT", server.url)
        assert "Added 2 captions" in train(*synthesise)
        assert "Added 0 captions" in train(*synthesise)
    clip, picture = sorted(read_lines(tmp_path / "sets/synthetic.jsonl"), key=lambda row: row["media"])
    assert (clip["media"], clip["caption"]) == (["../media/=c.mp4"], "A hill, then a lake.")
    assert [tuple(pair.values()) for pair in picture["qa"]] == [
        ("Who is there?", "No one."),
        ("Where?", "Outside."),
    ]

    export = ("captions", "export", "sets/synthetic.jsonl", "--output", "media/sheet.csv")
    train(*export)
    with (tmp_path / "media/sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert not any(cell.startswith("=") for row in rows for cell in row)
    with pytest.raises(Misconfigured, match="exists"):
        train(*export)
    read_back = ("captions", "import", "media/sheet.csv", "--output", "refined.jsonl")
    with pytest.raises(Misconfigured, match="no row has a `correction`"):
        train(*read_back)
    rows.sort()
    rows[0][2], rows[1][2] = 'Two "hills";\nno lake.', " OK"
    with (tmp_path / "media/sheet.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *rows])  # As a German Excel saves it.
    train(*read_back)
    assert [(row["media"], row["caption"]) for row in read_lines(tmp_path / "refined.jsonl")] == [
        (["./media/=c.mp4"], 'Two "hills"; no lake.'),
        (["./media/a, b.png"], "=1+1 is on a café wall."),
    ]
