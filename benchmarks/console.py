"""Time the console's pages with a week of Bluesky's reviews in the queue.

python -m benchmarks.console [DATABASE_URL]

The database must be empty. The ledger gets a copy of one case for each review, and no other.
"""

import gc
import random
import statistics
import sys
import tempfile
import time

import sqlalchemy as sa

from streams.storage.compression import compress, decompress
from streams.storage.database import upsert
from streams.storage.schema import cases, reviews
from tests.reviewing import doubt, post, serving
from tests.support import make_resources
from workers.cli import GC_THRESHOLD

REVIEWS = 540_000  # 2% of 27 million.
MODEL = "sample"  # The name of the post that is copied. Each copy's name is as long.
APPEALS = 200
ROUNDS = 15


def fill(site):
    site.enter(doubt(post(MODEL), "rude"))
    chance, now, kinds = random.Random(0), time.time(), list(site.resources.policy.labels)
    with site.resources.database.write() as connection:
        review = connection.execute(reviews.select()).one()._asdict()
        case = connection.execute(cases.select()).one()._asdict()
        uris = [review["uri"].replace(MODEL, f"{number:06}") for number in range(REVIEWS)]
        rows = [review | {"uri": uri, "kind": chance.choice(kinds), "rank": -chance.random()} for uri in uris]
        upsert(connection, reviews, rows)
        record = decompress(case["record"])
        copies = compress([record.replace(case["uri"].encode(), uri.encode()) for uri in uris])
        upsert(connection, cases, [case | {"uri": u, "record": c} for u, c in zip(uris, copies, strict=True)])
        if connection.dialect.name == "postgresql":  # As its autovacuum soon would.
            connection.execute(sa.text("ANALYZE"))
    for number in range(APPEALS):
        site.appeal(post(f"{number:06}"), "Please look again.", now - 200 * (APPEALS - number))


def main():
    gc.set_threshold(GC_THRESHOLD)  # As the command does.
    with tempfile.TemporaryDirectory() as state:
        resources = make_resources(state=state, database=next(iter(sys.argv[1:]), None))
        with serving(resources) as site:
            fill(site)
            reviewer = site.reviewer()
            steps = {
                "queue": lambda: reviewer.get("/"),
                "queue, one label": lambda: reviewer.get("/?kind=rude"),
                "queue, 10,000 posts down": lambda: reviewer.get("/?start=10000"),
                "next post": lambda: reviewer.get("/next?kind=rude"),
                "open, decide and show the next": lambda: reviewer.decide(reviewer.get("/next?kind=rude")),
            }
            for name, step in steps.items():
                walls, cpu = [], time.process_time()
                for _ in range(ROUNDS):
                    began = time.perf_counter()
                    step().raise_for_status()
                    walls.append(time.perf_counter() - began)
                cpu_ms = (time.process_time() - cpu) / ROUNDS * 1000
                print(
                    f"{name}: {statistics.median(walls) * 1000:.0f} ms, {cpu_ms:.0f} ms of this process's CPU"
                )


if __name__ == "__main__":
    main()
