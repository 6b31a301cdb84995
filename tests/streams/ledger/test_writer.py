"""The ledger and the other tables, on SQLite and on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace

from streams.atproto.syntax import tid
from streams.errors import Misconfigured, Unavailable
from streams.events import Account, Delete, Label, Media
from streams.ledger.archive import Archive
from streams.ledger.blob_uses import sweep
from streams.ledger.case import EARLIEST_REV
from streams.ledger.writer import LedgerWriter
from streams.storage.blobs import BlobStore
from streams.storage.cursors import load_cursor, save_cursor
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from streams.storage.schema import metadata
from streams.times import DAY_S
from streams.topics import TOPICS
from tests.services import free_port
from tests.support import fold, make_claim, make_post


@pytest.fixture
def writer(database):
    return LedgerWriter(database, archive_s=7 * DAY_S, media_s=DAY_S)


def enter(writer, *events):
    unsent = writer.apply(events)
    writer.acknowledge(unsent)
    return [TOPICS[message.topic].decode(message.value) for message in unsent.values() if message.value]


def labels(events):
    return [event for event in events if isinstance(event, Label)]


def delete(post):
    return Delete(uri=post.uri, did=post.did, rev="2")


def everything(database):
    with database.read() as connection:
        return repr(
            [list(map(tuple, connection.execute(table.select()))) for table in metadata.sorted_tables]
        )


def test_the_migrations_make_the_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_newer_release_is_refused(tmp_path):
    with Database(tmp_path / "db").write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Misconfigured, match="newer"):
        Database(tmp_path / "db")


def test_a_database_that_is_away_is_an_outage():
    with pytest.raises(Unavailable, match="database"):
        Database(f"postgresql+psycopg://test@127.0.0.1:{free_port()}/test")


def test_outputs_are_offered_again_until_they_are_sent(writer):
    claim = make_claim(make_post("with a \0 in it"), "rude")
    unsent = writer.apply([claim])
    assert [message.topic for message in unsent.values()] == ["justifications", "labels"]
    assert writer.apply([claim]) == unsent
    writer.acknowledge(unsent)
    assert writer.apply([claim]) == {}


def test_a_delete_withdraws_labels_and_erases_content_even_against_a_replay(writer, database):
    post = make_post("secret words")
    published = enter(writer, make_claim(post, "rude"))
    VersionedKV(database).put("precedent", b"secret words", post.uri)
    assert Archive(database).posts([post.uri]) == {post.uri: post}
    assert "secret" in everything(database)

    published += enter(writer, delete(post))
    writer.expire(time.time() + 20 * DAY_S)
    published += enter(writer, make_claim(post, "rude"))
    assert [label.neg for label in labels(published)] == [False, True]
    assert "secret" not in everything(database)


@pytest.mark.parametrize(("status", "left"), [("deleted", 1), ("deactivated", 4), ("takendown", 4)])
def test_only_deleting_an_account_withdraws_the_labels_of_its_earlier_posts(writer, status, left):
    one, two, late, afterwards = make_post("1"), make_post("2"), make_post("3"), make_post("4", rev="9")
    published = enter(writer, make_claim(one, "rude"), make_claim(two, "rude"))
    published += enter(writer, Account(did=one.did, rev="5", active=False, status=status))
    published += enter(writer, make_claim(late, "rude"), make_claim(afterwards, "rude"))
    assert len(fold(labels(published))) == left


@pytest.mark.parametrize("ruling_first", [True, False])
def test_a_ruling_that_overtakes_its_post_counts_though_the_account_was_once_deleted(writer, ruling_first):
    post = make_post(rev=tid(2000))
    ruling = make_claim(replace(post, rev=EARLIEST_REV, attempt=3_000_000), "threat", source="human")
    published = enter(writer, Account(did=post.did, rev=tid(1000), active=False, status="deleted"))
    for claim in [ruling, make_claim(post, "rude")][:: 1 if ruling_first else -1]:
        published += enter(writer, claim)
    assert fold(labels(published)) == {(post.uri, post.cid, "threat")}

    published += enter(writer, replace(delete(post), rev=tid(2500)))
    assert not fold(labels(published))
    writer.expire(time.time() + 31 * DAY_S)
    assert "says human" not in everything(writer.database)


def test_the_archive_expires_but_standing_labels_and_revisions_stay(writer, database):
    approved, labelled, cleared = (make_post(text) for text in ("approved", "labelled", "cleared"))
    published = enter(writer, make_claim(approved), make_claim(labelled, "rude"), make_claim(cleared, "rude"))
    published += enter(writer, make_claim(replace(cleared, attempt=1)))
    writer.expire(time.time() + 8 * DAY_S)

    uris, archive = [approved.uri, labelled.uri, cleared.uri], Archive(database)
    assert archive.posts(uris) == {}
    assert [case.uri for case in archive.walk(uris) if case.decision] == [labelled.uri]
    published += enter(writer, make_claim(replace(cleared, rev="2", cid="edited"), "rude"))
    assert (cleared.uri, "edited", "rude") in fold(labels(published))
    assert labels(published)[-1].revision == 3


def test_an_accounts_delete_erases_a_precedent_whose_post_has_left_the_archive(writer, database):
    post, other = make_post(), make_post("other")
    enter(writer, make_claim(post), make_claim(other))
    VersionedKV(database).put("precedent/a", b"its words", post.uri)
    for days in (8, 16):
        assert not writer.expire(time.time() + days * DAY_S)
    (left,) = Archive(database).cases([post.uri, other.uri]).values()
    assert (left.uri, left.deleted, left.decision) == (post.uri, False, None)
    enter(writer, Account(did=post.did, rev="2", active=False, status="deleted"))
    assert VersionedKV(database).under("") == {}


def test_frames_go_with_the_last_post_that_uses_them(writer, database, tmp_path):
    blobs = BlobStore(tmp_path / "blobs")
    blobs.put("media/abc/0.jpg", b"frame")
    blobs.put("media/abcd/0.jpg", b"another's frame")
    one, two = (make_post(text, media=(Media(kind="image", sha256="abc"),)) for text in "12")
    enter(writer, make_claim(one), make_claim(two))
    for post, left in ((one, b"frame"), (two, None)):
        enter(writer, delete(post))
        sweep(database, blobs, time.time())
        assert blobs.get("media/abc/0.jpg") == left
    assert blobs.get("media/abcd/0.jpg")


@pytest.mark.parametrize(
    ("verdict", "media_days", "days_later", "kept"),
    [("approve", 1, 0, True), ("approve", 1, 2, False), ("review", 1, 2, True), ("review", 0, 0, False)],
)
def test_frames_expire_unless_a_review_needs_them(database, tmp_path, verdict, media_days, days_later, kept):
    blobs = BlobStore(tmp_path / "blobs")
    blobs.put("media/abc/0.jpg", b"frame")
    post = make_post(media=(Media(kind="image", sha256="abc"),))
    enter(LedgerWriter(database, 7 * DAY_S, media_days * DAY_S), make_claim(post, verdict=verdict))
    sweep(database, blobs, time.time() + days_later * DAY_S)
    assert bool(blobs.get("media/abc/0.jpg")) == kept


def test_replicas_that_overlap_never_give_one_revision_to_two_decisions(writer):
    claims = [make_claim(make_post(attempt=n), "rude" if n % 2 else "threat") for n in range(40)]
    with ThreadPoolExecutor(4) as replicas:
        published = [
            event for outputs in replicas.map(lambda c: enter(writer, c), claims) for event in outputs
        ]
    decisions = {(event.revision, event.id) for event in published if not isinstance(event, Label)}
    assert len(decisions) == len(dict(decisions))
    assert {val for _, _, val in fold(labels(published))} == {"rude"}


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_frozen_writer_loses_its_locks_and_wakes_to_an_outage(writer, monkeypatch):
    monkeypatch.setattr("streams.storage.database.FROZEN_MS", 1000)
    post = make_post()
    with pytest.raises(Unavailable), writer.database.write([post.did]) as frozen:
        monkeypatch.undo()
        assert labels(enter(writer, make_claim(post, "rude")))
        frozen.execute(sa.select(1))


def test_shared_values_reach_a_feed_once(database):
    shared = VersionedKV(database)
    feed = shared.changes("a_/")
    shared.update({"a_/1": b"one", "a_/2": b"two", "ab/1": b"elsewhere"})
    assert feed.poll() == {"a_/1": b"one", "a_/2": b"two"}
    assert feed.poll() == {}
    shared.delete("a_/1")
    assert feed.poll() == {"a_/1": None}


def test_cursors_are_kept_by_host_and_may_be_large(database):
    save_cursor(database, "relay", 1)
    save_cursor(database, "relay", 2**53 - 1)
    assert (load_cursor(database, "relay"), load_cursor(database, "other")) == (2**53 - 1, None)


def test_a_row_whose_author_changes_is_published_and_filed_under_the_new_one(writer, database):
    enter(writer, make_claim(make_post(uri="1", did="first")))
    assert fold(labels(enter(writer, make_claim(make_post(uri="1", did="second", rev="2"), "rude"))))
    assert Archive(database).cases(["1"])["1"].did == "second"
