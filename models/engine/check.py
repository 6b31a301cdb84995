"""Picks the fastest way to run a model that agrees, on this device, with reading each prompt whole."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import structlog
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from models.chat import Prompt
from models.engine.codec import Codec
from models.engine.optimizations import Shortcut
from models.engine.packed import FAMILIES, PackedRunner
from models.engine.plain import PaddedRunner
from models.engine.runner import STEPPING_DOWN, TOKEN_TYPES, TOLERANCE, Runner, error
from models.engine.scheduler import Request

TESTED_ON_CPU = {"frames", "int8"}
STEPS = 3
log = structlog.get_logger()


@torch.inference_mode()
def fastest_runner(model: Any, codec: Codec, shortcuts: Sequence[Shortcut] = ()) -> Runner:
    """This also warms the model up. Shortcuts rest on kernels and library internals that can differ."""
    thorough = model.device.type != "cpu" or not TESTED_ON_CPU.issuperset(shortcuts)
    requests = [codec.encode(prompt) for prompt in _probes(thorough)]
    whole = PaddedRunner(model, reuse=False)
    expected = torch.cat([whole.read([request]) for request in requests])

    def tried(build: Callable[[], Runner], path: str | None) -> Runner | None:
        try:
            runner = build()
            errors = [error(found, expected[rows]) for found, rows in _trials(runner, requests, thorough)]
            if all(found <= TOLERANCE[model.dtype] for found in errors):
                return runner
            reason = f"logits differ by {errors}"
        except Exception as failure:
            reason = repr(failure)
        if path:
            log.warning(STEPPING_DOWN, path=path, reason=reason)
        return None

    best = None
    if model.config.model_type in FAMILIES:
        best = tried(partial(PackedRunner, model, shortcuts), None if shortcuts else "Packed")
        if not best and shortcuts and (best := tried(partial(PackedRunner, model), "Packed")):
            for name in shortcuts:
                assert isinstance(best, PackedRunner)
                best = tried(partial(PackedRunner, model, [*best.shortcuts.names, name]), name) or best
    if isinstance(best, PackedRunner):
        best.shortcuts.checked = True
    return best or tried(partial(PaddedRunner, model, reuse=True), "Plain") or whole


def _probes(thorough: bool) -> list[Prompt]:
    """On a CPU, images and length would add seconds to every start, and the tests cover them."""
    if not thorough:
        return [
            Prompt("Be brief.", [question]) for question in ("Name a fruit.", "Is the sky green at noon?")
        ]
    # Longer than a kernel's block, and each answer rests on one particular place.
    instructions = "The password is walnut. " + "Answer each question with one word. " * 18
    signs = [_sign("STOP", "red", 448), _sign("GO", "green", 448), _sign("WAIT", "blue", 320)]
    posts: list[list[str | Image.Image]] = [
        ["What is the password?"],
        [*signs, "Which word is on the second sign?"],
        ["My dog is called Pepper. " + "We walk by the river every day. " * 18 + "What is my dog called?"],
        [signs[2], "What colour is this sign?"],
    ]
    return [Prompt(instructions, parts) for parts in posts]


def _sign(word: str, colour: str, width: int) -> Image.Image:
    sign = Image.new("RGB", (width, 256), colour)
    ImageDraw.Draw(sign).text((width / 2, 128), word, fill="white", font_size=96, anchor="mm")
    return sign


def _trials(
    runner: Runner, requests: Sequence[Request], thorough: bool
) -> Iterator[tuple[Tensor, list[int]]]:
    """Logits by each way that the runner has of reaching them, with the numbers of their requests."""
    everyone = list(range(len(requests)))
    yield runner.read(requests), everyone
    if isinstance(runner, PackedRunner):
        yield from _written(runner, requests, STEPS if thorough else 1)
    if thorough:
        # Compiled kernels take a size of one for a case of its own.
        yield runner.read(requests[-1:]), everyone[-1:]


def _written(
    runner: PackedRunner, requests: Sequence[Request], steps: int
) -> Iterator[tuple[Tensor, list[int]]]:
    """By way of the cache: each prompt's last tokens come as if the model had written them.

    The last request goes on for one more step, alone and in another row.
    """
    running, rest = [], []
    for request in requests:
        cut = -steps - (request is requests[-1])
        media = {name: t[:, :cut] if name in TOKEN_TYPES else t for name, t in request.media.items()}
        running.append(Request(request.prefix, request.tokens[:cut], media, steps + 2))
        rest.append(request.tokens[cut:])
    writer = runner.writer()
    writer.logits(running, running)
    for step in range(steps):
        for request, tokens in zip(running, rest, strict=True):
            request.output.append(tokens[step])
        logits = writer.logits([], running)
    yield logits[:-1], list(range(len(requests) - 1))
    running[-1].output.append(rest[-1][-1])
    yield writer.logits([], running[-1:]), [len(requests) - 1]
