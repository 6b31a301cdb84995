"""Patterns that no single post shows: an account that repeats itself, and a pile-on of hostile replies."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from streams.events import GroupKind, Post, digest

# The filter's score from which a reply is suspect. It is low, since a pile-on is made of mild jeers too.
SUSPECT = 0.02
SHORT_BYTES = 20  # People do repeat a short text, such as their thanks, so it takes more copies.
MAX_LINKS = 10

_MENTION = re.compile(r"@[\w.-]+")
_TRACKING = re.compile(r"[?&](utm_\w+|ref|fbclid|si)=[^&]*|#.*")


@dataclass(frozen=True)
class BehaviourPattern:
    kind: GroupKind
    label: str  # The pattern is not looked for if this label's action is `off`.
    window_s: int
    least: int  # The fewest suspect posts in a window or, for a pile-on, the fewest authors of them.
    what: str  # The template of the summary.
    share: float = 0  # At least this share of the window's posts, or authors, must be suspect.

    @property
    def summary(self) -> str:
        return self.what.format(least=self.least, minutes=self.window_s // 60)


_REPEATED = "Its author posted this %s at least {least} times in {minutes} minutes."
TEXT = BehaviourPattern("repeats", "spam", 600, 10, _REPEATED % "text")
SHORT_TEXT = BehaviourPattern("repeats", "spam", 600, 20, _REPEATED % "text")
LINK = BehaviourPattern("repeats", "spam", 600, 10, _REPEATED % "link")
PILE_ON = BehaviourPattern(
    "pile-on",
    "rude",
    1800,
    10,
    "At least {least} accounts sent suspect answers to one post in {minutes} minutes.",
    0.6,
)


class Signal(NamedTuple):
    """Something that a post has in common with every post that has the same `key`."""

    key: str
    pattern: BehaviourPattern
    group: str  # All that one account repeats is one group.
    suspect: bool = True


class Posted(Protocol):
    @property
    def uri(self) -> str: ...
    @property
    def did(self) -> str: ...
    @property
    def at(self) -> float: ...
    @property
    def suspect(self) -> bool: ...


P = TypeVar("P", bound=Posted)


def signals(post: Post) -> Iterator[Signal]:
    """Copies count as the same text whatever their mentions, emoji, case, spacing and punctuation."""
    own = f"repeats:{digest(post.did)}"
    text = _MENTION.sub("", unicodedata.normalize("NFKC", post.text)).casefold()
    if letters := "".join(filter(str.isalnum, text)):
        yield Signal(
            digest(post.did, letters), SHORT_TEXT if len(letters.encode()) < SHORT_BYTES else TEXT, own
        )
    for link in post.urls()[:MAX_LINKS]:
        yield Signal(digest(post.did, "link", _TRACKING.sub("", link).casefold()), LINK, own)
    for target in (post.parent or post.parent_text, post.quote):
        if target and not target.startswith(f"at://{post.did}/"):
            key = digest(target)
            yield Signal(key, PILE_ON, f"pile-on:{key}", (post.risk or 0) >= SUSPECT)


def matching(pattern: BehaviourPattern, posts: Sequence[P]) -> list[P]:
    """Of the posts with one key, the suspect ones in any window of time that fits the pattern."""
    posts = sorted(posts, key=lambda post: (post.at, post.uri))
    everyone, suspects = Counter[str](), Counter[str]()

    def count(post: P, step: int) -> None:
        name = post.did if pattern.kind == "pile-on" else post.uri
        for counter in (everyone, suspects) if post.suspect else (everyone,):
            counter[name] += step
            if not counter[name]:
                del counter[name]

    found: list[P] = []
    start = taken = 0
    for end, post in enumerate(posts, 1):
        count(post, 1)
        while posts[start].at < post.at - pattern.window_s:
            count(posts[start], -1)
            start += 1
        if len(suspects) >= max(pattern.least, pattern.share * len(everyone)):
            found += posts[max(start, taken) : end]
            taken = end
    return [post for post in found if post.suspect]
