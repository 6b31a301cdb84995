"""How many groups ordinary posts raise, and what looking for groups costs.

The sample of real posts has no authors and no threads, so they are dealt out in several ways. They arrive at
Bluesky's average rate.

    python -m benchmarks.behaviour DATA
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from models.heads.risk import RiskFilter
from models.policy import load_policy
from models.text.links import addresses_in
from streams.sources.files import read_files
from streams.storage.database import Database
from tests.support import make_post
from workers.pools.trend.behaviour import BehaviourDetector

RATE, BATCH = 45, 100


def groups_in(posts, policy):
    """The number of groups, and the CPU seconds for each post."""
    with tempfile.TemporaryDirectory() as folder:
        detector, groups = BehaviourDetector(Database(Path(folder, "ledger.sqlite"))), set()
        started = time.process_time()
        for start in range(0, len(posts), BATCH):
            claims = detector.claims(posts[start : start + BATCH], policy)
            groups |= {claim.ruling.justification.evidence[0].text for claim in claims}
            detector.delivered()
        return len(groups), (time.process_time() - started) / len(posts)


def real_posts(data, policy):
    posts = [
        make_post(row.text, uri=row.uri, did=row.uri, seen_at=n / RATE, links=tuple(addresses_in(row.text)))
        for n, row in enumerate(read_files(data / "text/dev/bluesky_firehose.jsonl.gz"))
    ]
    found = RiskFilter(policy).assess(posts)
    return [replace(post, risk=each.risk) for post, each in zip(posts, found, strict=True)]


def main(data):
    policy, dice = load_policy(), random.Random(0)
    posts = real_posts(data, policy)
    trials = {
        "each by its own author": posts,
        "with one author for all that start with the same three words": [
            replace(post, did=" ".join(post.text.split()[:3])) for post in posts
        ],
    }
    for size in (12, 25, 100):
        threads = len(posts) // size
        dealt = [replace(post, parent=f"thread {dice.randrange(threads)}") for post in posts]
        trials[f"as replies, in {threads} threads of about {size}"] = dealt
    for name, dealt in trials.items():
        groups, seconds = groups_in(dealt, policy)
        print(f"{len(posts):,} posts {name}: {groups} groups, {seconds * 1000:.2f} ms of CPU a post")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    main(**vars(parser.parse_args()))
