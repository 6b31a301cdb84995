"""Relay frames a second on one core, beside the atproto SDK's documented way of reading posts.

    python -m benchmarks.ingest DATA/atproto/relay/frames.bin.zst

Rates are per second of the reading thread's CPU time, the median of five turns taken alternately.
"""

import asyncio
import logging
import statistics
import sys
import time
from contextlib import aclosing

import structlog
from atproto import CAR, FirehoseSubscribeReposClient, firehose_models, models, parse_subscribe_repos_message

from streams.atproto.frames import StreamFrame
from streams.atproto.record_types import POSTS
from streams.events import Post
from streams.sources import live
from streams.sources.scope import Scope
from streams.topics import admit
from tests.servers import Relay, recorded_frames, relay_frame

REPEATS = 100
TURNS = 5
LAST_SEQ = 2**52


def admit_all(events):
    """Encode events for the bus, as ingest does, and count the posts."""
    return sum(bool(admit(event)) and isinstance(event, Post) for event in events)


def ours_in_memory(frames, _):
    return sum(admit_all(StreamFrame(frame, "benchmark", StreamFrame.read_relay).events) for frame in frames)


def ours_from_socket(_, url):
    async def no_cursor():
        return None

    async def read():
        posts = 0
        async with aclosing(live.LiveSource(url, Scope(), 60).follow(no_cursor)) as chunks:
            async for chunk in chunks:
                posts += admit_all(chunk.events)
                if chunk.cursor == LAST_SEQ:
                    break
        return posts

    return asyncio.run(read())


def sdk_posts(commit):
    """As the SDK's firehose example does, but building models of posts only."""
    if not isinstance(commit, models.ComAtprotoSyncSubscribeRepos.Commit) or not commit.blocks:
        return 0
    car = CAR.from_bytes(commit.blocks)
    ops = [op for op in commit.ops if op.cid and op.path.startswith(POSTS + "/")]
    return len([models.get_or_create(car.blocks[op.cid], strict=False) for op in ops])


def sdk_in_memory(frames, _):
    return sum(sdk_posts(parse_subscribe_repos_message(firehose_models.Frame.from_bytes(f))) for f in frames)


def sdk_from_socket(_, url):
    client, posts = FirehoseSubscribeReposClient(base_uri=url.rpartition("/")[0]), []

    def on_message(message):
        event = parse_subscribe_repos_message(message)
        posts.append(sdk_posts(event))
        if event.seq == LAST_SEQ:
            client.stop()

    client.start(on_message)
    return sum(posts)


def main(capture):
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    live.RECENT_EVENTS = 1  # The capture is looped, and its repeats must cost what new posts do.
    last = relay_frame("#identity", seq=LAST_SEQ, did="did:plc:last", time="2026-01-01T00:00:00Z")
    frames = [*recorded_frames(capture) * REPEATS, last]
    pairs = {
        "In memory": (ours_in_memory, sdk_in_memory),
        "From a socket": (ours_from_socket, sdk_from_socket),
    }
    with Relay(messages=frames) as relay:
        for name, readers in pairs.items():
            rates, counts = {reader: [] for reader in readers}, set()
            for reader in readers * TURNS:
                start = time.thread_time()
                counts.add(reader(frames, relay.url))
                rates[reader].append(len(frames) / (time.thread_time() - start))
            assert len(counts) == 1, f"the readers disagree on the number of posts: {counts}"
            ours, sdk = map(statistics.median, rates.values())
            print(
                f"{name}: {ours:,.0f} frames/s, SDK {sdk:,.0f}, {ours / sdk:.1f} times ({counts.pop()} posts)"
            )


if __name__ == "__main__":
    main(sys.argv[1])
