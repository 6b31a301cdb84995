"""The rate that the whole pipeline holds without model cost, and whether its memory stays flat.

A loopback relay sends commits at a steady rate to `skysieve run` or, with --kafka, to one `skysieve worker`
for each pool, beside a broker and PostgreSQL that this starts. Only the models are stand-ins.

    python -m benchmarks.throughput --rate 2000
    python -m benchmarks.throughput --rate 1000 --kafka
    python -m benchmarks.throughput --rate 1000 --soak 30
"""

import argparse
import asyncio
import io
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import psutil
from aiohttp import web
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from streams.atproto.record_types import POSTS
from streams.atproto.syntax import tid
from tests.chaos.stand_ins import CAMPAIGN, RISKY
from tests.processes import QuickSkysieve
from tests.servers import AUTHOR, Pds, Server, commit_frame, encode, post_record
from tests.services import free_port, kafka_broker, postgres_server
from tests.support import make_resources
from workers.pools.pipeline import POOLS

SHARES = {"risky": 0.15, "tag": 0.1, "link": 0.15, "reply": 0.4, "image": 0.01, "campaign": 0.005}
DELETE_EVERY = 25
RECORDS, AUTHORS = 2000, 500_000
FIRST_RKEY_S, CLOCK_SKEW_S = 1.7e9, 5  # As on the network, a record key is the time by its author's clock.
WARM_UP_S = 5
MOST_BEHIND_S = 3  # Of traffic, for a rate to count as held.
FLAT = 0.05  # The most growth from the second quarter of a soak to the last. The first fills the windows.

RKEY, REV, SEQ, WHEN = "k" * 13, "r" * 13, 2**40, "2000-01-01T00:00:00Z"


class Firehose(Server):
    """Stamps new names on a few frames, and keeps nothing, so that it costs little and can go on for ever."""

    def __init__(self, rate, images):
        super().__init__()
        self.rate, self.started = rate, None
        rng = random.Random(0)
        self._posts = [_frame("create", _record(rng, images)) for _ in range(RECORDS)]
        self._delete = _frame("delete", None)

    @property
    def offered(self):
        return int((time.monotonic() - self.started) * self.rate) if self.started else 0

    async def handle(self, request):
        socket = web.WebSocketResponse(compress=False)
        await socket.prepare(request)
        seqs = itertools.count(SEQ)
        for number in itertools.count():
            while number >= self.offered:
                await asyncio.sleep(0.02)
            await socket.send_bytes(_stamp(self._posts[number % RECORDS], number, next(seqs)))
            if number % DELETE_EVERY == 0 and number >= 20 * self.rate:  # Long decided, so it is counted.
                await socket.send_bytes(_stamp(self._delete, number - 20 * self.rate, next(seqs)))


def _record(rng, images):
    has = {name for name, share in SHARES.items() if rng.random() < share}
    words = [rng.randbytes(rng.randint(1, 4)).hex() for _ in range(rng.randint(2, 40))]
    text = " ".join([*words, *[RISKY] * ("risky" in has), *[CAMPAIGN] * ("campaign" in has)])
    fields, topic = {"langs": ["en"]}, int(rng.paretovariate(0.5))
    if "tag" in has:
        fields["tags"] = [f"topic{topic}"]
    if "link" in has:
        link = {"$type": "app.bsky.richtext.facet#link", "uri": f"https://site{topic}.example/{words[0]}"}
        fields["facets"] = [{"index": {"byteStart": 0, "byteEnd": 2}, "features": [link]}]
    if "reply" in has:
        parent = {"uri": f"at://did:plc:{'b' * 24}/{POSTS}/{tid(0)}", "cid": "b" * 59}
        fields["reply"] = {"root": parent, "parent": parent}
    return post_record(text, images=[rng.choice(images)] * ("image" in has), **fields)


def _frame(action, record):
    return commit_frame(SEQ, [(action, RKEY, record)], rev=REV, time=WHEN)


def _stamp(frame, number, seq):
    author = number * 2_654_435_761 % AUTHORS
    for old, new in (
        (AUTHOR, f"did:plc:{author * 0x9E3779B97F4A7C15 % 2**64:a<24x}"),
        (RKEY, tid(FIRST_RKEY_S + number / 1000 - author % CLOCK_SKEW_S)),
        (REV, tid(time.time())),
        (WHEN, time.strftime("%FT%TZ", time.gmtime())),
    ):
        frame = frame.replace(old.encode(), new.encode())
    return frame.replace(_SEQ_BYTES, _SEQ_BYTES[:1] + seq.to_bytes(8))


_SEQ_BYTES = encode(SEQ)


def _image(shade):
    file = io.BytesIO()
    Image.new("L", (640, 480), shade).save(file, "PNG")
    return file.getvalue()


class Sample(NamedTuple):
    at: float
    offered: int
    decided: int
    lag: dict[str, int]
    megabytes: float
    cpu_s: Counter[str]


