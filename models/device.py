"""The device that models run on, and the one guard around all work on it."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from threading import Lock
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import structlog
import torch

from streams.errors import DeviceLost, Misconfigured, Unavailable

T = TypeVar("T")
R = TypeVar("R")

GIB = 1 << 30
MEDIA_BYTES = 5 * GIB // 2
"""GPU memory set aside for the weights and activations of Whisper and SigLIP, which may load last."""
NO_ROOM_REMEDY = (
    "Run the caption and actor pools in one process, which loads the model once; or choose a smaller model;"
    " or let the workers share a model server (the setting endpoint)."
)
# CUDA and its libraries report their own failed allocations as ordinary errors.
OUT_OF_MEMORY_MESSAGES = ("out of memory", "_STATUS_ALLOC_FAILED", "_ALLOCATION_FAILED")

graph_capture_lock = Lock()
"""Held while a CUDA graph is captured, because returning memory to the driver would invalidate it."""
_media_models: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
log = structlog.get_logger()


class DeviceFull(Unavailable):
    """The device ran out of memory. What the failed work had allocated is free again."""


def hardware() -> tuple[torch.device, torch.dtype]:
    """Return the best device, with bf16 if it has instructions for that and otherwise fp32."""
    if torch.cuda.is_available():
        device, bf16 = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        device, bf16 = "cpu", torch.cpu._is_avx512_bf16_supported()
    return torch.device(device), torch.bfloat16 if bf16 else torch.float32


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def require_gpu() -> None:
    """Raise `Misconfigured`, with torch's own reason, unless a kernel runs on a GPU."""
    try:
        torch.ones(1, device="cuda").item()
    except (AssertionError, RuntimeError) as error:  # A build without CUDA raises the former.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise Misconfigured(
            f"the gpu profile needs a usable GPU: {reason}. Without one, use the cpu or endpoint profile."
        ) from error


def place(name: str, model: T) -> T:
    """Move a model to the best device. Raise `Misconfigured` if its weights do not fit there."""
    module: Any = model
    try:
        module.to(hardware()[0])
    except torch.OutOfMemoryError as error:
        size = module.get_memory_footprint() / GIB
        raise Misconfigured(
            f"model {name}: its {size:.1f} GiB of weights do not fit in the GPU's free memory."
            f" {NO_ROOM_REMEDY}"
        ) from error
    return model


def place_media_model(name: str, model: T) -> T:
    """Like `place`, for a model that takes its memory from `MEDIA_BYTES`."""
    module: Any = place(name, model)
    _media_models[module] = module.get_memory_footprint()
    log.info("model loaded", model=name, device=device_name(module.device), dtype=str(module.dtype))
    return model


def media_bytes_outstanding() -> int:
    """Return the part of `MEDIA_BYTES` that loaded weights do not occupy yet."""
    return max(0, MEDIA_BYTES - sum(_media_models.values()))


def guarded(work: Callable[[], R]) -> R:
    """Run inference. Raise `DeviceLost` if the CUDA context is dead, and `DeviceFull` if memory runs out.

    CUDA reports an error only when a result is read, so `work` must copy its result to the host.
    """
    try:
        with torch.inference_mode():
            return work()
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            if not _device_responds():
                raise DeviceLost(f"the GPU no longer responds: {error}") from error
            raise
    # This is outside the handler, whose traceback keeps the failed work's tensors alive.
    gc.collect()
    with graph_capture_lock:
        torch.cuda.empty_cache()
    raise DeviceFull("the GPU is out of memory")


def in_batches(work: Callable[[Sequence[T]], Iterable[R]], items: Iterable[T], size: int) -> Iterator[R]:
    """Yield a result for each item from `guarded` batches, halving any batch that runs out of memory.

    If one item does not fit, `DeviceFull` makes the worker wait and try again. It is meant for items of a
    fixed size, which cannot be at fault themselves.
    """
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        try:
            results = guarded(partial(work, batch))
        except DeviceFull:
            if len(batch) == 1:
                raise
            log.warning("out of memory", requests=len(batch))
            results = in_batches(work, batch, len(batch) // 2)
        yield from results


def _is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(m in str(error) for m in OUT_OF_MEMORY_MESSAGES)


def _device_responds() -> bool:
    """Once a CUDA context has failed, every call on it fails until the process ends."""
    try:
        torch.ones(1, device=hardware()[0]).item()
    except RuntimeError as error:
        return _is_out_of_memory(error)
    return True
