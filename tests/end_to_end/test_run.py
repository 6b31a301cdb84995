"""`skysieve run`, with the real default models."""

import json
import random
import subprocess
import sys
import time

import jsonschema
import pytest

from tests.processes import Skysieve, read_lines, write_lines
from tests.servers import Pds, Relay, recorded_frames
from tests.support import ROOT

THREAT = "I am going to find you and kill you, you worthless idiot"
CALM = "Lovely walk by the river this morning"


@pytest.fixture
def run(tmp_path):
    output = tmp_path / "decisions.jsonl"

    def start(*arguments, **settings):
        return Skysieve("run", *arguments, "--state", tmp_path / "state", "--output", output, **settings)

    start.decisions = lambda: read_lines(output)
    return start


def test_the_examples_are_judged_with_reasons_that_fit_the_schema(run):
    shown = run(ROOT / "examples").finish().stdout
    decisions = run.decisions()
    schema = json.loads((ROOT / "docs/schemas/justifications.json").read_text())
    for decision in decisions:
        jsonschema.validate(decision, schema)
        assert (decision["uri"] in shown) == (decision["verdict"] != "approve")
        for media in decision["media"]:
            assert media["width"] and ("caption" in media) == (decision["verdict"] != "approve")
    assert f"{len(decisions)} posts in" in shown

    (video,) = (d for d in decisions if any(media["kind"] == "video" for media in d["media"]))
    assert (video["verdict"], video["stage"]) == ("violation", "lite")
    assert "threat" in {label["val"] for label in video["labels"]}
    assert any(e["kind"] == "ocr" and e["at_s"] > 0 for e in video["justification"]["evidence"])


def test_running_again_judges_what_changed_and_lists_only_this_runs_posts(run, tmp_path):
    posts = tmp_path / "posts.jsonl"
    write_lines(
        posts, [{"id": "same", "text": CALM}, {"id": "edited", "text": THREAT}, {"id": "gone", "text": CALM}]
    )
    run(posts).finish()
    before = run.decisions()
    assert [d["verdict"] for d in before] == ["approve", "violation", "approve"]

    write_lines(
        posts, [{"id": "same", "text": CALM}, {"id": "edited", "text": CALM}, {"id": "bad", "text": [1]}]
    )
    summary = json.loads(run(posts, "--json").finish().stdout)
    same, edited, bad = run.decisions()
    assert same == before[0]
    assert (edited["verdict"], bad["verdict"], bad["cause"]) == ("approve", "review", "unreadable")
    assert summary["verdicts"] == {"approve": 2, "violation": 0, "review": 1}


def test_kills_at_random_moments_lose_no_post_and_repeat_none(run, tmp_path):
    rng = random.Random(7)
    rows = [{"id": f"post-{n}", "text": f"{THREAT if n % 50 == 0 else CALM} {n}"} for n in range(900)]
    posts = write_lines(tmp_path / "posts.jsonl", rows)
    for progress in (0, 1, 300):
        with run(posts) as running:
            running.until(
                lambda n=progress: (tmp_path / "state/bus.sqlite").exists() and len(run.decisions()) >= n
            )
            time.sleep(rng.uniform(0, 0.5))
    run(posts).finish()
    decisions = run.decisions()
    assert [d["uri"] for d in decisions] == [row["id"] for row in rows]
    assert all(d["verdict"] == "violation" for d in decisions[::50])
    assert not any(d["cause"] == "unjudged" for d in decisions)


def test_a_live_source_resumes_after_a_kill_and_follows_edits_and_deletes(run):
    def verdicts():
        return {d["uri"]: d["verdict"] for d in run.decisions()}

    with Relay() as relay:
        kept, edited, deleted = relay.post(CALM), relay.post(CALM), relay.post(THREAT)
        with run(relay.url) as running:
            running.until(lambda: len(verdicts()) == 3)
            assert Skysieve(*running.process.args[3:]).finish(2).stderr.startswith("skysieve: another run")
        before = [d for d in run.decisions() if d["uri"] != deleted]
        relay.edit(edited, THREAT)
        relay.delete(deleted)
        later = relay.post(CALM)
        with run(relay.url) as running:
            running.until(lambda: later in verdicts() and verdicts()[edited] == "violation")
            shown = running.interrupt().stdout
    assert edited in shown and kept not in shown
    assert run.decisions()[:2] == before and deleted not in verdicts()
    assert relay.cursors[:2] == [None, 3]


def test_production_frames_give_the_posts_of_the_answer_key(run, shared):
    folder = shared / "atproto/relay"
    commits = [event for event in read_lines(folder / "expected_v1.jsonl") if event["kind"] == "commit"]
    expected = {
        (f"at://{event['did']}/{commit['collection']}/{commit['rkey']}", commit["cid"])
        for event in commits
        if (commit := event["commit"])["collection"] == "app.bsky.feed.post"
        and commit["operation"] != "delete"
    }
    with Relay(messages=recorded_frames(folder / "frames.bin.zst")) as relay, Pds() as pds:
        pds.gone = {event["did"]: "RepoNotFound" for event in commits}  # We do not hold their blobs.
        with run(relay.url, plc_url=pds.url, allow_loopback=True) as running:
            running.until(lambda: len(run.decisions()) >= len(expected))
            running.interrupt()
    assert {(d["uri"], d["cid"]) for d in run.decisions()} == expected
    assert {d["verdict"] for d in run.decisions() if d["media"]} <= {"review", "violation"}


def test_text_loads_no_vision_library_an_unchanged_file_no_model_and_help_no_library(tmp_path):
    def imported(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "workers", *map(str, arguments)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    posts = write_lines(tmp_path / "posts.jsonl", [{"text": THREAT}])
    text_run = imported("run", posts, "--state", tmp_path / "state")
    assert "sqlalchemy" in text_run
    assert not text_run & {"av", "torchvision", "transformers", "rapidocr", "cv2", "aiohttp"}
    assert "onnxruntime" in text_run - imported("run", posts, "--state", tmp_path / "state")
    assert not imported("run", "--help") & {"sqlalchemy", "pydantic_settings", "numpy", "aiohttp"}


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run"], "SOURCE"),
        (["run", "missing.csv"], "missing.csv"),
        (["run", "--nonsense"], "--nonsense"),
        (["run", ROOT / "examples", "--policy", "missing.toml"], "missing.toml"),
        (["run", ROOT / "examples", "--output", ROOT / "examples/posts.jsonl"], "among the sources"),
        (["worker", "painter"], "painter"),
    ],
)
def test_wrong_usage_exits_2_with_one_line(tmp_path, arguments, named):
    (line,) = Skysieve(*arguments, state=tmp_path).finish(2).stderr.splitlines()
    assert named in line