def _ask(port, page):
    with urlopen(f"http://127.0.0.1:{port}/{page}") as answer:
        return answer.read().decode()


def _decided(port):
    families = text_string_to_metric_families(_ask(port, "metrics"))
    (family,) = (each for each in families if each.name == "skysieve_post_seconds")
    return int(sum(sample.value for sample in family.samples if sample.name.endswith("_count")))


def _cpu_s(processes):
    names = {each.process.pid: name for name, each in processes.items()}
    spent = Counter(relay=time.process_time())
    for child in psutil.Process().children():
        family = [child, *child.children(recursive=True)]
        spent[names.get(child.pid, child.name())] += sum(sum(each.cpu_times()[:4]) for each in family)
    return spent


def _ready(port):
    try:
        return _ask(port, "readyz")
    except OSError:
        return False


async def _watch(firehose, processes, port, settings, seconds):
    samples = []
    async with make_resources(**settings).open_bus() as bus:
        firehose.started = time.monotonic()
        every_s = min(10, seconds / 15)
        for step in range(round(seconds / every_s) + 1):
            await asyncio.sleep(firehose.started + WARM_UP_S + step * every_s - time.monotonic())
            for each in processes.values():
                assert each.process.poll() is None, each.stderr
            resident = sum(psutil.Process(each.process.pid).memory_info().rss for each in processes.values())
            lag, decided = await bus.lag(), _decided(port)
            sample = Sample(
                time.monotonic(), firehose.offered, decided, lag, resident / 1e6, _cpu_s(processes)
            )
            samples.append(sample)
            print(
                f"{sample.at - firehose.started:5.0f} s  {decided:9,} decided  {sample.offered - decided:7,}"
                f" undecided  largest lag {max(lag.values()):6,}  {sample.megabytes:5,.0f} MB",
                file=sys.stderr,
            )
    return samples


def measure(rate, seconds, kafka):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pds = stack.enter_context(Pds())
        firehose = stack.enter_context(Firehose(rate, [pds.add_blob(_image(shade)) for shade in range(5)]))
        source = f"ws://127.0.0.1:{firehose.port}"
        settings = {"state": folder / "state", "plc_url": pds.url, "allow_loopback": True, "profile": "cpu"}
        commands = {"run": ["run", source, "--json"]}
        if kafka:
            settings["kafka"] = stack.enter_context(kafka_broker(folder / "kafka"))
            settings["database"] = stack.enter_context(postgres_server("-c", "fsync=on")) + "/postgres"
            commands = {pool: ["worker", pool, *[source] * (pool == "ingest")] for pool in POOLS}
        ports = {name: free_port() for name in commands}
        processes = {
            name: stack.enter_context(QuickSkysieve(*command, **settings, monitor=ports[name]))
            for name, command in commands.items()
        }
        for name, process in processes.items():
            process.until(partial(_ready, ports[name]))
        return asyncio.run(
            _watch(firehose, processes, ports["ledger" if kafka else "run"], settings, seconds)
        )


def report(samples, rate, soak):
    """Print the figures, and tell whether the rate was held and, in a soak, the memory flat."""
    first, last, end = samples[0], samples[-1], samples[-max(3, len(samples) // 10) :]
    decided_per_s = statistics.linear_regression(
        *zip(*((s.at, s.decided) for s in samples), strict=True)
    ).slope
    undecided = statistics.median(sample.offered - sample.decided for sample in end)
    lag = {pool: statistics.median(sample.lag[pool] for sample in end) for pool in last.lag}
    held = decided_per_s >= 0.98 * rate and max(undecided, *lag.values()) <= MOST_BEHIND_S * rate
    print(f"{'Held' if held else 'NOT held'}: {rate:,} posts/s offered, {decided_per_s:,.0f}/s decided")
    print(f"At the end {undecided:,.0f} undecided; lag:", ", ".join(f"{p} {n:,.0f}" for p, n in lag.items()))
    spent, posts = last.cpu_s - first.cpu_s, max(last.decided - first.decided, 1)
    shares = ", ".join(f"{name} {cpu_s / posts * 1e3:.2f}" for name, cpu_s in spent.most_common())
    print(f"{spent.total() / (last.at - first.at):.2f} cores; CPU ms a post: {shares}")
    if not soak:
        return held
    size = len(samples) // 4
    quarters = [statistics.median(s.megabytes for s in samples[at * size :][:size]) for at in range(4)]
    flat = quarters[3] <= quarters[1] * (1 + FLAT)
    print(f"Memory is {'flat' if flat else 'NOT flat'}; MB by quarter:", *(f"{mb:,.0f}" for mb in quarters))
    return held and flat


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rate", type=int, default=2000, help="posts a second")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="run this long, and judge the memory")
    parser.add_argument("--kafka", action="store_true")
    options = parser.parse_args()
    taken = measure(options.rate, 60 * options.soak if options.soak else options.seconds, options.kafka)
    sys.exit(not report(taken, options.rate, options.soak))
