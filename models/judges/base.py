"""The interface of a judge. docs/architecture.md says how to add one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from streams.events import Justification, Post, Ruling

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Item:
    """A post with what a judge may consult beside it."""

    post: Post
    # These three are filled in only for a judge that `wants_context`.
    pictures: Sequence[Image] = ()  # The frames of all its media, in order.
    parent: str | None = None  # The text of the post that it replies to.
    quoted: str | None = None  # The text of the post that it quotes.
    hurried: bool = False  # Load is being shed, so a doubtful post goes to review without a second look.


class Judge(Protocol):
    @property
    def name(self) -> str:
        """The models and weights, as named in each decision."""
        ...

    @property
    def wants_context(self) -> bool:
        """Whether it reads pictures, and the posts that a post replies to or quotes."""
        ...

    @property
    def blind_to(self) -> Sequence[str]:
        """The policy's labels that it cannot judge at all."""
        ...

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        """Rule on each item, in order. Raises `Unavailable` while a model cannot be reached."""
        ...


Ruled = list[tuple[Item, Ruling]]


@runtime_checkable
class TwoStepJudge(Protocol):
    """A judge may add this method if it is safe for several threads, and some rulings take much longer."""

    def judge_in_steps(self, items: Sequence[Item]) -> tuple[Ruled, Callable[[], Ruled]]:
        """The rulings that are ready, and a function that makes the others."""
        ...


class NoJudge:
    """Stands in for the models under a policy whose labels have only exact rules."""

    name = "none"
    wants_context = False
    blind_to = ()

    def judge(self, items: Sequence[Item]) -> list[Ruling]:
        why = Justification(summary="No rule is broken.")
        return [Ruling(verdict="approve", stage="lite", justification=why)] * len(items)
