"""What training reads from files and the ledger, and what `leakage` does."""

import json
import math

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from models.judges.precedents import Precedent
from models.policy import read_policy
from streams.events import Delete, Media
from tests.processes import write_lines
from tests.support import make_claim, make_post, make_resources
from workers.cli import app
from workers.offline import training_rows
from workers.offline.leakage import measure
from workers.pools import ledger as ledger_pool
from workers.registry.precedents import store_precedents


@pytest.fixture
def resources(tmp_path):
    return make_resources(state=tmp_path)


def posts(name, count, **fields):
    return [make_post(f"{name} {number}", models={"filter": "f"}, **fields) for number in range(count)]


def test_a_files_rows_keep_their_media_authors_and_unknowns(resources, tmp_path):
    seen = (Media(kind="image", caption="A snake."),)
    (tmp_path / "a.png").write_bytes(b"picture")
    lines = [
        {"text": "one", "labels": ["rude"], "known": ["rude", "threat"], "author": "ann"},
        {"text": "unlabelled", "labels": [], "known": []},
        {"media": "missing.png", "labels": ["rude"]},
        {"media": "a.png", "labels": [], "known": ["porn"]},
    ]
    name = str(write_lines(tmp_path / "rows.jsonl", lines))
    found = training_rows.from_file(
        name, resources.policy, lambda rows: [make_post(uri=row.uri, media=seen) for row in rows]
    )
    assert [(row.post.did, row.post.media, row.truth) for row in found] == [
        ("ann", (), {"rude": 1, "threat": 0}),
        ("", seen, {"porn": 0}),
    ]


def test_a_person_wins_over_a_precedent_which_wins_over_the_actor(resources):
    ruled, taught, borrowed, judged, doubted, edited, failed, deleted = own = posts("post", 8)
    claims = [make_claim(post, "rude") for post in own if post not in (doubted, failed)]
    claims += [make_claim(doubted, "rude", verdict="review"), make_claim(ruled, "threat", source="human")]
    claims += [make_claim(failed, verdict="review", source="failure")]
    ledger_pool.build(resources)([*claims, Delete(uri=deleted.uri, did=deleted.did, rev="2")])
    theirs = replace(Precedent.of(borrowed, ["sexual"]), source="did:web:labeler")
    stale = Precedent.of(replace(edited, text="as it was"), [])
    store_precedents(resources.kv, [Precedent.of(ruled, []), Precedent.of(taught, []), theirs, stale])

    safe = dict.fromkeys(resources.policy.labels, 0)
    assert {
        row.post.uri: row.truth
        for row in training_rows.from_ledger(resources.database, resources.policy, -math.inf)
    } == {
        ruled.uri: safe | {"threat": 1},
        taught.uri: safe,
        borrowed.uri: {"sexual": 1},
        judged.uri: {"rude": 0.9},
        doubted.uri: {"rude": 0.5},
        edited.uri: {"rude": 0.9},
    }


def test_an_approval_says_nothing_of_a_label_that_was_added_later(resources, tmp_path):
    ledger_pool.build(resources)([replace(make_claim(make_post()), policy=resources.policy.version)])
    resources.keep_policy()
    (tmp_path / "new.toml").write_text(resources.policy_file.text + '[labels.snake]\ndefinition = "A snake."')
    resources.registry.policies.apply(read_policy(tmp_path / "new.toml"))
    (row,) = training_rows.from_ledger(resources.database, resources.policy, -math.inf)
    assert resources.policy.labels.keys() - row.truth.keys() == {"snake"}


def test_a_sample_is_weighted_to_stand_for_all_traffic(resources, monkeypatch):
    monkeypatch.setattr(training_rows, "MAX_PER_STRATUM", 10)
    claims = [make_claim(post, source="filter") for post in posts("quiet", 196)]
    claims += map(make_claim, [*posts("audited", 4, audited=True), *posts("loud", 30)])
    ledger_pool.build(resources)(claims)
    found = [
        (row.post.audited, row.weight)
        for row in training_rows.from_ledger(resources.database, resources.policy, -math.inf)
    ]
    assert sorted(found) == [(False, 3)] * 10 + [(True, 50)] * 4


def test_leakage_and_over_removal(resources, tmp_path, monkeypatch):
    quiet, audited, loud = posts("quiet", 900), posts("audited", 100, audited=True), posts("loud", 80)
    claims = [make_claim(post, source="filter") for post in quiet]
    claims += [make_claim(post, "rude") for post in (*audited[:3], *loud)]
    claims += [make_claim(audited[3], "rude", verdict="review"), *map(make_claim, audited[4:])]
    claims += [make_claim(replace(quiet[0], attempt=1), "rude")]  # Reported, so no part of the sample.
    claims += [make_claim(post, source="human") for post in (audited[2], audited[3])]
    claims += [make_claim(loud[0], "threat", source="human")]
    claims += [make_claim(post, "rude", source="human") for post in loud[1:3]]
    ledger_pool.build(resources)(claims)

    monkeypatch.setattr("workers.runtime.logs.configure_logs", lambda level: None)
    command = ["leakage", "--state", str(tmp_path)]
    report = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    (found,) = report["filters"]
    assert [found[name] for name in ("approved", "audited", "leaked", "caught")] == [1000, 100, 2, 80]
    assert [*found["leakage"].values()] == pytest.approx([0.02, 0.0024, 0.0704], abs=1e-4)
    assert found["missed"]["low"] < found["missed"]["value"] == 20 / (20 + 80) < found["missed"]["high"]
    overturned = {each["label"]: (each["overturned"], each["reviewed"]) for each in report["over_removal"]}
    assert overturned == {"any": (1, 4), "rude": (2, 4)}
    assert "2.00% (0.24% to 7.04%)" in CliRunner().invoke(app, command).stdout
    assert measure(resources.database, -math.inf, most=50).posts == 50


def test_what_was_not_measured_is_unknown_rather_than_zero(resources):
    ledger_pool.build(resources)([make_claim(post, source="filter") for post in posts("quiet", 3)])
    report = measure(resources.database, -math.inf, most=50)
    assert (report.filters[0].leakage, report.filters[0].missed, report.over_removal[0].rate) == (None,) * 3


def test_a_violation_that_the_policy_sent_to_a_person_is_a_leak_and_a_sure_example(resources):
    claim = make_claim(*posts("audited", 1, audited=True), "self-harm", verdict="review")
    ledger_pool.build(resources)([replace(claim, ruling=replace(claim.ruling, cause="policy"))])
    assert measure(resources.database, -math.inf, most=50).filters[0].leaked == 1
    (row,) = training_rows.from_ledger(resources.database, resources.policy, -math.inf)
    assert row.truth == {"self-harm": 0.9}
