"""`train risk` and `heads`, on the real encoders and made-up rows."""

import json
import pickle
import random
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from models.heads.head import Head, load_heads
from models.heads.risk import RiskFilter
from models.media.model_names import FRAME_EMBEDDER
from models.policy import DEFAULT_POLICY, load_policy
from models.text.encoder import MPNET, Encoder
from models.training.adapters import measures, trainer
from models.training.text.written import written_posts
from streams.errors import Misconfigured
from streams.events import Frame, Media
from streams.sources.files import read_files
from streams.topics import POSTS, VERDICTS, Routed
from tests.processes import write_lines
from tests.support import make_claim, make_post, make_resources
from workers.cli import app
from workers.pools import build_stage
from workers.pools.ingest.rows import build_admitter
from workers.registry import heads
from workers.runtime.runner import InMemoryRunner

THREAT, KIND = "I am going to hunt you down and kill you.", "Made soup for lunch and it was lovely."
EVERYDAY = "garden soup train river coffee music winter book window cat bread walk school rain market tea"
BETTING = "casino jackpot roulette poker betting wager"
# A made-up language in another script.
PLAIN, INSULTS = "мира толу сена вако рину лема пота кули дано феру низа гоми", "жбрык хрюзд"
SENTENCES = [
    row
    for at, row in enumerate(trainer.built_in_sentences())
    if at % (3 if row.truth.get("rude") else 10) == 0
]


def made_up(label, marks, words, lang, count=120):
    chance = random.Random(0)
    rows = []
    for number in range(count):
        own = [*chance.sample(words.split(), 4), chance.choice((marks if number % 2 else words).split())]
        chance.shuffle(own)
        rows.append({"text": " ".join(own), "labels": [label] * (number % 2), "lang": lang})
    return rows


GAMBLING, FOREIGN = made_up("gambling", BETTING, EVERYDAY, "en"), made_up("rude", INSULTS, PLAIN, "kk")


@pytest.fixture(scope="module", autouse=True)
def each_window_read_once():
    known, real = {}, Encoder.states

    def states(self, windows):
        own = known.setdefault(self, {})
        own.update(real(self, [ids for ids in windows if ids not in own]))
        return own

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Encoder, "states", states)
        patch.setattr(trainer, "built_in_sentences", lambda: SENTENCES)
        patch.setattr(trainer, "MIN_TRAFFIC", 40)
        patch.setattr("workers.runtime.logs.configure_logs", lambda level: None)
        yield


class Operator:
    def __init__(self, folder, added=None):
        self.folder, policy = folder, folder / "policy.toml"
        policy.write_text(
            DEFAULT_POLICY.read_text() + (f'[labels.{added}]\ndefinition = "X."' if added else "")
        )
        self.settings = {"state": folder / "state", "policy": policy}
        self.resources = make_resources(**self.settings, audit=0, profile="cpu")

    def run(self, *arguments):
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        words = [*map(str, arguments), *options]
        return CliRunner().invoke(app, words, env={"SKYSIEVE_PROFILE": "cpu"}, catch_exceptions=False).stdout

    def train(self, rows, *options):
        source = write_lines(self.folder / "rows.jsonl", rows) if rows else "ledger"
        return json.loads(self.run("train", "risk", source, "--json", *options))


class Replica:
    def __init__(self, operator, **settings):
        self.resources = make_resources(**operator.settings, audit=0, profile="cpu", **settings)

    def claim(self, text, lang="en", **fields):
        with InMemoryRunner(partial(build_stage, self.resources), self.resources.snapshot()) as runner:
            outputs = runner.run([Routed(POSTS, make_post(text, langs=(lang,), **fields))], ("risk", "actor"))
        (claim,) = (event for topic, event in outputs if topic is VERDICTS)
        return claim

    def rule(self, *arguments, **fields):
        ruling = self.claim(*arguments, **fields).ruling
        return ruling.stage, ruling.verdict, *(label.val for label in ruling.labels)


