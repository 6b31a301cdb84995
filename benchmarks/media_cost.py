"""How many cores all of Bluesky needs on the cpu profile, and how `skysieve run` scales from 1 core to 2.

    python -m benchmarks.media_cost cost DATA [--against CHECKOUT]
    python -m benchmarks.media_cost scaling DATA

Each figure is a run on `benchmarks.media_traffic` less a run on its warm-up alone, so start-up is left out.
`cost` counts CPU time, with the child processes'. `scaling` goes by the clock, so it needs an idle machine.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from platformdirs import user_cache_path

from benchmarks.media_traffic import SECONDS, write_traffic
from tests.support import ROOT


def run(checkout, cores, *files):
    """Return the seconds of CPU time and of the clock that one run takes."""

    def now():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([usage.ru_utime + usage.ru_stime, time.monotonic()])

    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    variables = {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": str(cores), "SKYSIEVE_PROFILE": "cpu"}
    with TemporaryDirectory() as state:
        command = ["taskset", "-c", allowed, sys.executable, "-m", "workers", "run", *files, "--state", state]
        started = now()
        subprocess.run(command, cwd=checkout, env=os.environ | variables, stdout=sys.stderr, check=True)
        return now() - started


def measure(checkout, cores, folder):
    warm_up = folder / "warm-up.jsonl"
    return run(checkout, cores, warm_up, folder / "traffic.jsonl") - run(checkout, cores, warm_up)


def cost(folder, checkouts):
    needed = []
    for checkout in checkouts:
        needed.append(measure(checkout, 1, folder)[0] / SECONDS)
        print(f"{checkout}: {needed[-1]:.1f} cores; two can take {2 / needed[-1]:.0%}", flush=True)
    if len(needed) == 2:
        print(f"{needed[1] / needed[0]:.1f} times cheaper")


def scaling(folder):
    clock_s = []
    for cores in (1, 2):
        cpu_s, seconds = measure(ROOT, cores, folder)
        clock_s.append(seconds)
        print(f"cores: {cores}, {seconds:.1f} s by the clock, {cpu_s:.1f} CPU-s", flush=True)
    print(f"{clock_s[0] / clock_s[1]:.2f} times as fast")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["cost", "scaling"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--against", type=Path, help="A checkout of another commit, to measure as well.")
    arguments = parser.parse_args()
    folder = user_cache_path("skysieve") / "media-traffic"
    checkouts = [ROOT, *([arguments.against.resolve()] if arguments.against else [])]
    if not (folder / "traffic.jsonl").exists():
        write_traffic(arguments.data, folder)
    for checkout in checkouts:  # A first run may download and convert models, or read them from a cold disk.
        run(checkout, 1, folder / "warm-up.jsonl")
    if arguments.benchmark == "cost":
        cost(folder, checkouts)
    else:
        scaling(folder)


if __name__ == "__main__":
    main()
