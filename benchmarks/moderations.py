"""How long the official `openai` client waits for a verdict on one text, from a real `skysieve run`.

It asks about real posts one after another, first on an idle pipeline and then while a loopback relay sends
other real posts at a steady rate.

    python -m benchmarks.moderations DATA --rate 20 --seconds 25
"""

import argparse
import itertools
import statistics
import tempfile
import threading
import time
from pathlib import Path

import openai
import psutil

from benchmarks.latency import decided
from streams.sources.files import read_files
from tests.processes import Skysieve
from tests.servers import Pds, Relay
from tests.services import free_port

TOKEN = "the-benchmarks-own-token"
WARM_UP = "You absolute idiot, this loads every text model"


def measure(client, server, texts, seconds, name):
    cpu_s = -sum(server.cpu_times()[:2])
    waits, flagged, end = [], 0, time.monotonic() + seconds
    while (started := time.monotonic()) < end:
        flagged += client.moderations.create(input=next(texts)).results[0].flagged
        waits.append(1000 * (time.monotonic() - started))
    cpu_s += sum(server.cpu_times()[:2])
    at = statistics.quantiles(waits, n=100, method="inclusive")
    print(f"{name}: {len(waits):,} calls, of which {flagged} were flagged")
    print(f"  the server used {1000 * cpu_s / len(waits):.0f} ms of CPU a call, all its other work included")
    print(f"  median {at[49]:.0f} ms, 99th percentile {at[98]:.0f} ms")


def send(relay, texts, rate, seconds, sent):
    started = time.monotonic()
    for number in range(int(rate * seconds)):
        time.sleep(max(0, started + number / rate - time.monotonic()))
        sent.add(relay.post(next(texts)))


def main(data, rate, seconds):
    texts = [row.text for row in read_files(data / "text/dev/bluesky_firehose.jsonl.gz") if row.text]
    asked, traffic, port, sent = itertools.cycle(texts), itertools.cycle(texts[::-1]), free_port(), set()
    with tempfile.TemporaryDirectory() as folder, Relay() as relay, Pds() as pds:
        settings = {"state": Path(folder), "plc_url": pds.url, "allow_loopback": True, "upload_token": TOKEN}
        with Skysieve("run", relay.url, "--uploads", port, **settings) as run:
            first = relay.post(WARM_UP)
            run.until(lambda: relay.requests and first in decided(Path(folder)))
            client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=TOKEN, max_retries=0)
            client.moderations.create(input=WARM_UP)
            server = psutil.Process(run.process.pid)
            measure(client, server, asked, seconds, "idle")
            sender = threading.Thread(target=send, args=(relay, traffic, rate, seconds, sent))
            sender.start()
            measure(client, server, asked, seconds, f"beside {rate:g} posts/s")
            sender.join()
            print(f"{len(sent & decided(Path(folder)).keys())} of the {len(sent)} posts were decided by then")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rate", type=float, default=20)
    parser.add_argument("--seconds", type=float, default=25)
    main(**vars(parser.parse_args()))
