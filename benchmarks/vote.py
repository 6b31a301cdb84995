"""How often close precedents settle what the classifier is unsure of, and how often rightly.

    python -m benchmarks.vote

The precedents are the sample's other rows. Many differ by a word, some with opposite labels.
"""

import random
from collections import Counter
from pathlib import Path

import numpy as np

from models.heads.head import load_heads
from models.judges.base import Item
from models.judges.classifier import ClassifierJudge
from models.judges.precedents import Precedent, Precedents
from models.judges.vote import PrecedentVote
from models.policy import load_policy
from models.text.embedder import embed
from streams.events import Post
from streams.sources.files import read_files

DATA = Path(__file__).parents[2] / "shared/data/text/dev/hatecheck.jsonl.gz"


def main():
    rows = random.Random(0).sample(list(read_files(DATA)), 800)
    vectors = embed([row.text for row in rows]).astype(np.float16)
    posts = [
        Post(uri=row.uri, cid="", did="", rev="", seen_at=0, text=row.text, embedding=vector.tobytes())
        for row, vector in zip(rows, vectors, strict=True)
    ]
    policy, precedents = load_policy(), Precedents(strict=True)
    for post, row in zip(posts, rows, strict=True):
        precedents.put(Precedent.of(post, row.labels))
    vote = PrecedentVote(ClassifierJudge(policy), precedents, policy, load_heads()["filter"])
    rulings = vote.judge(list(map(Item, posts)))
    counts = Counter((r.stage, r.verdict, bool(row.labels)) for r, row in zip(rulings, rows, strict=True))
    print("stage  verdict    abusive  harmless")
    for stage, verdict in sorted({key[:2] for key in counts}):
        print(f"{stage:5}  {verdict:9}  {counts[stage, verdict, True]:7}  {counts[stage, verdict, False]:8}")


if __name__ == "__main__":
    main()
