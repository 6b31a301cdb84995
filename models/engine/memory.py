"""Divides the device's memory among the KV cache, the prefixes, activations and the media models."""

from contextlib import suppress
from typing import Any

import torch

from models.device import GIB, NO_ROOM_REMEDY, media_bytes_outstanding
from models.engine.scheduler import Limits
from streams.errors import Misconfigured

MIN_TOKENS = 4096
"""Room for the largest prompt, a video at the pixel budget with its transcript, and for its answer."""
MAX_BATCHED_TOKENS = 12_288
MAX_SEQS = 256
ACTIVATIONS_PER_TOKEN = 24
"""In multiples of the hidden size: three tensors as wide as the MLP, and those of attention."""
DRIVER_BYTES = GIB // 2
"""Left free for CUDA graphs, compiled kernels and the libraries' workspaces."""
MAX_CACHE_SHARE = 0.2
"""Of the card, which leaves room on one of 80 GB for a second worker with an 8B model."""
CPU_CACHE_BYTES = 2 * GIB


def reserve_memory(name: str, model: Any, kv_bytes: int) -> Limits:
    """Choose the limits for a model that is on its device, given the size of one token's keys and values."""
    if model.device.type == "cpu":
        # A longer pass is no faster here, and keeps other callers waiting. The cache's pages cost nothing
        # until they are used.
        return Limits(512, cache_tokens=max(CPU_CACHE_BYTES // kv_bytes, 2 * MIN_TOKENS), max_num_seqs=32)
    activation_bytes = (
        ACTIVATIONS_PER_TOKEN * model.config.get_text_config().hidden_size * model.dtype.itemsize
    )
    for _ in range(2):  # A worker that starts at the same moment may take its share between the two steps.
        free, total = torch.cuda.mem_get_info(model.device)
        free += torch.cuda.memory_reserved(model.device) - torch.cuda.memory_allocated(model.device)
        limits, blocks = divide_memory(name, free, total, kv_bytes, activation_bytes)
        with suppress(torch.OutOfMemoryError):
            # torch keeps freed blocks for this process, so another worker does not count them as free.
            _held = [torch.empty(size, dtype=torch.uint8, device=model.device) for size in blocks]
            return limits
    raise Misconfigured(f"model {name}: another process is taking the GPU's memory. {NO_ROOM_REMEDY}")


def divide_memory(
    name: str, free: int, total: int, kv_bytes: int, activation_bytes: int
) -> tuple[Limits, list[int]]:
    """Return the limits, and the bytes that the cache and everything else need. All sizes are in bytes."""
    media = media_bytes_outstanding()
    spare = free - media - DRIVER_BYTES
    # For each token of a pass, there is room for its activations, one token of prefix and one of cache.
    per_token = activation_bytes + 2 * kv_bytes
    batched_tokens = min(MAX_BATCHED_TOKENS, spare // per_token)
    if batched_tokens < MIN_TOKENS:
        needed = MIN_TOKENS * per_token + media + DRIVER_BYTES
        raise Misconfigured(
            f"model {name}: beside its weights it needs {needed / GIB:.1f} GiB of GPU memory, including room"
            f" for Whisper and SigLIP, but {free / GIB:.1f} of {total / GIB:.1f} GiB are free."
            f" {NO_ROOM_REMEDY}"
        )
    working = batched_tokens * (activation_bytes + kv_bytes)
    cache_bytes = min(spare - working, int(total * MAX_CACHE_SHARE), MAX_SEQS * MIN_TOKENS * kv_bytes)
    cache_tokens = max(batched_tokens, cache_bytes // kv_bytes)
    return Limits(batched_tokens, cache_tokens, MAX_SEQS), [cache_tokens * kv_bytes, working + media]
