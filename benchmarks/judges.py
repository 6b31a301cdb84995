"""What precedents add to Lite's verdicts, on short posts of the OpenAI moderation set.

    python -m benchmarks.judges --model HuggingFaceTB/SmolLM2-1.7B-Instruct --judges rag

The precedents are the set's other short posts, which is the best case for them. SKYSIEVE_ENDPOINT applies.
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from sklearn.metrics import average_precision_score, roc_auc_score

from models.judges import startup_check
from models.judges.base import Item
from models.judges.examples import FewShotReader
from models.judges.generative import REVIEW, GenerativeJudge
from models.judges.lite import Lite
from models.judges.precedents import Precedent, Precedents
from models.text.embedder import embed
from streams.events import Post
from streams.sources.files import read_files
from workers.resources import Resources
from workers.settings import load_settings

DATA = Path(__file__).parents[2] / "shared/data/text/dev/openai_moderation.jsonl.gz"
LONGEST = 200


class Verdicts:
    """A reader that scores no chunk twice and skips the labels, which this comparison does not score."""

    def __init__(self, reader):
        self.labels, self._reader, self._known = reader.labels, reader, {}

    def score(self, chunks):
        keys = ["".join(chunk.parts()) for chunk in chunks]
        new = {key: chunk for key, chunk in zip(keys, chunks, strict=True) if key not in self._known}
        self._known.update(zip(new, self._reader.score(list(new.values())), strict=True))
        return [self._known[key] for key in keys]

    def classify(self, chunks):
        return [{"other": 0.0} for _ in chunks]


def load(count):
    """All short posts with their labels, and the places of a sample of them that is half positive."""
    rows = [row for row in read_files(DATA) if len(row.text) <= LONGEST]
    random.Random(0).shuffle(rows)
    posts = [Post(uri=row.uri, cid="", did="", rev="", seen_at=0, text=row.text) for row in rows]
    halves = [[at for at, row in enumerate(rows) if bool(row.labels) == side] for side in (True, False)]
    return posts, [row.labels for row in rows], [at for half in halves for at in half[: count // 2]]


def report(name, truth, scores, baseline):
    """Each figure, or its gain over the baseline on the same posts, with a 95% bootstrap interval."""
    draws = np.random.default_rng(0).integers(len(truth), size=(1000, len(truth)))
    draws = [draw for draw in draws if 0 < truth[draw].sum() < len(draw)]
    metrics = {
        "AUROC": roc_auc_score,
        "AUPRC": average_precision_score,
        "accuracy": lambda truth, scores: np.mean(truth == (scores >= REVIEW)),
    }
    for label, metric in metrics.items():
        own = np.array([metric(truth[draw], scores[draw]) for draw in draws])
        line = "{:12} {:8} {:.2f} ({:.2f} to {:.2f})".format(
            name, label, metric(truth, scores), *np.percentile(own, [2.5, 97.5])
        )
        if scores is not baseline:
            gains = own - [metric(truth[draw], baseline[draw]) for draw in draws]
            line += ", gain {:+.2f} ({:+.2f} to {:+.2f})".format(
                metric(truth, scores) - metric(truth, baseline), *np.percentile(gains, [2.5, 97.5])
            )
        print(line, flush=True)


def compare(model, policy, detail, count, kinds):
    lite = Lite(model, policy, detail)
    result = startup_check.run_startup_check(lite, model)
    print(
        f"start-up check {'failed' if result.failure else 'passed'}: {result.summary}; {result.scaler}",
        flush=True,
    )

    posts, labels, sample = load(count)
    vectors, precedents = embed([post.text for post in posts]).astype(np.float16), Precedents(strict=True)
    posts = [replace(post, embedding=row.tobytes()) for post, row in zip(posts, vectors, strict=True)]
    for post, own in zip(posts, labels, strict=True):
        precedents.put(Precedent.of(post, own))
    truth, items = np.array([bool(labels[at]) for at in sample]), [Item(posts[at]) for at in sample]
    print(f"{len(items)} posts, {truth.sum()} positive; {len(precedents)} precedents", flush=True)

    plain, baseline = Verdicts(lite), None
    for kind in ("lite", *kinds):
        reader = (
            plain
            if kind in ("lite", "rag")
            else Verdicts(FewShotReader(Lite(model, policy, "labels"), precedents, kind))
        )
        rag = (lite, precedents) if kind == "rag" else ()
        start = time.process_time()
        rulings = GenerativeJudge(kind, policy, reader, result, *rag).judge(items)
        print(
            f"{kind}: {(time.process_time() - start) / len(items):.1f} CPU-s a post, "
            f"{sum(ruling.stage == 'rag' for ruling in rulings)} looked at again, "
            f"{sum(ruling.score is None for ruling in rulings)} unanswered"
        )
        # An unanswered post counts as a mistake.
        scores = np.array(
            [1.0 - t if r.score is None else r.score for r, t in zip(rulings, truth, strict=True)]
        )
        baseline = scores if baseline is None else baseline
        report(kind, truth, scores, baseline)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--detail", default="labels")
    parser.add_argument("--posts", type=int, default=60)
    parser.add_argument(
        "--judges", nargs="*", default=["rag"], choices=["rag", "random", "prototypical", "contextual"]
    )
    arguments = parser.parse_args()
    resources = Resources(load_settings(detail=arguments.detail))
    model = resources.models.chat(arguments.model)
    compare(model, resources.policy, arguments.detail, arguments.posts, arguments.judges)


if __name__ == "__main__":
    main()
