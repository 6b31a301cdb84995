"""The `gpu` profile from end to end: the rate that `skysieve run` holds, and what the pools cost the engine.

    python -m benchmarks.pipeline 8b DATA

`run`: a loopback relay sends real posts at each rate in turn. Of every 45, 6.5 have a photo and 1 has a video
with speech. The filter runs, but the actor judges every post. A rate is held if no kind of post waits ever
longer, and text is decided within 2 s at the 99th percentile.

`pools`: the actor, then the caption pool, works off a backlog on the bus. The engine alone is then given the
same prompts, all at once.

`8b` and `32b` are seeded random weights for every model (see stand_ins.py); `tiny` only tries this script.
Anything else is a model's name or folder, and then all weights are real.
"""

import argparse
import asyncio
import itertools
import math
import sqlite3
import struct
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np
from msgspec.structs import replace
from PIL import Image

from benchmarks import stand_ins
from benchmarks.engine import GEOMETRIES, describe
from benchmarks.latency import CLIPS, decided
from models.engine.runner import FALLING_BACK
from streams.events import Media, digest
from streams.sources.files import read_files
from streams.topics import ESCALATIONS, FRAMES, JUSTIFICATIONS
from tests import media
from tests.processes import Skysieve
from tests.servers import Pds, Relay, post_record
from tests.support import make_post, make_resources
from workers import cli
from workers.pools.decode import Decode
from workers.runtime.loop import Worker
from workers.runtime.shutdown import Stop

SHARES = {"text": 37.5 / 45, "image": 6.5 / 45, "video": 1 / 45}
TEXT_WITHIN_S = 2
GROWTH = 0.1  # Seconds of waiting gained a second, below which lag counts as steady.


class Run(Skysieve):
    """The real command, started through this file so that the stand-ins are in place."""

    module = "benchmarks.pipeline"


def read_texts(data):
    return [row.text for row in read_files(data / "text/dev/bluesky_firehose.jsonl.gz")]


def make_video(data, seconds):
    """The sample clips, cut together at 720p, over a recording of speech."""
    pictures, each = [], math.ceil(seconds * media.FPS / len(CLIPS))
    for name in CLIPS:
        with av.open(data / "media/videos" / name) as clip:
            frames = [
                f.to_image(width=1280, height=720) for f in itertools.islice(clip.decode(video=0), each)
            ]
        pictures += itertools.islice(itertools.cycle(frames), each)
    speech = media.samples((data / "media/videos/friday_speech.mp4").read_bytes())
    return media.video(pictures, sound=np.resize(speech, (1, 16_000 * seconds)))


