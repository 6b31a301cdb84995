"""One step of `make gpu`: `skysieve run` with the `gpu` profile and every pool, at one rate of posts.

The filter runs, but the actor judges every post. The rate is held if every post is judged, no kind of post
waits ever longer, and text is decided within 2 s at the 99th percentile.
"""

import math
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager
from urllib.request import urlopen

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.gpu.common import DATA, MODEL, REHEARSAL, SCRATCH, report
from benchmarks.gpu.traffic import SHARES, Traffic
from benchmarks.latency import decided
from streams.storage.compression import decompress
from streams.topics import JUSTIFICATIONS
from tests.processes import Skysieve
from tests.servers import Pds, Relay
from tests.services import free_port

SEND_S, DRAIN_S = (2, 30) if REHEARSAL else (45, 30)
TEXT_WITHIN_S = 2
MAX_GROWTH = 0.1  # Seconds of waiting gained in a second, below which the lag counts as steady.
STATE = SCRATCH / "state"


class Run(Skysieve):
    module = "workers" if MODEL else "benchmarks.gpu.stand_ins"


def busy_seconds(port):
    """The batch under way counts too, or an overloaded pool would seem idle. An idle poll adds noise."""
    with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as response:
        families = text_string_to_metric_families(response.read().decode())
    seconds = Counter()
    for sample in (sample for family in families for sample in family.samples):
        if sample.name in ("skysieve_batch_seconds_sum", "skysieve_silence_seconds"):
            seconds[sample.labels["pool"]] += sample.value
    return seconds


@contextmanager
def watching_gpu(figures):
    """Add the first GPU's mean utilisation and its peak memory to `figures`."""
    if REHEARSAL:
        yield
        return
    query = ["--query-gpu=utilization.gpu,memory.used", "--format=csv,noheader,nounits", "--id=0"]
    with subprocess.Popen(["nvidia-smi", *query, "--loop-ms=500"], stdout=subprocess.PIPE, text=True) as smi:
        try:
            yield
        finally:
            smi.terminate()
        # A card that does not report one of them says "[N/A]", which becomes NaN.
        percent, mib = np.genfromtxt(smi.stdout, delimiter=",", ndmin=2, invalid_raise=False).T
    figures |= {"gpu_busy": finite(percent.mean() / 100), "peak_gpu_gib": finite(mib.max() / 1024)}


def unjudged():
    """A post that failed is decided quickly, which must not count as speed."""
    with closing(sqlite3.connect(STATE / "bus.sqlite")) as bus:
        rows = bus.execute("SELECT key, value FROM log WHERE topic = ?", [JUSTIFICATIONS.name])
        causes = {key: JUSTIFICATIONS.decode(decompress(value)).cause for key, value in rows}
    return {key for key, cause in causes.items() if cause in ("unjudged", "unreadable")}


def latency(posts, done, failed):
    sent_at = np.array(list(posts.values()))
    waits = np.array([done.get(uri, math.inf) for uri in posts]) - sent_at
    median, worst = np.quantile(waits, [0.5, 0.99], method="higher")
    late = slice(len(waits) // 3, None)  # Batches are still filling in the first third.
    known = len(waits[late]) > 1 and np.isfinite(waits).all()
    return {
        "posts": len(posts),
        "undecided": int(np.isinf(waits).sum()),
        "unjudged": len(failed & posts.keys()),
        "median_s": finite(median),
        "p99_s": finite(worst),
        "lag_growth": finite(np.polyfit(sent_at[late] - sent_at[0], waits[late], 1)[0]) if known else None,
    }


def finite(number):
    return round(float(number), 3) if math.isfinite(number) else None


def is_held(kinds):
    steady = all(k["lag_growth"] is not None and k["lag_growth"] < MAX_GROWTH for k in kinds.values())
    return (
        steady and kinds["text"]["p99_s"] < TEXT_WITHIN_S and not any(k["unjudged"] for k in kinds.values())
    )


def measure(rate, traffic, run, port):
    figures = {"posts_per_second": rate, "seconds": SEND_S, "real_data": bool(DATA)}
    before, started = busy_seconds(port), time.time()
    with watching_gpu(figures):
        sent = traffic.send(rate, SEND_S)
        uris, deadline = set().union(*sent.values()), time.time() + DRAIN_S
        run.until(lambda: uris <= decided(STATE).keys() or time.time() > deadline)
    seconds = time.time() - started
    busy = {
        pool: finite(max(total - before[pool], 0) / seconds) for pool, total in busy_seconds(port).items()
    }
    done, failed, process = decided(STATE), unjudged(), psutil.Process(run.process.pid)
    kinds = {kind: latency(posts, done, failed) for kind, posts in sent.items() if posts}
    host_gib = sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]) / 2**30
    report(**figures, held=is_held(kinds), **kinds, pool_busy=busy, host_gib=finite(host_gib))


def main(rate):
    with Relay() as relay, Pds() as pds:
        port = free_port()
        settings = {"state": STATE, "profile": "gpu", "model": MODEL or "random", "audit": 1, "monitor": port}
        with Run("run", relay.url, **settings, plc_url=pds.url, allow_loopback=True) as run:
            try:
                traffic = Traffic(relay, pds)
                warm_up = {traffic.post(kind) for kind in SHARES}  # These load every model.
                run.until(lambda: relay.requests and warm_up <= decided(STATE).keys())
                measure(rate, traffic, run, port)
            finally:
                print(run.stderr)


if __name__ == "__main__":
    main(int(sys.argv[1]))
