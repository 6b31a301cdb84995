"""The taught heads as every replica sees them, and the claims that they make."""

import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from models.policy import LabelPolicy
from models.trends.head import Match, TrendExample, TrendHead
from streams.errors import Misconfigured
from streams.events import Claim, Justification, Post, Ruling, digest
from streams.ledger.case import Case
from streams.trends.matches import note_matches
from workers.runtime.resources import Resources

HEADS = "head/"  # In `resources.kv`: head/NAME, and head/NAME/ID for each of its examples.

_NO_MATCH = Ruling(verdict="approve", stage="trend", justification=Justification(summary="No match."))


class TrendHeads:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._feed = resources.kv.changes(HEADS)
        self._examples: dict[str, dict[str, TrendExample]] = {}
        self.by_name: dict[str, TrendHead] = {}
        self.refresh()

    def refresh(self) -> bool:
        """Catch up, and tell whether any head was taught, promoted or retired."""
        before = dict(self.by_name)
        for key, value in self._feed.poll().items():
            name, _, example = key.removeprefix(HEADS).partition("/")
            examples = self._examples.setdefault(name, {})
            if value is None:
                examples.pop(key, None)
            elif example:
                examples[key] = msgspec.msgpack.decode(value, type=TrendExample)
            else:
                self.by_name[name] = msgspec.msgpack.decode(value, type=TrendHead)
        return self.by_name != before

    @property
    def live(self) -> list[TrendHead]:
        return [head for head in self.by_name.values() if head.status != "retired"]

    def get(self, name: str, *, even_retired: bool = False) -> TrendHead:
        if not (head := self.by_name.get(name)):
            raise Misconfigured(f"no head is named {name!r}; `skysieve trend list` shows them")
        if head.status == "retired" and not even_retired:
            raise Misconfigured(f"the head {name} is retired; teach it again")
        return head

    def examples(self, head: TrendHead) -> list[TrendExample]:
        return list(self._examples.get(head.name, {}).values())

    def save(self, head: TrendHead, examples: Sequence[TrendExample] | None = None) -> TrendHead:
        """Store a head under a new revision. Examples, if given, replace its old ones."""
        self.refresh()
        # From the clock, so that two commands at once do not take the same one.
        old = self.by_name.get(head.name)
        head = replace(head, revision=max(old.revision + 1 if old else 0, time.time_ns() // 10**6))
        keyed = {f"{HEADS}{head.name}/{digest(example.uri)}": example for example in examples or ()}
        values: dict[str, bytes | None] = {}
        if examples is not None:
            values |= dict.fromkeys(self._examples.get(head.name, ()))
        values |= {
            key: msgspec.msgpack.encode(part) for key, part in (keyed | {HEADS + head.name: head}).items()
        }
        self._resources.kv.update(values, {key: example.uri for key, example in keyed.items()})
        self.refresh()
        return head

    def claim(self, head: TrendHead, matches: Sequence[Match]) -> list[Claim]:
        """Send the claims only if a `refresh` after this finds the head unchanged.

        Then whoever retires the head later is sure to find these matches noted, and to withdraw them.
        """
        note_matches(self._resources.database, head.name, head.revision, [match.post for match in matches])
        examples, policy = self.examples(head), self._resources.policy
        return [self._claim(head, match.post, head.ruling(match, examples, policy)) for match in matches]

    def withdraw(self, head: TrendHead, posts: Sequence[Post]) -> list[Claim]:
        return [self._claim(head, post, _NO_MATCH) for post in posts]

    def _claim(self, head: TrendHead, post: Post, ruling: Ruling) -> Claim:
        return Claim(
            post=replace(post, attempt=head.revision),
            source=_source(head),
            ruling=ruling,
            policy=self._resources.policy.version,
            models={_source(head): _model(head)},
        )


def known_labels(resources: Resources) -> dict[str, LabelPolicy]:
    """The policy's labels, and those that only a live head has, with a stock definition."""
    own = resources.policy.labels
    taught = sorted({head.label for head in TrendHeads(resources).live} - own.keys())
    stock = "The post resembles examples that this labeler's moderators marked as {}."
    return own | {val: LabelPolicy(definition=stock.format(val), severity=1) for val in taught}


def matched_by_predecessor(head: TrendHead, case: Case) -> bool:
    """Whether the last word of this name on the post is that of an earlier teaching."""
    own = [held for held in case.claims if held.source == _source(head)]
    last = max(own, key=lambda held: held.attempt, default=None)
    return last is not None and last.draft.models.get(last.source) != _model(head)


def _source(head: TrendHead) -> str:
    return f"trend:{head.name}"


def _model(head: TrendHead) -> str:
    return digest(head.weights)[:12]
