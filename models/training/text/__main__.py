"""Rebuilds the shipped heads from a folder of human-labelled text and our generated sentences."""

import argparse
from pathlib import Path

from platformdirs import user_cache_path
from safetensors.numpy import save_file

from models.heads.head import WEIGHTS
from models.heads.rule_choice import RULE_EXAMPLES
from models.training.near_duplicates import SHIPPED_ROWS
from models.training.text.recipes import RECIPES, rows_of, train, training_keys
from models.training.text.rules import rule_embeddings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="the folder of training sets, one .jsonl.gz for each source")
parser.add_argument("--output", type=Path, default=WEIGHTS)
parser.add_argument("--cache", type=Path, default=user_cache_path("skysieve") / "states")
parser.add_argument("--without", metavar="LANG", help="leave a language out, to measure transfer to it")
arguments = parser.parse_args()

arguments.output.mkdir(parents=True, exist_ok=True)
for name, recipe in RECIPES.items():
    head = train(recipe, rows_of(recipe, arguments.data, arguments.without), arguments.cache)
    head.save(arguments.output / f"{name}.safetensors")
    print(name, head.name)
save_file({"keys": training_keys(arguments.data)}, arguments.output / SHIPPED_ROWS.name)
save_file(rule_embeddings(), arguments.output / RULE_EXAMPLES.name)
