import random
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from streams.atproto.record_types import POSTS
from streams.atproto.syntax import tid
from streams.bus.embedded import queries
from streams.events import Delete, PostVectors
from streams.ledger.archive import Archive
from streams.ledger.groups import Activity
from streams.ledger.writer import LedgerWriter
from streams.storage.database import Database, upsert
from streams.storage.schema import archive
from streams.times import DAY_S
from streams.topics import JUSTIFICATIONS, Message
from streams.trends.activity import expire_activity, frequent_keys, mark_claimed, record_activity
from streams.trends.matches import expire_matches
from streams.trends.vectors import VectorLog
from tests.labeling import enter, flag
from tests.support import make_post

LARGE_TABLES = ("cases", "archive", "activity", "sketches")


def network_uris(first, count):
    rng = random.Random(first)
    return [f"at://did:plc:{rng.randbytes(12).hex()}/{POSTS}/{tid(at)}" for at in range(first, first + count)]


def archive_all(database, uris):
    with database.write() as connection:
        upsert(connection, archive, [{"uri": uri, "seen_at": 1, "post": b""} for uri in uris])


def test_new_posts_share_the_pages_of_a_large_index(tmp_path):
    archive_all(database := Database(tmp_path / "db"), network_uris(0, 30_000))
    database.compact()
    archive_all(database, network_uris(30_000, 500))
    assert (tmp_path / "db-wal").stat().st_size < 100 * 4096


def test_uris_that_end_alike_are_told_apart(database):
    own_ids = ["1", "01", "1.0", "null", "é" * 20, '😀 "\\\n', "x" * 13, "x" * 14]
    uris = [*own_ids, *(f"at://did:plc:{name}/app.bsky.actor.profile/self" for name in "abc")]
    archive_all(database, uris)
    archive_all(database, uris)
    found = sa.select(archive.c.uri)
    assert len(database.rows(found)) == len(uris)
    for uri in uris:
        one = found.where(archive.c.uri == uri)
        for query in (one, found.where(archive.c.uri.in_([uri, "no"])), found.where(archive.c.uri.in_(one))):
            assert database.rows(query) == [(uri,)]
    assert len(database.rows(found.where(~archive.c.uri.in_(["1", "no"])))) == len(uris) - 1


@pytest.mark.parametrize("from_an_earlier_release", [False, True])
def test_no_work_on_a_post_reads_a_whole_table(tmp_path, from_an_earlier_release):
    database, plans = Database(tmp_path / "db"), []
    with database.write() as connection:
        for name in LARGE_TABLES if from_an_earlier_release else ():
            key = "uri, key" if name == "activity" else "uri"
            connection.exec_driver_sql(f"DROP INDEX ix_{name}_by_time")
            connection.exec_driver_sql(f"CREATE UNIQUE INDEX plain_{name} ON {name} ({key})")

    def explain(connection, cursor, statement, parameters, context, many):
        if statement.startswith(("SELECT", "UPDATE", "DELETE")):
            steps = cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters[0] if many else parameters)
            plans.extend(step[-1] for step in steps)

    for engine in (database.engine, database._writer):
        sa.event.listen(engine, "before_cursor_execute", explain)
    flag(database, [post := make_post()])
    seen = Activity(post.uri, "key", 1, post.rev, post.cid, post.did, True)
    record_activity(database, [seen])
    assert frequent_keys(database, ["key", "other"], 0, 1) == ["key"]
    mark_claimed(database, [seen])
    VectorLog(database).append([PostVectors(uri=post.uri, author=1, seen_at=1, risk=0, vectors=())])
    assert len(list(Archive(database).newest(0, 10, dict))) == 1
    enter(database, Delete(uri=post.uri, did=post.did, rev="2"))
    LedgerWriter(database, DAY_S, 0).expire(post.seen_at + 99 * DAY_S)
    expire_activity(database, 0)
    expire_matches(database, 0)
    large = [step for step in plans if step.split()[1:] and step.split()[1].startswith(LARGE_TABLES)]
    assert large and [step for step in large if step.startswith("SCAN") or "AUTOMATIC" in step] == []


@pytest.mark.parametrize("from_an_earlier_release", [False, True])
def test_an_erasure_on_the_bus_uses_an_index(from_an_earlier_release):
    topic = JUSTIFICATIONS.name
    with closing(sqlite3.connect(":memory:")) as db:
        if from_an_earlier_release:
            db.execute(queries.SCHEMA[0])
            db.execute("CREATE INDEX erasable ON log (key) WHERE topic = 'justifications'")
        queries.create(db)
        uris = network_uris(0, 2)
        queries.append(db, [*(Message(topic, uri, b"{}") for uri in uris), JUSTIFICATIONS.erasure(uris[0])])
        assert [record.key for record in queries.records(db, topic, 0, 9, 999)] == uris[1:]
        assert "INDEX erasable" in str(
            db.execute(f"EXPLAIN QUERY PLAN {queries.ERASE}", ("", 0, topic)).fetchall()
        )
