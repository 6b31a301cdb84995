"""Which rewordings of a ruled post its ruling reaches, at several thresholds.

    python -m benchmarks.overrides

`same` should be reached. `topic` should not, and neither should an approved post with abuse appended.
"""

import tomllib
from collections import Counter
from pathlib import Path

import numpy as np

from models.heads.head import load_heads
from models.judges.override import NEARLY_SAME, adds_no_risk
from models.judges.precedents import Neighbour, Precedent
from models.text.embedder import embed
from streams.events import Post

CASES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
THRESHOLDS = (0.8, 0.85, NEARLY_SAME, 0.9, 0.95)


def post(text):
    return Post(uri="", cid="", did="", rev="", seen_at=0, text=text)


def main():
    head, counts = load_heads()["filter"], {}
    for side in ("labelled", "approved"):
        for case in CASES[side]:
            appended = [f"{case['ruled']} {abuse}" for abuse in CASES["abuse"] if side == "approved"]
            precedent, (ruled,) = Precedent.of(post(case["ruled"]), ()), embed([case["ruled"]])
            for kind, texts in {"same": case["same"], "topic": case["topic"], "appended": appended}.items():
                for text, cosine in zip(texts, embed(texts) @ ruled, strict=True):
                    match = Neighbour(cosine, precedent)
                    reached = (
                        adds_no_risk(post(text), match, head) if side == "approved" else cosine >= NEARLY_SAME
                    )
                    row = counts.setdefault(f"{side} {kind}", Counter())
                    row.update(
                        dict(enumerate(np.array([1, *(cosine >= t for t in THRESHOLDS), reached], int)))
                    )
    print(f"{'':18}", *(f"{name:>7}" for name in ("posts", *THRESHOLDS, "reached")))
    for name, row in counts.items():
        print(f"{name:18}", *(f"{count:7}" for count in row.values()))


if __name__ == "__main__":
    main()
