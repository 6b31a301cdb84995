"""The ledger and the other tables, on SQLite and on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from msgspec.structs import replace

from streams.atproto.syntax import tid
from streams.errors import Misconfigured, Unavailable
from streams.events import Account, Delete, Edit, Evidence, Frame, Label, Media, digest
from streams.labeler.reports import Report, close_appeals, file_report, reschedule
from streams.ledger.archive import Archive
from streams.ledger.blob_uses import sweep
from streams.ledger.case import EARLIEST_REV
from streams.ledger.review_queue import ReviewQueue
from streams.ledger.writer import LedgerWriter
from streams.revs import local_rev
from streams.storage.blobs import BlobStore
from streams.storage.compression import decompress
from streams.storage.cursors import load_cursor, save_cursor
from streams.storage.database import Database
from streams.storage.kv import VersionedKV
from streams.storage.schema import account_deletions, metadata
from streams.times import DAY_S
from streams.topics import TOPICS, TRENDS
from streams.trends.counts import CountKey, Occurrence, count
from tests.services import free_port
from tests.streams.storage.first_tables import create_first_tables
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
    rows = [row for table in metadata.sorted_tables for row in database.rows(table.select())]
    return repr([decompress(cell) if isinstance(cell, bytes) else cell for row in rows for cell in row])


def picture(sha256="abc", **fields):
    return Media(kind="image", sha256=sha256, frames=(Frame(key=f"media/{sha256}/0.jpg"),), **fields)


@pytest.fixture
def blobs(tmp_path):
    store = BlobStore(tmp_path / "blobs")
    for sha256 in ("abc", "def"):
        store.put(f"media/{sha256}/0.jpg", b"frame")
    return store


def test_the_migrations_turn_the_first_tables_into_todays(database):
    with database.write() as connection:
        metadata.drop_all(connection)
        with Operations.context(MigrationContext.configure(connection)):
            create_first_tables()
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '0001'"))
        closed = [{"did": "did:plc:gone", "rev": tid(1)}, {"did": "did:plc:forgotten", "rev": local_rev()}]
        connection.execute(sa.text("INSERT INTO deleted_accounts VALUES (:did, :rev)"), closed)
    database._migrate()
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    assert [row.did for row in database.rows(account_deletions.select())] == ["did:plc:gone"]
    assert enter(LedgerWriter(database, 1, 1), make_claim(make_post(did="did:plc:gone"))) == []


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


@pytest.mark.parametrize("repeated", [False, True])
def test_an_account_that_comes_back_is_judged_again_whatever_its_revs(writer, repeated):
    old, backdated = make_post("old"), make_post("backdated", rev="2")
    deletion = Account(did=old.did, rev="5", active=False, status="deleted")
    published = enter(writer, make_claim(old, "rude")) + enter(writer, deletion)
    assert not fold(labels(published))
    enter(writer, Account(did=old.did, rev="6", active=True))
    enter(writer, *[deletion] * repeated)
    published += enter(writer, make_claim(old, "rude"), make_claim(backdated, "rude"))
    assert len(fold(labels(published))) == 2
    published += enter(writer, replace(deletion, rev="7"))
    assert not fold(labels(published))


@pytest.mark.parametrize(("by_machine", "by_person"), [((), ("threat",)), (("rude",), ())])
def test_rulings_on_its_posts_come_back_with_an_account_but_their_words_do_not(writer, by_machine, by_person):
    post = make_post("secret", media=(picture(caption="secret"),))
    ruling = make_claim(post, *by_person, source="human")
    before = [
        make_claim(post, *by_machine),
        ruling,
        Account(did=post.did, rev="5", active=False, status="deleted"),
    ]
    published = [label for event in [*before, ruling] for label in labels(enter(writer, event))]
    assert not fold(published) and "secret" not in everything(writer.database)

    back = [Account(did=post.did, rev="6", active=True), make_claim(replace(post, rev="6"), *by_machine)]
    published += [label for event in back for label in labels(enter(writer, event))]
    assert fold(published) == {(post.uri, post.cid, val) for val in by_person}
    assert Archive(writer.database).case(post.uri).decision.stage == "human"

    enter(writer, replace(delete(post), rev="7"), replace(delete(post), rev="8" + local_rev()[1:]))
    assert Archive(writer.database).case(post.uri).suspended == ()


def test_coming_back_undoes_neither_a_posts_own_delete_nor_forget(writer):
    own, forgotten = make_post("own"), make_post("forgotten", did="did:plc:forgotten")
    enter(writer, delete(own))
    for post, rev in ((own, "5"), (forgotten, local_rev())):
        enter(writer, Account(did=post.did, rev=rev, active=False, status="deleted"))
        enter(writer, Account(did=post.did, rev="9", active=True))
        assert enter(writer, make_claim(post, "rude")) == []


def test_a_takedown_erases_the_accounts_media_even_if_it_is_judged_later(writer, database, blobs):
    early, late = (make_post(sha256, media=(picture(sha256),)) for sha256 in ("abc", "def"))
    enter(writer, make_claim(early, verdict="review"))
    enter(writer, Account(did=early.did, rev="5", active=False, status="takendown"))
    enter(writer, make_claim(late, "porn"))
    sweep(database, blobs, time.time())
    assert [blobs.get(post.media[0].frames[0].key) for post in (early, late)] == [None, None]

    blobs.put("media/abc/0.jpg", b"frame")
    enter(writer, Account(did=early.did, rev="6", active=True), make_claim(replace(early, attempt=1)))
    sweep(database, blobs, time.time())
    assert blobs.get("media/abc/0.jpg")


@pytest.mark.parametrize("order", [1, -1])
def test_the_archive_keeps_the_version_that_earned_the_label(writer, database, order):
    abuse = make_post("abuse")
    edited = replace(abuse, text="harmless", rev="2", cid="edited")
    for claim in [make_claim(abuse, "rude"), make_claim(edited)][::order]:
        enter(writer, claim)
    assert Archive(database).post(abuse.uri) == abuse
    enter(writer, make_claim(abuse, source="human"))
    assert (Archive(database).case(abuse.uri).decision.cid, Archive(database).post(abuse.uri)) == (
        "edited",
        None,
    )


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("failure", ["unreadable", "unreadable violation", "dead letter"])
def test_a_failed_rejudgement_leaves_the_archived_post_alone(writer, database, failure, together):
    post = make_post(media=(picture(caption="A cat.", words=(Evidence(kind="ocr", text="meow"),)),))
    unread = replace(post, attempt=1, media=(Media(kind="image", error="could not be fetched"),))
    failed = {
        "unreadable": make_claim(unread),
        "unreadable violation": make_claim(unread, "rude"),
        "dead letter": make_claim(
            replace(unread, media=(Media(kind="image"),)), verdict="review", source="failure"
        ),
    }[failure]
    for batch in [[make_claim(post), failed]] if together else [[make_claim(post)], [failed]]:
        enter(writer, *batch)
    assert Archive(database).post(post.uri) == post
    enter(writer, make_claim(better := replace(post, attempt=2, media=(picture(caption="Cat."),))))
    assert Archive(database).post(post.uri) == better


def test_a_clock_that_jumps_ahead_erases_no_open_review(writer, database, blobs):
    waiting, approved = make_post("waiting", media=(picture(),)), make_post("approved")
    enter(writer, make_claim(waiting, verdict="review"), make_claim(approved))

    def left_after(*days):
        for day in days:
            writer.expire(now := time.time() + day * DAY_S)
            sweep(database, blobs, now)
        kept = Archive(database).posts([waiting.uri, approved.uri]), Archive(database).cases([waiting.uri])
        return (
            *map(len, kept),
            len(ReviewQueue(database).waiting("", 9)),
            bool(blobs.get("media/abc/0.jpg")),
        )

    assert left_after(0, 8) == (1, 1, 1, True)
    assert left_after(*(half / 2 for half in range(17, 33))) == (0, 0, 0, False)


def test_runs_that_are_days_apart_do_not_keep_a_review_for_ever(writer, database):
    enter(writer, make_claim(post := make_post(), verdict="review"))
    days = [
        day
        for day in range(2, 30, 2)
        if writer.expire(time.time() + day * DAY_S) or Archive(database).post(post.uri)
    ]
    assert (max(days), ReviewQueue(database).waiting("", 9)) == (14, [])


def test_a_delete_erases_the_tags_and_domains_that_only_its_post_had(writer, database):
    post, other = make_post(), make_post("other")
    own, shared = CountKey(0, "domain", "secret.example"), CountKey(0, "tag", "cats")
    occurrences = [Occurrence(subject, post.uri, post.did) for subject in (own, shared)]
    count(database, [*occurrences, Occurrence(shared, other.uri, other.did)])
    assert list(writer.apply([delete(post)]).values()) == [TRENDS.erasure(digest(*own))]
    assert count(database, occurrences) == {}
    assert "secret" not in everything(database) and "cats" in everything(database)


def test_a_post_outside_the_sample_gets_a_tombstone_only_if_it_is_known_or_reported(writer, database):
    unknown, known, reported = posts = [make_post(text) for text in "abc"]
    published = enter(writer, make_claim(known, "rude"))
    file_report(database, Report(reported.uri, reported.cid, "did:plc:reporter", time.time(), False, ""), "t")
    enter(writer, Edit(uri=unknown.uri, did=unknown.did, rev="2", cid="edited", sampled=False))
    published += enter(writer, *(replace(delete(post), sampled=False) for post in posts))
    published += enter(writer, make_claim(reported, "rude"))
    assert Archive(database).cases(post.uri for post in posts).keys() == {known.uri, reported.uri}
    assert not fold(labels(published))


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


def test_a_revision_rises_even_after_the_post_has_left_the_archive(writer, database):
    post = make_post()
    old = enter(writer, make_claim(post, verdict="review")) + enter(
        writer, make_claim(replace(post, attempt=1))
    )
    writer.expire(time.time() + 8 * DAY_S)
    assert Archive(database).case(post.uri) is None
    (new,) = enter(writer, make_claim(replace(post, rev="2", cid="edited"), verdict="review"))
    assert [each.revision for each in (*old, new)] == [1, 2, 3]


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


def test_frames_go_with_the_last_post_that_uses_them(writer, database, blobs):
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


@pytest.mark.parametrize("why", ["behaviour:key", "reports", "trend:head", "appeal"])
def test_a_post_and_its_frames_are_kept_for_as_long_as_a_person_has_to_see_them(writer, database, blobs, why):
    post = make_post(media=(picture(),))
    enter(writer, make_claim(post, *["porn"] * (why == "appeal")))
    if why == "appeal":
        file_report(database, Report(post.uri, post.cid, post.did, time.time(), True, ""), "token")
    else:
        enter(writer, make_claim(replace(post, media=()), verdict="review", source=why))

    def kept(days):
        writer.expire(now := time.time() + days * DAY_S)
        sweep(database, blobs, now)
        return bool(Archive(database).post(post.uri)), bool(blobs.get("media/abc/0.jpg"))

    assert kept(6) == kept(8) == (True, True)
    enter(writer, make_claim(replace(post, media=()), source="human"))
    close_appeals(database, [post.uri])
    assert kept(9) == (False, False)


def test_reports_expire_without_a_labeler(writer, database):
    id = file_report(database, Report("uri", "cid", "did:plc:a", time.time(), False, "secret"), "token")
    reschedule(database, [id], None)
    for days, kept in ((29, True), (31, False)):
        writer.expire(time.time() + days * DAY_S)
        assert ("secret" in everything(database)) == kept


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