@pytest.mark.slow
@pytest.mark.slow
def test_an_added_label_goes_live_without_a_restart_and_can_be_rolled_back(tmp_path):
    operator = Operator(tmp_path, "gambling")
    replica = Replica(operator)
    spam, before = "winter poker cat casino walk", replica.claim(THREAT)
    untaught = ("lite", "review", "gambling")  # By likeness to the label's name.
    assert (replica.rule(KIND), replica.rule(spam)) == (("lite", "approve"), untaught)

    report = operator.train(GAMBLING)
    assert report["promoted"] and [trial["new"]["auroc"] > 0.95 for trial in report["trials"]] == [True] * 2
    assert replica.rule(spam) == ("lite", "violation", "gambling")
    assert (replica.rule(KIND), replica.rule(KIND, "de")) == (("risk", "approve"), ("lite", "approve"))
    after = replica.claim(THREAT)
    assert after.ruling.labels == before.ruling.labels
    assert after.post.models["filter"] == report["heads"]["filter"] != before.post.models["filter"]
    assert report["heads"]["multilingual"] in after.models["actor"] != before.models["actor"]
    meta = json.loads(operator.run("heads", "show", "--json"))["filter"]["card"]
    assert meta["policy"] == operator.resources.policy.version and "gambling" in meta["labels"]
    assert "gambling" in operator.run("heads", "show")

    with pytest.raises(Misconfigured, match="too few rows that are new"):
        operator.train(GAMBLING)
    operator.run("heads", "rollback")
    assert replica.claim(THREAT).models == before.models and replica.rule(spam) == untaught
    with pytest.raises(Misconfigured, match="nothing to roll back"):
        operator.run("heads", "rollback")


@pytest.mark.slow
def test_a_new_language_is_learned_and_the_others_are_not_forgotten(tmp_path):
    operator = Operator(tmp_path)
    replica = Replica(operator)
    english = [(text, lang) for text in (THREAT, "Shut up, you ugly moron.", KIND) for lang in ("en", "und")]
    before = [replica.claim(*each).ruling for each in english]
    plain = [" ".join(random.Random(seed).sample(PLAIN.split(), 5)) for seed in range(8)]
    assert {replica.rule(text, "kk")[0] for text in plain} == {"lite"}
    assert operator.train(FOREIGN)["promoted"]
    assert [replica.claim(*each).ruling for each in english] == before
    assert ("risk", "approve") in {replica.rule(text, "kk") for text in plain}
    assert replica.rule("сена мира жбрык кули толу", "kk") == ("lite", "violation", "rude")


@pytest.mark.slow
def test_shuffled_labels_are_not_promoted_but_can_be_tried(tmp_path):
    operator = Operator(tmp_path, "gambling")
    dealt = random.Random(0).sample(GAMBLING, len(GAMBLING))
    rows = [row | {"labels": other["labels"]} for row, other in zip(GAMBLING, dealt, strict=True)]
    report = operator.train(rows, "--output", tmp_path / "heads")
    assert {trial["failure"] for trial in report["trials"]} == {"no better than chance"}
    assert heads.names(operator.resources.snapshot().heads()) == heads.names(load_heads())
    tried = Replica(operator, heads=tmp_path / "heads").claim(THREAT)
    assert tried.post.models["filter"] == report["heads"]["filter"] != load_heads()["filter"].name


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["worse than the current head", "misjudges built-in examples"])
@pytest.mark.slow
def test_an_adapter_that_does_harm_is_not_promoted(tmp_path, monkeypatch, failure):
    operator, fit = Operator(tmp_path), trainer.LabelFit.fit
    assert operator.train(FOREIGN)["promoted"]

    def harmful(*arguments):
        adapter, z = fit(*arguments)
        weights = adapter.weights
        if failure.startswith("worse"):
            weights[1, :-2] += np.random.default_rng(0).normal(size=weights.shape[1] - 2) * 0.5
            return adapter, z
        weights[0, -1] += 1000  # Its gate lets everything in,
        weights[1, -1] -= 1000  # and nothing is flagged.
        return adapter._replace(meta=replace(adapter.meta, excluded_languages=())), z

    monkeypatch.setattr(trainer.LabelFit, "fit", harmful)
    report = operator.train(made_up("rude", INSULTS, PLAIN, "kk", 260)[120:])
    assert failure in {trial["failure"] for trial in report["trials"]}
    live = operator.resources.snapshot().heads()
    for role, trial in zip(("filter", "multilingual"), report["trials"], strict=True):
        assert len(live[role].adapters) == (1 if trial["failure"] else 2)
        assert trial["failure"] or trial["new"]["auroc"] >= trial["current"]["auroc"]


