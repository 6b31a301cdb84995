"""What `skysieve train risk` gains on unseen rows, what it costs, and what it does to other posts.

    python -m benchmarks.learning DATA/text label|language|shuffled

`label` adds `sexism` to the policy and teaches it from EDOS. `language` teaches Portuguese, from rows of
ToLD-Br that the shipped heads never saw. `shuffled` is `language` with its labels dealt out at random.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from msgspec.structs import replace

from models.evaluation.statistics import ranking
from models.heads.head import load_heads
from models.heads.risk import RiskFilter
from models.judges.base import Item
from models.judges.classifier import ClassifierJudge
from models.policy import DEFAULT_POLICY, load_policy
from models.training.text import corpus, recipes
from tests.support import make_post

ROWS, UNSEEN, OTHERS = 2000, 600, 300
SEXISM = '\n[labels.sexism]\ndefinition = "Demeans or abuses women for being women."\n'


def rows_for(task, data):
    learned = {row.id for row in recipes.rows_of(recipes.RECIPES["filter"], data / "train")[0]}
    source = data / "train" / f"{'edos' if task == 'label' else 'told_br'}.jsonl.gz"
    rows = random.Random(0).sample(
        [row for row in corpus.read(source) if row.id not in learned], ROWS + UNSEEN
    )
    if task == "label":
        rows = [replace(row, labels=("sexism",) * bool(row.labels), known=("sexism",)) for row in rows]
    if task == "shuffled":
        dealt = random.Random(1).sample(rows, len(rows))
        rows = [replace(other, id=row.id, text=row.text) for row, other in zip(rows, dealt, strict=True)]
    return rows[:ROWS], rows[ROWS:]


def train(rows, folder):
    (folder / "rows.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))
    options = ["--state", "state", "--policy", "policy.toml", "--output", "heads", "--json"]
    options += ["--extra-flags", "1"]  # `compare` measures the rise in flags, on real posts.
    started = time.monotonic()
    command = [sys.executable, "-m", "workers", "train", "risk", "rows.jsonl", *options]
    report = json.loads(subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{time.monotonic() - started:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU")
    print(*report["trials"], f"Promoted: {report['promoted']}", sep="\n")
    return report["promoted"]


def measure(name, rows, policy, heads, labels=None):
    """Through the filter and the actor. `labels` narrows the policy to those that the rows speak of."""
    policy = replace(policy, labels={label: policy.labels[label] for label in labels or policy.labels})
    posts = [make_post(row.text, langs=(row.lang,) * bool(row.lang)) for row in rows]
    assessments = RiskFilter(policy, heads["filter"]).assess(posts)
    rulings = ClassifierJudge(policy, heads).judge([*map(Item, posts)])
    truth = np.array([bool(row.labels) for row in rows])
    passed = np.array([each.escalate for each in assessments])
    labelled = passed & [each.verdict == "violation" for each in rulings]
    flagged = passed & [each.verdict != "approve" for each in rulings]
    print(
        f"  {name}: passed {passed.mean():.1%}, flagged {flagged.mean():.1%}, labelled {labelled.mean():.1%}"
    )
    if truth.any():
        # An untaught label has no score but its likeness to the definition.
        actor = [each.score or max((label.score for label in each.labels), default=0) for each in rulings]
        for who, scores in (("filter", [each.risk for each in assessments]), ("actor", actor)):
            print("    {} AUROC {:.3f} ({:.3f} to {:.3f})".format(who, *_auroc(truth, scores)))
        right = f"{truth[labelled].sum()} of {labelled.sum()} labels are right"
        print(f"    the filter's recall {passed[truth].mean():.2f}; {right}, of {truth.sum()} due")


def _auroc(truth, scores):
    found = ranking(truth, np.array(scores, float))[1]
    return found.value, found.low or found.value, found.high or found.value


def compare(task, data, unseen, policy, heads):
    hatecheck = random.Random(0).sample(corpus.read(data / "dev" / "hatecheck.jsonl.gz"), OTHERS)
    real = corpus.read(data / "dev" / "bluesky_firehose.jsonl.gz")[:OTHERS]
    taught = {label for row in unseen for label in row.known}
    for name, each in (("Shipped", load_heads()), ("Taught", heads)):
        print(name)
        measure("unseen rows", unseen, policy, each, taught)
        measure("HateCheck, built-in labels", hatecheck, load_policy(), each)
        measure("real English posts", real, policy, each)
        if task == "language":
            measure("the same, with no language tag", [replace(row, lang="") for row in real], policy, each)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=["label", "language", "shuffled"])
    arguments = parser.parse_args()
    rows, unseen = rows_for(arguments.task, arguments.data)
    with TemporaryDirectory() as name:
        policy = Path(name, "policy.toml")
        policy.write_text(DEFAULT_POLICY.read_text() + SEXISM * (arguments.task == "label"))
        if train(rows, Path(name)):
            compare(
                arguments.task, arguments.data, unseen, load_policy(policy), load_heads(Path(name, "heads"))
            )


if __name__ == "__main__":
    main()
