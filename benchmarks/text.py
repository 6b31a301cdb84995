"""The cpu profile beside Detoxify, on text.

python -m benchmarks.text quality|speed DATA/text
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from models.heads.risk import RiskFilter
from models.judges.base import Item
from models.judges.classifier import ClassifierJudge
from models.policy import load_policy
from models.text.encoder import TOXIC_BERT
from models.training.text import corpus
from tests.support import make_post

DETOXIFY = """
import json, sys, torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
repo, source, output = sys.argv[1:]
texts = [json.loads(line)["text"] for line in open(source)]
dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
model = AutoModelForSequenceClassification.from_pretrained(repo, dtype=dtype).eval()
tokenizer = AutoTokenizer.from_pretrained(repo)
ids = tokenizer(texts, truncation=True, max_length=512)["input_ids"]
order, scores = sorted(range(len(ids)), key=lambda row: len(ids[row])), [0.0] * len(ids)
with torch.inference_mode():
    for at in range(0, len(order), 32):
        rows = order[at : at + 32]
        logits = model(**tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt")).logits
        for row, score in zip(rows, logits.float().sigmoid().amax(1).tolist()):
            scores[row] = score
json.dump(scores, open(output, "w"))
"""


def write(rows, folder):
    source = folder / "posts.jsonl"
    source.write_text("".join(json.dumps({"id": r.id, "text": r.text, "lang": r.lang}) + "\n" for r in rows))
    return source


def detoxify(rows):
    """Its highest score for each row, from length-sorted batches in a process of its own."""
    with TemporaryDirectory() as name:
        output = Path(name, "scores.json")
        subprocess.run(
            [sys.executable, "-c", DETOXIFY, TOXIC_BERT.repo, write(rows, Path(name)), output], check=True
        )
        scores = np.array(json.loads(output.read_text()))
    return {"score": scores, "violation": scores >= 0.5, "flagged": scores >= 0.5}


def cascade(rows):
    """What the risk and actor pools decide, without the audited sample."""
    policy, found = load_policy(), []
    risk_filter, judge = RiskFilter(policy), ClassifierJudge(policy)
    for at in range(0, len(rows), 256):
        posts = [make_post(row.text, langs=(row.lang,)) for row in rows[at : at + 256]]
        assessments = risk_filter.assess(posts)
        rulings = iter(judge.judge([Item(p) for p, a in zip(posts, assessments, strict=True) if a.escalate]))
        for assessment in assessments:
            ruling = next(rulings) if assessment.escalate else None
            score, verdict = (ruling.score, ruling.verdict) if ruling else (assessment.risk, "approve")
            found.append((score, verdict == "violation", verdict != "approve", assessment.escalate))
    return dict(
        zip(
            ("score", "violation", "flagged", "escalated"),
            map(np.array, zip(*found, strict=True)),
            strict=True,
        )
    )


def figures(rows, result):
    """Each figure of one system on one set, with its 95% bootstrap interval."""
    truth = np.array([bool(row.labels) for row in rows])
    outcomes = [name for name in result if name != "score"]

    def measure(at):
        positive, score = truth[at], result["score"][at]
        if not truth.any():
            return {name: result[name][at].mean() for name in outcomes}
        return {
            "AUPRC": average_precision_score(positive, score),
            "AUROC": roc_auc_score(positive, score),
            "precision of violation": positive[result["violation"][at]].mean(),
            **{f"positives {name}": result[name][at][positive].mean() for name in outcomes},
            "negatives flagged": result["flagged"][at][~positive].mean(),
        }

    draws = [measure(at) for at in np.random.default_rng(0).integers(len(rows), size=(200, len(rows)))]
    for name, value in measure(np.arange(len(rows))).items():
        low, high = np.nanquantile([draw[name] for draw in draws], [0.025, 0.975])
        yield f"{name} {value:.3f} ({low:.3f} to {high:.3f})"


def sets(data):
    names = ("openai_moderation", "hatecheck", "bluesky_firehose", "bluesky_identity")
    found = {name: corpus.read(data / "dev" / f"{name}.jsonl.gz") for name in names}
    found["hatecheck, plain mentions"] = [row for row in found["hatecheck"] if ":ident_" in row.id]
    _, aside = corpus.split(data / "train")
    return found | {f"set aside, {lang}": [row for row in aside if row.lang == lang] for lang in ("pt", "de")}


def quality(data):
    for name, rows in sets(data).items():
        for system in (cascade, detoxify):
            print(f"{name}, {len(rows)} rows, {system.__name__}:", *figures(rows, system(rows)), sep="\n  ")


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
    arguments = parser.parse_args()
    quality(arguments.data) if arguments.what == "quality" else speed(arguments.data, arguments.posts)
