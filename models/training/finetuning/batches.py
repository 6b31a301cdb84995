"""Turns examples into tensors. Prompts go through the engine's own codec, and only answers have targets."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from models.engine.codec import Codec
from models.engine.runner import TOKEN_TYPES, pixels
from models.engine.scheduler import Request
from models.training.finetuning import tree
from models.training.finetuning.examples import SftExample

PLACEHOLDER = "\0answer\0"


class Encoded(NamedTuple):
    request: Request
    answer: list[int]

    @property
    def tokens(self) -> list[int]:
        """The model's input. The answer's last token is only predicted."""
        return [*self.request.prefix, *self.request.tokens, *self.answer[:-1]]


class Collator:
    def __init__(self, model: Any, codec: Codec) -> None:
        self._model, self._codec = model, codec
        self.packs = tree.install(model)
        self._answer_prefix, self._end_token = _answer_delimiters(codec)

    def __call__(self, groups: Sequence[Sequence[SftExample]]) -> dict[str, Any]:
        """A group is the examples of one post. Each example weighs the same, however long its answer."""
        encoded = [[self._encode(example) for example in group] for group in groups]
        examples = [example for group in encoded for example in group]
        if self.packs and not any(example.request.media for example in examples):
            inputs, positions = tree.pack([[example.tokens for example in group] for group in encoded])
            rows = [0] * len(examples)
        else:
            inputs, positions = self._padded(examples), [list(range(len(each.tokens))) for each in examples]
            rows = list(range(len(examples)))
        sizes = torch.tensor([len(example.answer) for example in examples])
        answer_positions = [
            at for own, size in zip(positions, sizes.tolist(), strict=True) for at in own[-size:]
        ]
        inputs["logits_to_keep"], columns = torch.tensor(answer_positions).unique(return_inverse=True)
        return {
            "inputs": inputs,
            "rows": torch.tensor(rows).repeat_interleave(sizes),
            "columns": columns,
            "targets": torch.tensor([token for example in examples for token in example.answer]),
            "weights": (1 / sizes / len(examples)).repeat_interleave(sizes),
        }

    def _encode(self, example: SftExample) -> Encoded:
        tokenizer = self._codec.tokenizer
        text = self._answer_prefix + example.answer.encode(errors="replace").decode()
        answer = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return Encoded(
            self._codec.encode(example.prompt), answer if example.choice else [*answer, self._end_token]
        )

    def _padded(self, examples: Sequence[Encoded]) -> dict[str, Any]:
        """One row for each example. Padding is on the right, so no answer attends to it."""
        ids = pad_sequence([torch.tensor(each.tokens) for each in examples], True, self._end_token)
        inputs = {"input_ids": ids, **pixels(self._model, [each.request for each in examples])}
        for row, (request, _) in enumerate(examples):
            for name in request.media.keys() & TOKEN_TYPES:
                start, end = accumulate((len(request.prefix), len(request.tokens)))
                types = inputs.setdefault(name, torch.zeros_like(ids))
                types[row, start:end] = torch.as_tensor(request.media[name])[0]
        return inputs


def answer_loss(model: Any, batch: dict[str, Any]) -> Tensor:
    logits = model(**batch["inputs"], use_cache=False).logits[batch["rows"], batch["columns"]]
    losses = torch.nn.functional.cross_entropy(logits.float(), batch["targets"], reduction="none")
    loss: Tensor = (losses * batch["weights"]).sum()  # Under autocast, `@` would round the loss to bf16.
    return loss


def _answer_delimiters(codec: Codec) -> tuple[str, int]:
    """The space, if any, that the chat template puts before an answer, and the token that ends one."""
    before, after = codec.render({"user": ["?"], "assistant": [PLACEHOLDER]}).split(PLACEHOLDER)
    prefix = " " if before == codec.render({"user": ["?"]}) + " " else ""
    ending = codec.tokenizer.encode(after.strip(), add_special_tokens=False)
    return prefix, ending[0] if ending else codec.tokenizer.eos_token_id
