"""A natural-language-inference model, which scores captions against references."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from models.hub import loading
from streams.errors import Misconfigured

BATCH = 16
MAX_TOKENS = 512


class Entailment:
    def __init__(self, name: str) -> None:
        with loading(name):
            self._tokenizer: Any = AutoTokenizer.from_pretrained(name)
            self._model: Any = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
        classes = {label.lower(): index for index, label in self._model.config.id2label.items()}
        if "entailment" not in classes:
            raise Misconfigured(f"entailment model {name}: it has no class named `entailment`")
        self._entailment = classes["entailment"]

    @torch.inference_mode()
    def __call__(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        """Whether entailment is the likeliest class of each (premise, claim)."""
        found: list[bool] = []
        for start in range(0, len(pairs), BATCH):
            premises, claims = map(list, zip(*pairs[start : start + BATCH], strict=True))
            tokens = self._tokenizer(
                premises,
                claims,
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                split_special_tokens=True,
                return_tensors="pt",
            )
            found += (self._model(**tokens).logits.argmax(-1) == self._entailment).tolist()
        return found
