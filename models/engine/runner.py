"""The interface between the engine and its two runners, and the code that both runners use."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from models.engine.scheduler import Cost, Request

CACHED_PREFIXES = 8
"""How many sets of instructions keep their keys and values, such as those for verdicts and for captions."""
TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
"""The processor outputs that have an entry for each token. All others have one for each image."""
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
"""The largest `relative_error` that an optimization may cause."""
FALLING_BACK = "an optimization failed its check; taking a slower path"


class Runner(Protocol):
    """Runs batches of requests that have the same prefix. Only one thread may use the device."""

    @property
    def features(self) -> list[str]:
        """The runner's name, followed by the optimizations in force."""

    def cost(self, request: Request) -> Cost:
        """Raise `ValueError` if the request can never run."""

    def prefill(self, requests: Sequence[Request]) -> Tensor:
        """Return the logits of each answer's first token."""

    def generate_step(self, requests: Sequence[Request]) -> list[list[int]]:
        """Return one or more new tokens for each request."""

    def clear_prefixes(self) -> None:
        """Free the memory of the cached prefixes."""


def relative_error(logits: Tensor, expected: Tensor) -> float:
    """Return the standard deviation of the differences over that of the logits, for the worst row."""
    distance = (logits.float() - expected.float()).std(1)
    return float((distance / expected.float().std(1)).max())


def pixels(model: Any, requests: Sequence[Request]) -> dict[str, Tensor]:
    """Collate the requests' image inputs as a processor would, for one pass of the vision tower."""
    with_images = [request.media for request in requests if request.media]
    collated = {}
    for name in with_images[0].keys() - TOKEN_TYPES if with_images else ():
        tensors = [torch.as_tensor(media[name]).to(model.device) for media in with_images]
        shape = [max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
        batch = torch.cat([_pad_to(tensor, shape) for tensor in tensors])
        collated[name] = batch.to(model.dtype) if batch.is_floating_point() else batch
    return collated


def _pad_to(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    missing = [size - own for size, own in zip(shape, tensor.shape[1:], strict=True)]
    return pad(tensor, [side for gap in reversed(missing) for side in (0, gap)]) if any(missing) else tensor
