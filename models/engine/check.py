"""The start-up check: selects the fastest runner whose logits match the stock model's on this device."""

import gc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import structlog
import torch
from PIL import Image
from torch import Tensor

from models.chat import Prompt, fit_picture
from models.device import guarded
from models.engine.codec import Codec
from models.engine.optimizations import Optimization
from models.engine.packed import FAMILIES, PackedRunner
from models.engine.padded import PaddedRunner
from models.engine.runner import FALLING_BACK, TOKEN_TYPES, TOLERANCE, Runner, relative_error
from models.engine.scheduler import Limits, Request
from models.engine.signs import draw_sign

R = TypeVar("R", bound=Runner)
log = structlog.get_logger()


def select_runner(model: Any, codec: Codec, limits: Limits, optimizations: Sequence[Optimization]) -> Runner:
    """The optimizations depend on kernels and library internals that vary. This also warms the model up."""
    # On a CPU, images and long texts would add seconds to every start, and the tests cover them.
    thorough = model.device.type != "cpu" or any(name != "int8" for name in optimizations)
    requests = [codec.encode(prompt) for prompt in _probes(thorough)]
    stock = PaddedRunner(model, reuse_prefix=False)
    expected = guarded(lambda: torch.cat([stock.prefill([request]).cpu() for request in requests]))

    def checked(build: Callable[[], R], path: str | None) -> R | None:
        """Return the runner if it passes. Otherwise log why not, under the name `path`."""
        try:
            runner = guarded(build)
            # The int8 weights are multiplied in bf16.
            tolerance = TOLERANCE[torch.bfloat16 if "int8" in runner.features else model.dtype]
            for logits, rows in guarded(lambda: list(_trials(runner, requests, thorough))):
                if not (error := relative_error(logits, expected[rows])) <= tolerance:
                    raise ValueError(f"logits differ by {error}")
        except Exception as failure:
            if path:
                log.warning(FALLING_BACK, path=path, reason=repr(failure))
            return None
        return runner

    def packed(names: Sequence[Optimization], path: str | None) -> PackedRunner | None:
        gc.collect()  # There is no room for the previous candidate's KV cache as well.
        return checked(partial(PackedRunner, model, limits, names), path)

    if model.config.model_type in FAMILIES:
        runner = packed(optimizations, None if optimizations else "Packed")
        if not runner and optimizations and packed([], "Packed"):
            kept: list[Optimization] = []
            for name in optimizations:
                kept += [name] if packed([*kept, name], name) else []
            runner = packed(kept, "Packed")
        if runner:
            runner.optimizations.checked = True
            return runner
    return checked(partial(PaddedRunner, model, reuse_prefix=True), "Plain") or stock


def _probes(thorough: bool) -> list[Prompt]:
    if not thorough:
        return [Prompt("Be brief.", [text]) for text in ("Name a fruit.", "Is the sky green at noon?")]
    # The texts are longer than a kernel's block, and each answer depends on one particular part.
    instructions = "The password is walnut. " + "Answer each question with one word. " * 18
    signs = (draw_sign(*sign, (1280, 720), font_size=256) for sign in (("STOP", "red"), ("GO", "green")))
    frames = [fit_picture(sign, frame=True) for sign in signs]
    photo = fit_picture(draw_sign("WAIT", "blue", (750, 1000), font_size=256))
    posts: list[list[str | Image.Image]] = [
        ["What is the password?"],
        [*frames, "Which word is on the second sign?"],
        ["My dog is called Pepper. " + "We walk by the river every day. " * 18 + "What is my dog called?"],
        [photo, "What colour is this sign?"],
    ]
    return [Prompt(instructions, parts) for parts in posts]


def _trials(runner: Runner, requests: Sequence[Request], thorough: bool) -> Iterator[tuple[Tensor, slice]]:
    """Yield the logits from each of the runner's code paths, with the requests that they belong to."""
    yield runner.prefill(requests).cpu(), slice(None)
    if thorough:  # torch.compile treats a batch of one as a special case.
        yield runner.prefill(requests[-1:]).cpu(), slice(-1, None)
    if isinstance(runner, PackedRunner):
        yield decode_endings(runner, requests, steps=3 if thorough else 1).cpu(), slice(None)
        if thorough:
            yield decode_endings(runner, requests[:1], steps=1).cpu(), slice(1)


def decode_endings(runner: PackedRunner, requests: Sequence[Request], steps: int) -> Tensor:
    """Pass each prompt's last tokens through decode steps, as if the model had generated them."""
    shortened, end = [], sum(len(request.tokens) for request in requests)
    for request in requests:
        media = {name: t[:, :-steps] if name in TOKEN_TYPES else t for name, t in request.media.items()}
        # Slots run backwards, because in service a batch is in no particular order in the cache.
        slots = range(end - len(request.tokens), end)
        shortened.append(Request(request.prefix, request.tokens[:-steps], media, steps, slots=slots))
        end = slots.start
    logits = runner.prefill(shortened)
    for step in range(-steps, 0):
        for short, request in zip(shortened, requests, strict=True):
            short.output.append(request.tokens[step])
        logits = runner.decode_step(shortened)
    return logits
