import random
import shutil
import time

from streams.atproto import label_codec
from streams.atproto.label_codec import SequencedLabel
from streams.labeler import log as module
from streams.labeler.keys import Key
from streams.labeler.log import LabelLog
from streams.storage.database import Database
from streams.times import timestamp
from tests.labeling import LABELER, verifies


def append(database, log, *names, neg=False):
    labels = [SequencedLabel(0, uri, None, val, neg, timestamp(time.time()), 1) for uri, val in names]
    with database.write() as connection:
        log.append(connection, labels, time.time())


def test_queries_page_through_the_latest_labels_in_order(database, monkeypatch):
    monkeypatch.setattr(module, "NARROW", 30)
    rng, log = random.Random(5), LabelLog(database, None)
    uris = [f"at://{author}/{n}" for author in ("a", "A", "a_", "a%", "ab", "b") for n in range(12)]
    for _ in range(8):
        names = {(rng.choice(uris), rng.choice(["rude", "threat"])) for _ in range(30)}
        append(database, log, *sorted(names), neg=rng.random() < 0.3)
    latest = sorted({(each.uri, each.val): each for each in log.after(0, 1000)}.values())
    choices = [*uris[:9], "*", "at://a*", "at://a/*", "at://a_*", "at://a%*", "at://A/1*", "at://é*", "a\0"]
    for patterns in (rng.sample(choices, rng.randint(1, 3)) for _ in range(30)):
        found = []
        while page := log.query(patterns, found[-1].seq if found else 0, 25):
            found += page
        prefixes = tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))
        assert found == [each for each in latest if each.uri in patterns or each.uri.startswith(prefixes)]


def test_seq_goes_on_rising_after_a_restore(tmp_path):
    def run(name, *names):
        database = Database(tmp_path / name / "ledger.sqlite")
        append(database, log := LabelLog(database, None), *names)
        head = log.head()
        database.engine.dispose()
        return head

    (tmp_path / "live").mkdir()
    run("live", ("at://a", "rude"))
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    lost = run("live", *((f"at://{n}", "rude") for n in range(500)))
    assert lost < run("backup", ("at://b", "rude")) < 2**53


def test_after_a_rotation_labels_are_signed_again_and_otherwise_unchanged(database):
    old, new = Key(LABELER, 1), Key(LABELER, 2)
    append(database, log := LabelLog(database, old), ("at://a", "rude"), ("at://b", "rude"))
    before = log.after(0, 10)
    log.key = new
    after = log.query(["at://a"], 0, 10) + log.after(before[0].seq, 10)
    assert [each[:7] for each in after] == [each[:7] for each in before]
    assert all(verifies(label_codec.as_json(each, LABELER), new.public) for each in after)
    assert LabelLog(database, None).after(0, 10) == after
