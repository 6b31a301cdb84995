"""Training examples for the captioner, and the prompts with which a teacher model writes them."""

import re
from collections.abc import Sequence

import msgspec
from PIL.Image import Image

from models.chat import ChatModel, Prompt
from models.media.captioner import Captioner
from models.training.finetuning.examples import SftExample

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


class Description(msgspec.Struct, frozen=True):
    """The caption of one picture or clip, with any questions and answers about it."""

    caption: str
    qa: tuple[Pair, ...] = ()


def caption_examples(
    captioner: Captioner, pictures: Sequence[Image], description: Description, with_questions: bool
) -> list[SftExample]:
    prompt = captioner.prompt(pictures)
    pairs = description.qa if with_questions else ()
    asked = (
        SftExample(Prompt(prompt.instructions, [*pictures, pair.question]), pair.answer) for pair in pairs
    )
    return [SftExample(prompt, description.caption), *asked]


def describe(
    teacher: ChatModel, captioner: Captioner, media: Sequence[Sequence[Image]]
) -> list[Description | None]:
    """None where the teacher would give no caption."""
    captions = captioner.caption(teacher, [captioner.prompt(pictures) for pictures in media])
    answers = teacher.generate(
        [Prompt(captioner.instructions, [*each, _PAIRS]) for each in media], PAIR_TOKENS
    )
    return [
        Description(caption, tuple(Pair(q.strip("* \r"), a.strip()) for q, a in _PAIR.findall(answer or "")))
        if caption
        else None
        for caption, answer in zip(captions, answers, strict=True)
    ]