class Traffic:
    def __init__(self, data, video, relay, pds):
        self._relay, self._pds, self._numbers = relay, pds, itertools.count()
        self._texts, self._videos = itertools.cycle(read_texts(data)), itertools.repeat(video)
        photos = [Image.open(path).convert("RGB") for path in sorted(data.glob("media/photos/*.jpg"))[::6]]
        large = (photo.resize((1000, 1000 * photo.height // photo.width)) for photo in photos)
        self._images = itertools.cycle([media.encoded(photo, "JPEG") for photo in large])

    def post(self, kind):
        # An empty MP4 box, which a JPEG reader ignores too, makes the bytes new, so that no cache helps.
        new = struct.pack(">I4sI", 12, b"free", next(self._numbers))
        images = [self._pds.add_blob(next(self._images) + new, "image/jpeg")] if kind == "image" else []
        video = self._pds.add_blob(next(self._videos) + new, "video/mp4") if kind == "video" else None
        return self._relay.post(post_record(next(self._texts), images, video))

    def send(self, rate, seconds):
        """When each post was sent, by kind. The kinds are evenly spread."""
        sent, started = {kind: {} for kind in SHARES}, time.time()
        for number in range(int(rate * seconds)):
            time.sleep(max(0, started + number / rate - time.time()))
            kind = max(SHARES, key=lambda kind: SHARES[kind] * (number + 1) - len(sent[kind]))
            sent[kind][self.post(kind)] = time.time()
        return sent


def hold(options, video, state):
    with Relay() as relay, Pds() as pds:
        traffic = Traffic(options.data, video, relay, pds)
        arguments = [
            options.model,
            options.data,
            "--scratch",
            state.parent,
            "--as-skysieve",
            "run",
            relay.url,
        ]
        with Run(*arguments, **settings(options, state), plc_url=pds.url, allow_loopback=True) as run:
            warm_up = {traffic.post(kind) for kind in SHARES}
            run.until(lambda: relay.requests and warm_up <= decided(state).keys())
            held = []
            for rate in options.rates:
                sent = traffic.send(rate, options.seconds)
                uris, patience = set().union(*sent.values()), time.time() + options.seconds
                run.until(lambda uris=uris, end=patience: uris <= decided(state).keys() or time.time() > end)
                if not report(rate, sent, decided(state), uris & unjudged(state), options.seconds):
                    break
                held.append(rate)
            sys.stdout.writelines(line for line in run.stderr.splitlines(True) if FALLING_BACK in line)
    print(f"Highest rate held: {max(held):g} posts/s" if held else "No rate was held.")


def unjudged(state):
    """A post that failed is decided quickly, which must not count as speed."""
    with closing(sqlite3.connect(state / "bus.sqlite")) as bus:
        rows = bus.execute("SELECT key, value FROM log WHERE topic = ?", [JUSTIFICATIONS.name])
        return {key for key, value in rows if JUSTIFICATIONS.decode(value).cause == "unjudged"}


def report(rate, sent, done, failed, seconds):
    print(f"{rate:g} posts/s for {seconds:g} s, {len(failed)} unjudged")
    print(f"{'posts':>13}{'undecided':>11}{'median':>10}{'99th':>10}{'lag gained a second':>21}")
    held = not failed
    for kind, posts in sent.items():
        if not posts:
            continue
        at = np.array(list(posts.values()))
        waits = np.array([done.get(uri, math.inf) for uri in posts]) - at
        median, worst = np.quantile(waits, [0.5, 0.99], method="higher")
        late = slice(len(at) // 3, None)  # Batches are still filling in the first third.
        known = len(at[late]) > 1 and np.isfinite(waits).all()
        growth = np.polyfit(at[late] - at[0], waits[late], 1)[0] if known else math.nan
        held = held and growth < GROWTH and (kind != "text" or worst < TEXT_WITHIN_S)
        print(f"{kind:7}{len(at):6}{np.isinf(waits).sum():11}{median:8.2f} s{worst:8.2f} s{growth:19.2f} s")
    return held


def compare(options, video, state):
    resources = make_resources(**settings(options, state))
    model = resources.captioner
    engine = getattr(model, "engine", model)
    print(describe(engine))
    texts = itertools.islice(itertools.cycle(read_texts(options.data)), options.posts + 1)
    posts = [ESCALATIONS.message(make_post(text, uri=f"post/{n}")) for n, text in enumerate(texts)]
    resources.blobs.put(key := "originals/video/0", video)
    with closing(Decode(resources)) as decode:
        (message,) = decode.process([make_post("", media=(Media(kind="video", stored=key),))])
    decoded = FRAMES.decode(message.value)
    copies = ((replace(decoded.media[0], sha256=digest(n)),) for n in range(options.videos + 1))
    videos = [FRAMES.message(replace(decoded, uri=f"video/{n}", media=own)) for n, own in enumerate(copies)]
    print(f"{'items':>14}{'pool, a second':>16}{'engine alone':>14}{'share':>7}")
    for pool, messages in [("actor", posts), ("caption", videos)]:
        seconds, calls = asyncio.run(work_off(pool, messages, resources, engine))
        assert calls, f"the {pool} pool asked nothing of the engine"
        start = time.perf_counter()
        for (method, argument), prompts in calls.items():
            getattr(engine, method)(prompts, argument)
        alone, count = time.perf_counter() - start, len(messages) - 1
        print(f"{pool:8}{count:6}{count / seconds:16.1f}{count / alone:14.1f}{alone / seconds:7.0%}")


async def work_off(pool, messages, resources, engine):
    """The seconds that all but the first take, and the prompts that they put to the engine."""
    stop, calls = Stop(), defaultdict(list)

    async def send(batch):
        await bus.send(batch)
        while (await bus.lag([pool]))[pool]:
            if worker.done():
                raise SystemExit(f"the {pool} pool stopped: {worker.exception()!r}")
            await asyncio.sleep(0.05)

    async with resources.open_bus() as bus:
        worker = asyncio.create_task(Worker(pool, resources, bus, stop).run())
        await send(messages[:1])
        with (
            patch.object(engine, "choose", wraps=engine.choose) as choose,
            patch.object(engine, "generate", wraps=engine.generate) as generate,
        ):
            start = time.perf_counter()
            await send(messages[1:])
            seconds = time.perf_counter() - start
        stop.request()
        await worker
    for (prompts, options), _ in choose.call_args_list:
        calls["choose", tuple(options)] += prompts
    for (prompts, max_tokens), _ in generate.call_args_list:
        calls["generate", max_tokens] += prompts
    return seconds, calls


def settings(options, state):
    return {"state": state, "profile": "gpu", "model": options.model, "audit": 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["run", "pools"])
    parser.add_argument("--rates", type=float, nargs="+", default=[22.5, 45, 67.5, 90], help="posts a second")
    parser.add_argument("--seconds", type=float, default=40, help="for each rate")
    parser.add_argument("--video-seconds", type=int, default=30)
    parser.add_argument("--posts", type=int, default=4096, help="the actor's backlog")
    parser.add_argument("--videos", type=int, default=64, help="the caption pool's backlog")
    parser.add_argument("--scratch", help="where temporary files go")
    parser.add_argument("--as-skysieve", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.scratch) as name:
        folder = Path(name)
        if options.model in (*GEOMETRIES, "tiny"):
            print("The weights are seeded and random, and the answers scripted.", flush=True)
            stand_ins.install(options.model, read_texts(options.data), folder / "minilm")
        if options.as_skysieve:
            sys.argv[1:] = options.as_skysieve
            return cli.main()
        video = make_video(options.data, options.video_seconds)
        # The run comes first, while this process holds nothing on the GPU.
        for part, measure in [("run", hold), ("pools", compare)]:
            if options.only in (None, part):
                measure(options, video, folder / part)
    return None


if __name__ == "__main__":
    main()
