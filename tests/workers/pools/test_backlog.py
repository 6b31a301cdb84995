"""The network's media waits by reference, in a bounded backlog that holds up nothing else."""

import asyncio
import dataclasses
from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

from streams.events import Media
from streams.ledger.review_queue import ReviewQueue
from streams.storage.health import read_health
from streams.topics import BACKLOG, LIFECYCLE, MEDIA, POSTS, READERS
from tests.media import Describer, encoded, scenery
from tests.servers import AUTHOR, Pds, Relay, blob_ref, post_record
from tests.support import make_claim, make_post, make_resources, read_events
from workers.pools import backlog, ledger
from workers.pools.backlog import BacklogStage, describe_capacity
from workers.pools.ingest.reader import Ingest
from workers.pools.pipeline import Pipeline
from workers.resources.models import Models
from workers.runtime.loop import Worker
from workers.runtime.shutdown import Stop

IDLE = dict.fromkeys(READERS, 0)


def pictures(count):
    return [make_post(str(number), media=(Media(kind="image", cid="cid"),)) for number in range(count)]


@asynccontextmanager
async def running(work, stop):
    task = asyncio.create_task(work)
    try:
        async with asyncio.timeout(120):
            yield
    finally:
        stop.request()
        await task


async def test_a_live_source_puts_only_media_posts_in_the_backlog(tmp_path):
    resources, stop = make_resources(state=tmp_path), Stop()
    embed = {"$type": "app.bsky.embed.images", "images": [{"alt": "", "image": blob_ref(b"picture")}]}
    with Relay() as relay:
        async with resources.open_bus() as bus, running(Ingest(resources, [relay.url]).run(bus, stop), stop):
            relay.post({"text": "picture", "embed": embed})
            relay.post({"text": "words"})
            await read_events(bus, POSTS, 1)
            assert await bus.lag() == IDLE | {"backlog": 1, "risk": 1}


async def test_what_fits_goes_on_and_the_oldest_excess_is_counted_and_never_approved(
    on_each_bus, monkeypatch
):
    monkeypatch.setattr(backlog, "MAX_DEFERRED", 10)
    resources, stop, posts = make_resources(**on_each_bus), Stop(), pictures(20)
    async with resources.open_bus() as bus:
        await bus.send(list(map(BACKLOG.message, posts)))
        stage = BacklogStage(resources.database, window=4, max_waiting=10)
        async with running(Worker("backlog", lambda: stage, resources.snapshot, bus, stop).run(), stop):
            while (await bus.lag())["backlog"] > 10:
                await asyncio.sleep(0.05)
        assert await bus.lag() == IDLE | {"backlog": 10, "decode": 4, "risk": 6}
        forwarded, dropped = await read_events(bus, MEDIA, 4), await read_events(bus, POSTS, 6)
    assert sorted(int(post.text) for post in forwarded) == [0, 1, 2, 3]
    assert sorted(int(post.text) for post in dropped) == [4, 5, 6, 7, 8, 9]
    assert [loss.events for loss in read_health(resources.database)[1]] == [6]
    ledger.build(resources)([make_claim(dropped[0])])
    decision = resources.archive.case(dropped[0].uri).decision
    assert (decision.verdict, decision.cause) == ("review", "unreadable")
    assert not ReviewQueue(resources.database).counts()
    ledger.build(resources)([make_claim(dropped[1], "rude", verdict="review")])
    assert sum(ReviewQueue(resources.database).counts().values()) == 1


def test_what_was_deferred_is_not_dropped_when_media_is_restored(tmp_path):
    resources = make_resources(state=tmp_path)
    stage, now = backlog.build(resources), resources.snapshot()
    shed = dataclasses.replace(now, shed=frozenset({"media"}))

    def to_drop(waiting, now):
        return stage.quota(IDLE | {"backlog": waiting, "caption": 10**4}, now)

    assert [to_drop(waiting, now) for waiting in (1, 100_000, 100_007)] == [0, 0, 7]
    assert [to_drop(waiting, shed) for waiting in (900_000, 5_000_007, 900_000)] == [0, 7, 0]
    assert [to_drop(waiting, now) for waiting in (900_000, 500_000, 501_007)] == [0, 0, 7]


def test_the_share_that_is_read_is_estimated_at_first_and_then_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(backlog, "cores", lambda: backlog.NETWORK_CORES / 10)
    assert "about 10% of Bluesky's media" in describe_capacity("cpu")
    monkeypatch.setattr(backlog, "WARN_EVERY_S", 0)
    resources = make_resources(state=tmp_path)
    stage, now = BacklogStage(resources.database, window=4, max_waiting=100), resources.snapshot()
    stage(pictures(stage.quota(IDLE | {"backlog": 4}, now)), now)
    stage.delivered()
    with capture_logs() as logs:
        stage.quota(IDLE | {"backlog": 16}, now)
    assert [entry["share_read"] for entry in logs] == [0.25]


@pytest.mark.slow
async def test_a_file_does_not_wait_for_what_a_live_run_left(tmp_path):
    class WithoutCaptioner(Models):
        def chat(self, name):
            return Describer()

    resources = make_resources(WithoutCaptioner, state=tmp_path / "state", profile="cpu")
    async with resources.open_bus() as bus:
        await bus.send(list(map(BACKLOG.message, pictures(500))))
    (file := tmp_path / "one.png").write_bytes(encoded(scenery(0)))
    pipeline = Pipeline(resources, Ingest(resources, [str(file)]))
    await pipeline.run()
    assert [decision.verdict for decision in pipeline.decisions()] == ["approve"]
    assert pipeline.lag == IDLE | {"backlog": 500}


async def test_a_deleted_post_leaves_the_backlog_at_once_and_is_not_counted_as_lost(tmp_path):
    resources, stop = make_resources(state=tmp_path), Stop()
    secret, again = (post_record(text, [blob_ref(b"picture")]) for text in ("secret words", "made again"))
    with Relay() as relay:
        async with resources.open_bus() as bus:
            await bus.send([BACKLOG.message(*pictures(1))])
            await read_events(bus, BACKLOG, 1, group="backlog")
            async with running(Ingest(resources, [relay.url]).run(bus, stop), stop):
                relay.delete(uri := relay.post(secret))
                relay.edit(uri, again)
                relay.post("words")
                await read_events(bus, POSTS, 1)
            stage, stop = BacklogStage(resources.database, window=4, max_waiting=10), Stop()
            worker = Worker("backlog", lambda: stage, resources.snapshot, bus, stop)
            async with running(worker.run(), stop):
                forwarded = await read_events(bus, MEDIA, 1)
    assert ([post.text for post in forwarded], worker.stats.losses) == (["made again"], [])


async def test_a_deleted_accounts_posts_leave_the_backlog_at_once_and_leave_tombstones(tmp_path):
    with Relay() as relay, Pds() as pds:
        resources, stop = make_resources(state=tmp_path, plc_url=pds.url, allow_loopback=True), Stop()
        pds.gone[AUTHOR], record = "RepoNotFound", post_record("words", [blob_ref(b"picture")])
        async with resources.open_bus() as bus, running(Ingest(resources, [relay.url]).run(bus, stop), stop):
            gone, kept = relay.post(record), relay.post(record, AUTHOR + "a")
            relay.account(False, "deleted")
            delete, account = await read_events(bus, LIFECYCLE, 2)
            assert await bus.erasable_keys(BACKLOG, "at://") == [kept]
    assert (delete.uri, delete.rev) == (gone, account.rev)
