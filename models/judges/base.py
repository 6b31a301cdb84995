"""The interface of a judge. docs/architecture.md says how to add one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from streams.events import Post, Ruling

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