@pytest.mark.slow
def test_an_actor_that_stops_labelling_is_not_promoted(tmp_path, monkeypatch):
    operator = Operator(tmp_path)
    assert operator.train(FOREIGN)["promoted"]
    # The threshold that is chosen when no score reaches the precision. The ranking is as good as before.
    monkeypatch.setattr(measures, "for_precision", lambda *_: 1.0)
    actor = operator.train(made_up("rude", INSULTS, PLAIN, "kk", 260)[120:])["trials"][1]
    assert actor["current"]["recall"] > 0.4 and actor["new"]["recall"] == 0
    assert actor["failure"] == "finds fewer than the current head"
    assert Replica(operator).rule("сена мира жбрык кули толу", "kk") == ("lite", "violation", "rude")


@pytest.mark.slow
def test_a_half_positive_file_that_would_flag_much_more_traffic_is_not_promoted(tmp_path):
    operator, chance = Operator(tmp_path, "gambling"), random.Random(1)
    texts = [" ".join(chance.sample(EVERYDAY.split(), 3)) for _ in range(100)]
    texts[:13] = [f"{THREAT} {n}" if n < 3 else f"{texts[n]} poker" for n in range(13)]
    posts = [make_post(text, uri=f"p{n}", langs=("en",)) for n, text in enumerate(texts)]
    build_stage(operator.resources, "ledger")(list(map(make_claim, posts)))

    actor = operator.train(GAMBLING)["trials"][1]
    assert actor["failure"] == "flags more of your recent posts"
    assert (actor["current"]["flag_rate"], actor["new"]["flag_rate"]) == pytest.approx((0.03, 0.13), abs=0.02)
    assert not operator.resources.snapshot().heads()["multilingual"].adapters

    operator.run("heads", "rollback", "--all")
    assert operator.train(GAMBLING, "--extra-flags", 0.2)["trials"][1]["failure"] is None


@pytest.mark.slow
def test_with_an_empty_archive_the_flag_rate_is_checked_on_invented_posts(tmp_path):
    """Only the positive rows are real prose, so the adapter learns to flag prose."""
    prose = [row.text for row in written_posts() if row.lang == "en" and not row.labels][:60]
    rows = [{"text": text, "labels": ["gambling"], "lang": "en"} for text in prose] + GAMBLING[::2]
    actor = Operator(tmp_path, "gambling").train(rows)["trials"][1]
    assert actor["new"]["flag_rate"] > actor["current"]["flag_rate"] + 0.2
    assert actor["failure"] == "flags more of your recent posts"


def picture(number, *, marked, kind="image", embedder=FRAME_EMBEDDER):
    vector = np.random.default_rng(number).normal(size=32) + 3 * marked * (np.arange(32) < 4)
    frame = Frame(key="k", embedding=(vector / np.linalg.norm(vector)).astype(np.float16).tobytes())
    return (Media(kind=kind, frames=(frame,), caption="A photo.", models={"frames": embedder}),)


