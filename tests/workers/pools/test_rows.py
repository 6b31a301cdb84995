import time

from streams.sources.files import read_files
from tests.processes import write_lines
from tests.support import make_claim, make_resources
from workers.pools import ledger as ledger_pool
from workers.pools.ingest.rows import RowAdmitter
from workers.registry.shedding import set_shed


def test_a_decided_row_is_skipped_unless_its_decision_may_soon_expire(tmp_path, monkeypatch):
    resources = make_resources(state=tmp_path)
    rows = list(read_files(write_lines(tmp_path / "a.jsonl", [{"text": "hello"}])))
    ledger_pool.build(resources)([make_claim(post) for post in RowAdmitter(resources).admit(rows)])
    assert RowAdmitter(resources).admit(rows) == []
    later = time.time() + 6 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    assert len(RowAdmitter(resources).admit(rows)) == 1


def test_two_files_that_share_an_id_lose_no_row(tmp_path):
    files = [write_lines(tmp_path / f"{text}.jsonl", [{"id": "1", "text": text}]) for text in "ab"]
    first, second = read_files(*files)
    assert (first.uri, first.error) == ("1", None)
    assert second.uri != "1" and "already" in second.error


def test_only_what_can_change_a_verdict_has_a_row_judged_again(tmp_path):
    resources = make_resources(state=tmp_path)
    rows = list(read_files(write_lines(tmp_path / "a.jsonl", [{"text": "hello"}])))
    ledger_pool.build(resources)([make_claim(post) for post in RowAdmitter(resources).admit(rows)])
    set_shed(resources.kv, ["audits"], shed=True)
    assert RowAdmitter(make_resources(state=tmp_path, monitor="9100", labels_per_hour=5)).admit(rows) == []
    assert len(RowAdmitter(make_resources(state=tmp_path, judge="lite")).admit(rows)) == 1
