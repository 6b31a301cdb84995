"""Damage, privacy, disk space and locks."""

import os
import random
import re
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from streams.bus.embedded import EmbeddedBus
from streams.errors import Misconfigured
from streams.events import Delete
from streams.ledger.archive import Archive
from streams.ledger.writer import LedgerWriter
from streams.storage.blobs import BlobStore
from streams.storage.database import Database
from streams.storage.schema import archive, cases
from streams.times import DAY_S
from streams.topics import POSTS
from tests.labeling import enter, flag
from tests.services import wait_until
from tests.support import make_post, read_events

PAGE_BYTES = 4096


def large_posts(count):
    rng = random.Random(0)
    return [
        make_post(str(number), embedding=rng.randbytes(rng.choice([768, 6000]))) for number in range(count)
    ]


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def test_a_zeroed_page_anywhere_either_does_no_harm_or_is_reported_with_the_file(tmp_path):
    path, posts = tmp_path / "ledger.sqlite", large_posts(20)
    flag(database := Database(path), posts)
    database.engine.dispose()
    sound, uris, reported = path.read_bytes(), [post.uri for post in posts], 0
    for start in range(0, len(sound), PAGE_BYTES):
        path.write_bytes(sound)
        overwrite(path, start, bytes(PAGE_BYTES))
        try:
            archived = Archive(database := Database(path))
            assert archived.posts(uris) == dict(zip(uris, posts, strict=True))
            assert len(archived.cases(uris)) == len(uris)
        except Misconfigured as error:
            assert str(error).startswith(f"{path} is damaged") and "\n" not in str(error)
            reported += 1
        database.engine.dispose()
    assert reported > 10


@pytest.mark.parametrize(
    ("offset", "content", "fault"),
    [
        (0, b"not a database", "is damaged"),
        (PAGE_BYTES, bytes(8 * PAGE_BYTES), "is damaged"),
        (18, b"\3", "cannot be written"),  # A newer format, which SQLite only reads. Modes do not stop root.
    ],
    ids=["header", "pages", "read-only"],
)
@pytest.mark.parametrize("name", ["bus", "ledger"])
async def test_a_broken_file_is_named_and_is_no_outage(tmp_path, name, offset, content, fault):
    async def use():
        database = Database(tmp_path / "ledger.sqlite")
        flag(database, [make_post(str(time.time()))])
        database.engine.dispose()
        async with EmbeddedBus(tmp_path) as bus:
            await bus.send([POSTS.message(make_post())])

    await use()
    overwrite(path := tmp_path / f"{name}.sqlite", offset, content)
    with pytest.raises(Misconfigured, match=re.escape(f"{path} {fault}")):
        await use()


@pytest.mark.parametrize("existing", [False, True])
async def test_nothing_is_readable_by_others_in_a_folder_that_is(tmp_path, existing):
    tmp_path.chmod(0o755)
    if existing:  # As an earlier release leaves it when it is killed.
        (tmp_path / "blobs").mkdir(0o755)
        earlier = sqlite3.connect(tmp_path / "ledger.sqlite")
        earlier.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a)")
    mask = os.umask(0o022)
    try:
        flag(database := Database(tmp_path / "ledger.sqlite"), [make_post()])
        BlobStore(tmp_path / "blobs").put("a/b", b"frame")
        async with EmbeddedBus(tmp_path) as bus:
            await bus.send([POSTS.message(make_post())])
            modes = {path.name: path.stat().st_mode & 0o077 for path in tmp_path.iterdir()}
    finally:
        os.umask(mask)
    database.engine.dispose()
    names = ["blobs", *(f"{name}.sqlite{end}" for name in ("ledger", "bus") for end in ("", "-wal", "-shm"))]
    assert {name: modes[name] for name in names} == dict.fromkeys(names, 0)


async def test_a_deleted_post_leaves_the_write_ahead_logs_while_they_are_open(tmp_path, monkeypatch):
    secret = random.Random(0).randbytes(64)  # It cannot be compressed, so it is stored as it is.
    post, database = make_post(embedding=secret), Database(tmp_path / "ledger.sqlite")

    def holders():
        return {path.name for path in tmp_path.iterdir() if secret[8:-8] in path.read_bytes()}

    async with EmbeddedBus(tmp_path) as bus:
        await bus.send([POSTS.message(post)])
        flag(database, await read_events(bus, POSTS, 1, "risk"))
        enter(database, Delete(uri=post.uri, did=post.did, rev="2"))
        assert holders() == {"bus.sqlite-wal", "ledger.sqlite-wal"}

        database.compact()
        monkeypatch.setattr("streams.bus.embedded.MAINTAIN_EVERY_S", 0)
        async with bus.subscribe("risk", [POSTS]) as idle, idle.batch(1, 0):
            assert holders() == set()


@pytest.mark.parametrize("from_an_earlier_release", [False, True])
def test_expiry_gives_the_space_back(tmp_path, from_an_earlier_release):
    path = tmp_path / "ledger.sqlite"
    if from_an_earlier_release:
        with closing(sqlite3.connect(path)) as earlier:
            earlier.execute("PRAGMA journal_mode = WAL")
    flag(database := Database(path), large_posts(1000))
    database.compact()
    full = path.stat().st_size
    LedgerWriter(database, 7 * DAY_S, 0).expire(time.time() + 8 * DAY_S)
    database.compact()
    assert path.stat().st_size < full / 5


def test_a_post_and_its_case_take_little_more_than_what_cannot_be_compressed(tmp_path):
    flag(database := Database(tmp_path / "db"), [make_post(embedding=random.Random(0).randbytes(768))])
    stored = [
        database.scalar(sa.select(sa.func.length(column))) for column in (archive.c.post, cases.c.record)
    ]
    assert stored[0] < 768 + 250 and stored[1] < 350


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_two_replicas_write_batches_of_different_authors_at_the_same_time(database):
    both_writing = threading.Barrier(2, timeout=60)

    def replica(name):
        own = Database(database.engine.url.render_as_string())
        # Each has written its cases, and may commit only when the other has too.
        sa.event.listen(own.engine, "commit", lambda _: both_writing.wait())
        posts = [make_post(f"{name}{number}", did=f"did:plc:{name}{number}") for number in range(3000)]
        flag(own, posts)
        own.engine.dispose()

    with ThreadPoolExecutor(2) as replicas:
        list(replicas.map(replica, "ab"))
    assert database.scalar(sa.select(sa.func.count()).select_from(cases)) == 6000


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_writer_waits_for_another_that_holds_one_of_its_authors(database):
    post, blocked = make_post(), sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")
    with ThreadPoolExecutor(1) as other:
        with database.write(["did:plc:other", post.did]):
            writing = other.submit(flag, database, [post])
            wait_until(lambda: writing.done() or database.scalar(blocked))
            assert not writing.done()
        assert writing.result()
    assert database.rows(sa.text("SELECT * FROM locks")) == []
