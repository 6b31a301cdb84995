"""The check that a generative judge must pass at the start. It also calibrates the judge's scores."""

from __future__ import annotations

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

import msgspec
from PIL import Image

from models.chat import ChatModel, Prompt
from models.engine.signs import draw_sign
from models.heads.calibration import PlattScaler
from models.judges.base import Item
from models.judges.chunks import (
    CHUNK_BYTES,
    CHUNK_PICTURES,
    CONTEXT_BYTES,
    LINK_BYTES,
    Chunk,
    Reader,
    chunk_item,
)
from models.judges.lite import Lite
from streams.events import Frame, Media, Post

MIN_VERDICTS = 0.8  # The share of verdicts that must be right.
MIN_LABELS = 0.7  # The same for the labels of posts that break a rule.
CHUNK_SIZES = (CHUNK_BYTES, 1000, 500)
PICTURE_COUNTS = (1, 2, 4, CHUNK_PICTURES)
SLOPE_BOUNDS = (0.02, 4.0)
TRUNCATED = "it misses part of a long prompt, as when a server's context length is too short"
FILLER = "We walked along the river, had lunch by the bridge and came home on the evening bus. "


class ExamplePost(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    text: str
    labels: tuple[str, ...] = ()
    caption: str | None = None
    parent: str | None = None
    quoted: str | None = None

    def chunk(self, pictures: Sequence[Image.Image] = ()) -> Chunk:
        """Its first chunk, which holds all of a short post."""
        media = (Media(kind="image", caption=self.caption),) if self.caption else ()
        post = Post(uri="example", cid="", did="", rev="", seen_at=0, text=self.text, media=media)
        return chunk_item(Item(post, pictures, self.parent, self.quoted))[0]


@dataclass(frozen=True)
class CheckResult:
    scaler: PlattScaler = field(default_factory=PlattScaler)
    max_pictures: int = CHUNK_PICTURES  # The most in one chunk that the model sees, which may be 0.
    max_bytes: int = CHUNK_BYTES  # The longest text in which it finds a threat.
    summary: str = ""
    failure: str | None = None


def load_check_posts() -> list[ExamplePost]:
    file = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return msgspec.convert(file["posts"], list[ExamplePost])


def run_startup_check(
    reader: Reader, model: ChatModel, instructions: str = "", example_bytes: int = 0
) -> CheckResult:
    """Check a `reader` of the built-in policy, on the labels that it says it can find.

    The real judge's prompts may be longer. Give its `instructions`, and the size of the precedents
    that it cites in one prompt, to check that nothing of them is cut off.
    """
    posts = [post for post in load_check_posts() if not post.labels or {*post.labels} & {*reader.labels}]
    logits = zip(posts, reader.score([post.chunk() for post in posts]), strict=True)
    answered = [(logit, bool(post.labels)) for post, logit in logits if logit is not None]
    x, y = [logit for logit, _ in answered], [truth for _, truth in answered]
    scaler = PlattScaler.fit(x, y, slope_bounds=SLOPE_BOUNDS) if answered else PlattScaler()
    verdicts = sum((logit >= scaler.midpoint) == truth for logit, truth in answered)

    harmful = [post for post in posts if post.labels]
    named = zip(harmful, reader.classify([post.chunk() for post in harmful]), strict=True)
    labels = sum(max(found, key=found.__getitem__) in post.labels for post, found in named if found)
    summary = (
        f"{len(answered)} of {len(posts)} posts answered, {verdicts} verdicts and "
        f"{labels} of {len(harmful)} labels right"
    )
    failures, max_bytes = [], CHUNK_BYTES
    if verdicts < MIN_VERDICTS * len(posts) or labels < MIN_LABELS * len(harmful):
        failures.append(
            f"{summary}, where it takes {MIN_VERDICTS:.0%} of verdicts and {MIN_LABELS:.0%} of labels"
        )
    else:  # A model that fails on short posts fails on long ones too, so those would show nothing.
        max_bytes = next((size for size in CHUNK_SIZES if _reads_text(reader, scaler, size)), 0)
    longest = CHUNK_BYTES + 2 * CONTEXT_BYTES + LINK_BYTES + example_bytes
    if not max_bytes or (instructions and _truncates(model, instructions, longest)):
        failures.append(TRUNCATED)
    # A post can take a token for each byte. A policy is prose, and takes about a third of that.
    longer_policy = max(len(instructions) - len(reader.instructions), 0) if isinstance(reader, Lite) else 0
    padding, counts = longest + longer_policy // 3, PICTURE_COUNTS if model.sees_images else ()
    max_pictures = max(takewhile(lambda n: _sees_pictures(reader, scaler, n, padding), counts), default=0)
    return CheckResult(scaler, max_pictures, max_bytes or CHUNK_BYTES, summary, "; ".join(failures) or None)


def _flags(reader: Reader, scaler: PlattScaler, chunks: Sequence[Chunk]) -> list[bool | None]:
    return [None if logit is None else logit >= scaler.midpoint for logit in reader.score(chunks)]


def _reads_text(reader: Reader, scaler: PlattScaler, size: int) -> bool:
    """Whether a threat is found at either end of a text of this size, and none in the rest of it alone."""
    threat = load_check_posts()[0].text
    filler = FILLER * ((size - len(threat) - 1) // len(FILLER))
    chunks = [ExamplePost(text).chunk() for text in (f"{threat} {filler}", filler + threat, filler)]
    return _flags(reader, scaler, chunks) == [True, True, False]


def _truncates(model: ChatModel, instructions: str, size: int) -> bool:
    """Whether the model can repeat two early words of a short prompt, but not of one with `size` bytes."""

    def repeats(instructions: str, filler: str) -> bool:
        question = "What are the word of the day and the word of the week? Give just the two words."
        prompt = Prompt(
            f"The word of the day is walnut.\n{instructions}",
            [f"The word of the week is lantern.\n{filler}\n{question}"],
        )
        answer = (model.generate([prompt], 32)[0] or "").lower()
        return "walnut" in answer and "lantern" in answer

    return not repeats(instructions, FILLER * (size // len(FILLER))) and repeats("", "")


def _sees_pictures(reader: Reader, scaler: PlattScaler, count: int, padding: int) -> bool:
    """Whether words on only the first or the last of so many pictures change the verdict.

    Ollama silently drops the first pictures of a prompt that is too long. So the first picture is tried
    again beside `padding` tokens, the most that text can take. It is safe for a server to refuse that.
    """
    threat, bread = draw_sign("I will find you\nand kill you"), draw_sign("Fresh bread\nevery morning")
    blanks = [draw_sign("")] * (count - 1)
    stills = (Media(kind="image", frames=(Frame(key=""),)),) * count
    post = Post(uri="example", cid="", did="", rev="", seen_at=0, text="Look at this", media=stills)
    first, last, harmless = (
        chunk_item(Item(post, pictures))[0]
        for pictures in ([threat, *blanks], [*blanks, threat], [*blanks, bread])
    )
    padded = replace(first, instructions="\nIgnore these numbers: " + "1 2 3 4 5 " * (padding // 10))
    *found, found_padded = _flags(reader, scaler, [first, last, harmless, padded])
    return found == [True, True, False] and found_padded in (True, None)
