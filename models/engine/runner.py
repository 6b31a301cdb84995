"""What the engine asks of a way to run a model, and what both ways share."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from models.engine.scheduler import Cost, Request

PREFIXES = 8
"""How many sets of instructions stay computed: those of verdicts, second looks and captions."""
TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
"""What processors return for each token, beside what they return for each image."""
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
"""The largest `error` that a shortcut may make."""
STEPPING_DOWN = "shortcut failed its check; taking a slower path"


class DecodeState(Protocol):
    """Writes the answers of one call. It keeps their keys and values between steps."""

    def __call__(self, admitted: Sequence[Request], running: Sequence[Request]) -> list[list[int]]:
        """Give new tokens for each admitted request or, if there is none, for each running one."""
        ...


class Runner(Protocol):
    """Requests that are run together have one prefix. Only one thread may call."""

    def cost(self, request: Request) -> Cost: ...

    def read(self, requests: Sequence[Request]) -> Tensor:
        """Give the logits of each answer's first token."""
        ...

    def writer(self, cache_tokens: int = 0) -> DecodeState:
        """The cache may be kept for a later call, as far as `cache_tokens` allows."""
        ...

    def release(self) -> None:
        """Let go of what was kept for later calls."""
        ...


def error(logits: Tensor, expected: Tensor) -> float:
    """The worst row's distance from what was expected, as a share of that row's spread."""
    distance = (logits.float() - expected.float()).std(1)
    return float((distance / expected.float().std(1)).max())


def pixels(model: Any, requests: Sequence[Request]) -> dict[str, Tensor]:
    """Join the requests' images as a processor would have, for one pass of the vision tower."""
    shown = [request.media for request in requests if request.media]
    joined = {}
    for name in shown[0].keys() - TOKEN_TYPES if shown else ():
        tensors = [torch.as_tensor(media[name]).to(model.device) for media in shown]
        shape = [max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
        whole = torch.cat([_grown(tensor, shape) for tensor in tensors])
        joined[name] = whole.to(model.dtype) if whole.is_floating_point() else whole
    return joined


def _grown(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    missing = [size - own for size, own in zip(shape, tensor.shape[1:], strict=True)]
    return pad(tensor, [side for gap in reversed(missing) for side in (0, gap)]) if any(missing) else tensor
