"""The general runner: padded batches through the model's own attention, cache and `generate()`."""

from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from models.engine.runner import CACHED_PREFIXES, TOKEN_TYPES, pixels
from models.engine.scheduler import Cost, Request


class PaddedRunner:
    """With `reuse_prefix`, verdicts on text start from a copy of the prefix's cache.

    Other requests compute the prefix again. Each family positions images in its own way, and generation needs
    left padding, which would come after the prefix and corrupt a sliding window or a recurrent state.
    """

    def __init__(self, model: Any, *, reuse_prefix: bool) -> None:
        self._model = model
        self.features = ["plain", "prefix"] if reuse_prefix else ["plain"]
        self._reuse_prefix = reuse_prefix
        self._prefix = lru_cache(maxsize=CACHED_PREFIXES)(self._prefill_prefix)
        # transformers renamed this argument within the versions that we support.
        self._cache_argument = (
            "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
        )

    def cost(self, request: Request) -> Cost:
        whole = len(request.prefix) + len(request.tokens)
        # `generate()` decodes the batch that it prefills, so counting a long prefix would make that tiny.
        batched = len(request.tokens) if self._resumes(request) or request.max_tokens else whole
        return Cost(batched, whole + request.max_tokens)

    def prefill(self, requests: Sequence[Request]) -> Tensor:
        logits: dict[Request, Tensor] = {}
        if resumed := [request for request in requests if self._resumes(request)]:
            logits.update(zip(resumed, self._resume(resumed), strict=True))
        if whole := [request for request in requests if not self._resumes(request)]:
            inputs = self._inputs(whole, "right")
            last = inputs["attention_mask"].sum(1) - 1
            logits.update(zip(whole, self._logits(last, **inputs, use_cache=False), strict=True))
        return torch.stack([logits[request] for request in requests])

    def generate_step(self, requests: Sequence[Request]) -> list[list[int]]:
        """Generate whole answers."""
        inputs = self._inputs(requests, "left")
        tokens = self._model.generate(**inputs, max_new_tokens=requests[0].max_tokens)
        return list(tokens[:, inputs["input_ids"].shape[1] :].tolist())

    def clear_prefixes(self) -> None:
        self._prefix.cache_clear()

    def token_bytes(self) -> int:
        """Measure the size of one token's keys and values, since layers can differ or share them."""
        keys = [getattr(layer, "keys", None) for layer in self._prefill_prefix((self._pad,)).layers]
        return sum(2 * key.nbytes for key in keys if key is not None)

    def _resumes(self, request: Request) -> bool:
        return self._reuse_prefix and bool(request.prefix) and not request.media and not request.max_tokens

    def _resume(self, requests: Sequence[Request]) -> Tensor:
        prefix, device = requests[0].prefix, self._model.device
        cache: Any = deepcopy(self._prefix(prefix))
        cache.reorder_cache(torch.zeros(len(requests), dtype=torch.long, device=device))
        # Causal attention never sees padding on the right, so it needs no mask.
        ids = self._padded([request.tokens for request in requests], "right", self._pad)
        positions = torch.arange(len(prefix), len(prefix) + ids.shape[1], device=device).expand_as(ids)
        last = torch.tensor([len(request.tokens) - 1 for request in requests], device=device)
        return self._logits(last, input_ids=ids, position_ids=positions, **{self._cache_argument: cache})

    def _prefill_prefix(self, prefix: tuple[int, ...]) -> DynamicCache:
        cache = DynamicCache(config=self._model.config)
        ids = torch.tensor([prefix], device=self._model.device)
        self._model(input_ids=ids, use_cache=True, logits_to_keep=1, **{self._cache_argument: cache})
        return cache

    def _logits(self, last: Tensor, **inputs: Any) -> Tensor:
        """`logits_to_keep` cannot select a different token in each row, so a hook on the head does."""
        rows = torch.arange(len(last), device=last.device)
        head = self._model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, hidden: hidden[0][rows, last, None]):
            logits: Tensor = self._model(**inputs).logits
        return logits[:, 0]

    def _inputs(self, requests: Sequence[Request], side: str) -> dict[str, Tensor]:
        ids = [[*request.prefix, *request.tokens] for request in requests]
        inputs = {
            "input_ids": self._padded(ids, side, self._pad),
            "attention_mask": self._padded([[1] * len(row) for row in ids], side, 0),
        }
        for name in TOKEN_TYPES:
            if any(name in request.media for request in requests):
                own: list[list[int]] = [r.media[name][0].tolist() if r.media else [] for r in requests]
                types = [[0] * (len(row) - len(tail)) + tail for row, tail in zip(ids, own, strict=True)]
                inputs[name] = self._padded(types, side, 0)
        return inputs | pixels(self._model, requests)

    def _padded(self, rows: Sequence[Sequence[int]], side: str, value: int) -> Tensor:
        tensors = [torch.tensor(row) for row in rows]
        return pad_sequence(tensors, True, value, side).to(self._model.device)

    @property
    def _pad(self) -> int:
        return int(self._model.generation_config.pad_token_id)
