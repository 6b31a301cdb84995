"""A `ChatModel` on a runner: batching, turns between callers, and what to do when the device fails."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from typing import Any

import structlog
import torch
from torch import Tensor

from models.chat import Prompt
from models.engine.codec import Codec
from models.engine.runner import DecodeState, Runner
from models.engine.scheduler import Limits, Request, Scheduler

log = structlog.get_logger()


class Engine:
    """One thread runs the model, a step at a time and callers in turn.

    So a verdict waits for one step of a batch of captions, not for all of it, and each caller prepares
    its next images while the device works.
    """

    def __init__(self, name: str, model: Any, codec: Codec, runner: Runner, limits: Limits) -> None:
        self.name = name
        self.sees_images = codec.sees_images
        self.model = model
        self.codec = codec
        self.runner = runner
        self.limits = limits
        self._context = model.config.get_text_config().max_position_embeddings
        self._stop = frozenset(model.generation_config.eos_token_id)
        self._device = ThreadPoolExecutor(1, "engine")

    def choose(self, prompts: Sequence[Prompt], options: Sequence[str]) -> list[list[float] | None]:
        spellings = self.codec.spellings(options)
        shares: dict[Request, list[float] | None] = {}

        def read(admitted: Sequence[Request], running: Sequence[Request]) -> list[list[int]]:
            shares.update(zip(admitted, _shares(self.runner.read(admitted), spellings), strict=True))
            return [[] for _ in admitted]

        return [shares[request] if request else None for request in self._answer(prompts, 0, lambda: read)]

    def generate(self, prompts: Sequence[Prompt], max_tokens: int) -> list[str | None]:
        if max_tokens < 1:
            raise ValueError("max_tokens must be at least 1")
        requests = self._answer(prompts, max_tokens, lambda: self.runner.writer(self.limits.cache_tokens))
        return [self.codec.decode(request.output) or None if request else None for request in requests]

    def _answer(
        self, prompts: Sequence[Prompt], max_tokens: int, writer: Callable[[], DecodeState]
    ) -> list[Request | None]:
        done: dict[int, Request | None] = {}
        failed_alone: set[int] = set()
        order = sorted(range(len(prompts)), key=lambda index: _likeness(prompts[index]))
        for _, group in groupby(order, lambda index: prompts[index].instructions):
            left, limits = list(group), self.limits
            while left := [index for index in left if index not in done]:
                scheduler = Scheduler(limits, self._stop)
                places: dict[Request, int] = {}
                requests = self._encode(prompts, left, max_tokens, places, done)
                for request in self._steps(scheduler, requests, writer()):
                    done[places[request]] = request
                if rows := len(scheduler.running):
                    log.warning("out of memory", model=self.name, requests=rows)
                    if rows > 1:
                        limits = replace(limits, rows=rows // 2)
                    elif (alone := places[scheduler.running[0]]) in failed_alone:
                        done[alone] = None
                    else:
                        failed_alone.add(alone)  # It may fit now that the runner keeps nothing.
        return [done[index] for index in range(len(prompts))]

    def _encode(
        self,
        prompts: Sequence[Prompt],
        indexes: Sequence[int],
        max_tokens: int,
        places: dict[Request, int],
        done: dict[int, Request | None],
    ) -> Iterator[Request]:
        for index in indexes:
            try:
                request = self.codec.encode(prompts[index], max_tokens)
                if (length := len(request.prefix) + len(request.tokens) + max_tokens) > self._context:
                    raise ValueError(f"{length} tokens are more than the model's {self._context}")
            except ValueError as error:
                log.warning("prompt refused", model=self.name, reason=str(error))
                done[index] = None
            else:
                places[request] = index
                yield request

    def _steps(
        self, scheduler: Scheduler, requests: Iterator[Request], write: DecodeState
    ) -> Iterator[Request]:
        """Yield each request when it is finished. Stop short, leaving some running, if memory runs out."""

        def prepare() -> None:
            while scheduler.wants_more and (request := next(requests, None)):
                scheduler.add(request, self.runner.cost(request))

        prepare()
        while not scheduler.idle:
            admitted = scheduler.admit()
            step = self._device.submit(self._step, write, admitted, scheduler.running)
            prepare()
            if (tokens := step.result()) is None:
                return
            for request in admitted:
                request.media = {}
            yield from scheduler.record(admitted or scheduler.running, tokens)

    def _step(
        self, write: DecodeState, admitted: Sequence[Request], running: Sequence[Request]
    ) -> list[list[int]] | None:
        try:
            with torch.inference_mode():
                return write(admitted, running)
        except torch.OutOfMemoryError:
            self.runner.release()
            return None  # Raised any further, its traceback would keep the step's tensors alive.
        except RuntimeError as error:
            if not responds(self.model.device):
                raise SystemExit(f"{self.model.device} no longer responds: {error}") from error
            raise


def responds(device: torch.device) -> bool:
    """Once a CUDA context has failed, every call on it fails, until the process ends."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        return False
    return True


def _likeness(prompt: Prompt) -> tuple[str, int, int]:
    """A sort key that brings together the prompts of one prefix, then those of about one length."""
    texts = [part for part in prompt.parts if isinstance(part, str)]
    return prompt.instructions, len(prompt.parts) - len(texts), sum(map(len, texts))


def _shares(logits: Tensor, spellings: Sequence[list[int]]) -> list[list[float] | None]:
    """Each option's share, or None where some other token is likelier than all the options together."""
    logits = logits.float()
    options = torch.stack([logits[:, tokens].logsumexp(1) for tokens in spellings], 1)
    answered = options.logsumexp(1) >= logits.amax(1)
    shares = options.double().softmax(1).tolist()
    return [row if ok else None for row, ok in zip(shares, answered.tolist(), strict=True)]
