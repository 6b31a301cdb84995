"""A `ChatModel` that runs in this process, with continuous batching for any number of calling threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import Any

import structlog
import torch
from torch import Tensor

from models.chat import Prompt
from models.device import DeviceFull, guarded
from models.engine.codec import Codec
from models.engine.runner import Runner
from models.engine.scheduler import Cost, Limits, Request, Scheduler
from models.engine.slots import SlotAllocator

Step = Callable[[Sequence[Request]], list[list[int]]]
"""Runs a batch on the device, and returns each request's new tokens."""
log = structlog.get_logger()


class Engine:
    """One thread runs the model. Each caller submits one step at a time, so their steps interleave.

    A verdict therefore waits for one step of a batch of captions and not for the whole batch. While a step
    runs, its caller preprocesses the next prompts.
    """

    def __init__(self, name: str, model: Any, codec: Codec, runner: Runner, limits: Limits) -> None:
        self.name = name
        self.sees_images = codec.sees_images
        self.model = model
        self.codec = codec
        self.runner = runner
        self.limits = limits
        self._context_length = model.config.get_text_config().max_position_embeddings
        self._allocator = SlotAllocator(limits.cache_tokens)
        self._device_thread = ThreadPoolExecutor(1, "engine")

    def choose(self, prompts: Sequence[Prompt], options: Sequence[str]) -> list[list[float] | None]:
        option_tokens = self.codec.option_tokens(options)
        chosen: dict[Request | None, list[float] | None] = {}

        def step(batch: Sequence[Request]) -> list[list[int]]:
            chosen.update(zip(batch, _probabilities(self.runner.prefill(batch), option_tokens), strict=True))
            return [[] for _ in batch]

        return [chosen.get(request) for request in self._run(prompts, 0, step)]

    def generate(self, prompts: Sequence[Prompt], max_tokens: int) -> list[str | None]:
        if max_tokens < 1:
            raise ValueError("max_tokens must be at least 1")
        requests = self._run(prompts, max_tokens, self.runner.generate_step)
        return [self.codec.decode(request.output) or None if request else None for request in requests]

    def _run(self, prompts: Sequence[Prompt], max_tokens: int, step: Step) -> list[Request | None]:
        """Return each prompt's finished request, or None if the model cannot take the prompt."""
        requests: list[Request | None] = [None] * len(prompts)

        def encode(indexes: Iterable[int]) -> Iterator[tuple[Request, Cost]]:
            for index in indexes:
                try:
                    request = self.codec.encode(prompts[index], max_tokens)
                    if (
                        length := len(request.prefix) + len(request.tokens) + max_tokens
                    ) > self._context_length:
                        raise ValueError(f"{length} tokens are more than the model's {self._context_length}")
                    cost = self.runner.cost(request)
                except ValueError as error:
                    log.warning("prompt refused", model=self.name, reason=str(error))
                else:
                    requests[index] = request
                    yield request, cost

        order = sorted(range(len(prompts)), key=lambda index: _batching_order(prompts[index]))
        for _, indexes in groupby(order, lambda index: prompts[index].instructions):
            self._run_to_completion(encode(indexes), step)
        return requests

    def _run_to_completion(self, encoded: Iterator[tuple[Request, Cost]], step: Step) -> None:
        scheduler = Scheduler(self.limits, self._allocator, self.model.generation_config.eos_token_id)

        def prefetch() -> None:
            while scheduler.wants_more and (request_and_cost := next(encoded, None)):
                scheduler.waiting.append(request_and_cost)

        try:
            prefetch()
            while batch := scheduler.next_batch():
                new_tokens = self._device_thread.submit(guarded, partial(step, batch))
                prefetch()
                try:
                    scheduler.record(batch, new_tokens.result())
                except DeviceFull:
                    log.warning("out of memory", model=self.name, requests=len(batch))
                    self._device_thread.submit(self.runner.clear_prefixes)
                    scheduler.record_out_of_memory(batch)
        finally:
            for request in list(scheduler.running):
                scheduler.remove(request)


def _batching_order(prompt: Prompt) -> tuple[str, int, int]:
    """A sort key that groups prompts by their instructions, and then by their approximate length."""
    texts = [part for part in prompt.parts if isinstance(part, str)]
    return prompt.instructions, len(prompt.parts) - len(texts), sum(map(len, texts))


def _probabilities(logits: Tensor, option_tokens: Sequence[list[int]]) -> list[list[float] | None]:
    """Normalise over the options. A row is None if another token is likelier than all options together."""
    logits = logits.float()
    options = torch.stack([logits[:, tokens].logsumexp(1) for tokens in option_tokens], 1)
    answered = options.logsumexp(1) >= logits.amax(1)
    probabilities = options.double().softmax(1).tolist()
    return [row if ok else None for row, ok in zip(probabilities, answered.tolist(), strict=True)]
