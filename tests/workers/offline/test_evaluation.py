"""Evaluations through the real pipeline, with a filter and a generative model whose answers are known."""

import json
import os
import signal
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from models.judges.precedents import Precedent
from streams.errors import Misconfigured
from tests.models.judges.fakes import Oracle, embedding, text_of
from tests.support import make_post, make_resources
from workers.cli import main
from workers.offline.evaluation import Interrupted, configurations, evaluate
from workers.registry.precedents import store_precedents
from workers.registry.shedding import set_shed
from workers.resources.models import Models
from workers.settings import load_settings

ROWS = {
    "! I will hurt you": ["threat"],
    "! you dimwit": ["rude"],
    "a quiet dimwit": ["rude"],
    "! refuse this": [],
    "! a loud day": [],
    "a quiet day": [],
}


class Filter:
    """Passes on what begins with an exclamation mark."""

    name = "filter"

    def assess(self, posts):
        vector = np.frombuffer(embedding(1), np.float16)
        loud = [post.text.startswith("!") for post in posts]
        return [SimpleNamespace(escalate=each, risk=0.1 + 0.8 * each, embedding=vector) for each in loud]


@pytest.fixture
def oracle(monkeypatch):
    model = Oracle()

    class StandIns(Models):
        def risk_filter(self, now):
            return Filter()

        def chat(self, name):
            return model

    model.models = StandIns
    monkeypatch.setenv("SKYSIEVE_PROFILE", "gpu")
    monkeypatch.setenv("SKYSIEVE_AUDIT", "0")
    return model


@pytest.fixture
def dataset(tmp_path):
    path = tmp_path / "set.jsonl"
    path.write_text("".join(json.dumps({"text": text, "labels": ROWS[text]}) + "\n" for text in ROWS))
    return str(path)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def command(oracle, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("workers.runtime.logs.configure_logs", lambda level: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["skysieve", "eval", "--state", "state", *arguments])
        monkeypatch.chdir(tmp_path)
        with pytest.raises(SystemExit) as stopped:
            main(oracle.models)
        return stopped.value.code or 0, *capfd.readouterr()

    return run


def test_two_configurations_are_measured_and_compared(oracle, dataset, command, tmp_path):
    (tmp_path / "audited.toml").write_text("audit = 1")
    code, out, _ = command(dataset, "--against", "audited.toml", "--json", "--html", "out/page.html")
    report = json.loads(out.splitlines()[-1])
    current, audited = report["results"]
    assert (code, report["posts"], audited["name"]) == (0, 6, "audited")
    assert (current["verdicts"], current["unanswered"]) == ({"approve": 3, "violation": 2, "review": 1}, 1)
    assert (current["overall"]["precision"]["value"], current["overall"]["recall"]["value"]) == (2 / 3, 2 / 3)
    assert audited["overall"]["recall"]["value"] == 1
    for result in (current, audited):  # An audited post is still one that the filter would have approved.
        assert result["filter_pass_rate"]["value"] == 4 / 6
        assert result["labels"]["rude"]["filter_recall"]["value"] == 1 / 2
    assert report["comparisons"][0]["agreement"]["value"] == 4 / 5
    assert "$5.97 an hour" in current["speed"]["price_basis"]
    page = (tmp_path / "out/page.html").read_text()
    assert "a quiet dimwit" in page and page.startswith("<!doctype html>")  # So a later run may replace it.
    assert not list((tmp_path / "state").iterdir())


def test_it_judges_with_the_operators_precedents_and_writes_to_nothing_of_theirs(
    oracle, dataset, scratch, tmp_path
):
    theirs = tmp_path / "theirs"
    places = {"state": theirs, "database": f"sqlite:///{theirs}/shared.sqlite", "blobs": f"{theirs}/store"}
    operator = make_resources(**places)
    posts = [make_post(text, embedding=embedding(1)) for text in ("an old case", "! a loud day")]
    store_precedents(operator.kv, [Precedent.of(post, ["rude"]) for post in posts])
    set_shed(operator.kv, ["audits"], shed=True)
    operator.database.engine.dispose()
    before = {path: path.read_bytes() for path in theirs.rglob("*")}

    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = dict.fromkeys(("kafka", "uploads", "monitor"), f"127.0.0.1:{taken.getsockname()[1]}")
        settings = load_settings(**places, **ports, judge="contextual", audit=1)
        report = evaluate(dataset, {"current": settings}, entailment="", models=oracle.models)
    assert report.results[0].overall.recall.value == 1  # It takes the audit, which the operator has shed.
    shown = [prompt.instructions + text_of(prompt) for prompt in oracle.chosen]
    assert any("an old case" in text for text in shown)
    assert all(text.count("a loud day") <= 1 for text in shown)  # It is never its own precedent.
    assert {path: path.read_bytes() for path in theirs.rglob("*")} == before
    assert not list(scratch.iterdir())


def test_a_judge_that_fails_its_start_up_check_is_measured(oracle, dataset, command):
    oracle.phrases.clear()
    code, out, _ = command(dataset, "--price", "2")
    assert code == 0 and "6 posts" in out and "$2 an hour" in out


def test_the_filter_is_loaded_before_the_timed_posts_are_sent(oracle, dataset, tmp_path):
    sent_at_each_load = []

    class Counting(oracle.models):
        def risk_filter(self, now):
            with closing(sqlite3.connect(self.settings.state / "bus.sqlite")) as bus:
                sent_at_each_load.extend(bus.execute("SELECT offset FROM heads WHERE topic = 'posts'"))
            return super().risk_filter(now)

    evaluate(dataset, {"current": load_settings(state=tmp_path)}, entailment="", models=Counting)
    assert sent_at_each_load[0] == (0,)


def test_an_interrupted_evaluation_reports_nothing_and_leaves_nothing(oracle, dataset, scratch, tmp_path):
    def interrupt(line):
        if ": 0 of" not in line and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))

    sent = []
    with pytest.raises(Interrupted):
        evaluate(
            dataset,
            {"current": load_settings(state=tmp_path)},
            entailment="",
            models=oracle.models,
            progress=interrupt,
        )
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["absent.csv"], "absent.csv"),
        (["set.jsonl", "--html", "set.jsonl"], "does not hold a report"),
        (["set.jsonl", "--html", "set.jsonl/page.html"], "--html"),
        (["set.jsonl", "--against", "absent.toml"], "absent.toml"),
        (["set.jsonl", "--price", "nan"], "--price"),
    ],
)
def test_wrong_usage_is_one_line_before_any_work(oracle, dataset, command, arguments, named):
    code, _, error = command(*arguments)
    assert (code, error.count("\n"), oracle.chosen) == (2, 1, []) and named in error


def test_a_file_wins_over_variables_and_keeps_the_other_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("SKYSIEVE_JUDGE", "lite")
    monkeypatch.setenv("SKYSIEVE_ENDPOINT_KEY", "secret")
    files = {"rag": 'Judge = "rag"', "current": 'endpoint = "http://127.0.0.1:2"', "bad": 'policy = "absent"'}
    for name, content in files.items():
        (tmp_path / f"{name}.toml").write_text(content)
    base = load_settings(endpoint="http://127.0.0.1:1", audit=0.5)
    current, rag, other = configurations(base, [tmp_path / "rag.toml", tmp_path / "current.toml"]).values()
    assert (current, rag) == (base, base.model_copy(update={"judge": "rag"}))
    assert other.endpoint_key is None  # One server's key is not sent to another.
    with pytest.raises(Misconfigured, match="policy absent"):
        configurations(base, [tmp_path / "bad.toml"])
