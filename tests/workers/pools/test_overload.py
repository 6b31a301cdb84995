"""What the pools do when they are behind."""

import asyncio
import time

import pytest
from structlog.testing import capture_logs

from streams.topics import BACKLOG, FRAMES, MEDIA, POSTS
from tests.servers import Relay
from tests.support import make_claim, make_post, make_resources
from tests.vectors import Traffic
from workers.pools import discovery, ledger
from workers.pools.ingest import reader
from workers.pools.trend import vectors_of
from workers.runtime.shutdown import Stop


@pytest.mark.parametrize(
    ("topic", "slowest"), [(POSTS, ["risk"]), (BACKLOG, None), (MEDIA, None), (FRAMES, None)]
)
async def test_ingest_says_at_once_that_it_pauses_and_never_pauses_for_media(
    tmp_path, monkeypatch, topic, slowest
):
    monkeypatch.setattr(reader, "MAX_BACKLOG", 2)
    monkeypatch.setattr(reader, "WARN_EVERY_S", 3600)
    resources, stop = make_resources(state=tmp_path), Stop()

    def warned():
        return next((entry["slowest"] for entry in logs if "remedy" in entry), None)

    with Relay() as relay, capture_logs() as logs:
        async with resources.open_bus() as bus, asyncio.timeout(60):
            await bus.send([topic.message(make_post(str(n))) for n in range(3)])
            reading = asyncio.create_task(reader.Ingest(resources, [relay.url]).run(bus, stop))
            for read in (1, 2):
                relay.delete(f"at://did:plc:author/app.bsky.feed.post/{read}")
                while (await bus.lag())["ledger"] < read and not warned():
                    await asyncio.sleep(0.05)
            stop.request()
            await reading
            assert (warned(), (await bus.lag())["ledger"]) == (slowest, 1 if slowest else 2)


def test_discovery_that_is_behind_still_finds_all_of_a_burst(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "MOST_SEEDS", 60)
    lane, traffic = discovery.build(make_resources(state=tmp_path)), Traffic()
    assert not lane(list(map(vectors_of, traffic.minutes(5))), None)
    (found,) = lane(list(map(vectors_of, traffic.minutes(1, scam=20))), None)
    assert found.event.posts == 20


def test_the_ledger_expires_all_that_is_due_however_much(tmp_path, monkeypatch):
    monkeypatch.setattr("streams.ledger.writer.EXPIRE_AT_ONCE", 2)
    resources = make_resources(state=tmp_path)
    pool, posts = ledger.build(resources), [make_post(text, seen_at=time.time() - 10**7) for text in "abcde"]
    pool(list(map(make_claim, posts)))
    pool.maintain()
    assert resources.archive.posts(post.uri for post in posts) == {}