@pytest.mark.slow
def test_pictures_are_learned_from_peoples_decisions_in_the_ledger(tmp_path):
    operator = Operator(tmp_path)
    replica = Replica(operator)
    assert replica.rule("", media=picture(999, marked=True)) == ("lite", "approve")
    posts = [make_post("", uri=f"p{n}", did=f"did:{n}", media=picture(n, marked=n % 2)) for n in range(120)]
    rulings = [make_claim(post, "porn", source="human") for post in posts[1::2]]
    build_stage(operator.resources, "ledger")([*map(make_claim, posts), *rulings])

    assert "Not promoted, as you asked" in operator.run("train", "risk", "ledger", "--no-promote")
    assert {(t["label"], t["medium"], t["failure"]) for t in operator.train(None)["trials"]} == {
        ("porn", "frames", None)
    }
    ruling = replica.claim("", media=picture(999, marked=True)).ruling
    assert (ruling.verdict, ruling.labels[0].val) == ("violation", "porn")
    assert [(each.kind, each.media) for each in ruling.justification.evidence] == [("frame", 0)]
    assert replica.rule("", media=picture(998, marked=False)) == ("risk", "approve")
    [uncaptioned] = (replace(each, caption=None, caption_skipped=True) for each in picture(998, marked=False))
    assert replica.rule("", media=(uncaptioned,)) == ("lite", "approve")
    before_a_vlm = RiskFilter(load_policy(), operator.resources.snapshot().heads()["filter"], actor_sees=True)
    assert before_a_vlm.assess([make_post("", media=picture(998, marked=False))])[0].escalate
    assert replica.rule(THREAT, media=picture(998, marked=False))[1] == "violation"
    for unlearned in ({"kind": "video"}, {"embedder": "another"}):
        assert replica.rule("", media=picture(998, marked=False, **unlearned)) == ("lite", "approve")


def variant(number):
    shipped = load_heads()
    return shipped | {
        "filter": Head(shipped["filter"].meta, shipped["filter"].tensors | {"n": np.array([number])})
    }


def test_promotions_are_undone_in_turn_and_a_stale_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(heads, "KEPT", 2)
    shared = make_resources(state=tmp_path).kv
    for number in range(4):
        heads.promote(shared, variant(number), over=heads.promoted_heads(shared))
    with pytest.raises(Misconfigured, match="changed"):
        heads.promote(shared, variant(9), over=variant(0))
    for expected in (variant(2), variant(1), load_heads()):
        heads.roll_back(shared)
        assert heads.names(heads.promoted_heads(shared)) == heads.names(expected)


def test_another_embedder_or_a_pickle_is_refused(tmp_path):
    resources, shipped = make_resources(state=tmp_path, heads=tmp_path), load_heads()
    other = shipped | {
        "filter": Head(replace(shipped["filter"].meta, encoder=MPNET), shipped["filter"].tensors)
    }
    heads.save_heads(other, tmp_path)
    with pytest.raises(Misconfigured, match=r"trained on .*mpnet"):
        resources.snapshot().heads()
    (tmp_path / "filter.safetensors").write_bytes(pickle.dumps(shipped["filter"].tensors))
    with pytest.raises(Misconfigured, match="not a head"):
        resources.snapshot().heads()
    heads.promote(resources.kv, other, over=shipped)
    with pytest.raises(Misconfigured, match="rollback --all"):
        heads.promoted_heads(resources.kv)
    heads.roll_back(resources.kv, to_shipped=True)
    assert heads.names(heads.promoted_heads(resources.kv)) == heads.names(shipped)


def test_a_row_is_judged_again_when_the_weights_differ(tmp_path, monkeypatch):
    resources = make_resources(state=tmp_path)
    rows = list(read_files(write_lines(tmp_path / "a.jsonl", [{"text": "hello"}])))
    build_stage(resources, "ledger")([make_claim(post) for post in build_admitter(resources, {}).admit(rows)])
    assert build_admitter(resources, {}).admit(rows) == []
    monkeypatch.setattr(heads, "load_heads", lambda: variant(1))  # As after an upgrade.
    assert len(build_admitter(make_resources(state=tmp_path), {}).admit(rows)) == 1


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (GAMBLING, (), "rows.jsonl:2: the policy has no label 'gambling'"),
        ([{"text": "hello"}], (), "no row has any"),
        (FOREIGN[:10], (), "rude in words has too few rows"),
        ([row | {"author": "one"} for row in FOREIGN], (), "differ in authors"),
        (FOREIGN, ("--recall", "95"), "between 0 and 1"),
        (FOREIGN, ("--extra-flags", "5"), "between 0 and 1"),
        (FOREIGN, ("--output", __file__), "--output"),
        (None, (), "the archive holds no post"),
    ],
)
def test_a_mistake_is_named(tmp_path, rows, options, cause):
    with pytest.raises(Misconfigured, match=cause):
        Operator(tmp_path).train(rows, *options)
