"""Embeds the examples from which the classifier chooses the rule that a reason cites."""

import tomllib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.policy import load_policy
from models.text.embedder import embed
from models.text.encoder import MPNET


def rule_embeddings() -> dict[str, NDArray[np.float16]]:
    """A row for each example of each built-in rule. A rule that is not listed has its wording."""
    listed = tomllib.loads(Path(__file__).with_name("rule_examples.toml").read_text(encoding="utf-8"))
    examples = {rule.id: [rule.text] for rule in load_policy().rules.values()} | listed
    return {rule: embed(texts, MPNET).astype(np.float16) for rule, texts in examples.items()}
