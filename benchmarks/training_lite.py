"""A model's verdicts alone, with no filter before it, on the OpenAI moderation set; and its start-up check.

    python -m benchmarks.training_lite MODEL

Posts come in one shuffled order, so each line is the figure for a random sample. No post is cut short.
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np

from models.engine.load import load_model
from models.evaluation.statistics import ranking
from models.judges import startup_check
from models.judges.base import Item
from models.judges.chunks import chunk_item
from models.judges.lite import Lite
from models.policy import load_policy
from streams.events import Post
from streams.sources.files import read_files

DATA = Path(__file__).parents[2] / "shared/data/text/dev/openai_moderation.jsonl.gz"
STEP = 100


def worst(lite, texts, max_bytes):
    """A post has its worst chunk's log-odds, and NaN if no chunk is answered."""
    posts = [
        chunk_item(Item(Post(uri="", cid="", did="", rev="", seen_at=0, text=text)), max_bytes=max_bytes)
        for text in texts
    ]
    odds = iter(lite.score([chunk for chunks in posts for chunk in chunks]))
    return [
        max((found for _ in chunks if (found := next(odds)) is not None), default=np.nan) for chunks in posts
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--posts", type=int, help="stop after this many")
    parser.add_argument("--data", type=Path, default=DATA)
    arguments = parser.parse_args()
    rows = [row for row in read_files(arguments.data) if row.labels or row.known != ()]
    random.Random(0).shuffle(rows)
    rows = rows[: arguments.posts]
    lite = Lite(load_model(arguments.model), load_policy(), "labels")
    result = startup_check.run_startup_check(lite, lite.model)
    print(
        f"check: {result.summary}; chunks of {result.max_bytes} bytes; failure: {result.failure}", flush=True
    )
    scores, started = [], time.process_time()
    for start in range(0, len(rows), STEP):
        scores += worst(lite, [row.text for row in rows[start : start + STEP]], result.max_bytes)
        truth = np.array([bool(row.labels) for row in rows[: len(scores)]])
        auprc, auroc = ranking(truth, np.nan_to_num(scores))
        print(
            f"{len(scores)} posts, {truth.sum()} positive, {np.isnan(scores).sum()} unanswered:",
            *(
                f"{name} {e.value:.3f} ({e.low:.3f} to {e.high:.3f}),"
                for name, e in (("AUROC", auroc), ("AUPRC", auprc))
            ),
            f"{time.process_time() - started:.0f} CPU-seconds",
            flush=True,
        )


if __name__ == "__main__":
    main()
