import time

from streams.events import Upload
from streams.sources.files import read_files
from tests.processes import write_lines
from tests.support import make_claim, make_post, make_resources
from workers.pools import ledger as ledger_pool
from workers.pools import uploads
from workers.pools.ingest.rows import build_admitter
from workers.registry.shedding import set_shed


def test_a_decided_row_is_skipped_unless_its_decision_may_soon_expire(tmp_path, monkeypatch):
    resources = make_resources(state=tmp_path)
    rows = list(read_files(write_lines(tmp_path / "a.jsonl", [{"text": "hello"}])))
    ledger_pool.build(resources)([make_claim(post) for post in build_admitter(resources, {}).admit(rows)])
    assert build_admitter(resources, {}).admit(rows) == []
    later = time.time() + 6 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert len(build_admitter(resources, {}).admit(rows)) == 1


def test_two_files_that_share_an_id_lose_no_row(tmp_path):
    files = [write_lines(tmp_path / f"{text}.jsonl", [{"id": "1", "text": text}]) for text in "ab"]
    first, second = read_files(*files)
    assert (first.uri, first.error) == ("1", None)
    assert second.uri != "1" and "already" in second.error


def test_only_what_can_change_a_verdict_has_a_row_judged_again(tmp_path):
    resources = make_resources(state=tmp_path)
    rows = list(read_files(write_lines(tmp_path / "a.jsonl", [{"text": "hello"}])))
    ledger_pool.build(resources)([make_claim(post) for post in build_admitter(resources, {}).admit(rows)])
    set_shed(resources.kv, ["audits"], shed=True)
    assert (
        build_admitter(make_resources(state=tmp_path, monitor="9100", labels_per_hour=5), {}).admit(rows)
        == []
    )
    assert len(build_admitter(make_resources(state=tmp_path, judge="lite"), {}).admit(rows)) == 1


def run(resources, path, rows):
    """Judge a file, labelling each row that says "abuse". Return its rows' URIs and all standing labels."""
    admitter = build_admitter(resources, {})
    posts = admitter.admit(list(read_files(write_lines(path.with_suffix(".jsonl"), rows))))
    resources.ledger.apply([make_claim(post, *["rude"] * ("abuse" in post.text)) for post in posts])
    return list(admitter.revs), {case.uri for case in resources.archive.standing()}


def test_an_edit_counts_though_the_clock_was_set_back(tmp_path, monkeypatch):
    resources, now = make_resources(state=tmp_path), time.time()
    run(resources, tmp_path / "a", [{"id": "1", "text": "hello"}])
    monkeypatch.setattr(time, "time", lambda: now - 3600)
    assert run(resources, tmp_path / "a", [{"id": "1", "text": "abuse"}]) == (["1"], {"1"})
    assert run(resources, tmp_path / "a", [{"id": "1", "text": "hello"}]) == (["1"], set())

    [(_, post)] = uploads.build(resources)([Upload(id="1", key="file")], resources.snapshot())
    assert post.rev > resources.archive.case("1").rev


def test_another_file_with_the_same_ids_is_judged_and_withdraws_no_label(tmp_path):
    resources, jan, feb = make_resources(state=tmp_path), tmp_path / "jan", tmp_path / "feb"
    run(resources, jan, [{"id": "1", "text": "abuse"}, {"id": "2", "text": "hello"}])
    for _ in range(2):
        uris, labelled = run(resources, feb, [{"id": "1", "text": "hi"}, {"id": "2", "text": "more abuse"}])
        assert (uris, labelled) == ([f"{feb}.jsonl#1", "2"], {"1", "2"})
    assert resources.archive.case(uris[0]).decision.verdict == "approve"
    assert run(resources, tmp_path / "copy", [{"id": "1", "text": "abuse"}]) == (["1"], {"1", "2"})
    assert run(resources, tmp_path / "edits", [{"id": "1", "cid": "v2", "text": "sorry"}]) == (["1"], {"2"})


def test_a_flagged_post_of_no_known_file_keeps_its_label(tmp_path):
    """Earlier releases recorded no file in a row's fingerprint, and an upload has no fingerprint."""
    resources, feb = make_resources(state=tmp_path), tmp_path / "feb"
    row = make_post("abuse", uri="1", origin="file", fingerprint="0123abcd")
    upload = make_post("abuse", uri="2", origin=uploads.UPLOAD_ORIGIN)
    resources.ledger.apply([make_claim(row, "rude"), make_claim(upload, "rude")])
    uris, labelled = run(resources, feb, [{"id": "1", "text": "hi"}, {"id": "2", "text": "hi"}])
    assert (uris, labelled) == ([f"{feb}.jsonl#1", f"{feb}.jsonl#2"], {"1", "2"})
