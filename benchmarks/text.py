"""The cpu profile beside Detoxify, on text.

python -m benchmarks.text quality|speed DATA/text
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from benchmarks.detoxify import detoxify, write
from benchmarks.quality import quality
from models.training.text import corpus


def skysieve(rows):
    with TemporaryDirectory() as name:
        folder = Path(name)
        command = ["run", write(rows, folder), "--state", folder / "state", "--output", folder / "out.jsonl"]
        environment = {**os.environ, "SKYSIEVE_PROFILE": "cpu"}
        subprocess.run(
            [sys.executable, "-m", "workers", *command],
            check=True,
            env=environment,
            stdout=subprocess.DEVNULL,
        )
        assert len((folder / "out.jsonl").read_bytes().splitlines()) == len(rows)


def speed(data, posts):
    """Whole processes, start-up included. One post goes first, so that no download is timed."""
    rows = corpus.read(data / "dev" / "bluesky_firehose.jsonl.gz")[:posts]
    rates = []
    for system in (skysieve, detoxify):
        system([msgspec.structs.replace(rows[0], lang="ja")])  # A language that reaches the actor.
        started, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        system(rows)
        wall, cpu = (
            time.perf_counter() - started,
            sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used,
        )
        rates.append(np.array([len(rows) / wall, len(rows) / cpu]))
        print("{}: {:.1f} posts/s, {:.1f} a CPU-second".format(system.__name__, *rates[-1]))
    print("ratio: {:.2f} by the clock, {:.2f} by CPU time".format(*rates[0] / rates[1]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["quality", "speed"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--posts", type=int, help="time only the first so many")
    parser.add_argument("--tuning", action="store_true", help="measure the half that thresholds are set on")
    arguments = parser.parse_args()
    if arguments.what == "quality":
        quality(arguments.data, arguments.tuning)
    else:
        speed(arguments.data, arguments.posts)
