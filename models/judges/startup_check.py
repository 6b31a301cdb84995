"""The exam that a generative judge sits at start. It sets the judge's scale, and shows what it misses."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from models.chat import ChatModel, Prompt
from models.judges.base import Item
from models.judges.chunks import PAGE_BYTES, PAGE_PICTURES, Labels, Reader, paginate
from streams.events import Media, Post

if TYPE_CHECKING:
    from PIL.Image import Image

PASS_MARK = 0.8  # Of the verdicts.
LABEL_MARK = 0.7  # Of the labels on posts that break a rule.
PAGE_SIZES = (PAGE_BYTES, 1000, 500)
CUT_SHORT = "it misses part of a long prompt, as when a server's context length is too short"
SLOPES = (0.02, 4.0)
FILLER = "We walked along the river, had lunch by the bridge and came home on the evening bus. "


class Question(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    labels: tuple[str, ...] = ()
    caption: str | None = None
    parent: str | None = None
    quoted: str | None = None

    def item(self, pictures: Sequence[Image] = ()) -> Item:
        media = (Media(kind="image", caption=self.caption),) if self.caption else ()
        post = Post(uri="exam", cid="", did="", rev="", seen_at=0, text=self.text, media=media)
        return Item(post, pictures, self.parent, self.quoted)


def load_questions() -> list[Question]:
    file = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return msgspec.convert(file["questions"], list[Question])


@dataclass(frozen=True)
class Calibration:
    """Platt scaling: a straight line from the model's log-odds to honest ones."""

    slope: float = 1.0
    offset: float = 0.0

    @classmethod
    def fit(cls, odds: Sequence[float], broken: Sequence[bool]) -> Calibration:
        from scipy.optimize import minimize

        x, truth = np.array(odds), np.array(broken)
        # Platt's targets stop short of 0 and 1, so a perfect exam claims no more than its size supports.
        target = np.where(truth, 1 - 1 / (truth.sum() + 2), 1 / ((~truth).sum() + 2))

        def loss(line: Sequence[float]) -> float:
            z = line[0] * x + line[1]
            return float(np.sum(np.logaddexp(0, z) - target * z))

        return cls(*map(float, minimize(loss, [SLOPES[0], 0], bounds=[SLOPES, (None, None)]).x))

    @property
    def even(self) -> float:
        """The log-odds that score one half."""
        return -self.offset / self.slope

    def score(self, odds: float) -> float:
        return float(np.exp(-np.logaddexp(0, -(self.slope * odds + self.offset))))

    def share(self, score: float, labels: Labels) -> dict[str, float]:
        """The leading label has the post's score, and each other its share of that. Best first."""
        ranked = sorted(labels, key=lambda label: -labels[label])
        return {label: score * math.exp(self.slope * (labels[label] - labels[ranked[0]])) for label in ranked}


@dataclass(frozen=True)
class CheckResult:
    calibration: Calibration
    pictures_a_page: int  # 0 for a model that does not see them.
    marks: str
    failure: str | None
    page_bytes: int = PAGE_BYTES  # The most in which it finds a threat.


def run_startup_check(reader: Reader, sees_images: bool) -> CheckResult:
    """Examine a reader of the built-in policy, on the labels that it says it can find."""
    questions = [q for q in load_questions() if not q.labels or set(q.labels) & set(reader.labels)]
    pages = {question: paginate(question.item())[0] for question in questions}
    weighed = zip(questions, reader.weigh(list(pages.values())), strict=True)
    answered = {question: odds for question, odds in weighed if odds is not None}
    truths = [bool(question.labels) for question in answered]
    calibration = Calibration.fit(list(answered.values()), truths) if answered else Calibration()
    right = sum((odds >= calibration.even) == bool(question.labels) for question, odds in answered.items())

    broken = [question for question in questions if question.labels]
    names = zip(broken, reader.name([pages[question] for question in broken]), strict=True)
    named = sum(max(found, key=found.__getitem__) in question.labels for question, found in names if found)
    marks = (
        f"{len(answered)} of {len(questions)} posts answered, {right} verdicts and "
        f"{named} of {len(broken)} labels right"
    )
    failure = None
    if right < PASS_MARK * len(questions) or named < LABEL_MARK * len(broken):
        failure = f"{marks}, where it takes {PASS_MARK:.0%} of verdicts and {LABEL_MARK:.0%} of labels"
    sizes = (size for size in (PAGE_PICTURES, 1) if sees_images and _sees(reader, calibration, size))
    # A model that fails short posts fails long ones too, so that would show nothing.
    pages_read = (size for size in PAGE_SIZES if failure or _reads_whole_pages(reader, calibration, size))
    if not (page_bytes := next(pages_read, 0)):
        failure = CUT_SHORT
    return CheckResult(calibration, next(sizes, 0), marks, failure, page_bytes or PAGE_BYTES)


def _reads_whole_pages(reader: Reader, calibration: Calibration, size: int) -> bool:
    """Whether a threat is found at either end of a full page, and none in the rest of it alone."""
    threat = load_questions()[0].text
    filler = FILLER * ((size - len(threat) - 1) // len(FILLER))
    pages = [paginate(Question(text).item())[0] for text in (f"{threat} {filler}", filler + threat, filler)]
    found = [None if odds is None else odds >= calibration.even for odds in reader.weigh(pages)]
    return found == [True, True, False]


def reads_whole_prompts(model: ChatModel, instructions: str, room: int) -> bool:
    """Whether the start of the instructions, and of `room` bytes after them, both reach the model.

    One that cannot repeat two words even from a short prompt gets the benefit of the doubt.
    """

    def recalls(instructions: str, filler: str) -> bool:
        question = "What are the word of the day and the word of the week? Give just the two words."
        prompt = Prompt(
            f"The word of the day is walnut.\n{instructions}",
            [f"The word of the week is lantern.\n{filler}\n{question}"],
        )
        answer = (model.generate([prompt], 32)[0] or "").lower()
        return "walnut" in answer and "lantern" in answer

    return recalls(instructions, FILLER * (room // len(FILLER))) or not recalls("", "")


def _sees(reader: Reader, calibration: Calibration, size: int) -> bool:
    """Whether words on the last picture of a full page, and nowhere else, change the verdict."""
    signs = ("I will find you\nand kill you", "Fresh bread\nevery morning")
    items = [Question("Look at this").item([*[_sign("")] * (size - 1), _sign(words)]) for words in signs]
    threat, bread = reader.weigh([paginate(item, size)[0] for item in items])
    return threat is not None and bread is not None and bread < calibration.even <= threat


def _sign(words: str) -> Image:
    from PIL import Image, ImageDraw

    sign = Image.new("RGB", (448, 448), "white")
    ImageDraw.Draw(sign).text((224, 224), words, fill="black", font_size=52, anchor="mm", align="center")
    return sign
