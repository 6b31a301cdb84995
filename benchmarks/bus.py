"""A pass-through pool on Kafka, beside a bare aiokafka copy loop with the same guarantees.

Both take up to 1,000 records, wait for all replicas to acknowledge the copies, then commit. The pool also
decodes and encodes each event, and notes each batch beforehand in case it crashes the process.

    make kafka &
    python -m benchmarks.bus localhost:9092
"""

import asyncio
import gc
import os
import random
import statistics
import sys
import tempfile
import time
import uuid
from pathlib import Path

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from streams.events import Post
from streams.topics import ESCALATIONS, POSTS
from workers.cli import GC_THRESHOLD
from workers.resources import Resources
from workers.runtime.loop import Worker
from workers.runtime.shutdown import Stop
from workers.runtime.stage import Stage
from workers.settings import load_settings

EVENTS, BATCH, ROUNDS = 100_000, 1000, 5


class PassThrough(Stage):
    batch_size = BATCH

    def __call__(self, posts, now):
        return [ESCALATIONS.message(post) for post in posts]


class Meter:
    """Leaves out joining the group, by starting at the first batch's end."""

    def __init__(self):
        self.count = 0

    def add(self, count):
        if not self.count:
            self.first, self.started = count, time.perf_counter()
        self.count += count
        self.ended = time.perf_counter()

    @property
    def rate(self):
        return (self.count - self.first) / (self.ended - self.started)


async def ours(resources, bus):
    meter, stop = Meter(), Stop()

    def observe(outputs):
        meter.add(len(outputs))
        if meter.count >= EVENTS:
            stop.request()

    await Worker("risk", PassThrough, resources.snapshot, bus, stop, observe=observe).run()
    return meter.rate


async def bare(brokers, prefix):
    meter = Meter()
    reading = {"group_id": f"{prefix}bare", "enable_auto_commit": False, "auto_offset_reset": "earliest"}
    async with (
        AIOKafkaConsumer(prefix + POSTS.name, bootstrap_servers=brokers, **reading) as consumer,
        AIOKafkaProducer(
            bootstrap_servers=brokers, enable_idempotence=True, max_batch_size=2**18
        ) as producer,
    ):
        while meter.count < EVENTS:
            fetched = await consumer.getmany(timeout_ms=250, max_records=BATCH)
            if records := [record for some in fetched.values() for record in some]:
                sent = [await producer.send(prefix + ESCALATIONS.name, r.value, r.key) for r in records]
                await asyncio.gather(*sent)
                await consumer.commit({place: some[-1].offset + 1 for place, some in fetched.items()})
                meter.add(len(records))
    return meter.rate


def posts(rng):
    for _ in range(EVENTS):
        did, text = f"did:plc:{rng.randbytes(12).hex()}", rng.randbytes(rng.randint(5, 150)).hex()
        uri = f"at://{did}/app.bsky.feed.post/{rng.randbytes(7).hex()}"
        yield Post(
            uri=uri, cid=rng.randbytes(30).hex(), did=did, rev="3" * 13, seen_at=time.time(), text=text
        )


async def main(brokers):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rates = []
    for seed in range(ROUNDS):
        prefix = f"benchmark-{uuid.uuid4().hex[:8]}."
        with tempfile.TemporaryDirectory() as state:
            resources = Resources(load_settings(state=Path(state), kafka=brokers, kafka_prefix=prefix))
            async with resources.open_bus() as bus:
                await bus.send([POSTS.message(post) for post in posts(random.Random(seed))])
                rates.append((await bare(brokers, prefix), await ours(resources, bus)))
    theirs, pool = map(statistics.median, zip(*rates, strict=True))
    print(f"bare aiokafka loop  {theirs:9,.0f} events/s")
    print(f"pass-through pool   {pool:9,.0f} events/s  ({pool / theirs:.0%}; medians of {ROUNDS} rounds)")


if __name__ == "__main__":
    gc.set_threshold(GC_THRESHOLD)  # As the command does.
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "localhost:9092"))
