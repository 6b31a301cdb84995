"""Lessons as tensors. Prompts go through the engine's own codec, and only answers have targets."""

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

MARK = "\0answer\0"


class Encoded(NamedTuple):
    request: Request
    answer: list[int]

    @property
    def tokens(self) -> list[int]:
        """All that is read. The answer's last token is only predicted."""
        return [*self.request.prefix, *self.request.tokens, *self.answer[:-1]]


class Collator:
    def __init__(self, model: Any, codec: Codec) -> None:
        self._model, self._codec = model, codec
        self.shares = tree.install(model)
        self._lead, self._end = _answer_frame(codec)

    def __call__(self, groups: Sequence[Sequence[SftExample]]) -> dict[str, Any]:
        """A group is the lessons of one post. Each lesson weighs the same, however long its answer."""
        encoded = [[self._encode(lesson) for lesson in group] for group in groups]
        lessons = [lesson for group in encoded for lesson in group]
        if self.shares and not any(lesson.request.media for lesson in lessons):
            inputs, trails = tree.pack([[lesson.tokens for lesson in group] for group in encoded])
            rows = [0] * len(lessons)
        else:
            inputs, trails = self._padded(lessons), [list(range(len(each.tokens))) for each in lessons]
            rows = list(range(len(lessons)))
        sizes = torch.tensor([len(lesson.answer) for lesson in lessons])
        places = [at for trail, size in zip(trails, sizes.tolist(), strict=True) for at in trail[-size:]]
        inputs["logits_to_keep"], columns = torch.tensor(places).unique(return_inverse=True)
        return {
            "inputs": inputs,
            "rows": torch.tensor(rows).repeat_interleave(sizes),
            "columns": columns,
            "targets": torch.tensor([token for lesson in lessons for token in lesson.answer]),
            "weights": (1 / sizes / len(lessons)).repeat_interleave(sizes),
        }

    def _encode(self, lesson: SftExample) -> Encoded:
        tokenizer = self._codec.tokenizer
        text = self._lead + lesson.answer.encode(errors="replace").decode()
        answer = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return Encoded(self._codec.encode(lesson.prompt), answer if lesson.choice else [*answer, self._end])

    def _padded(self, lessons: Sequence[Encoded]) -> dict[str, Any]:
        """A row a lesson. Padding follows all that is real, so no answer attends to it."""
        ids = pad_sequence([torch.tensor(each.tokens) for each in lessons], True, self._end)
        inputs = {"input_ids": ids, **pixels(self._model, [each.request for each in lessons])}
        for row, (request, _) in enumerate(lessons):
            for name in request.media.keys() & TOKEN_TYPES:
                start, end = accumulate((len(request.prefix), len(request.tokens)))
                types = inputs.setdefault(name, torch.zeros_like(ids))
                types[row, start:end] = torch.as_tensor(request.media[name])[0]
        return inputs


def answer_loss(model: Any, batch: dict[str, Any]) -> Tensor:
    logits = model(**batch["inputs"], use_cache=False).logits[batch["rows"], batch["columns"]]
    losses = torch.nn.functional.cross_entropy(logits.float(), batch["targets"], reduction="none")
    loss: Tensor = losses @ batch["weights"]
    return loss


def _answer_frame(codec: Codec) -> tuple[str, int]:
    """The space, if any, that the chat template puts before an answer, and the token that ends one."""

    def render(*turns: tuple[str, str], asking: bool) -> str:
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if codec.sees_images else text}
            for role, text in turns
        ]
        return str(
            codec.tokenizer.apply_chat_template(
                messages,
                chat_template=codec.processor.chat_template,
                add_generation_prompt=asking,
                enable_thinking=False,
                tokenize=False,
            )
        )

    before, after = render(("user", "?"), ("assistant", MARK), asking=False).split(MARK)
    lead = " " if before == render(("user", "?"), asking=True) + " " else ""
    ending = codec.tokenizer.encode(after.strip(), add_special_tokens=False)
    return lead, ending[0] if ending else codec.tokenizer.eos_token_id
