"""A labeler with a million stored labels: how soon `queryLabels` answers, and how fast a replay streams.

The server is `skysieve labeler serve`, on SQLite, in a process of its own. Signing a million labels would
take ten minutes and change nothing that is measured, so the stored signatures are random bytes.

    python -m benchmarks.labeler
"""

import asyncio
import base64
import random
import tempfile
import time
from pathlib import Path

import aiohttp

from streams.storage.schema import label_log
from streams.times import timestamp
from tests.processes import Skysieve
from tests.servers import Pds
from tests.services import free_port
from tests.support import make_resources
from workers.services.labeler import account

LABELS, AUTHORS, QUERIES = 1_000_000, 100_000, 1000
LABELER = "did:plc:" + "b" * 24
rng = random.Random(1)


def name(size):
    return base64.b32encode(rng.randbytes(size)).decode().lower().rstrip("=")


def fill(resources):
    """Authors' shares are skewed, as on the network: the busiest has one label in fifty."""
    key, dids = account.init(resources.settings, LABELER), [f"did:plc:{name(15)}" for _ in range(AUTHORS)]
    uris = [
        f"at://{dids[int(AUTHORS * rng.random() ** 3)]}/app.bsky.feed.post/{name(8)}" for _ in range(LABELS)
    ]
    same = {"cid": "bafyrei" + name(32), "val": "rude", "neg": False, "cts": timestamp(0), "revision": 1}
    same |= {"latest": True, "key": key.public}
    with resources.database.write() as connection:
        for start in range(0, LABELS, 50_000):
            rows = [
                same | {"seq": n + 1, "number": n + 1, "at": n, "uri": uris[n], "sig": rng.randbytes(64)}
                for n in range(start, start + 50_000)
            ]
            connection.execute(label_log.insert(), rows)
    return uris


def cpu_s(pid):
    """Of all its threads. Unlike the clock, it does not count time lost to other programs."""
    return time.clock_gettime((~pid << 3) | 2)  # Linux's clock for a process's CPU time.


async def measure(url, uris, pid):
    kinds = {
        "one post": lambda: [rng.choice(uris)],
        "50 posts": lambda: rng.sample(uris, 50),
        "an author": lambda: [rng.choice(uris)[:38] + "*"],
        "a DID prefix": lambda: [rng.choice(uris)[: rng.randint(14, 16)] + "*"],
        "everything": lambda: ["*"],
    }
    async with aiohttp.ClientSession(url + "/xrpc/") as session:
        print(f"{'queryLabels, ms':16}{'p50':>8}{'p99':>8}{'CPU p99':>10}")
        for kind, patterns in kinds.items():
            waits, costs = [], []
            for _ in range(QUERIES):
                params = [("uriPatterns", pattern) for pattern in patterns()]
                params += [("cursor", rng.randrange(LABELS - 100) if kind == "everything" else 0)]
                started, spent = time.perf_counter(), cpu_s(pid)
                async with session.get("com.atproto.label.queryLabels", params=params) as response:
                    assert (await response.json())["labels"]
                waits.append(1000 * (time.perf_counter() - started))
                costs.append(1000 * (cpu_s(pid) - spent))
            waits, costs, p99 = sorted(waits), sorted(costs), QUERIES * 99 // 100
            print(f"{kind:16}{waits[QUERIES // 2]:8.1f}{waits[p99]:8.1f}{costs[p99]:10.1f}")

        started, spent = time.perf_counter(), cpu_s(pid)
        async with session.ws_connect("com.atproto.label.subscribeLabels?cursor=0") as stream:
            for _ in range(LABELS):
                await stream.receive_bytes()
        rates = LABELS / (time.perf_counter() - started), LABELS / (cpu_s(pid) - spent)
        print(f"replay: {rates[0]:,.0f} labels/s; {rates[1]:,.0f} a second of the server's CPU")


def main():
    with tempfile.TemporaryDirectory() as state, Pds() as directory:
        settings, port = {"state": Path(state), "plc_url": directory.url, "allow_loopback": True}, free_port()
        uris = fill(make_resources(**settings))
        with Skysieve("labeler", "serve", "--publish", "--port", port, **settings) as server:
            server.until(lambda: "serving labels" in server.stderr)
            asyncio.run(measure(f"http://127.0.0.1:{port}", uris, server.process.pid))


if __name__ == "__main__":
    main()
