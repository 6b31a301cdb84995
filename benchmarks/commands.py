"""Every command, on a small input and on one ten times its size: seconds by the clock, start-up included.

    python -m benchmarks.commands DATA

`ledger` times those that need no model, on 10,000 and 100,000 kept posts. `models` times those that do, on
100 and 1,000 real posts.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from models.policy import DEFAULT_POLICY
from streams.ledger.writer import LedgerWriter
from streams.sources.files import read_files
from streams.times import DAY_S
from tests.labeling import LABELER, network_post
from tests.processes import write_lines
from tests.support import make_claim, make_resources


def seconds(state, *arguments):
    started = time.monotonic()
    command = [sys.executable, "-m", "workers", *map(str, arguments), "--state", state]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{arguments}: {done.stderr}")
    return time.monotonic() - started


def fill(state, count):
    """A third reach the actor, 2% go to review and 1% are labelled, as on the network."""
    writer, chance = (
        LedgerWriter(make_resources(state=state).database, 7 * DAY_S, 0),
        np.random.default_rng(0),
    )
    for start in range(0, count, 2000):
        vectors = chance.normal(size=(2000, 768))
        vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
        claims = []
        for number, vector in enumerate(vectors, start):
            post = network_post(number, embedding=vector.tobytes(), risk=0.1, models={"filter": "f"})
            if number % 100 < 3:
                claims.append(make_claim(post, "rude", verdict="review" if number % 100 else "violation"))
            else:
                claims.append(make_claim(post, source="filter" if number % 3 else "actor"))
        writer.acknowledge(writer.apply(claims))


def on_a_ledger(folder, scale, _):
    fill(state := folder / "state", 10_000 * scale)
    uri, policy = network_post(100).uri, folder / "policy.toml"
    policy.write_text(DEFAULT_POLICY.read_text() + '\n[labels.snake]\ndefinition = "Shows a snake."\n')
    for title, *rest in (
        ("status",),
        ("shed", "audits"),
        ("explain", uri),
        ("dlq list",),
        ("dlq retry", "--all"),
        ("heads show",),
        ("leakage",),
        ("policy check", policy),
        ("policy apply", policy),
        ("policy list",),
        ("policy show",),
        ("policy rollback",),
        ("precedents add", uri, "--label", "rude"),
        ("precedents list",),
        ("precedents remove", uri),
        ("trend list",),
        ("reviewers add", "reviewer"),
        ("labeler init", "--did", LABELER),
        ("labeler status",),
        ("labeler appeals",),
        ("labeler rule", uri, "safe"),
        ("labeler retract", "--label", "rude"),
        ("forget", uri),
    ):
        yield title, seconds(state, *title.split(), *rest)
    yield "forget DID, who wrote all", seconds(state, "forget", network_post(0).did)


def with_models(folder, scale, data):
    def sample(name, count):
        rows = random.Random(scale).sample(list(read_files(data / "text" / name)), count)
        lines = [
            {"text": row.text, "lang": row.langs, "labels": row.labels, "known": row.known} for row in rows
        ]
        return write_lines(folder / f"{count}-{Path(name).stem}", lines)

    state, posts = folder / "state", sample("dev/bluesky_firehose.jsonl.gz", 100 * scale)
    labelled = sample("train/told_br.jsonl.gz", 100 * scale)
    yield "run", seconds(state, "run", posts)
    yield "run again, unchanged", seconds(state, "run", posts)
    yield "replay", seconds(state, "replay")
    yield "trend teach", seconds(state, "trend", "teach", "odd", sample("dev/hatecheck.jsonl.gz", 10 * scale))
    for action in ("sweep", "promote", "retire"):
        yield f"trend {action}", seconds(state, "trend", action, "odd")
    yield "eval", seconds(state, "eval", labelled)
    yield "precedents add FILE", seconds(state, "precedents", "add", labelled)


def main(data, only):
    times = defaultdict(list)
    for name, part in (("ledger", on_a_ledger), ("models", with_models)):
        for scale in (1, 10) if name in only else ():
            with tempfile.TemporaryDirectory() as folder:
                for title, took in part(Path(folder), scale, data):
                    times[title].append(took)
    for title, (small, large) in times.items():
        print(f"| `{title}` | {small:.1f} | {large:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=["ledger", "models"], default=["ledger", "models"])
    main(**vars(parser.parse_args()))
