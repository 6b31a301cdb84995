"""Lessons for the captioner, and how a teacher writes them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from models.chat import ChatModel, Prompt
from models.media.captioner import Captioner
from models.training.finetuning.examples import SftExample

if TYPE_CHECKING:
    from PIL.Image import Image

PAIR_TOKENS = 300
_PAIRS = (
    "Write three questions that a moderator might ask about what is shown, and answer each in one sentence "
    "from what is visible. Use this form:\nQ: the question\nA: its answer"
)
_PAIR = re.compile(
    r"(?im)^[ *#\d.)-]*q(?:uestion)? ?\d*\**:[* ]*(\S.*)\n+[ *#-]*a(?:nswer)? ?\d*\**:[* ]*(\S.*)"
)


class Pair(msgspec.Struct, frozen=True):
    question: str
    answer: str


class Described(msgspec.Struct, frozen=True):
    """What is said of one picture or clip."""

    caption: str
    qa: tuple[Pair, ...] = ()


def lessons(
    captioner: Captioner, pictures: Sequence[Image], said: Described, asking: bool
) -> list[SftExample]:
    prompt = captioner.prompt(pictures)
    pairs = said.qa if asking else ()
    asked = (
        SftExample(Prompt(prompt.instructions, [*pictures, pair.question]), pair.answer) for pair in pairs
    )
    return [SftExample(prompt, said.caption), *asked]


def teach(
    teacher: ChatModel, captioner: Captioner, media: Sequence[Sequence[Image]]
) -> list[Described | None]:
    """None where the teacher would give no caption."""
    captions = captioner.caption(teacher, [captioner.prompt(pictures) for pictures in media])
    answers = teacher.generate(
        [Prompt(captioner.instructions, [*each, _PAIRS]) for each in media], PAIR_TOKENS
    )
    return [
        Described(caption, tuple(Pair(q.strip("* \r"), a.strip()) for q, a in _PAIR.findall(answer or "")))
        if caption
        else None
        for caption, answer in zip(captions, answers, strict=True)
    ]
