"""The review queue, on SQLite and on PostgreSQL."""

import random
import time

import pytest
import sqlalchemy as sa
from alembic import command, config
from msgspec.structs import replace

from streams.events import Account, Delete, Edit, Evidence
from streams.labeler.reports import Report, file_report
from streams.ledger.archive import Archive
from streams.ledger.review_marks import RulingConflict, marks_on, open_post, release_posts, ruling, skip_post
from streams.ledger.review_queue import APPEAL, ReviewQueue, awaiting
from streams.ledger.writer import LedgerWriter
from streams.storage.compression import decompress
from streams.storage.database import MIGRATIONS
from streams.storage.schema import cases, metadata, reviews
from streams.times import DAY_S
from tests.labeling import enter
from tests.reviewing import doubt, post
from tests.support import make_claim


def names(waiting):
    return [each.uri.rpartition("/")[2] for each in waiting]


def rule(database, post, reviewer, seen=0):
    with ruling(database, post.uri, post.cid, reviewer, [], seen=seen, at=time.time()) as at:
        return at


def rows(database):
    with database.read() as connection:
        return sorted(connection.execute(reviews.select()))


def test_appeals_come_first_then_the_likeliest_and_marks_keep_reviewers_apart(database):
    queue, a, b, c, d = ReviewQueue(database), *map(post, "abcd")
    enter(database, doubt(a, "rude", score=0.4), doubt(b, "threat", score=0.7), doubt(c, "rude", score=0.1))
    enter(database, doubt(post("e"), score=None, cause="unreadable"), make_claim(d, "rude"))
    for at, each in enumerate((d, c, d)):
        file_report(database, Report(each.uri, each.cid, each.did, at, True, "No."), str(at))

    assert names(queue.waiting("", 9)) == list("dcbae")
    assert [names(queue.waiting("", 2, start)) for start in (0, 1, 3, 5)] == [
        *map(list, ("dc", "cb", "ae", ""))
    ]
    assert (names(queue.waiting("rude", 9)), names(queue.waiting(APPEAL, 9))) == (["a"], list("dc"))
    assert queue.counts() == {APPEAL: 2, "rude": 1, "threat": 1, "unreadable": 1}

    enter(database, make_claim(b, source="human"))
    open_post(database, b.uri, "one")
    skip_post(database, c.uri, "one")
    open_post(database, a.uri, "one")
    open_post(database, d.uri, "one")  # In a second tab.
    open_post(database, a.uri, "two")  # Looking at a post does not take it from the one who holds it.
    assert [names(queue.take_next("", name)) for name in ("two", "three", "four")] == [["c"], ["e"], []]
    assert names(queue.take_next("rude", "one")) == ["a"]
    release_posts(database, "one")
    assert names(queue.take_next("", "four")) == ["d"]
    assert "threat" not in queue.counts()


def test_a_ruling_conflicts_with_an_unseen_one_whatever_the_clocks_say(database):
    one = post("a")
    unsent = ruling(database, one.uri, one.cid, "fast", [], seen=0, at=time.time() + 60)
    with unsent as first, pytest.raises(RulingConflict):
        rule(database, one, "slow")
    assert rule(database, one, "slow", seen=first) > first
    with pytest.raises(OSError), ruling(database, one.uri, one.cid, "slow", ["rude"], seen=first, at=1):
        raise OSError("the ruling was not sent")
    assert [(mark.reviewer, mark.labels) for mark in marks_on(database, one.uri)] == [
        ("slow", ""),
        ("fast", ""),
    ]


def test_an_urgent_post_comes_before_appeals_even_if_it_has_a_label(database):
    def urgent(claim, **changes):
        why = replace(claim.ruling.justification, evidence=(Evidence(kind="urgent", text="self-harm"),))
        return replace(claim, ruling=replace(claim.ruling, justification=why, **changes))

    a, b, c, d = map(post, "abcd")
    enter(database, doubt(a, "threat", score=0.99), make_claim(b, "rude"))
    enter(database, urgent(doubt(c, "self-harm", score=0.2), cause="policy"), urgent(make_claim(d, "rude")))
    for at, each in enumerate((b, c)):
        file_report(database, Report(each.uri, each.cid, each.did, at, True, "No."), str(at))
    assert names(ReviewQueue(database).waiting("", 9)) == list("dcba")
    assert names(ReviewQueue(database).waiting("self-harm", 9)) == ["c"]
    assert ReviewQueue(database).counts() == {APPEAL: 1, "self-harm": 1, "rude": 1, "threat": 1}
    enter(database, make_claim(d, "rude", source="human"))
    assert names(ReviewQueue(database).waiting("", 9)) == list("cba")


def test_a_partly_unreadable_post_is_listed_under_the_label_that_it_is_suspected_of(database):
    enter(database, doubt(post("a", error="it is cut off"), "threat"))
    assert ReviewQueue(database).counts() == {"threat": 1}


def test_the_queue_is_the_cases_in_review_after_any_events_a_migration_or_expiry(database):
    chance, uris = random.Random(9), [post(str(name)).uri for name in range(40)]

    def event():
        name, version = chance.randrange(40), chance.randrange(3)
        one = post(str(name), cid=f"cid{version}", rev=f"3{version}", attempt=chance.randrange(3))
        keys = {"uri": one.uri, "did": one.did, "rev": one.rev}
        doubts = [doubt(one, "rude", score=chance.random()), doubt(one, score=None, cause="unreadable")]
        others = [
            make_claim(one),
            make_claim(one, "rude", source="human"),
            Delete(**keys),
            Edit(**keys, cid=one.cid),
        ]
        return chance.choice(doubts * 3 + others)

    for _ in range(12):
        enter(database, *(event() for _ in range(15)))
        decided = [case for case in Archive(database).cases(uris).values() if case.decision]
        in_review = {(case.uri, case.decided_cid) for case in decided if case.decision.verdict == "review"}
        labelled_too = {(case.uri, case.decided_cid) for case in decided if awaiting(case)}
        assert {(row.uri, row.cid) for row in rows(database)} == in_review | labelled_too != set()

    kept = [row for row in rows(database) if (row.uri, row.cid) in in_review]
    with database.write() as connection:
        for table in ("reviews", "review_marks", "reviewers", "logins"):
            metadata.tables[table].drop(connection)
        for row in connection.execute(cases.select()).all():  # Records were not compressed then.
            connection.execute(
                cases.update().where(cases.c.uri == row.uri).values(record=decompress(row.record))
            )
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '0001'"))
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0002")
        connection.execute(sa.text("ALTER TABLE reviews ADD group_id TEXT"))  # As a later migration does.
    # That release listed a partly unreadable post under its cause, even if it was suspected of a label.
    causes = {case.uri: case.decision.cause for case in decided if not case.decision.judged}
    expected = [(row.uri, row.cid, causes.get(row.uri, row.kind), row.rank, row.at) for row in kept]
    assert [row[:5] for row in rows(database)] == expected

    LedgerWriter(database, 0, 0).expire(time.time() + 6 * DAY_S)
    assert len(rows(database)) == len(kept)
    for half_days in range(13, 63):
        LedgerWriter(database, 0, 0).expire(time.time() + half_days * DAY_S / 2)
    assert rows(database) == []

    enter(database, doubt(last := post("last")))
    assert rows(database)
    enter(database, Account(did=last.did, rev="3z", active=False, status="deleted"))
    assert rows(database) == []
