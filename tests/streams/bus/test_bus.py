"""One contract, for both buses."""

import asyncio
import random
import sqlite3
import time

import pytest

from streams.bus import embedded
from streams.errors import Unavailable
from streams.topics import BACKLOG, JUSTIFICATIONS, LABELS, POSTS, TRENDS, Message
from tests.services import free_port
from tests.support import commit_all, make_post, make_resources, read_events


@pytest.fixture
async def bus(on_each_bus):
    async with make_resources(**on_each_bus).open_bus() as opened:
        yield opened


def numbered(count, keys=5, start=0):
    return [Message("posts", f"key-{n % keys}", b"%d" % n) for n in range(start, start + count)]


async def take(subscription, count, *, commit=True, note=""):
    taken = []
    async with asyncio.timeout(120):
        while len(taken) < count:
            async with subscription.batch(count - len(taken), 0.2) as records:
                taken += records
                if commit:
                    await commit_all(subscription, records, note)
    return taken


async def test_all_that_is_sent_arrives_in_order_for_each_key(bus):
    await bus.send(numbered(3000))
    async with bus.subscribe("risk", [POSTS]) as subscription:
        records = await take(subscription, 3000)
    for n in range(5):
        assert [int(r.value) for r in records if r.key == f"key-{n}"] == list(range(n, 3000, 5))


async def test_what_is_not_committed_comes_again_and_the_rest_does_not(bus):
    await bus.send(numbered(10, keys=1))
    async with bus.subscribe("risk", [POSTS]) as subscription:
        await take(subscription, 4)
        held = await take(subscription, 1, commit=False)
        assert await take(subscription, 1, commit=False) == held
    assert (await bus.lag())["risk"] == 6
    async with bus.subscribe("risk", [POSTS]) as subscription:
        assert [int(record.value) for record in await take(subscription, 6)] == list(range(4, 10))
    assert not any((await bus.lag()).values())


async def test_a_note_reaches_the_next_reader(bus):
    await bus.send(numbered(2, keys=1))
    async with bus.subscribe("risk", [POSTS]) as subscription:
        await take(subscription, 1, note="7 2")
    async with bus.subscribe("risk", [POSTS]) as subscription, asyncio.timeout(60):
        notes = []
        while not notes:
            async with subscription.batch(1, 0) as records:
                notes = [subscription.position(record.partition).note for record in records]
    assert notes == ["7 2"]


async def test_the_oldest_waiting_record_is_dated(bus):
    assert await bus.oldest() == {}
    await bus.send(numbered(1, keys=1))
    await asyncio.sleep(0.05)
    between = time.time() - 0.01
    await bus.send(numbered(1, keys=1))
    assert (await bus.oldest())["risk"] < between
    async with bus.subscribe("risk", [POSTS]) as subscription:
        await take(subscription, 1)
    assert (await bus.oldest())["risk"] > between


async def test_an_erasure_is_never_delivered_and_the_embedded_log_obeys_it(bus, on_each_bus):
    await bus.send([Message("justifications", "k", b"old"), JUSTIFICATIONS.erasure("k")])
    await bus.send([Message("justifications", "k", b"new")])
    expected = [b"old", b"new"] if "kafka" in on_each_bus else [b"new"]
    async with bus.subscribe("test", [JUSTIFICATIONS]) as subscription:
        assert [record.value for record in await take(subscription, len(expected))] == expected


async def test_an_event_far_over_kafkas_default_size_travels(bus):
    posts = [make_post("small"), make_post("x" * 5_000_000), make_post("small too")]
    await bus.send([POSTS.message(post) for post in posts])
    assert {post.text for post in await read_events(bus, POSTS, 3)} == {post.text for post in posts}


async def test_members_that_come_and_go_neither_lose_nor_repeat_records(bus):
    seen, done = [], asyncio.Event()

    async def member(until):
        async with bus.subscribe("risk", [POSTS]) as subscription:
            while not until():
                async with subscription.batch(10, 0.01) as records:
                    await asyncio.sleep(0.05)  # A rebalance must wait for this.
                    await commit_all(subscription, records)
                    seen.extend(int(record.value) for record in records)

    await bus.send(numbered(600, keys=50))
    async with asyncio.timeout(120), asyncio.TaskGroup() as group:
        group.create_task(member(lambda: len(seen) >= 400))
        while not seen:
            await asyncio.sleep(0.01)
        group.create_task(member(done.is_set))
        while len(seen) < 600:
            await asyncio.sleep(0.05)
        done.set()
    assert sorted(seen) == list(range(600))


async def test_the_embedded_log_trims_consumed_work_and_keeps_outputs_for_their_retention(
    tmp_path, monkeypatch
):
    def kept():
        return dict(
            sqlite3.connect(tmp_path / "bus.sqlite").execute("SELECT topic, count(*) FROM log GROUP BY 1")
        )

    async with make_resources(state=tmp_path).open_bus() as bus:
        await bus.send([*numbered(10), Message("labels", "k", b"x"), Message("trends", "k", b"x")])
        async with bus.subscribe("risk", [POSTS]) as subscription:
            await take(subscription, 7)
        async with bus.subscribe("trend", [LABELS]) as subscription:
            await take(subscription, 1)
        assert kept() == {"posts": 3, "labels": 1, "trends": 1}

        later = time.time() + (TRENDS.retention_days + 1) * 86_400
        monkeypatch.setattr(embedded.time, "time", lambda: later)
        await bus.send([])
        assert kept() == {"posts": 3, "labels": 1}


async def test_an_embedded_reader_gets_its_own_process_records_and_anothers_in_order(tmp_path):
    rng, resources, values, taken = random.Random(0), make_resources(state=tmp_path), [], []
    async with resources.open_bus() as own, resources.open_bus() as other:  # noqa: SIM117
        async with own.subscribe("risk", [POSTS]) as subscription:
            for _ in range(60):
                messages = numbered(rng.randint(1, 5), start=len(values))
                await rng.choice([own, own, other]).send(messages)
                values += [message.value for message in messages]
                async with subscription.batch(rng.randint(1, 8), 0) as records:
                    if rng.random() < 0.8:
                        await commit_all(subscription, records)
                        taken += records
            taken += await take(subscription, len(values) - len(taken))
    assert [record.value for record in taken] == values


async def test_many_erasures_reach_a_waiting_reader_and_spare_later_messages(tmp_path):
    keys = [f"key\0{number}" for number in range(1200)]
    async with make_resources(state=tmp_path).open_bus() as bus, bus.subscribe(None, [BACKLOG]) as reader:
        await bus.send([Message("backlog", key, b"old") for key in keys])
        await bus.send([*map(BACKLOG.erasure, keys[1:]), Message("backlog", keys[-1], b"new")])
        async with reader.batch(2000, 0) as records:
            assert [(each.key, each.value) for each in records] == [(keys[0], b"old"), (keys[-1], b"new")]


async def test_a_broker_that_is_away_is_an_outage(tmp_path):
    with pytest.raises(Unavailable, match="Kafka"):
        async with make_resources(state=tmp_path, kafka=f"127.0.0.1:{free_port()}").open_bus():
            pass
