"""Detoxify, the baseline of the text benchmarks, at its fastest on this machine."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from models.text.encoder import TOXIC_BERT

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
        return json.loads(output.read_text())
