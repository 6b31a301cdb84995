"""Runs any model in padded batches, with its own attention, cache and `generate()`."""

from collections.abc import Sequence
from copy import deepcopy
from functools import lru_cache
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache

from models.engine.runner import PREFIXES, TOKEN_TYPES, DecodeState, pixels
from models.engine.scheduler import Cost, Request


class PaddedRunner:
    """With `reuse`, verdicts on text start from a copy of the prefix's cache.

    Images and written answers read the prefix again: each family places images in its own way, and
    writing needs padding on the left, which would land between the prefix and a window or a recurrent state.
    """

    def __init__(self, model: Any, *, reuse: bool) -> None:
        self._model = model
        self._reuse = reuse
        self._prefix = lru_cache(maxsize=PREFIXES)(self._read_prefix)
        # transformers renamed this argument within the versions that we support.
        self._cache = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"

    def cost(self, request: Request) -> Cost:
        whole = len(request.prefix) + len(request.tokens)
        # Answers are written in the batch that they are read in, which a long prefix must not shrink to one.
        reads = len(request.tokens) if self._resumes(request) or request.max_tokens else whole
        return Cost(reads, whole + request.max_tokens)

    def read(self, requests: Sequence[Request]) -> Tensor:
        logits: dict[Request, Tensor] = {}
        if resumed := [request for request in requests if self._resumes(request)]:
            logits.update(zip(resumed, self._resume(resumed), strict=True))
        if whole := [request for request in requests if not self._resumes(request)]:
            inputs = self._inputs(whole, "right")
            last = inputs["attention_mask"].sum(1) - 1
            logits.update(zip(whole, self._logits(last, **inputs, use_cache=False), strict=True))
        return torch.stack([logits[request] for request in requests])

    def writer(self, cache_tokens: int = 0) -> DecodeState:
        return self._write

    def release(self) -> None:
        """No answer's cache outlives its batch."""

    @torch.inference_mode()
    def token_bytes(self) -> int:
        """What a token's keys and values take: measured, since layers can differ or share them."""
        keys = [getattr(layer, "keys", None) for layer in self._read_prefix((self._pad,)).layers]
        return sum(2 * key.nbytes for key in keys if key is not None)

    def _write(self, admitted: Sequence[Request], running: Sequence[Request]) -> list[list[int]]:
        inputs = self._inputs(admitted, "left")
        tokens = self._model.generate(**inputs, max_new_tokens=admitted[0].max_tokens)
        return list(tokens[:, inputs["input_ids"].shape[1] :].tolist())

    def _resumes(self, request: Request) -> bool:
        return self._reuse and bool(request.prefix) and not request.media and not request.max_tokens

    def _resume(self, requests: Sequence[Request]) -> Tensor:
        prefix, device = requests[0].prefix, self._model.device
        cache: Any = deepcopy(self._prefix(prefix))
        cache.reorder_cache(torch.zeros(len(requests), dtype=torch.long, device=device))
        # Padding follows the last token, which cannot see it, so it needs no mask.
        ids = self._padded([request.tokens for request in requests], "right", self._pad)
        positions = torch.arange(len(prefix), len(prefix) + ids.shape[1], device=device).expand_as(ids)
        last = torch.tensor([len(request.tokens) - 1 for request in requests], device=device)
        return self._logits(last, input_ids=ids, position_ids=positions, **{self._cache: cache})

    def _read_prefix(self, prefix: tuple[int, ...]) -> DynamicCache:
        cache = DynamicCache(config=self._model.config)
        ids = torch.tensor([prefix], device=self._model.device)
        self._model(input_ids=ids, use_cache=True, logits_to_keep=1, **{self._cache: cache})
        return cache

    def _logits(self, last: Tensor, **inputs: Any) -> Tensor:
        """`logits_to_keep` cannot name a different place in each row, so the head's input is narrowed."""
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
