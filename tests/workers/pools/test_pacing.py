"""Files are copied as they are judged. A stand-in for the pools approves each post that it is given."""

import asyncio
import shutil
import time
from types import SimpleNamespace

import pytest

from streams.ledger import blob_uses
from streams.sources.files import read_files
from streams.times import DAY_S
from streams.topics import MEDIA
from tests.support import commit_all, make_claim, make_resources
from workers.pools.ingest import rows
from workers.pools.ingest.reader import Ingest
from workers.runtime.shutdown import Stop

MB = 10**6


@pytest.fixture
def resources(tmp_path):
    return make_resources(state=tmp_path / "state", profile="endpoint", endpoint="http://127.0.0.1:1")


def folder_of(path, count, size):
    (folder := path / "pictures").mkdir()
    for number in range(count):
        (folder / f"{number:03}.png").write_bytes(bytes([number]) * size)
    return str(folder)


def copies(resources):
    return list(resources.settings.state.glob("blobs/skysieve-originals/*/file"))


async def ingest_and_judge(resources, bus, folder, before_each=lambda: None):
    """Return the posts that were judged."""
    reading, judged = asyncio.create_task(Ingest(resources, [folder]).run(bus, Stop())), []
    async with asyncio.timeout(120), bus.subscribe("decode", [MEDIA]) as subscription:
        while not reading.done() or (await bus.lag())["decode"]:
            async with subscription.batch(1000, 0.3) as records:
                before_each()
                posts = [MEDIA.decode(record.value) for record in records]
                assert all(resources.blobs.get(post.media[0].stored) for post in posts)
                if posts:
                    resources.ledger.apply(list(map(make_claim, posts)))
                await commit_all(subscription, records)
                judged += posts
    await reading
    return judged


async def test_a_folder_larger_than_the_free_disk_is_judged_whole(tmp_path, resources, monkeypatch):
    def free():
        return 5 * MB - MB * len(copies(resources))

    def never_full():
        assert free() >= 0

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500 * MB + free()))
    async with resources.open_bus() as bus:
        assert len(await ingest_and_judge(resources, bus, folder_of(tmp_path, 8, MB), never_full)) == 8


async def test_a_stopped_run_has_copied_little_and_the_next_copies_only_the_rest(tmp_path, resources):
    folder, stop = folder_of(tmp_path, 140, 10), Stop()
    async with resources.open_bus() as bus, asyncio.timeout(120):
        reading = asyncio.create_task(Ingest(resources, [folder]).run(bus, stop))
        while (await bus.lag())["decode"] < 128:
            await asyncio.sleep(0.05)
        await asyncio.wait([reading], timeout=0.5)
        stop.request()
        await reading
        assert len(copies(resources)) == 128
        assert len(await ingest_and_judge(resources, bus, folder)) == len(copies(resources)) == 140


async def test_a_copy_is_kept_for_as_long_as_its_post_waits(tmp_path, resources):
    folder, later = folder_of(tmp_path, 1, 10), time.time() + 365 * DAY_S
    async with resources.open_bus() as bus:
        await Ingest(resources, [folder]).run(bus, Stop())
        blob_uses.sweep(resources.database, resources.blobs, later)
        assert len(await ingest_and_judge(resources, bus, folder)) == 1
    blob_uses.sweep(resources.database, resources.blobs, later)
    assert not copies(resources)


async def test_a_file_over_the_limit_is_not_copied(tmp_path, resources, monkeypatch):
    monkeypatch.setattr(rows, "MAX_MEDIA_BYTES", MB)
    [post] = rows.build_admitter(resources, {}).admit(list(read_files(folder_of(tmp_path, 1, MB + 1))))
    assert post.media[0].error == "larger than the limit of 1 MB" and not copies(resources)
